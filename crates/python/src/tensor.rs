//! A result for which the caller has no array type of its own.
#![allow(unsafe_code, reason = "takes back a tensor that it exported")]

use std::sync::Arc;

use opdock::device::{Devices, Error as DeviceError, Event, Stream};
use opdock::{DType, DeviceId};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::Class;
use crate::streams::Handle;
use crate::{callback, dlpack};

/// A tensor that opdock made. Any library's `from_dlpack` takes it without a copy.
#[pyclass(frozen, module = "opdock")]
pub(crate) struct Tensor {
    pub(crate) tensor: Arc<opdock::Tensor>,
    /// For a tensor on a device: the end of the work that fills it.
    ready: Option<Box<(Devices, Event)>>,
}

impl Tensor {
    #[inline]
    pub(crate) fn on_cpu(tensor: opdock::Tensor) -> Self {
        Self {
            tensor: Arc::new(tensor),
            ready: None,
        }
    }

    /// A tensor on a device, which the work now on `stream` fills.
    pub(crate) fn on_device(
        py: Python<'_>,
        tensor: opdock::Tensor,
        devices: &Devices,
        stream: &Stream,
    ) -> PyResult<Self> {
        let event = stream
            .record()
            .map_err(|error| Class::Device.of(py, &error))?;
        // An export tells the pool that it cannot know which streams will use the memory.
        let kind = tensor.device().kind();
        // SAFETY: the tensor was exported just now, to nobody else.
        let tensor = unsafe { opdock::Tensor::from_dlpack(tensor.into_dlpack(), Some(kind)) };
        Ok(Self {
            tensor: Arc::new(tensor.map_err(|error| Class::Run.of(py, &error))?),
            ready: Some(Box::new((devices.clone(), event))),
        })
    }

    /// Holds back the later work on `stream` until the tensor is filled.
    pub(crate) fn hand_to(&self, py: Python<'_>, stream: Handle) -> PyResult<()> {
        let (Some((devices, event)), device) = (self.ready.as_deref(), self.tensor.device()) else {
            return Ok(());
        };
        let wait = || -> Result<(), DeviceError> {
            match Handle::exists_on(device) {
                true => stream.on(devices, device)?.wait_for(event),
                false => event.synchronize(),
            }
        };
        py.detach(wait)
            .map_err(|error| Class::Device.of(py, &error))
    }

    fn copy_to_cpu(&self, py: Python<'_>) -> PyResult<opdock::Tensor> {
        match self.ready.as_deref() {
            Some((devices, _)) => (py.detach(|| devices.copy(&self.tensor, DeviceId::CPU)))
                .map_err(|error| Class::Device.of(py, &error)),
            None => self
                .tensor
                .to_contiguous()
                .map_err(|error| Class::Run.of(py, &error)),
        }
    }
}

#[pymethods]
impl Tensor {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    /// The element type as a signature writes it, such as "f32".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.tensor.dtype().name()
    }

    /// Where the elements are, such as "cuda:0".
    #[getter]
    fn device(&self) -> String {
        self.tensor.device().to_string()
    }

    fn __dlpack_device__(&self) -> (i64, i64) {
        let device = self.tensor.device().to_dlpack();
        (device.device_type.into(), device.device_id.into())
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i64, i64)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        const CPU: (i64, i64) = (1, 0);
        let is_versioned = max_version.is_some_and(|(major, _)| major >= 1);
        if self.tensor.dtype() == DType::Str {
            return Err(PyBufferError::new_err(
                "DLPack has no strings; use numpy.asarray",
            ));
        }
        let own = self.__dlpack_device__();
        let wanted = dl_device.unwrap_or(own);
        if wanted != own || copy == Some(true) {
            if wanted != CPU || copy == Some(false) {
                let message =
                    "this needs a copy, and __dlpack__ copies only to the CPU; use opdock.copy";
                return Err(PyBufferError::new_err(message));
            }
            return dlpack::export(py, Arc::new(self.copy_to_cpu(py)?), is_versioned, true);
        }
        if self.tensor.is_read_only() && !is_versioned {
            return Err(PyBufferError::new_err(
                "a read-only tensor needs DLPack 1.0",
            ));
        }
        // With -1, the consumer does its own waiting.
        if self.ready.is_some() && stream != Some(-1) {
            self.hand_to(
                py,
                Handle::new(stream.unwrap_or(0)).map_err(PyBufferError::new_err)?,
            )?;
        }
        dlpack::export(py, Arc::clone(&self.tensor), is_versioned, false)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let as_array = callback::find(this.py(), "opdock._tensors", "as_array")?;
        callback::call(&as_array, (this, dtype, copy))
    }

    fn _strings(&self, py: Python<'_>) -> PyResult<Vec<&str>> {
        self.tensor
            .strings()
            .map_err(|error| Class::Argument.of(py, &error))
    }

    fn __repr__(&self) -> String {
        let (dtype, shape, device) = (
            self.tensor.dtype(),
            self.tensor.shape(),
            self.tensor.device(),
        );
        format!("<opdock.Tensor {dtype}{shape:?} on {device}>")
    }
}
