//! The adapter against a test double of TVM FFI's runtime. Searches for the runtime need a process
//! each, so the command line's tests have them.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "loads fixtures")]

mod calls;

use std::path::PathBuf;

use calls::{declare, load, options};
use opdock_fixtures::{Folder, c_sample, tvm_ffi};
use opdock_registry::DeviceKind;
use opdock_tvm_ffi::{Error, Library, Options};

fn runtime() -> PathBuf {
    tvm_ffi::runtime(&[])
}

calls::tests!();

#[test]
fn functions_are_listed_without_running_the_library() {
    let library = Library::read(tvm_ffi::kernels(&["CRASHES"])).unwrap();
    assert_eq!(
        library.functions()[..4],
        ["add_one", "address", "axpy", "current_stream"]
    );
    assert!(matches!(
        Library::read(c_sample()),
        Err(Error::NoFunctions { .. })
    ));
}

#[test]
fn a_declaration_that_cannot_work_is_refused_before_anything_loads() {
    let mut library = Library::read(tvm_ffi::kernels(&["CRASHES"])).unwrap();
    let add_one =
        || declare("ext::add_one(x: f32[n], b?: f32[k], *, by: float) -> (y: f32[n], z: f32[n])");
    let open = || declare("ext::add_one(x: f32[n]) -> (y: f32[?])");
    for (declaration, problem) in [
        (
            add_one().function("add_ome"),
            "has no TVM FFI function add_ome\nhelp: did you mean add_one?",
        ),
        (
            add_one().function("_doc_add_one"),
            "has no TVM FFI function _doc_add_one",
        ),
        (
            add_one().arguments(["x", "b", "y", "z"]),
            "by is not among the function's arguments",
        ),
        (
            add_one().arguments(["x", "b", "by"]),
            "neither y nor z is among its arguments",
        ),
        (
            add_one().arguments(["x", "b", "by", "y", "z", "k"]),
            "size of a required input named `k`",
        ),
        (add_one().alignment(48), "a power of two up to 4096, not 48"),
        (open().arguments(["x", "y"]), "the function must return it"),
        (
            open().device(DeviceKind::CUDA),
            "only a CPU function can return an output",
        ),
        (declare("ext::same(const w: f32[n]) -> ()"), "w is `const`"),
        (declare("ext::same() -> (y: str[2])"), "y can hold str"),
        (
            declare("ext::same<T: u8 | str>(x: T[]) -> ()"),
            "x can hold str",
        ),
        (
            declare("ext::same() -> (scratch t: u8[..?])"),
            "t is scratch with a `?`",
        ),
        (
            declare("ext::same(x: u8[]) -> (scratch t: u8[2])").arguments(["x"]),
            "t is not among the function's arguments",
        ),
        (
            declare("ext::same() -> (y: [u8[?]; 2])"),
            "cannot return a list",
        ),
        (
            declare("ext::same(x: u8[n]) -> (strided y: u8[n])").arguments(["x"]),
            "cannot return a list or a `strided` output",
        ),
        (
            declare("ext::same() -> (y: u8[..?])").arguments(["y"]),
            "the function must return it",
        ),
    ] {
        let error = library.declare(declaration).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn calls_leave_no_object_behind() {
    let runtime = {
        load(&tvm_ffi::kernels(&[]), &options(), []);
        // SAFETY: the double is ours.
        unsafe { opdock_dynlib::Library::open(runtime()) }.unwrap()
    };
    // SAFETY: the double defines it with this type.
    let live_objects: extern "C" fn() -> i64 =
        unsafe { runtime.get("double_live_objects") }.unwrap();
    let before = live_objects();
    calls::attributes_of_every_type_follow_the_tensors();
    calls::a_list_is_an_array_of_tensors();
    calls::what_is_absent_is_none_and_scratch_follows_the_outputs();
    calls::a_returned_value_must_fit_its_output();
    calls::a_raised_error_arrives_with_its_kind_and_message();
    assert_eq!(live_objects(), before);
    calls::a_function_that_keeps_a_tensor_is_reported();
    assert_eq!(live_objects(), before + 1);
}

#[test]
fn a_second_runtime_is_refused() {
    load(&tvm_ffi::kernels(&[]), &options(), []);
    let folder = Folder::new();
    let other = Options::new().runtime(folder.copy(runtime(), "libtvm_ffi.so"));
    // SAFETY: the fixtures are ours.
    let error = unsafe { Library::read(tvm_ffi::kernels(&[])).unwrap().load(&other) }.unwrap_err();
    assert!(matches!(error, Error::SecondRuntime { .. }), "{error}");
}

#[test]
fn the_host_keeps_its_handler_for_segmentation_faults() {
    load(&tvm_ffi::kernels(&[]), &options(), []);
    // SAFETY: zeros are a valid action, and with no new one the call only reads.
    let flags = unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(libc::SIGSEGV, std::ptr::null(), &mut action);
        action.sa_flags
    };
    // Rust's handler runs on a stack of its own, and one that `signal` installs does not.
    assert_ne!(flags & libc::SA_ONSTACK, 0);
}
