//! Find, inspect, load and diagnose shared libraries.
