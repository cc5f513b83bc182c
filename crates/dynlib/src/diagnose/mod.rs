//! Says what is wrong with a library, and what to do about it.
//!
//! A new diagnosis is a variant in `cause`, its key in `code`, its words in `wording`, its
//! remedy in `advice`, and the code that finds it.
//! That code goes in `fatal` if the loader would not survive the fault, and in
//! `refusal` if the loader refuses it cleanly.

mod advice;
mod bundle;
mod cause;
mod check;
mod code;
mod dependencies;
mod error;
mod fatal;
mod files;
mod hidden;
mod imports;
mod inspect;
mod leads;
mod refusal;
mod sanitizer;
mod signal;
mod symbols;
mod trial_error;
mod warning;
mod wording;

pub use bundle::{Bundle, BundleFile, Outside, check_bundle};
pub use cause::{Cause, Difference, FailedSearch, NearSymbol};
pub use check::{check, explain};
pub(crate) use check::{locate, resolved, walk};
pub(crate) use error::Action;
pub use error::Error;
pub use files::{read_section, scan_dir};
pub use inspect::{Dependency, Inspection, Resolution, Symbol, inspect};
pub(crate) use refusal::refused;
#[cfg(windows)]
pub(crate) use signal::CXX_EXCEPTION;
#[cfg(unix)]
pub(crate) use signal::signal_name;
pub(crate) use symbols::missing_exports;
pub use trial_error::{Stage, TrialError};
pub use warning::Warning;
pub(crate) use warning::warnings;
