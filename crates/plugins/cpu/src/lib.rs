//! The CPU device and the base ops, as an opdock plugin.
