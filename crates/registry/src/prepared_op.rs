//! An op whose `const` arguments are given, and whose kernel has made its state.
#![allow(
    unsafe_code,
    reason = "keeps the shapes of the `const` inputs without their memory"
)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use opdock_schema::Value;
use opdock_tensor::{DeviceId, StreamRef, Tensor, TensorRef};

use crate::call::{ELSEWHERE, UNPLACED};
use crate::error::Refusal;
use crate::frame::Room;
use crate::inline::Inline;
use crate::kernel::State;
use crate::{Args, Attr, Call, Error, Mismatch, Op};

/// An op that is ready for many calls, from [`Call::prepare`]. Any number of threads can call it.
///
/// It borrows nothing, so the `const` inputs can be dropped once the kernel has packed them.
pub struct PreparedOp {
    state: State,
    op: Op,
    device: DeviceId,
    /// The type and shape of each `const` input that was given, with its place. They have no memory,
    /// so only the check and foreign kernels may see them.
    outlines: Vec<(usize, Tensor)>,
    attrs: Vec<(String, Option<Value>)>,
}

// Calls only share the state, as they share the kernel.
impl UnwindSafe for PreparedOp {}
impl RefUnwindSafe for PreparedOp {}

impl PreparedOp {
    pub(crate) fn new(call: &Call<'_>) -> Result<Self, Error> {
        if call.prepared.is_some() {
            return Err(
                Refusal::new(Mismatch::Count, "", "it is prepared already".to_owned())
                    .of(call.kernels[0].signature()),
            );
        }
        let mut room = Room::new();
        let frame = call
            .place_and_check(&mut room, true)
            .map_err(|error| *error)?;
        let (body, mut attrs) = (frame.info.body().map_err(|error| *error)?, Inline::new());
        body.lift_attrs(&frame, &mut attrs);
        let state = frame
            .on_device(|| body.prepare(&mut Args::new(&frame, attrs.as_slice(), &[], false)))
            .map_err(|error| *error)?;
        let given = frame
            .tensors
            .iter()
            .enumerate()
            .filter_map(|(place, tensor)| Some((place, (*tensor)?)));
        let consts = frame
            .info
            .signature()
            .attrs()
            .iter()
            .zip(frame.attrs())
            .filter(|(param, _)| param.is_const());
        Ok(Self {
            state,
            op: Op {
                registry: call.registry.clone(),
                kernels: call.kernels.clone(),
            },
            device: frame.device(),
            // SAFETY: `Args` and `BoundCall` lend no `const` input after `prepare`, the ABI forbids
            // reading one, and the checks of values and of overlap pass over empty tensors.
            outlines: given
                .map(|(place, tensor)| (place, unsafe { Tensor::outline(tensor) }))
                .collect(),
            attrs: consts
                .map(|(param, value)| (param.name().to_owned(), value.to_value()))
                .collect(),
        })
    }

    /// Starts a call, which takes the inputs and attributes that are not `const`.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        let mut call = self.op.call();
        call.prepared = Some(self);
        call.seen = UNPLACED
            | if self.device == DeviceId::CPU {
                0
            } else {
                ELSEWHERE
            };
        for (name, value) in &self.attrs {
            // The type of an absent value does not matter to a call.
            call.attr(
                name,
                value
                    .as_ref()
                    .map_or(Attr::Absent(opdock_schema::AttrType::Int), Attr::from),
            );
        }
        call
    }

    /// The op.
    pub fn op(&self) -> &Op {
        &self.op
    }

    /// The device that it was prepared on, and that its calls run on.
    pub fn device(&self) -> DeviceId {
        self.device
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn outlines(&self) -> impl Iterator<Item = (usize, &TensorRef)> {
        self.outlines
            .iter()
            .map(|(place, outline)| (*place, &**outline))
    }
}

impl Drop for PreparedOp {
    /// Releases the state on its device, while the op still keeps its kernel. If the device has
    /// become unusable, the state is released all the same.
    fn drop(&mut self) {
        let state = std::mem::replace(&mut self.state, State::None);
        let (stream, op) = (StreamRef::null(self.device), self.op.signature());
        let _ = (self.op.registry).run_on(stream, op, &mut std::iter::empty(), || drop(state));
    }
}

impl fmt::Debug for PreparedOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedOp")
            .field("op", &self.op.name())
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
