//! Calls C++ that may throw, with no C++ of our own.
//!
//! [`guarded`] is what a compiler would make of a `try` block with two handlers. Its tables name the
//! personality routine and the type `std::exception` through pointers, which are filled in from the
//! library's own libstdc++. So nothing links to that, and no op's exception reaches a frame of Rust's.
#![allow(unsafe_code, reason = "follows the Itanium C++ ABI")]

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use opdock_dynlib::{Error, Library};
use opdock_once::fork;

static PERSONALITY: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static EXCEPTION_TYPE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static THROW_RUNTIME_ERROR: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

struct Runtime {
    begin_catch: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
    end_catch: unsafe extern "C" fn(),
    new: unsafe extern "C" fn(usize, *const u8) -> *mut u64,
    delete: unsafe extern "C" fn(*mut u64),
}

/// Takes what this module needs from the C++ library. It must precede every other use of the module.
///
/// # Safety
///
/// `library` must be libstdc++, and must stay loaded.
pub(super) unsafe fn start(library: &Library) -> Result<(), Error> {
    // SAFETY: the ABI gives each of these names this type.
    unsafe {
        // A program may replace the operators, and a library then binds to the program's.
        let program = Library::this_program()?;
        let owner = |name| {
            if program.has_symbol(name) {
                &program
            } else {
                library
            }
        };
        let (new, delete) = ("_ZnwmRKSt9nothrow_t", "_ZdlPv");
        let runtime = Runtime {
            begin_catch: library.get("__cxa_begin_catch")?,
            end_catch: library.get("__cxa_end_catch")?,
            new: owner(new).get(new)?,
            delete: owner(delete).get(delete)?,
        };
        PERSONALITY.store(library.get("__gxx_personality_v0")?, Release);
        EXCEPTION_TYPE.store(library.get("_ZTISt9exception")?, Release);
        THROW_RUNTIME_ERROR.store(library.get("_ZSt21__throw_runtime_errorPKc")?, Release);
        // Code from GCC 13 leaves it to libstdc++ to construct `std::cerr`, which an older one does
        // only when it is asked. The object that asks is empty.
        library.get::<unsafe extern "C" fn(*mut u8)>("_ZNSt8ios_base4InitC1Ev")?(&mut 0);
        fork::get_or_store(&RUNTIME, || runtime);
    }
    Ok(())
}

pub(super) fn has_started() -> bool {
    RUNTIME.get().is_some()
}

fn runtime() -> &'static Runtime {
    RUNTIME
        .get()
        .expect("it is started before any library loads")
}

/// `new uint64_t(value)`. A library for PyTorch before 2.13 makes and deletes its optionals itself.
pub(super) fn new(value: u64) -> *mut u64 {
    // SAFETY: `std::nothrow_t` is empty, and the result is null or has room for the value.
    unsafe {
        let place = (runtime().new)(size_of::<u64>(), &0);
        if place.is_null() {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<u64>());
        }
        place.write(value);
        place
    }
}

/// # Safety
///
/// `place` must come from C++'s `new`, and must not be used again.
pub(super) unsafe fn delete(place: *mut u64) {
    // SAFETY: the caller's promise.
    unsafe { (runtime().delete)(place) }
}

/// Calls `function`, and returns the message of what it throws.
///
/// # Safety
///
/// `function` must be sound to call with the first so many of `arguments` as its integers and pointers.
pub(super) unsafe fn call(function: usize, [a, b, c]: [u64; 3]) -> Result<(), String> {
    type What = unsafe extern "C" fn(*mut c_void) -> *const c_char;
    let runtime = runtime();
    // SAFETY: the caller's promise, and `start` has filled in the tables. Handler 1 gets a
    // `std::exception`, whose virtual functions are two destructors and then `what`.
    unsafe {
        let Caught { exception, handler } = guarded(a, b, c, function);
        if exception.is_null() {
            return Ok(());
        }
        let object = (runtime.begin_catch)(exception);
        let what = (handler as i32 == 1).then(|| (*(*object.cast::<*const What>()).add(2))(object));
        let message = match what.filter(|what| !what.is_null()) {
            Some(what) => CStr::from_ptr(what).to_string_lossy().into_owned(),
            None => "it threw something that is not a std::exception".to_owned(),
        };
        (runtime.end_catch)();
        Err(message)
    }
}

