#![doc = include_str!("../README.md")]

mod candidate;
mod error;
mod library;
mod reason;
mod report;
mod select;
mod selection;

pub use candidate::{Candidate, Ready};
pub use error::SelectError;
pub use opdock_dynlib as dynlib;
pub use reason::{Reason, Skipped};
pub use report::{Attempt, Report};
pub use select::{DEFAULT_ORDER, Fallback};
pub use selection::Selection;
