//! The crate through its public API.

mod faults;
mod local;
mod locations;
mod registration;
