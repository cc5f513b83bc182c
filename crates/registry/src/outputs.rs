//! The outputs that a call has yet to make.
#![allow(unsafe_code, reason = "skips zeroing, and reshapes a supplied buffer")]

use std::cell::{Cell, OnceCell};

use opdock_schema::{Dim, Signature};
use opdock_tensor::{BoxError, DType, DeviceKind, RawParts, StreamRef, Tensor, TensorRef, class};
use smallvec::SmallVec;

use crate::error::Refusal;
use crate::frame::Frame;
use crate::plan::{Sizes, param};
use crate::{Error, Mismatch, Registry, lists};

/// The most tensors in a list that a call allocates.
const MAX_LIST_LEN: usize = 1 << 20;

/// One tensor of an output that was not supplied, or that has a `?`.
pub(crate) struct Output<'a> {
    pub(crate) place: usize,
    /// Its position, if the output is a list.
    pub(crate) item: Option<usize>,
    /// It is `None` if the kernel gives it.
    pub(crate) dtype: Option<DType>,
    /// Whether this stands for a whole list, whose length the kernel gives.
    pub(crate) is_open: bool,
    /// The caller's buffer, for an output with a `?`.
    pub(crate) supplied: Option<&'a TensorRef>,
    /// The shape that the kernel's `check` gave it.
    pub(crate) asked: OnceCell<Vec<usize>>,
    /// For a supplied buffer, it only borrows the memory, and must not leave the call.
    pub(crate) made: OnceCell<Tensor>,
    /// What the kernel handed over, if that is an open list or takes the place of `made`.
    pub(crate) given: Cell<Option<Box<[Tensor]>>>,
}

/// They are sorted by place and item.
pub(crate) type Outputs<'a> = SmallVec<[Output<'a>; 2]>;

#[inline]
pub(crate) fn gather<'a>(frame: &Frame<'a>, outputs: &mut Outputs<'a>) -> Result<(), Refusal> {
    let (plan, tensors) = (&frame.info.plan, frame.tensors);
    let mut places = frame.roles.to_make | plan.places.dynamic & !frame.roles.unwanted;
    while places != 0 {
        let place = places.trailing_zeros() as usize;
        places &= places - 1;
        let is_makeable = plan.places.dynamic >> place & 1 == 0 || frame.facts().is_makeable(place);
        let dtype = plan.dtype(place, frame.registers).filter(|_| is_makeable);
        let dtype = dtype.ok_or_else(|| frame.facts().unmakeable(place))?;
        let dtype = Some(dtype).filter(|_| plan.places.untyped >> place & 1 == 0);
        let output = |item, supplied: Option<&'a TensorRef>| Output {
            place,
            item,
            dtype: dtype.or(supplied.map(TensorRef::dtype)),
            is_open: false,
            supplied,
            asked: OnceCell::new(),
            made: OnceCell::new(),
            given: Cell::new(None),
        };
        if plan.places.lists >> place & 1 == 0 {
            outputs.push(output(None, tensors[place]));
            continue;
        }
        if tensors[place].is_none()
            && param(&plan.signature, place).list_len() == Some(&Dim::Dynamic)
        {
            outputs.push(Output {
                is_open: true,
                ..output(None, None)
            });
            continue;
        }
        let len = usize::try_from(plan.list_len(place, frame.registers))
            .map_err(|_| frame.facts().unmakeable(place))?;
        if len > MAX_LIST_LEN {
            let name = param(&plan.signature, place).name();
            let message =
                format!("output {name} would be a list of {len}, but the limit is {MAX_LIST_LEN}");
            return Err(Refusal::new(Mismatch::Shape, name, message));
        }
        let mut supplied = lists::items(&plan.places, tensors, place);
        outputs.extend((0..len).map(|item| output(Some(item), supplied.next())));
    }
    Ok(())
}

