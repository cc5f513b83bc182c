//! The problems that the command line itself finds.

use std::fmt::Display;

pub use opdock::Problem;

/// The code for which the process exits with 2.
pub const USAGE: &str = "usage";

/// A fault in the arguments that clap cannot see.
pub fn usage(message: impl Display) -> Problem {
    Problem::new(USAGE, message)
}

/// A failure that has a remedy, and no code of its own.
pub fn with_help(message: impl Display, help: impl Display) -> Problem {
    Problem::new(Problem::OTHER, message).with_help(help)
}
