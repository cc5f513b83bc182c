//! Works out which files a load would map. It records facts, and leaves their meaning to `diagnose`.

mod deferred;
mod dyld;
pub(crate) mod places;
mod route;
mod scene;
mod search;
mod search_dir;
pub(crate) mod system;
pub(crate) mod token;
mod tree;
pub(crate) mod windows;

pub(crate) use deferred::Deferred;
pub(crate) use route::{At, Via};
pub(crate) use scene::{Loader, Reach, Scene, add_search_dir, search_dirs};
pub use search::Place;
pub(crate) use search::{Misses, Outcome, Searcher};
pub(crate) use search_dir::SearchDir;
pub(crate) use tree::{Edge, Node, Target, Tree, lineage};
