//! DLPack's capsules, in the versioned form and in the older one.
#![allow(unsafe_code, reason = "DLPack is a C interface")]

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use opdock::tensor::{Error, RawParts};
use opdock::{Tensor, TensorRef, View, ViewMut};
use opdock_abi::{
    DLManagedTensorVersioned, DLPackVersion, DLTensor, OPDOCK_DL_PADDED, OPDOCK_DL_READ_ONLY,
    OPDOCK_DLPACK_MAJOR, OPDOCK_DLPACK_MINOR,
};
use pyo3::ffi;
use pyo3::prelude::*;
use smallvec::SmallVec;

const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";
/// The flag of a tensor that its producer copied for the exchange.
const COPIED: u64 = 2;

/// `DLManagedTensor`, from before DLPack 1.0.
#[repr(C)]
struct Unversioned {
    dl_tensor: DLTensor,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// A caller's tensor, for the length of a call. Its shape may be borrowed for `'a`.
///
/// A capsule is kept and not consumed. So Python runs the producer's deleter, always with the GIL,
/// whichever thread drops this.
pub(crate) struct Lent<'a> {
    access: Access<'a>,
    _owner: Py<PyAny>,
}

enum Access<'a> {
    Read(View<'a>),
    Write(ViewMut<'a>),
}

const READ_ONLY: &str = "is read-only, but is written";

impl<'a> Lent<'a> {
    /// Borrows the tensor in a capsule that `__dlpack__` has just made. The error is a phrase about it.
    pub(crate) fn of_capsule(capsule: Bound<'_, PyAny>, is_written: bool) -> Result<Self, String> {
        let (tensor, flags) = open(&capsule)?;
        // SAFETY: the description is valid and unchanged until the capsule, which is kept, is dropped.
        let parts = unsafe { RawParts::from_dlpack(&*tensor, None) }.map_err(unusable)?;
        Err(if parts.dtype.bits() < 8 && flags & OPDOCK_DL_PADDED != 0 {
            "has elements that are padded to bytes, not packed"
        } else if is_written && flags & COPIED != 0 {
            "is only given as a copy, so it cannot be written"
        } else if is_written && flags & OPDOCK_DL_READ_ONLY != 0 {
            READ_ONLY
        } else {
            // SAFETY: the capsule keeps what `parts` describes.
            return unsafe { Self::new(parts, is_written, capsule) }.map_err(unusable);
        }
        .to_owned())
    }

    /// Borrows a tensor that opdock made.
    pub(crate) fn of_own(
        owner: &Bound<'_, crate::tensor::Tensor>,
        is_written: bool,
    ) -> Result<Self, String> {
        // SAFETY: the object is frozen, so it keeps its tensor, which does not move, while it lives.
        let tensor: &'a Tensor = unsafe { &*Arc::as_ptr(&owner.get().tensor) };
        let owner = owner.clone().into_any();
        match (is_written, tensor.is_read_only()) {
            (false, _) => Ok(Self {
                access: Access::Read(tensor.view()),
                _owner: owner.unbind(),
            }),
            (true, false) => {
                // SAFETY: as above.
                unsafe { Self::new(tensor.raw_parts(), true, owner) }.map_err(unusable)
            }
            (true, true) => Err(READ_ONLY.to_owned()),
        }
    }

    /// # Safety
    ///
    /// The memory of `parts` must be valid while `owner` lives, and writable if `is_written`.
    #[inline(always)]
    pub(crate) unsafe fn new(
        parts: RawParts<'a>,
        is_written: bool,
        owner: Bound<'_, PyAny>,
    ) -> Result<Self, Error> {
        // SAFETY: the views never outlive `owner`. A call checks its arguments for overlap, and as in
        // NumPy, keeping other threads off a tensor that is in use is up to the Python program.
        let access = unsafe {
            match is_written {
                false => Access::Read(View::from_raw(parts)?),
                true => Access::Write(ViewMut::from_raw(parts)?),
            }
        };
        Ok(Self {
            access,
            _owner: owner.unbind(),
        })
    }

    #[inline]
    pub(crate) fn get(&self) -> &TensorRef {
        match &self.access {
            Access::Read(view) => view,
            Access::Write(view) => view,
        }
    }

    /// The view of a tensor that was borrowed for writing.
    ///
    /// # Safety
    ///
    /// The view must not be moved out, as it is valid only while `self` lives.
    #[inline]
    pub(crate) unsafe fn written(&mut self) -> &mut ViewMut<'a> {
        match &mut self.access {
            Access::Write(view) => view,
            Access::Read(_) => unreachable!("the tensor was borrowed for writing"),
        }
    }
}

