//! Rust's errors as the package's exceptions.

use std::error::Error;
use std::fmt::Display;

use opdock::Problem;
use opdock::graph::Error as GraphError;
use opdock::registry::{Error as OpError, Mismatch};
use pyo3::prelude::*;

use crate::callback;

/// A class of `opdock._errors`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Class {
    Load,
    Argument,
    Run,
    Device,
}

impl Class {
    pub(crate) fn raise(self, py: Python<'_>, problem: &Problem) -> PyErr {
        let help = Some(problem.help().join("\n")).filter(|help| !help.is_empty());
        let code = match (self, problem.code()) {
            (Self::Argument, Problem::OTHER) => "invalid_argument",
            (Self::Device, Problem::OTHER) => "device_failed",
            (_, code) => code,
        };
        callback::find(py, "opdock._errors", &format!("{self:?}Error"))
            .and_then(|class| callback::call(&class, (problem.message(), code, help)))
            .map_or_else(|error| error, PyErr::from_value)
    }

    pub(crate) fn of(self, py: Python<'_>, error: &(impl Error + 'static)) -> PyErr {
        self.raise(py, &Problem::of(error))
    }
}

/// A fault in the caller's arguments.
pub(crate) fn refuse(py: Python<'_>, message: impl Display) -> PyErr {
    Class::Argument.raise(py, &Problem::new(Problem::OTHER, message))
}

pub(crate) fn of_call(py: Python<'_>, error: &OpError) -> PyErr {
    let problem = Problem::of(error);
    match error {
        OpError::Argument {
            mismatch: Mismatch::NotContiguous | Mismatch::Misaligned,
            ..
        } => {
            let help =
                "pass a contiguous copy, such as x.copy() in NumPy or x.contiguous() in PyTorch";
            Class::Argument.raise(py, &problem.with_help(help))
        }
        OpError::Argument { .. } | OpError::UnknownOp { .. } | OpError::NoKernel { .. } => {
            Class::Argument.raise(py, &problem)
        }
        OpError::Device { .. } => Class::Device.raise(py, &problem),
        _ => Class::Run.raise(py, &problem),
    }
}

pub(crate) fn of_run(py: Python<'_>, error: &GraphError) -> PyErr {
    match error {
        GraphError::MissingInputs { .. }
        | GraphError::UnknownInput { .. }
        | GraphError::WrongInput { .. }
        | GraphError::WrongDevice { .. }
        | GraphError::BadInput { .. }
        | GraphError::UnknownOutput { .. }
        | GraphError::BadOutput { .. } => Class::Argument.of(py, error),
        _ => Class::Run.of(py, error),
    }
}
