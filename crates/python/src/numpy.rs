//! Plain NumPy arrays, through NumPy's C ABI.
//!
//! It shares the same memory as DLPack would. A capsule for each array would double the cost of a small call.
#![allow(unsafe_code, reason = "uses NumPy's C ABI")]

use std::ffi::{c_int, c_uint, c_void};
use std::{mem, ptr, slice};

use opdock::tensor::RawParts;
use opdock::{DType, DeviceId};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::callback;
use crate::dlpack::Lent;
use crate::tensor::Tensor;

/// The ABIs of NumPy 1 and 2, which agree on all that is used here.
const ABI_VERSIONS: [c_uint; 2] = [0x0100_0009, 0x0200_0000];
const C_CONTIGUOUS: c_int = 0x1;
const WRITEABLE: c_int = 0x400;

/// The start of `PyArrayObject_fields`.
#[repr(C)]
struct Array {
    head: PyObject,
    data: *mut c_void,
    rank: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *mut PyObject,
    descr: *const Descr,
    flags: c_int,
}

/// The start of `PyArray_Descr`.
#[repr(C)]
struct Descr {
    head: PyObject,
    scalar_type: *mut PyObject,
    kind_and_letter: [u8; 2],
    byte_order: u8,
    flags: u8,
    number: c_int,
}

type NewFromDescr = unsafe extern "C" fn(
    class: *mut PyObject,
    descr: *mut PyObject,
    rank: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *mut c_void,
    flags: c_int,
    prototype: *mut PyObject,
) -> *mut PyObject;

/// It is set when the first array is seen, so NumPy is never imported for a program that lacks it.
static NUMPY: PyOnceLock<Option<NumPy>> = PyOnceLock::new();

pub(crate) struct NumPy {
    ndarray: Py<PyAny>,
    /// NumPy's built-in types by their numbers, where opdock has them too.
    dtypes: Vec<Option<(DType, Py<PyAny>)>>,
    new_from_descr: NewFromDescr,
    set_base: unsafe extern "C" fn(array: *mut PyObject, base: *mut PyObject) -> c_int,
}

impl NumPy {
    /// `None` before the first array, and for a NumPy with an ABI that is not known.
    #[inline]
    pub(crate) fn get(py: Python<'_>) -> Option<&'static Self> {
        NUMPY.get(py)?.as_ref()
    }

    /// Looks up what it needs, once the program has imported NumPy.
    pub(crate) fn meet(py: Python<'_>) -> PyResult<()> {
        if NUMPY.get(py).is_some() {
            return Ok(());
        }
        let parts = callback::call(&callback::find(py, "opdock._tensors", "numpy_parts")?, ())?;
        let (api, ndarray, dtypes): (Bound<'_, PyAny>, _, Vec<(String, _)>) = parts.extract()?;
        let dtypes = dtypes
            .into_iter()
            .map(|(name, descr)| Some((name.parse().ok()?, descr)));
        // SAFETY: the capsule holds NumPy's table of functions, which is never unloaded. The first
        // gives the ABI's version, and that fixes the places and the types of the others.
        let numpy = unsafe {
            let table = ffi::PyCapsule_GetPointer(api.as_ptr(), ptr::null());
            if table.is_null() {
                return Err(PyErr::fetch(py));
            }
            let entry = |place| table.cast::<*const c_void>().add(place);
            let version = entry(0).cast::<unsafe extern "C" fn() -> c_uint>().read();
            ABI_VERSIONS.contains(&version()).then(|| Self {
                ndarray,
                dtypes: dtypes.collect(),
                new_from_descr: mem::transmute_copy(&*entry(94)),
                set_base: mem::transmute_copy(&*entry(282)),
            })
        };
        // Another thread may have set it meanwhile, to the same.
        let _ = NUMPY.set(py, numpy);
        Ok(())
    }

    /// Borrows `value` if it is exactly an `ndarray`, is contiguous and can be used as asked.
    ///
    /// Its shape is copied to the start of `room`, since another thread may give the array a new one.
    #[inline(always)]
    pub(crate) fn borrow<'a>(
        &self,
        value: &Bound<'_, PyAny>,
        is_written: bool,
        room: &mut &'a mut [usize],
    ) -> Option<Lent<'a>> {
        if self.ndarray.as_ptr() != value.get_type_ptr().cast() {
            return None;
        }
        // SAFETY: it is an `ndarray`, whose fields cannot change while this thread has the GIL.
        let (array, descr) = unsafe {
            let array = &*value.as_ptr().cast::<Array>();
            (array, &*array.descr)
        };
        let needed = C_CONTIGUOUS | if is_written { WRITEABLE } else { 0 };
        if array.flags & needed != needed || !matches!(descr.byte_order, b'=' | b'|') {
            return None;
        }
        let (dtype, _) = self.dtypes.get(descr.number as usize)?.as_ref()?;
        let shape = room.split_off_mut(..array.rank as usize)?;
        if !shape.is_empty() {
            // SAFETY: the array has a size for each dimension.
            shape.copy_from_slice(unsafe { slice::from_raw_parts(array.shape, shape.len()) });
        }
        let parts = RawParts::new(array.data, *dtype, DeviceId::CPU, shape);
        // SAFETY: an array keeps its memory for as long as anything refers to it.
        unsafe { Lent::new(parts, is_written, value.clone()) }.ok()
    }

    /// An array over the memory of a tensor on the CPU, if that is contiguous and NumPy has its type.
    #[inline]
    pub(crate) fn share<'py>(
        &self,
        owner: &Bound<'py, Tensor>,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        let (py, tensor) = (owner.py(), &owner.get().tensor);
        let (_, descr) = self
            .dtypes
            .iter()
            .flatten()
            .find(|(dtype, _)| *dtype == tensor.dtype())?;
        if !tensor.is_contiguous() {
            return None;
        }
        let RawParts {
            data,
            byte_offset,
            shape,
            ..
        } = tensor.raw_parts();
        let (data, rank) = (data.wrapping_byte_add(byte_offset), shape.len() as c_int);
        // With no data, as an empty tensor may have, a flag would ask for Fortran's order.
        let flags = if tensor.is_read_only() || data.is_null() {
            0
        } else {
            WRITEABLE
        };
        // SAFETY: each function takes over the reference that is made for it, even if it fails. The
        // shape covers exactly the memory of `owner`, which the array then keeps.
        Some(unsafe {
            let (class, descr) = (self.ndarray.as_ptr(), descr.clone_ref(py).into_ptr());
            let array = (self.new_from_descr)(
                class,
                descr,
                rank,
                shape.as_ptr(),
                ptr::null(),
                data,
                flags,
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array).and_then(|array| {
                match (self.set_base)(array.as_ptr(), owner.clone().into_ptr()) {
                    0 => Ok(array),
                    _ => Err(PyErr::fetch(py)),
                }
            })
        })
    }
}