fn unusable(error: Error) -> String {
    format!("cannot be used: {error}")
}

/// The description in a capsule, and its flags.
fn open(capsule: &Bound<'_, PyAny>) -> Result<(*const DLTensor, u64), String> {
    let content = |name: &CStr| {
        // SAFETY: the check accepts any object, and after it the second call cannot fail.
        unsafe {
            (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) == 1)
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
        }
    };
    if let Some(managed) = content(VERSIONED) {
        let managed = managed.cast::<DLManagedTensorVersioned>();
        // SAFETY: a capsule of this name holds this struct, and the rest is read only in our version.
        unsafe {
            match (*managed).version.major {
                OPDOCK_DLPACK_MAJOR => Ok((&raw const (*managed).dl_tensor, (*managed).flags)),
                major => Err(format!(
                    "follows DLPack {major}, and opdock reads {OPDOCK_DLPACK_MAJOR}"
                )),
            }
        }
    } else {
        // The description is the first field of the older struct.
        let managed =
            content(UNVERSIONED).ok_or("has a __dlpack__ that gave no unused DLPack capsule")?;
        Ok((managed.cast_const().cast(), 0))
    }
}

/// What a capsule of ours points at.
#[repr(C)]
struct Exported<M> {
    managed: M,
    strides: SmallVec<[i64; 4]>,
    _tensor: Arc<Tensor>,
}

/// One of the two forms of a managed tensor.
trait Managed: Sized {
    const NAME: &CStr;
    fn new(dl_tensor: DLTensor, flags: u64) -> Self;
    fn dl_tensor(&mut self) -> &mut DLTensor;
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &CStr = VERSIONED;

    fn new(dl_tensor: DLTensor, flags: u64) -> Self {
        Self {
            version: DLPackVersion {
                major: OPDOCK_DLPACK_MAJOR,
                minor: OPDOCK_DLPACK_MINOR,
            },
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete::<Self>),
            flags,
            dl_tensor,
        }
    }

    fn dl_tensor(&mut self) -> &mut DLTensor {
        &mut self.dl_tensor
    }
}

impl Managed for Unversioned {
    const NAME: &CStr = UNVERSIONED;

    fn new(dl_tensor: DLTensor, _: u64) -> Self {
        Self {
            dl_tensor,
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete::<Self>),
        }
    }

    fn dl_tensor(&mut self) -> &mut DLTensor {
        &mut self.dl_tensor
    }
}

/// A capsule that shares `tensor`. Its deleter needs no GIL and no interpreter.
pub(crate) fn export<'py>(
    py: Python<'py>,
    tensor: Arc<Tensor>,
    is_versioned: bool,
    is_copy: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let read_only = if tensor.is_read_only() {
        OPDOCK_DL_READ_ONLY
    } else {
        0
    };
    let flags = read_only | if is_copy { COPIED } else { 0 };
    match is_versioned {
        true => export_as::<DLManagedTensorVersioned>(py, tensor, flags),
        false => export_as::<Unversioned>(py, tensor, flags),
    }
}

fn export_as<M: Managed>(
    py: Python<'_>,
    tensor: Arc<Tensor>,
    flags: u64,
) -> PyResult<Bound<'_, PyAny>> {
    // Newer consumers require strides even for a contiguous tensor.
    let mut strides = SmallVec::<[i64; 4]>::from_elem(1i64, tensor.shape().len());
    match tensor.strides() {
        Some(own) => strides.copy_from_slice(own),
        None => (1..strides.len()).rev().for_each(|axis| {
            strides[axis - 1] = strides[axis].saturating_mul(tensor.shape()[axis].max(1) as i64);
        }),
    }
    let exported = Box::into_raw(Box::new(Exported {
        managed: M::new(*tensor.as_dlpack(), flags),
        strides,
        _tensor: tensor,
    }));
    // SAFETY: the box does not move, and is freed once: by the capsule, its consumer, or the last line.
    unsafe {
        (*exported).managed.dl_tensor().strides = (*exported).strides.as_mut_ptr();
        let capsule = ffi::PyCapsule_New(exported.cast(), M::NAME.as_ptr(), Some(destroy::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(exported.cast()))
    }
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `export_as` leaked this box, whose first field is `managed`, and it is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes the tensor, so under this name it is ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
