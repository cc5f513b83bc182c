//! Asks this machine's real CUDA and HIP drivers for devices, and falls back to the CPU.
//!
//! `cargo run -p opdock-fallback --example choose_device`
#![allow(unsafe_code, reason = "a driver is called through its C interface")]

use std::ffi::{c_int, c_uint};

use opdock_fallback::dynlib::{Finder, Library, LoadOptions};
use opdock_fallback::{Candidate, Fallback, Ready, Reason, SelectError};

const CUDA_ERROR_STUB_LIBRARY: c_int = 34;
/// Both drivers use this number.
const ERROR_NO_DEVICE: c_int = 100;

fn cuda(driver: &Library) -> Result<Ready<()>, Reason> {
    // SAFETY: this is the type in cuda.h.
    let init: extern "C" fn(c_uint) -> c_int = unsafe { driver.get("cuInit") }?;
    match init(0) {
        0 => count_devices(driver, "cuDeviceGetCount"),
        CUDA_ERROR_STUB_LIBRARY => Err(Reason::stub(driver.path())),
        ERROR_NO_DEVICE => Err(Reason::no_devices()),
        status => Err(Reason::init_failed(format!("cuInit returned {status}"))),
    }
}

fn count_devices(driver: &Library, function: &str) -> Result<Ready<()>, Reason> {
    // SAFETY: both drivers' functions take a pointer to an int, and return a status.
    let get_count: extern "C" fn(&mut c_int) -> c_int = unsafe { driver.get(function) }?;
    let mut count = 0;
    match get_count(&mut count) {
        0 | ERROR_NO_DEVICE => Ok(Ready::new((), count as usize)),
        status => Err(Reason::init_failed(format!("{function} returned {status}"))),
    }
}

fn main() -> Result<(), SelectError> {
    let find = |stem| Finder::new(stem).environment(true);
    // SAFETY: the drivers that are installed on this machine are trusted.
    let (cuda, hip) = unsafe {
        (
            Candidate::found_by("cuda", find("cuda"), LoadOptions::new(), cuda),
            Candidate::found_by("hip", find("amdhip64"), LoadOptions::new(), |driver| {
                count_devices(driver, "hipGetDeviceCount")
            }),
        )
    };
    let selection = Fallback::new()
        .candidate(cuda.hidden_by(["CUDA_VISIBLE_DEVICES"]))
        .candidate(hip.hidden_by(["HIP_VISIBLE_DEVICES"]))
        .candidate(Candidate::new("cpu", || Ok(Ready::new((), 1))))
        .select()?;
    println!("{}", selection.report());
    Ok(())
}
