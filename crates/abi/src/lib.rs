//! The C types of the opdock plugin ABI.
