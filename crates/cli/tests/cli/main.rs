//! The `opdock` binary, as a user runs it.

mod call;
mod doctor;
mod driver;
mod ops;
mod run;
mod usage;
