//! A retryable, single-flight, fork-aware cell.
//!
//! [`Once`] is [`std::sync::OnceLock`] for work that can fail, such as initialising a device,
//! loading a library or compiling a model.
//!
//! - One caller runs the initialiser, with no lock held. Callers that arrive meanwhile wait, and
//!   share its value or its failure.
//! - A failure is not remembered: the next call tries again.
//! - A panic becomes an [`Error`], for the runner and for the waiters.
//! - Waiting for oneself, directly or through other threads and cells, is an error and never a
//!   deadlock.
//! - The child of a `fork` never blocks on anything that it inherited, and can tell that a value
//!   was made by its parent.
//!
//! ```
//! use opdock_once::{Error, Once};
//!
//! static DRIVER: Once<u32, String> = Once::new();
//!
//! let failed = DRIVER.get_or_try_init(|| Err("the driver is busy".to_owned()));
//! assert_eq!(failed, Err(Error::Failed("the driver is busy".to_owned())));
//!
//! assert_eq!(DRIVER.get_or_try_init(|| Ok(12)), Ok(&12));
//! assert_eq!(DRIVER.get(), Some(&12));
//! ```
//!
//! [`Lock`] gives the same guarantees about waiting to work that takes turns. [`Reservations`] makes
//! registration all or nothing, and [`fork`] has the other tools that survive a `fork`.
//!
//! Each shared library that links this crate has its own copy of it, and a cycle across threads is
//! found only among the cells and locks of one copy.

mod cell;
mod error;
pub mod fork;
mod fork_mutex;
mod lock;
#[cfg(test)]
mod model;
mod panic;
mod reservations;
mod sync;
mod waits;

pub use cell::Once;
pub use error::Error;
pub use lock::{Lock, LockGuard};
pub use panic::catch_panic;
pub use reservations::{Reservations, Reserved};
