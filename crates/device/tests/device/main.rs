//! The crate's behaviour, through its public API.

#[cfg(unix)]
mod fork;
mod hot_path;
mod lazy_init;
mod memory;
mod pool;
mod queued_device;
mod registration;
