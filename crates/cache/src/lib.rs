//! A folder of compiled graphs that processes share.
//!
//! ```
//! use opdock_cache::{Cache, Key, Lookup};
//!
//! # let folder = opdock_fixtures::Folder::new();
//! # let folder = folder.path().join("cache");
//! let cache = Cache::new(folder);
//! let key = Key::new("model.txt", "its hash").with("compiler", "2.1");
//! let read = |entry: &opdock_cache::Entry| std::fs::read(entry.path().join("code"));
//! if let Lookup::Miss(miss) = cache.look_up(&key, read)? {
//!     let draft = miss.draft?;
//!     std::fs::write(draft.path().join("code"), "compiled")?;
//!     draft.publish([])?;
//! }
//! assert!(matches!(cache.look_up(&key, read)?, Lookup::Hit(code) if code == b"compiled"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod draft;
mod entry;
mod error;
mod key;
mod lock;
mod names;
mod trust;

pub use cache::{Cache, Lookup, Miss};
pub use draft::Draft;
pub use entry::Entry;
pub use error::Error;
pub use key::Key;
