#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod access;
pub mod conformance;
mod drafts;
mod error;
mod file_uri;
mod filesystem;
mod filesystems;
mod listing;
mod local;
mod location;
mod metadata;
mod reader;
mod schemes;
mod writer;

pub use drafts::abandon_writes;
pub use error::{Cause, Error, Operation, RegisterError};
pub use filesystem::{FileSystem, ReadFile, WriteFile};
pub use filesystems::FileSystems;
pub use listing::{Entry, Listing, Page};
pub use location::Location;
pub use metadata::Metadata;
pub use reader::Reader;
pub use schemes::{Batch, Prepared, Scheme};
pub use writer::Writer;
