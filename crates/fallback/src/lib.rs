//! Try extensions in order and report every outcome.
