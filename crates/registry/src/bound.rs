//! A call that is checked once and run many times.
#![allow(
    unsafe_code,
    reason = "keeps a C frame, and lends the tensors that it holds"
)]

use std::fmt;

use opdock_abi::{OpdockCall, OpdockStr, OpdockValue};
use opdock_tensor::{DeviceId, StreamRef, TensorRef, ViewMut};

use crate::bools::has_bools;
use crate::check::params;
use crate::foreign::{lower, string_count};
use crate::{Args, Attr, Error, Foreign, KernelInfo, Registry};

/// A call whose arguments are checked, from [`Call::bind`](crate::Call::bind).
///
/// It borrows its tensors. Between runs, reach them through [`tensor`](Self::tensor) and
/// [`tensor_mut`](Self::tensor_mut); an input can be changed if it was given with `input_mut`.
pub struct BoundCall<'a> {
    /// For a foreign kernel on the CPU, without bools. The frame points into the heap blocks of the
    /// vectors below, which never change.
    direct: Option<(Foreign, OpdockCall)>,
    tensors: Vec<Option<&'a TensorRef>>,
    _values: Vec<OpdockValue>,
    _strings: Vec<OpdockStr>,
    attrs: Vec<Attr<'a>>,
    /// Bit `i` is set when tensor `i` is borrowed exclusively.
    writable: u32,
    stream: StreamRef<'a>,
    registry: &'a Registry,
    info: &'a KernelInfo,
}

// SAFETY: the raw pointers lead only to the other fields' contents, which are `Send` and `Sync`.
unsafe impl Send for BoundCall<'_> {}

impl<'a> BoundCall<'a> {
    /// The arguments fit the signature of `info`, which is loaded, and no output is missing.
    pub(crate) fn new(
        registry: &'a Registry,
        info: &'a KernelInfo,
        tensors: &[Option<&'a TensorRef>],
        writable: u32,
        attrs: &[Attr<'a>],
        stream: StreamRef<'a>,
    ) -> Self {
        let (tensors, attrs) = (tensors.to_vec(), attrs.to_vec());
        let (mut values, mut strings) = (
            Vec::with_capacity(attrs.len()),
            Vec::with_capacity(string_count(&attrs)),
        );
        let lowered = lower(
            &attrs,
            values.spare_capacity_mut(),
            strings.spare_capacity_mut(),
        );
        let foreign = info
            .foreign
            .function
            .get()
            .filter(|_| stream.device() == DeviceId::CPU)
            .filter(|_| !tensors.iter().flatten().any(|tensor| has_bools(tensor)));
        let direct = foreign.map(|foreign| {
            (
                *foreign,
                foreign.frame(registry, &tensors, lowered, &stream),
            )
        });
        Self {
            direct,
            tensors,
            _values: values,
            _strings: strings,
            attrs,
            writable,
            stream,
            registry,
            info,
        }
    }

    /// Runs the kernel.
    #[inline(always)]
    pub fn run(&mut self) -> Result<(), Error> {
        match &self.direct {
            Some((foreign, frame)) => {
                // SAFETY: the frame was made for checked arguments, which `self` keeps or borrows.
                unsafe { foreign.call(frame) }.map_err(|cause| self.info.failed(cause))
            }
            None => self.run_in_general(),
        }
    }

    /// The input or output with this name, unless it is absent.
    pub fn tensor(&self, name: &str) -> Option<&TensorRef> {
        self.tensors[self.position(name)?]
    }

    /// The output with this name, or the input if it was given with `input_mut` and is not read-only.
    pub fn tensor_mut(&mut self, name: &str) -> Option<ViewMut<'_>> {
        let index = self
            .position(name)
            .filter(|index| self.writable & 1 << index != 0)?;
        let tensor = self.tensors[index].filter(|tensor| !tensor.is_read_only())?;
        // SAFETY: `self` borrows the tensor exclusively, and the view borrows `self` likewise.
        unsafe { ViewMut::from_raw(tensor.raw_parts()) }.ok()
    }

    fn position(&self, name: &str) -> Option<usize> {
        params(&self.info.signature).position(|param| param.name() == name)
    }

    #[inline(never)]
    fn run_in_general(&mut self) -> Result<(), Error> {
        let Self {
            registry,
            info,
            tensors,
            attrs,
            stream,
            ..
        } = &*self;
        // The device may have become unusable since the call was bound, as it does in a forked child.
        registry.default_stream(stream.device(), &info.signature)?;
        info.run(&mut Args {
            registry,
            info,
            tensors,
            attrs,
            stream,
            made: &[],
            taken: 0,
        })
    }
}

impl fmt::Debug for BoundCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundCall")
            .field("kernel", self.info)
            .field("tensors", &self.tensors)
            .finish_non_exhaustive()
    }
}
