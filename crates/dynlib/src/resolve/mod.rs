//! Works out which files a load would map. It records facts, and leaves their meaning to `diagnose`.

pub(crate) mod places;
mod search;
pub(crate) mod system;
pub(crate) mod token;
mod tree;

pub use search::Place;
pub(crate) use search::{Misses, Outcome, Searcher, Stop, program_route};
pub(crate) use tree::{Edge, Loaded, Target, Tree, lineage};
