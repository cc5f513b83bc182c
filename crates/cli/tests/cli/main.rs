//! The `opdock` binary, as a user runs it.

mod driver;
