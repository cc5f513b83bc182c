//! The `opdock` binary, as a user runs it.

mod call;
mod check;
mod doctor;
mod driver;
mod inspect;
mod ops;
mod run;
mod usage;
