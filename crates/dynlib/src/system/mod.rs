//! The system loader, and what it knows.

mod handle;

pub(crate) use handle::Handle;
