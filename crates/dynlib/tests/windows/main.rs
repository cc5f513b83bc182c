//! The loader on Windows, on DLLs that MinGW's GCC builds as the tests run.
#![cfg(windows)]
#![allow(
    unsafe_code,
    reason = "the tests load libraries that they have built themselves"
)]

#[path = "../loader/cpu.rs"]
mod cpu;
mod faults;
mod harness;
mod loading;
mod trials;
mod wheel;
