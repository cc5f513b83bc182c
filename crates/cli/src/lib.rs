//! The opdock command line.
