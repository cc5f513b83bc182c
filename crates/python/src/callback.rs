//! Calls from Rust into the package's Python code.
#![allow(unsafe_code, reason = "calls a C function that may unwind")]

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{BoundObject, ffi};

/// A function of one of the package's modules.
pub(crate) fn find<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import(module)?.getattr(name)
}

/// Calls a function that may give up the GIL.
///
/// Before 3.14, an interpreter that is exiting ends a daemon thread that asks for the GIL by unwinding
/// its stack, and Rust aborts the process on that. Such a thread stops here for good instead.
pub(crate) fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Plain = unsafe extern "C" fn(*mut ffi::PyObject, *mut ffi::PyObject) -> *mut ffi::PyObject;
    type Unwinding =
        unsafe extern "C-unwind" fn(*mut ffi::PyObject, *mut ffi::PyObject) -> *mut ffi::PyObject;
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }

    let py = function.py();
    let arguments = arguments
        .into_pyobject(py)
        .map_err(Into::into)?
        .into_bound();
    // The compiler must not see through the pointer to a declaration that promises not to unwind.
    let plain: Plain = std::hint::black_box(ffi::PyObject_CallObject);
    let stop = Stop;
    // SAFETY: the two types have one calling convention. Both objects are alive, the second is a
    // tuple, and the result is a new reference or null.
    unsafe {
        let unwinding = std::mem::transmute::<Plain, Unwinding>(plain);
        let result = unwinding(function.as_ptr(), arguments.as_ptr());
        std::mem::forget(stop);
        Bound::from_owned_ptr_or_err(py, result)
    }
}
