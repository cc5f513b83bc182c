//! A call that is checked once and run many times.
#![allow(
    unsafe_code,
    reason = "keeps a frame beside what it points at, and lends its tensors"
)]

use std::fmt;

use opdock_tensor::{DeviceKind, TensorRef, ViewMut};

use crate::frame::{Frame, Room};
use crate::plan::params;
use crate::stages::{Goal, unsupplied};
use crate::{Call, Error};

/// A call whose arguments are checked, from [`Call::bind`](crate::Call::bind).
///
/// It borrows its tensors. Between runs, reach them through [`tensor`](Self::tensor) and
/// [`tensor_mut`](Self::tensor_mut); an input can be changed if it was given with `input_mut`.
pub struct BoundCall<'a> {
    /// It points into the heap block of `_kept`, which never changes.
    frame: Frame<'a>,
    _kept: Vec<(Call<'a>, Room<'a>)>,
}

// SAFETY: the raw pointers lead only to `_kept` and to what that borrows, which is `Send` and `Sync`.
unsafe impl Send for BoundCall<'_> {}

impl<'a> BoundCall<'a> {
    /// Leaves `call` empty if it succeeds. Otherwise both could write the tensors.
    pub(crate) fn new(call: &mut Call<'a>) -> Result<Self, Error> {
        let mut kept = vec![(Call::new(call.registry, call.kernels), Room::new())];
        std::mem::swap(call, &mut kept[0].0);
        // SAFETY: the block stays where it is, and nothing else touches it while the frame exists.
        let (own, room) = unsafe { &mut *kept.as_mut_ptr() };
        let checked = own
            .check(room, false)
            .map_err(|error| *error)
            .and_then(
                |frame| match frame.roles.to_make & !frame.info.plan.places.scratch {
                    0 => frame.info.load().map(|()| frame),
                    missing => Err(unsupplied(
                        &frame,
                        missing.trailing_zeros() as usize,
                        "to bind the call",
                    )
                    .of(frame.info.signature())),
                },
            );
        match checked {
            Ok(frame) => Ok(Self { frame, _kept: kept }),
            Err(error) => {
                std::mem::swap(call, &mut kept[0].0);
                Err(error)
            }
        }
    }

    /// Runs the kernel.
    #[inline(always)]
    pub fn run(&mut self) -> Result<(), Error> {
        let frame = &mut self.frame;
        if frame.info.device != DeviceKind::CPU {
            // The device may have become unusable since the call was bound, as it does in a forked child.
            frame
                .registry()
                .default_stream(frame.device(), frame.info.signature())?;
        }
        frame
            .launch(Goal::All(&mut Vec::new()))
            .map_err(|error| *error)
    }

    /// The input or output with this name, unless it is absent, `const` or a list.
    pub fn tensor(&self, name: &str) -> Option<&TensorRef> {
        self.frame.tensors()[self.place(name)?]
    }

    /// The output with this name, or the input if it was given with `input_mut` and is not read-only.
    pub fn tensor_mut(&mut self, name: &str) -> Option<ViewMut<'_>> {
        let place = self
            .place(name)
            .filter(|place| self.frame.roles.writable >> place & 1 != 0)?;
        let tensor = self.frame.tensors()[place].filter(|tensor| !tensor.is_read_only())?;
        // SAFETY: `self` borrows the tensor exclusively, and the view borrows `self` likewise.
        unsafe { ViewMut::from_raw(tensor.raw_parts()) }.ok()
    }

    fn place(&self, name: &str) -> Option<usize> {
        params(self.frame.info.signature()).position(|param| {
            param.name() == name && !param.is_const() && param.list_len().is_none()
        })
    }
}

impl fmt::Debug for BoundCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundCall")
            .field("kernel", self.frame.info)
            .field("tensors", &self.frame.tensors())
            .finish_non_exhaustive()
    }
}
