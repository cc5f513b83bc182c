//! The `opdock` binary, as a user runs it.

mod call;
mod driver;
mod ops;
