//! [`Call::bind`] for a caller whose tensors keep their types and shapes, but move.
#![allow(
    unsafe_code,
    reason = "keeps a kernel's call, and puts other memory in it"
)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use opdock_abi::{DLDataType, DLTensor, OPDOCK_DL_CPU, OpdockCall, OpdockValue};
use opdock_schema::MAX_TENSORS;
use opdock_tensor::{BoxError, DType, class};
use smallvec::SmallVec;

use crate::call::ELSEWHERE;
use crate::frame::{Room, raw};
use crate::lent::outline;
use crate::memory::VALUED;
use crate::outputs::cannot_allocate;
use crate::plan::Sizes;
use crate::{Call, Error, KernelInfo};

/// A call that has passed its check, for any inputs that [differ only in address](Self::fits).
/// Shared with opdock-host only.
// The check reads nothing of a tensor but its class and its shape, unless it is `VALUED` or may overlap
// one that is written. So it would pass again, and would give the same letters and outputs.
#[derive(Debug)]
pub struct Repeat {
    /// In the order in which the call gave them.
    inputs: SmallVec<[Option<Slot>; 3]>,
    outputs: SmallVec<[Output; 1]>,
    /// At each place, the position of the input that goes there. If there is none, it has the prepared
    /// op's tensor or null.
    tensors: SmallVec<[(usize, *const DLTensor); 4]>,
    /// It lacks its tensors. It points into `_kept`, and at what the call borrowed.
    call: OpdockCall,
    info: Arc<KernelInfo>,
    _kept: (Vec<OpdockValue>, Vec<i64>),
}

// SAFETY: nothing changes it, and its pointers lead to what it owns and to what a `Call` may share.
unsafe impl Send for Repeat {}
// SAFETY: as for `Send`.
unsafe impl Sync for Repeat {}

/// A contiguous tensor on the CPU that is not empty, without its memory.
#[derive(Debug)]
struct Slot {
    dtype: DType,
    /// The same in the form that a caller has it, and its alignment less one.
    code: DLDataType,
    mask: u8,
    shape: SmallVec<[usize; 4]>,
}

#[derive(Debug)]
struct Output {
    slot: Slot,
    place: usize,
    index: usize,
    /// How many of its bytes must be zeroed: all, or none.
    zeroed: usize,
}

impl Call<'_> {
    /// Checks a call that gives only inputs, each by a description of its own. It is `None` unless the call fits, is on the CPU, has no
    /// empty tensor, `bool` or `str`, and needs only its outputs around a foreign kernel's `run`.
    ///
    /// # Safety
    ///
    /// The op or prepared op, and the attributes, must stay where they are while the result exists.
    #[doc(hidden)]
    pub unsafe fn repeat(&mut self) -> Option<Repeat> {
        let mut room = Room::new();
        let frame = self.place_and_check(&mut room, false).ok()?;
        let (foreign, plan) = (frame.plain_kernel()?, &frame.info.plan);
        let irregular = ELSEWHERE | VALUED | class::STRIDED | class::MISALIGNED;
        let (places, to_make) = (&plan.places, frame.roles.to_make);
        if (self.seen | frame.info.marks) & irregular != 0
            || self.outputs | places.lists | places.written & places.inputs != 0
            || to_make & !places.plain != 0
        {
            return None;
        }

        let given = self.tensors.as_slice();
        let inputs = given.iter().map(|input| match input {
            Some(input) => Slot::new(input.dtype(), input.shape()).map(Some),
            None => Some(None),
        });
        let tensors = raw(frame.tensors).iter().map(|&tensor| {
            let position = raw(given).iter().position(|&input| ptr::eq(input, tensor));
            position.map_or((usize::MAX, tensor), |position| (position, ptr::null()))
        });
        let outputs = (0..plan.arity()).filter(|place| to_make >> place & 1 != 0);
        let outputs = outputs.map(|place| {
            let (index, mut shape) = (place - plan.signature.inputs().len(), Sizes::new());
            plan.shape(place, frame.registers, &mut shape)?;
            let slot = Slot::new(plan.dtype(place, frame.registers)?, shape.as_slice())?;
            let zeroed = match foreign.writes_all(index) {
                true => 0,
                false => slot.dtype.byte_len(&slot.shape).ok()?,
            };
            Some(Output {
                slot,
                place,
                index,
                zeroed,
            })
        });
        let attrs = (0..plan.attr_count()).map(|index| frame.values.get(index).raw());
        let kept: (Vec<_>, Vec<_>) = (attrs.collect(), plan.letters(frame.registers).collect());
        Some(Repeat {
            inputs: inputs.collect::<Option<_>>()?,
            tensors: tensors.collect(),
            outputs: outputs.collect::<Option<_>>()?,
            call: OpdockCall {
                tensors: ptr::null(),
                attrs: kept.0.as_ptr(),
                sizes: kept.1.as_ptr(),
                ..frame.to_foreign(foreign)
            },
            info: Arc::clone(&self.kernels.first),
            _kept: kept,
        })
    }
}

