//! A call that is checked once and run many times.
#![allow(
    unsafe_code,
    reason = "keeps a frame beside what it points at, and lends its tensors"
)]

use std::fmt;
use std::mem::MaybeUninit;

use opdock_abi::OpdockCall;
use opdock_tensor::{DeviceKind, TensorRef, ViewMut};

use crate::frame::{Frame, Room};
use crate::plan::params;
use crate::stages::{Goal, unsupplied};
use crate::{Call, Error, Foreign};

/// A call whose arguments are checked, from [`Call::bind`](crate::Call::bind).
///
/// It borrows its tensors. Between runs, reach them through [`tensor`](Self::tensor) and
/// [`tensor_mut`](Self::tensor_mut); an input can be changed if it was given with `input_mut`.
pub struct BoundCall<'a> {
    /// The kernel and its call, if it needs nothing more than that in each run.
    direct: Option<(&'a Foreign, OpdockCall)>,
    /// It is initialised, and like `direct` it points into the heap block of `_kept`, which never
    /// changes. As a plain field, its references would have to outlive the dropping of `self`.
    frame: MaybeUninit<Frame<'a>>,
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
            .place_and_check(room, false)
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
            Ok(frame) => {
                let is_direct = frame.roles.to_make == 0 && frame.info.device == DeviceKind::CPU;
                let direct = frame
                    .plain_kernel()
                    .filter(|_| is_direct)
                    .map(|foreign| (foreign, frame.to_foreign(foreign)));
                Ok(Self {
                    direct,
                    frame: MaybeUninit::new(frame),
                    _kept: kept,
                })
            }
            Err(error) => {
                std::mem::swap(call, &mut kept[0].0);
                Err(error)
            }
        }
    }

    /// Runs the kernel.
    #[inline(always)]
    pub fn run(&mut self) -> Result<(), Error> {
        let outcome = match &self.direct {
            Some((foreign, call)) => {
                // SAFETY: it is the frame's call, which needs nothing more.
                unsafe { foreign.run_as_is(call) }.map_err(|cause| self.frame().info.failed(cause))
            }
            None => self.launch(),
        };
        outcome.map_err(|error| *error)
    }

    #[inline(never)]
    fn launch(&mut self) -> Result<(), Box<Error>> {
        let frame = self.frame();
        // The device may have become unusable since the call was bound, as it does in a forked child.
        frame
            .registry
            .default_stream(frame.device(), frame.info.signature())?;
        frame.launch_on_device(Goal::All(&mut Vec::new()))
    }

    fn frame(&self) -> Frame<'_> {
        // SAFETY: `new` initialised it.
        unsafe { self.frame.assume_init() }
    }

    /// The input or output with this name, unless it is absent, `const` or a list.
    pub fn tensor(&self, name: &str) -> Option<&TensorRef> {
        self.frame().tensors[self.place(name)?]
    }

    /// The output with this name, or the input if it was given with `input_mut` and is not read-only.
    pub fn tensor_mut(&mut self, name: &str) -> Option<ViewMut<'_>> {
        let place = self
            .place(name)
            .filter(|place| self.frame().roles.writable >> place & 1 != 0)?;
        let tensor = self.frame().tensors[place].filter(|tensor| !tensor.is_read_only())?;
        // SAFETY: `self` borrows the tensor exclusively, and the view borrows `self` likewise.
        unsafe { ViewMut::from_raw(tensor.raw_parts()) }.ok()
    }

    fn place(&self, name: &str) -> Option<usize> {
        params(self.frame().info.signature()).position(|param| {
            param.name() == name && !param.is_const() && param.list_len().is_none()
        })
    }
}

impl fmt::Debug for BoundCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundCall")
            .field("kernel", self.frame().info)
            .field("tensors", &self.frame().tensors)
            .finish_non_exhaustive()
    }
}
