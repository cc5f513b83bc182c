//! Macros of the opdock plugin SDK.
