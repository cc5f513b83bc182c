//! Finds, inspects, loads and diagnoses shared libraries.

mod content;
mod error;
mod escape;
mod file_id;
mod format;
mod library;
mod options;
mod platform;
mod scan;
mod system;
mod warning;

pub use content::Content;
pub use error::{Cause, Difference, Error, FailedSearch, NearSymbol, Place};
pub use escape::escape;
pub use file_id::FileId;
pub use format::read_section;
pub use library::Library;
pub use options::{LoadFlags, LoadOptions};
pub use platform::{Format, Platform};
pub use scan::{is_shared_library_name, scan_dir};
pub use warning::Warning;