/// The two registers in which a landing pad gets these are also those that return such a struct.
#[repr(C)]
struct Caught {
    exception: *mut c_void,
    handler: usize,
}

/// The body of [`guarded`], from the instructions before, of and after its call, and those that end it.
macro_rules! try_block {
    ($enter:literal, $call:literal, $returned:literal, $leave:literal) => {
        naked_asm!(
            ".Lopdock_torch_start:",
            ".cfi_startproc",
            // 0x9b is the encoding of a pointer that is reached through a signed 32-bit offset.
            ".cfi_personality 0x9b, {personality}",
            ".cfi_lsda 0x1b, .Lopdock_torch_table",
            $enter,
            ".Lopdock_torch_call:",
            $call,
            ".Lopdock_torch_returned:",
            $returned,
            ".Lopdock_torch_pad:",
            $leave,
            ".cfi_endproc",
            ".pushsection .gcc_except_table, \"a\"",
            ".balign 4",
            // The header: landing pads count from the start, and where the table of types ends.
            ".Lopdock_torch_table:",
            ".byte 0xff, 0x9b",
            ".uleb128 .Lopdock_torch_types - .Lopdock_torch_sites",
            // One call site of four bytes: its start, its length, its pad and its first action.
            ".Lopdock_torch_sites:",
            ".byte 0x01, 4",
            ".byte .Lopdock_torch_call - .Lopdock_torch_start",
            ".byte .Lopdock_torch_returned - .Lopdock_torch_call",
            ".byte .Lopdock_torch_pad - .Lopdock_torch_start",
            ".byte 1",
            // The actions: try type 1, and then type 2.
            ".byte 1, 1, 2, 0",
            // The types, last first: anything, and `std::exception`.
            ".balign 4",
            ".long 0",
            ".long {exception_type} - .",
            ".Lopdock_torch_types:",
            ".popsection",
            personality = sym PERSONALITY,
            exception_type = sym EXCEPTION_TYPE,
        )
    };
}

/// `try { function(a, b, c); } catch (const std::exception&) {} catch (...) {}`, which leaves the
/// handler's work to its caller. The exception is null if nothing was thrown.
#[unsafe(naked)]
unsafe extern "C" fn guarded(a: u64, b: u64, c: u64, function: usize) -> Caught {
    #[cfg(target_arch = "x86_64")]
    try_block!(
        "push rax; .cfi_adjust_cfa_offset 8",
        "call rcx",
        "xor eax, eax",
        "pop rcx; .cfi_adjust_cfa_offset -8; ret"
    );
    #[cfg(target_arch = "aarch64")]
    try_block!(
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8",
        "blr x3",
        "mov x0, #0",
        "ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30; ret"
    );
}

/// `aoti_torch_check`, the one function of the shim that throws. It jumps to libstdc++ for that, and
/// so is not on the stack by then.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn check(
    holds: bool,
    function: usize,
    file: usize,
    line: u32,
    message: usize,
) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "test dil, dil; jz 2f; ret",
        "2: mov rdi, r8; jmp qword ptr [rip + {throw}]",
        throw = sym THROW_RUNTIME_ERROR,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "tbz w0, #0, 2f; ret",
        "2: mov x0, x4; adrp x16, {throw}; ldr x16, [x16, :lo12:{throw}]; br x16",
        throw = sym THROW_RUNTIME_ERROR,
    );
}

/// `std::string::_M_replace_cold` of GCC 13, which PyTorch exports for systems whose libstdc++ is older.
/// It replaces `old` bytes at `place`, which `tail` more follow, with `new` from the same string.
pub(super) unsafe extern "C" fn replace_cold(
    _string: usize,
    place: *mut u8,
    old: usize,
    source: *const u8,
    new: usize,
    tail: usize,
) {
    // SAFETY: the string has checked that it has room, and that both ranges lie inside it.
    unsafe {
        let saved = std::slice::from_raw_parts(source, new).to_vec();
        place.add(new).copy_from(place.add(old), tail);
        place.copy_from_nonoverlapping(saved.as_ptr(), new);
    }
}
