#![doc = include_str!("../README.md")]

mod check;
mod content;
pub mod cpu;
mod demangle;
mod error;
mod escape;
mod explain;
mod file_id;
mod find;
mod format;
mod history;
mod inspect;
mod library;
mod options;
mod platform;
mod scan;
mod search;
mod system;
mod tree;
mod trial;
mod warning;

pub use check::check;
pub use content::Content;
pub use demangle::demangle;
pub use error::{Cause, Difference, Error, FailedSearch, NearSymbol, Place};
pub use escape::escape;
pub use file_id::FileId;
pub use find::{Finder, Origin, Search, Step};
pub use format::read_section;
pub use inspect::{Dependency, Inspection, Resolution, Symbol, inspect};
pub use library::Library;
pub use options::{LoadFlags, LoadOptions};
pub use platform::{Format, Platform};
pub use scan::{is_shared_library_name, scan_dir};
pub use trial::{Stage, Task, Trial, TrialError, trial_main, trial_main_with};
pub use warning::Warning;
