//! Finds a library and loads it into this process.

mod finder;
mod handle;
pub(crate) mod history;
mod library;
mod options;
mod search;
mod table;

pub use finder::Finder;
pub use library::Library;
pub use options::{LoadFlags, LoadOptions, add_search_dir};
pub(crate) use options::{Rehearsal, TaskRequest, Verdict};
pub use search::{Origin, Search, Step};
pub use table::support;
