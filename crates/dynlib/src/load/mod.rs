//! Finds a library and loads it into this process.

mod finder;
mod handle;
pub(crate) mod history;
mod library;
mod options;
mod search;

pub use finder::Finder;
pub use library::Library;
pub use options::{LoadFlags, LoadOptions};
pub(crate) use options::{Rehearsal, TaskRequest, Verdict};
pub use search::{Origin, Search, Step};
