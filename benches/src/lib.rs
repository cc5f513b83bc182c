//! opdock and its peers, measured side by side. `cargo xtask bench` installs the peers and runs it.
//!
//! A row makes [`Pair`]s. The `compare` program interleaves the sides of each and prints their
//! ratio; the `criterion` benchmark times the same sides one by one. `docs/performance.md` has the
//! method.

pub mod child;
mod cxx;
mod interleave;
mod libraries;
mod pair;
pub mod rows;

pub use interleave::Comparison;
pub use pair::{Pair, Side, Unit};
