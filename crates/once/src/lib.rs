//! A retryable, single-flight, fork-aware cell.
