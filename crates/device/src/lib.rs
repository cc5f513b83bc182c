//! Device drivers, initialised lazily, with memory and streams.
