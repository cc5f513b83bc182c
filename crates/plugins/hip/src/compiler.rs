//! Compiling the kernels with hiprtc. The signatures are those of `hiprtc.h`.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use opdock_dynlib::Library;
use opdock_plugin::Result;
use opdock_plugin::device::Handle;
use opdock_plugin_gpu::kernels::SOURCE;
use opdock_plugin_gpu::{symbol, text};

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

/// The kernels as a code object for an architecture such as `gfx90a`. It needs no GPU.
///
/// # Safety
///
/// `hiprtc` has AMD's hiprtc functions.
pub unsafe fn compile(hiprtc: &Library, architecture: &str) -> Result<Vec<u8>> {
    let source = CString::new(SOURCE)?;
    let target = CString::new(format!("--offload-arch={architecture}"))?;
    let options = [target.as_ptr(), c"-O3".as_ptr()];
    // SAFETY: the aliases above are these functions' signatures.
    let (create, compile, destroy) = unsafe {
        (
            symbol::<Create>(hiprtc, "hiprtcCreateProgram")?,
            symbol::<Compile>(hiprtc, "hiprtcCompileProgram")?,
            symbol::<Destroy>(hiprtc, "hiprtcDestroyProgram")?,
        )
    };

    let (mut program, name, none) = (ptr::null_mut(), c"base.cu".as_ptr(), ptr::null());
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
