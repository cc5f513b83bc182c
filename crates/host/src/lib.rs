//! Validates an opdock plugin's C tables and adapts them to Rust traits.
