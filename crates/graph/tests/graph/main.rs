//! The map and the backends, through the public API.

mod compiling;
#[cfg(unix)]
mod fork;
mod map;
mod map_model;
mod map_waiting;
mod recorder;
mod running;
mod stopping;