impl Repeat {
    /// Whether the inputs are like those that were checked, in all but their aligned addresses.
    ///
    /// # Safety
    ///
    /// Each must be null, or a description whose shape is null or has its rank.
    #[inline(always)]
    pub unsafe fn fits(&self, inputs: &[*const DLTensor]) -> bool {
        for (slot, &input) in self.inputs.iter().zip(inputs) {
            // SAFETY: the caller's promise.
            unsafe {
                match (slot, input.as_ref()) {
                    (Some(slot), Some(input)) if slot.fits(input) => {}
                    (None, None) => {}
                    _ => return false,
                }
            }
        }
        inputs.len() == self.inputs.len()
    }

    /// [`Call::run_lent`] on these inputs. Every output is lent.
    ///
    /// # Safety
    ///
    /// As for that. The inputs must [fit](Self::fits), and meet the terms of [`crate::View::from_raw`].
    #[inline(always)]
    pub unsafe fn run(
        &self,
        inputs: &[*const DLTensor],
        mut lend: impl FnMut(usize, &mut DLTensor) -> Result<(), BoxError>,
    ) -> Result<(), Box<Error>> {
        let mut tensors = [MaybeUninit::<*const DLTensor>::uninit(); MAX_TENSORS];
        for (room, &(position, other)) in tensors.iter_mut().zip(&self.tensors) {
            room.write(inputs.get(position).copied().unwrap_or(other));
        }
        let mut rooms = [MaybeUninit::<DLTensor>::uninit(); MAX_TENSORS];
        for (output, room) in self.outputs.iter().zip(&mut rooms) {
            let Output {
                slot,
                place,
                index,
                zeroed,
            } = output;
            let failed = |cause| cannot_allocate(self.info.signature(), *place, None, cause);
            let described = room.write(outline(slot.dtype, &slot.shape));
            lend(*index, described).map_err(failed)?;
            if !slot.may_be_at(described.data) {
                return Err(failed("the caller's memory is null or not aligned".into()));
            }
            if *zeroed != 0 {
                // SAFETY: the caller lends that many bytes there.
                unsafe { described.data.cast::<u8>().write_bytes(0, *zeroed) };
            }
            tensors[*place].write(described);
        }
        let call = OpdockCall {
            tensors: tensors.as_ptr().cast(),
            ..self.call
        };
        let foreign = self.info.foreign.get().expect("`repeat` found it");
        // SAFETY: it is a checked call that needs no work, with tensors that the check cannot tell
        // from those that it saw.
        unsafe { foreign.run_as_is(&call) }.map_err(|cause| self.info.failed(cause))
    }
}

impl Slot {
    fn new(dtype: DType, shape: &[usize]) -> Option<Self> {
        let is_usable = dtype.byte_len(shape).is_ok_and(|bytes| bytes != 0);
        is_usable.then(|| Self {
            dtype,
            code: dtype.to_dlpack(),
            mask: dtype.alignment() as u8 - 1,
            shape: shape.into(),
        })
    }

    /// # Safety
    ///
    /// The tensor's shape must be null or have its rank.
    #[inline(always)]
    unsafe fn fits(&self, tensor: &DLTensor) -> bool {
        let shape = &self.shape[..];
        // SAFETY: it is reached only if the shape is not null and the ranks are equal.
        let has_size = |axis: usize| unsafe { *tensor.shape.add(axis) == shape[axis] as i64 };
        tensor.device.device_type == OPDOCK_DL_CPU
            && (tensor.dtype == self.code && tensor.ndim as usize == shape.len())
            && (tensor.strides.is_null() && tensor.byte_offset == 0 && !tensor.shape.is_null())
            && self.may_be_at(tensor.data)
            && (0..shape.len()).all(has_size)
    }

    /// With the address below 2^63, the end of the memory does not wrap.
    #[inline(always)]
    fn may_be_at(&self, data: *mut c_void) -> bool {
        data.addr().cast_signed() > 0 && data.addr() & usize::from(self.mask) == 0
    }
}
