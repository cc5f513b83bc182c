//! Borrows the tensors of one call, and gives its results the caller's own array type.

use opdock::device::{Devices, Stream};
use opdock::{DType, DeviceId};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::callback;
use crate::dlpack::Lent;
use crate::errors::{Class, refuse};
use crate::numpy::NumPy;
use crate::streams::Handle;
use crate::tensor::Tensor;

/// The array type that a call's results get.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    NumPy,
    Torch,
    Other,
}

pub(crate) struct Exchange<'a, 'py> {
    py: Python<'py>,
    devices: &'a Devices,
    /// That of the first tensor.
    family: Option<Family>,
    /// The caller's, or else the one that the first tensor on a device chose.
    pub(crate) stream: Option<Handle>,
    /// That of the first tensor that is not on the CPU.
    pub(crate) device: Option<DeviceId>,
    /// Whether a tensor's owner knows nothing of the stream, and so may use or free it too early.
    pub(crate) must_finish: bool,
}

impl<'a, 'py> Exchange<'a, 'py> {
    #[inline]
    pub(crate) fn new(py: Python<'py>, devices: &'a Devices, stream: Option<Handle>) -> Self {
        Self {
            py,
            devices,
            family: None,
            stream,
            device: None,
            must_finish: false,
        }
    }

    /// Borrows a plain NumPy array, whose shape takes the start of `room`. Anything else needs `borrow`.
    #[inline(always)]
    pub(crate) fn borrow_array<'r>(
        &mut self,
        value: &Bound<'py, PyAny>,
        is_written: bool,
        room: &mut &'r mut [usize],
    ) -> Option<Lent<'r>> {
        let lent = NumPy::get(self.py)?.borrow(value, is_written, room)?;
        self.family.get_or_insert(Family::NumPy);
        Some(lent)
    }

    /// `subject` starts the message of an error, as in "cannot call demo::scale: x".
    pub(crate) fn borrow<'r>(
        &mut self,
        value: &Bound<'py, PyAny>,
        is_written: bool,
        subject: &str,
    ) -> PyResult<Lent<'r>> {
        static EXPORT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = self.py;
        let export = EXPORT.import(py, "opdock._tensors", "export")?;
        let stream = self.stream.map(|stream| stream.0);
        let (carrier, family, stream): (Bound<'_, PyAny>, u8, Option<usize>) =
            callback::call(export, (value, is_written, stream, subject))?.extract()?;
        let family = [Family::NumPy, Family::Torch, Family::Other][usize::from(family)];
        if family == Family::NumPy {
            NumPy::meet(py)?;
        }
        self.family.get_or_insert(family);
        let own = carrier.cast::<Tensor>().ok();
        let lent = match own {
            Some(own) => Lent::of_own(own, is_written),
            None => Lent::of_capsule(carrier.clone(), is_written),
        };
        let lent = lent.map_err(|reason| refuse(py, format_args!("{subject} {reason}")))?;
        let device = lent.get().device();
        if device != DeviceId::CPU {
            self.device.get_or_insert(device);
            let stream = *self.stream.get_or_insert(Handle(stream.unwrap_or(0)));
            own.map_or(Ok(()), |own| own.get().hand_to(py, stream))?;
            self.must_finish |= family != Family::Torch && (is_written || own.is_none());
        }
        Ok(lent)
    }

    /// The stream of a call that is not on the CPU.
    #[inline]
    pub(crate) fn open_stream(&self) -> PyResult<Option<Stream>> {
        self.device.map(|device| self.stream_on(device)).transpose()
    }

    fn stream_on(&self, device: DeviceId) -> PyResult<Stream> {
        let stream = self.stream.unwrap_or_default();
        if stream.0 != 0 && !Handle::exists_on(device) {
            return Err(refuse(
                self.py,
                format_args!("DLPack has no streams for {device}"),
            ));
        }
        (self.py.detach(|| stream.on(self.devices, device)))
            .map_err(|error| Class::Device.of(self.py, &error))
    }

    /// The result as an array of the caller's library, if that has its type and device.
    #[inline]
    pub(crate) fn deliver(&self, tensor: opdock::Tensor) -> PyResult<Bound<'py, PyAny>> {
        let (py, dtype, device) = (self.py, tensor.dtype(), tensor.device());
        let tensor = match device {
            DeviceId::CPU => Tensor::on_cpu(tensor),
            _ => Tensor::on_device(py, tensor, self.devices, &self.stream_on(device)?)?,
        };
        let tensor = Bound::new(py, tensor)?;
        let convert =
            |name| callback::call(&callback::find(py, "opdock._tensors", name)?, (&tensor,));
        match self.family {
            Some(Family::NumPy) if device == DeviceId::CPU => {
                let plain = NumPy::get(py).and_then(|numpy| numpy.share(&tensor));
                plain.unwrap_or_else(|| convert("as_numpy"))
            }
            Some(Family::Torch) if dtype != DType::Str && dtype.bits() >= 8 => convert("as_torch"),
            _ => Ok(tensor.into_any()),
        }
    }
}

/// A tensor of strings, which DLPack cannot carry.
#[pyfunction]
pub(crate) fn strings(py: Python<'_>, items: Vec<String>, shape: Vec<usize>) -> PyResult<Tensor> {
    let tensor = opdock::Tensor::from_strings(items, &shape);
    Ok(Tensor::on_cpu(
        tensor.map_err(|error| Class::Argument.of(py, &error))?,
    ))
}
