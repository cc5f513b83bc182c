#![doc = include_str!("../README.md")]

pub mod cpu;
mod diagnose;
mod escape;
mod format;
pub mod gpu;
mod load;
mod resolve;
mod trial;

pub use diagnose::{
    Bundle, BundleFile, Cause, Dependency, Difference, Error, FailedSearch, Inspection, NearSymbol,
    Outside, Resolution, Stage, Symbol, TrialError, Warning, check, check_bundle, explain, inspect,
    read_section, scan_dir,
};
pub use escape::escape;
pub use format::{
    Content, FileId, Format, Platform, build_stamp, demangle, is_shared_library_name,
};
#[doc(hidden)]
pub use load::support as __support;
pub use load::{Finder, Library, LoadFlags, LoadOptions, Origin, Search, Step, add_search_dir};
pub use resolve::Place;
pub use trial::{Task, Trial, set_trial_script, trial_main, trial_main_with};
