//! Compiling HIP source. The signatures are those of `hiprtc.h` and `hip_runtime_api.h`.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::Result;
use opdock_plugin::device::Handle;

use crate::library::{Driver, cannot_load, symbol, text};
use crate::module::Code;

/// How `hipRuntimeGetVersion` encodes a version.
const MAJOR: c_int = 10_000_000;
const MINOR: c_int = 100_000;

type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Handle, c_int, Strings) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

/// Room for a `hipDeviceProp_t`, which has at most 1,472 bytes.
#[repr(C, align(8))]
struct Properties([u8; 4096]);

/// A code object for one device. `check` words a failure of the runtime.
pub(crate) fn compile_for_device(
    runtime: &Driver,
    ordinal: u32,
    code: Code,
    check: impl Fn(&str, c_int) -> Result<()>,
) -> Result<Vec<u8>> {
    type GetProperties = unsafe extern "C" fn(*mut Properties, c_int) -> c_int;
    type GetVersion = unsafe extern "C" fn(*mut c_int) -> c_int;
    let library = &runtime.library;
    // HIP 6 moved `gcnArchName`, and gave the new layout a symbol of its own.
    let (name, offset) = match "hipGetDevicePropertiesR0600" {
        new if library.has_symbol(new) => (new, 1160),
        _ => ("hipGetDeviceProperties", 396),
    };
    let (mut properties, mut version) = (Properties([0; _]), 0);
    // SAFETY: these are their signatures, and each has room for what it writes.
    unsafe {
        let get = symbol::<GetProperties>(library, name)?;
        check(name, get(&mut properties, ordinal.try_into()?))?;
        let name = "hipRuntimeGetVersion";
        check(name, symbol::<GetVersion>(library, name)?(&mut version))?;
    }
    let (architecture, hiprtc) = (text(&properties.0[offset..]), find(runtime, version)?);
    // SAFETY: the library is hiprtc, or a runtime that contains it.
    unsafe { compile_hip(&hiprtc, code.bytes, &architecture, code.options) }
}

/// The library with hiprtc's functions. Some runtimes contain them.
fn find(runtime: &Driver, version: c_int) -> Result<Library> {
    if runtime.library.has_symbol("hiprtcCreateProgram") {
        return Ok(runtime.library.clone());
    }
    let (path, major, mut missing) = (runtime.library.path(), version / MAJOR, None);
    let homes = [path.to_owned(), path.canonicalize().unwrap_or_default()];
    for stem in stems(version, cfg!(windows)) {
        let finder = Finder::new(stem).versions([major.to_string()]);
        let finder = finder
            .prefer_loaded(true)
            .environment(runtime.uses_environment);
        let beside = homes.iter().filter_map(|home| home.parent());
        let mut search = beside.fold(finder, Finder::dir).find();
        // SAFETY: the search is for the runtime's own compiler.
        match unsafe { search.open(&LoadOptions::new()) } {
            Err(error) if error.is_not_installed() => _ = missing.get_or_insert(error),
            opened => return opened.map_err(cannot_load),
        }
    }
    let name = missing.as_ref().map_or(path, |error| error.path());
    let (name, path) = (name.display(), path.display());
    let help = format!("install the hiprtc of HIP {major}, beside {path}");
    Err(format!("HIP's compiler, {name}, was not found\nhelp: {help}").into())
}

/// The names of hiprtc, best first. On Windows it has its version in its name, as in `hiprtc0602.dll`,
/// and comes with the SDK, whose minor version need not be that of the driver's runtime.
fn stems(version: c_int, is_windows: bool) -> Vec<String> {
    if !is_windows {
        return vec!["hiprtc".to_owned()];
    }
    let (major, own) = (version / MAJOR, version % MAJOR / MINOR);
    let others = (0..20).rev().filter(|&minor| minor != own);
    let stem = |minor| format!("hiprtc{major:02}{minor:02}");
    [own].into_iter().chain(others).map(stem).collect()
}

/// A code object for an architecture such as `gfx90a`. It needs no GPU.
///
/// # Safety
///
/// `hiprtc` must have AMD's hiprtc functions.
pub unsafe fn compile_hip(
    hiprtc: &Library,
    source: &[u8],
    architecture: &str,
    options: &[&str],
) -> Result<Vec<u8>> {
    let (source, target) = (
        CString::new(source)?,
        format!("--offload-arch={architecture}"),
    );
    let options = [&[&target, "-O3"], options].concat().into_iter();
    let options = options.map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the aliases above are these functions' signatures.
    let (create, compile, destroy) = unsafe {
        (
            symbol::<Create>(hiprtc, "hiprtcCreateProgram")?,
            symbol::<Compile>(hiprtc, "hiprtcCompileProgram")?,
            symbol::<Destroy>(hiprtc, "hiprtcDestroyProgram")?,
        )
    };

    let (mut program, name, none) = (ptr::null_mut(), c"kernels.hip".as_ptr(), ptr::null());
    // SAFETY: both strings end in NUL, and there are no headers.
    let created = unsafe { create(&mut program, source.as_ptr(), name, 0, none, none) };
    check("hiprtcCreateProgram", created)?;
    // SAFETY: the program is live until it is destroyed, last, and each option ends in NUL.
    unsafe {
        let compiled = compile(program, options.len() as c_int, options.as_ptr());
        let code = match check("hiprtcCompileProgram", compiled) {
            Ok(()) => read(hiprtc, program, "hiprtcGetCode"),
            Err(error) => {
                let log = read(hiprtc, program, "hiprtcGetProgramLog").unwrap_or_default();
                Err(format!("{error} for {architecture}: {}", text(&log)).into())
            }
        };
        destroy(&mut program);
        code
    }
}

/// # Safety
///
/// `program` is live, and `getter` is a function of hiprtc that has a twin which gives the size.
unsafe fn read(hiprtc: &Library, program: Handle, getter: &str) -> Result<Vec<u8>> {
    let (mut size, sizer) = (0, format!("{getter}Size"));
    // SAFETY: it writes one size.
    check(&sizer, unsafe {
        symbol::<GetSize>(hiprtc, &sizer)?(program, &mut size)
    })?;
    // One spare, in case the size leaves out a NUL.
    let mut bytes = vec![0; size + 1];
    // SAFETY: it writes as many bytes as its twin said.
    check(getter, unsafe {
        symbol::<GetBytes>(hiprtc, getter)?(program, bytes.as_mut_ptr())
    })?;
    Ok(bytes)
}

fn check(name: &str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(format!("{name} failed with error {code}").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_windows_the_compiler_of_the_runtimes_own_version_comes_first() {
        let names = stems(60_241_134, true);
        assert_eq!(names[0], "hiprtc0602");
        assert!(names.iter().any(|stem| stem == "hiprtc0604"));
        assert_eq!(stems(70_051_831, true)[0], "hiprtc0700");
    }
}
