//! `opdock._native`, the part of the Python package that is in Rust.
//!
//! It has the paths that must be quick or that touch memory. The package's own code, in `python/`,
//! puts the public API over it. Nothing here is a stable API.

mod arguments;
mod callback;
mod command;
mod dlpack;
mod errors;
mod exchange;
mod log;
mod model;
mod numpy;
mod op;
mod runtime;
mod signature;
mod streams;
mod tensor;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::command::{main, set_trial_script};
    #[pymodule_export]
    use crate::exchange::strings;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::op::{Callable, OpHandle};
    #[pymodule_export]
    use crate::runtime::{Module, Runtime, describe, explain, rehearse};
    #[pymodule_export]
    use crate::tensor::Tensor;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
