//! The loader, through its public API, on real libraries.
#![cfg(target_os = "linux")]
#![allow(
    unsafe_code,
    reason = "the tests load libraries that they have built themselves"
)]

mod adopting;
mod cpu;
mod damage;
mod faults;
mod finding;
mod folders;
mod forking;
mod gpu_code;
mod harness;
mod hidden_copies;
mod linking_mistakes;
mod loading;
#[cfg(target_env = "musl")]
mod musl;
mod reading;
mod search_order;
mod shipping;
mod system_libraries;
mod trials;