impl Output<'_> {
    pub(crate) fn name(&self, frame: &Frame<'_>) -> String {
        lists::label(param(frame.info.signature(), self.place), self.item)
    }

    /// Its shape, if that is known before the kernel runs.
    #[inline]
    pub(crate) fn shape<'s>(
        &'s self,
        frame: &Frame<'_>,
        room: &'s mut Sizes,
    ) -> Result<Option<&'s [usize]>, Refusal> {
        let plan = &frame.info.plan;
        if plan.places.dynamic >> self.place & 1 != 0 {
            return Ok(self.asked.get().map(Vec::as_slice));
        }
        match plan.shape(self.place, frame.registers, room) {
            Some(()) => Ok(Some(room.as_slice())),
            None => Err(frame.facts().unmakeable(self.place)),
        }
    }

    /// Gives it memory. `roomy` lets a supplied buffer be larger than `shape`.
    ///
    /// # Safety
    ///
    /// Unless `zeroed`, the result must go to a kernel that writes every byte before it succeeds,
    /// and must otherwise be dropped unread.
    #[inline]
    pub(crate) unsafe fn make(
        &self,
        frame: &Frame<'_>,
        shape: &[usize],
        roomy: bool,
        zeroed: bool,
    ) -> Result<&TensorRef, Box<Error>> {
        let tensor = match (self.supplied, self.dtype) {
            (Some(buffer), _) => self
                .borrow(frame, buffer, shape, roomy)
                .map_err(|refusal| refusal.boxed(frame.info.signature()))?,
            (None, Some(dtype)) => {
                // SAFETY: the caller's promise.
                unsafe { allocate(frame, self.place, self.item, dtype, shape, zeroed) }?
            }
            (None, None) => {
                let cause = format!(
                    "the type of {} is `?`, which only an adapter's kernel can give",
                    self.name(frame)
                );
                return Err(frame.info.failed(cause.into()));
            }
        };
        Ok(self.made.get_or_init(|| tensor))
    }

    fn borrow(
        &self,
        frame: &Frame<'_>,
        buffer: &TensorRef,
        shape: &[usize],
        roomy: bool,
    ) -> Result<Tensor, Refusal> {
        let param = param(frame.info.signature(), self.place);
        let roomy = roomy || param.is_scratch();
        let fits = buffer
            .dtype()
            .byte_len(shape)
            .is_ok_and(|bytes| bytes <= buffer.byte_len());
        let mut parts: RawParts<'_> = buffer.raw_parts();
        parts.shape = shape;
        let borrowed = (fits && (roomy || shape == buffer.shape())).then(|| {
            // SAFETY: an output with a `?` is contiguous, so `shape` stays inside the buffer. The call
            // borrows that exclusively and hands out only this tensor, which it drops.
            unsafe { Tensor::from_raw(parts, ()) }.ok()
        });
        borrowed.flatten().ok_or_else(|| {
            let hint = if fits {
                "; `run_into` takes a buffer that is larger than needed"
            } else {
                ""
            };
            let message = format!(
                "{} has shape {:?}, but the kernel needs {shape:?}{hint}",
                self.name(frame),
                buffer.shape()
            );
            Refusal::new(Mismatch::Shape, param.name(), message)
        })
    }
}

/// A new tensor for the output at `place`.
///
/// # Safety
///
/// As for [`Output::make`].
#[inline(always)]
pub(crate) unsafe fn allocate(
    frame: &Frame<'_>,
    place: usize,
    item: Option<usize>,
    dtype: DType,
    shape: &[usize],
    zeroed: bool,
) -> Result<Tensor, Box<Error>> {
    let (info, registry) = (frame.info, frame.registry);
    let failed = |cause| cannot_allocate(info.signature(), place, item, cause);
    if info.device == DeviceKind::CPU || info.plan.places.on_host >> place & 1 != 0 {
        // SAFETY: the caller's promise. Each `bool` is looked at even after a failure.
        unsafe { Tensor::allocate(dtype, shape, zeroed || dtype == DType::Bool) }
            .map_err(|error| failed(error.into()))
    } else {
        allocate_on_device(registry, frame.stream(), dtype, shape).map_err(failed)
    }
}

#[cold]
pub(crate) fn cannot_allocate(
    signature: &Signature,
    place: usize,
    item: Option<usize>,
    cause: BoxError,
) -> Box<Error> {
    let (op, output) = (
        signature.name().to_owned(),
        lists::label(param(signature, place), item),
    );
    Box::new(Error::Allocation { op, output, cause })
}

#[inline(never)]
fn allocate_on_device(
    registry: &Registry,
    stream: StreamRef<'_>,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor, BoxError> {
    let device = stream.device();
    let Some(allocator) = &registry.0.allocator else {
        return Err(
            format!("this registry has no allocator for {device}, so supply the output").into(),
        );
    };
    let tensor = allocator.allocate_on(stream, dtype, shape)?;
    // `Allocator` is a safe trait, and a kernel would write past a tensor that is too small.
    let usable = tensor.dtype() == dtype
        && tensor.class() & (class::STRIDED | class::MISALIGNED | class::READ_ONLY) == 0;
    if usable && tensor.device() == device && tensor.shape() == shape {
        return Ok(tensor);
    }
    Err(
        format!("the allocator gave {tensor:?}, which is not the plain tensor that was asked for")
            .into(),
    )
}
