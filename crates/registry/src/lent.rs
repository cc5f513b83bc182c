//! A call whose outputs go into memory that the caller gives once their shapes are known.
#![allow(
    unsafe_code,
    reason = "describes the caller's memory, and vouches for it"
)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use opdock_abi::DLTensor;
use opdock_schema::MAX_TENSORS;
use opdock_tensor::{BoxError, DType, DeviceId, RawParts, Tensor, View, class};

use crate::call::ELSEWHERE;
use crate::frame::{Frame, Room};
use crate::newer_std::write_copy;
use crate::outputs::cannot_allocate;
use crate::placing::Roles;
use crate::plan::Sizes;
use crate::stages::Goal;
use crate::{Call, Error};

impl Call<'_> {
    /// [`Self::run`], which asks `lend` for the memory of each output on the CPU that the signature
    /// alone describes, unless the kernel has a check of its own. `lend` gets the output's index and
    /// its description, and sets the `data` of that. The other outputs are allocated and go to
    /// `made`. Shared with opdock-host only.
    ///
    /// # Safety
    ///
    /// `lend` must give memory of that size, which nothing else uses until this returns. It need not
    /// be initialised. `lend` must change nothing else of the description.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn run_lent(
        &mut self,
        mut lend: impl FnMut(usize, &mut DLTensor) -> Result<(), BoxError>,
        made: &mut Vec<Tensor>,
    ) -> Result<(), Box<Error>> {
        let mut room = Room::new();
        let frame = self.place_and_check(&mut room, false)?;
        if frame.info.marks & ELSEWHERE != 0 {
            return Frame { ..frame }.launch_on_device(Goal::All(made));
        }
        let places = &frame.info.plan.places;
        let fixed = frame.roles.to_make & !(places.dynamic | places.lists | places.scratch);
        // A kernel's own check comes before any output is allocated, as it may refuse a huge one.
        if fixed == 0 || frame.info.body()?.may_check() {
            // SAFETY: it asks for nothing.
            return unsafe { supply_rest(&Frame { ..frame }, 0, &mut lend, made) };
        }
        // SAFETY: the caller's promise.
        unsafe { supply(frame, fixed, &mut lend, made) }
    }
}

/// Supplies the outputs at `places`, of which there are some, and runs the kernel. Each level of the
/// recursion keeps the description of one output, so that none is allocated.
///
/// # Safety
///
/// As for [`Call::run_lent`].
#[inline(always)]
unsafe fn supply(
    frame: Frame<'_>,
    places: u32,
    lend: &mut impl FnMut(usize, &mut DLTensor) -> Result<(), BoxError>,
    made: &mut Vec<Tensor>,
) -> Result<(), Box<Error>> {
    let (info, place) = (frame.info, places.trailing_zeros() as usize);
    let (plan, rest, mut shape) = (&info.plan, places & (places - 1), Sizes::new());
    let dtype =
        (plan.shape(place, frame.registers, &mut shape)).and(plan.dtype(place, frame.registers));
    // The kernel gives the texts of `str`, and the launch explains what cannot be made.
    let Some(dtype) = dtype.filter(|&dtype| dtype != DType::Str) else {
        // SAFETY: the caller's promise.
        return unsafe { supply_rest(&Frame { ..frame }, rest, lend, made) };
    };
    let (index, shape) = (place - plan.signature.inputs().len(), shape.as_slice());
    let failed = |cause| cannot_allocate(info.signature(), place, None, cause);
    // Each `bool` is looked at even after a failure.
    let is_unread = info.body()?.writes_all(index) && dtype != DType::Bool;
    let bytes = dtype
        .byte_len(shape)
        .map_err(|error| failed(error.into()))?;
    let mut described = outline(dtype, shape);
    lend(index, &mut described).map_err(failed)?;
    let data = described.data;
    // SAFETY: the caller lends that many bytes there, for this output alone. They are zeroed, or else
    // go only to a kernel that promises to write them first.
    let output = unsafe {
        if !is_unread && !data.is_null() {
            data.cast::<u8>().write_bytes(0, bytes);
        }
        match View::plain(data, bytes, dtype, shape) {
            Some(output) => output,
            None => unusual(data, dtype, shape).map_err(failed)?,
        }
    };

    let mut room = [MaybeUninit::uninit(); MAX_TENSORS];
    let tensors = write_copy(&mut room[..frame.tensors.len()], frame.tensors);
    tensors[place] = Some(&*output);
    let frame = Frame {
        tensors,
        roles: Roles {
            to_make: frame.roles.to_make & !(1 << place),
            ..frame.roles
        },
        has_bools: frame.has_bools || dtype == DType::Bool,
        ..frame
    };
    match rest {
        0 => frame.launch(Goal::All(made)),
        // SAFETY: the caller's promise.
        _ => unsafe { supply_rest(&Frame { ..frame }, rest, lend, made) },
    }
}

/// # Safety
///
/// As for [`Call::run_lent`].
#[inline(never)]
unsafe fn supply_rest(
    frame: &Frame<'_>,
    places: u32,
    lend: &mut impl FnMut(usize, &mut DLTensor) -> Result<(), BoxError>,
    made: &mut Vec<Tensor>,
) -> Result<(), Box<Error>> {
    match places {
        0 => frame.launch(Goal::All(made)),
        // SAFETY: the caller's promise.
        _ => unsafe { supply(*frame, places, lend, made) },
    }
}

/// A contiguous tensor on the CPU, without its memory.
#[inline(always)]
pub(crate) fn outline(dtype: DType, shape: &[usize]) -> DLTensor {
    DLTensor {
        data: ptr::null_mut(),
        device: DeviceId::CPU.to_dlpack(),
        ndim: shape.len() as i32,
        dtype: dtype.to_dlpack(),
        shape: shape.as_ptr().cast_mut().cast(),
        strides: ptr::null_mut(),
        byte_offset: 0,
    }
}

/// Describes an output that is empty, and refuses memory that is null or misaligned.
///
/// # Safety
///
/// As for [`View::from_raw`].
#[cold]
unsafe fn unusual(data: *mut c_void, dtype: DType, shape: &[usize]) -> Result<View<'_>, BoxError> {
    // SAFETY: the caller's promise.
    let output = unsafe { View::from_raw(RawParts::new(data, dtype, DeviceId::CPU, shape)) }?;
    match output.class() & class::MISALIGNED {
        0 => Ok(output),
        _ => Err("the caller's memory is not aligned".into()),
    }
}
