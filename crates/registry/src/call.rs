//! Gathering a call's arguments.

use std::fmt;

use opdock_schema::{AttrType, MAX_TENSORS};
use opdock_tensor::{DeviceId, StreamRef, Tensor, TensorRef, Writable, class};

use crate::attr::Attr;
use crate::inline::Inline;
use crate::op::Kernels;
use crate::plan::{Given, Setting};
use crate::stages::Goal;
use crate::{BoundCall, Error, PreparedOp, Registry, lists};

/// In [`Call::seen`]: the call may not be for the CPU.
pub(crate) const ELSEWHERE: u64 = class::OFF_CPU;
/// In [`Call::seen`]: the tensors may not be at their places, even if their number is right.
pub(crate) const UNPLACED: u64 = class::SPARE;

/// A call being put together. Nothing is checked until [`run`](Self::run).
///
/// Inputs and outputs go in the signature's order, and attributes by name. Optional inputs at the
/// end can be left out. The call runs on the device of its first tensor that is not `host`.
#[must_use = "a call does nothing until `run`"]
pub struct Call<'a> {
    pub(crate) registry: &'a Registry,
    pub(crate) kernels: &'a Kernels,
    /// In the order given. The masks say which are outputs, which of those are scratch, and which
    /// are borrowed exclusively or absent.
    pub(crate) tensors: Inline<Option<&'a TensorRef>, MAX_TENSORS>,
    pub(crate) outputs: u32,
    pub(crate) scratch: u32,
    pub(crate) writable: u32,
    /// The classes of all its tensors together, which say what checks it can do without.
    pub(crate) seen: u64,
    pub(crate) attrs: Given<'a>,
    /// The tensor that stands for each list, with its position in `tensors`, where it is `None`.
    pub(crate) lists: Vec<(usize, Tensor)>,
    pub(crate) wanted: Inline<&'a str, MAX_TENSORS>,
    pub(crate) prepared: Option<&'a PreparedOp>,
    pub(crate) device: Option<DeviceId>,
    pub(crate) stream: Option<StreamRef<'a>>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(registry: &'a Registry, kernels: &'a Kernels) -> Self {
        Self {
            registry,
            kernels,
            tensors: Inline::new(),
            outputs: 0,
            scratch: 0,
            writable: 0,
            seen: 0,
            attrs: Inline::new(),
            lists: Vec::new(),
            wanted: Inline::new(),
            prepared: None,
            device: None,
            stream: None,
        }
    }

    /// Gives the next input.
    #[inline(always)]
    pub fn input(&mut self, tensor: &'a TensorRef) -> &mut Self {
        self.optional_input(Some(tensor))
    }

    /// Gives the next input, or leaves out an optional one.
    #[inline(always)]
    pub fn optional_input(&mut self, tensor: Option<&'a TensorRef>) -> &mut Self {
        match tensor {
            Some(tensor) => self.seen |= tensor.class(),
            None => self.writable |= self.next_bit(),
        }
        self.tensors.push(tensor);
        self
    }

    /// Gives the next input, which the op may change in place.
    #[inline(always)]
    pub fn input_mut(&mut self, tensor: &'a mut impl Writable) -> &mut Self {
        self.writable |= self.next_bit();
        self.input(tensor)
    }

    /// Gives the next input, which is a list. An empty one counts as absent.
    pub fn input_list(&mut self, tensors: impl IntoIterator<Item = &'a TensorRef>) -> &mut Self {
        let mut seen = UNPLACED;
        let list = lists::describe(
            tensors
                .into_iter()
                .inspect(|tensor| seen |= tensor.class())
                .map(Some),
        );
        self.lists
            .extend((!list.is_empty()).then(|| (self.tensors.pushed(), list)));
        self.seen |= seen;
        self.tensors.push(None);
        self
    }

    /// Gives the next input, which is a list that the op may change in place.
    pub fn input_list_mut<W: Writable + 'a>(
        &mut self,
        tensors: impl IntoIterator<Item = &'a mut W>,
    ) -> &mut Self {
        let items: Vec<&TensorRef> = tensors.into_iter().map(|tensor| &**tensor).collect();
        self.writable |= self.next_bit();
        self.input_list(items)
    }

    /// Supplies the next output. Required ones that are not supplied are allocated and returned.
    ///
    /// One with a `?` must have exactly the shape that the kernel gives it, except in [`Self::run_into`].
    #[inline(always)]
    pub fn output(&mut self, tensor: &'a mut impl Writable) -> &mut Self {
        self.outputs |= self.next_bit();
        self.input_mut(tensor)
    }

    /// Passes over the next output, in order to supply a later one.
    #[inline]
    pub fn skip_output(&mut self) -> &mut Self {
        self.outputs |= self.next_bit();
        self.seen |= UNPLACED;
        self.optional_input(None)
    }

    /// Supplies the next output, which is a list.
    pub fn output_list<W: Writable + 'a>(
        &mut self,
        tensors: impl IntoIterator<Item = &'a mut W>,
    ) -> &mut Self {
        let bit = self.next_bit();
        self.input_list_mut(tensors).outputs |= bit;
        self
    }

    /// Has an optional output allocated and returned. Otherwise it is made only if it is supplied.
    #[inline]
    pub fn want(&mut self, output: &'a str) -> &mut Self {
        self.seen |= UNPLACED;
        self.wanted.push(output);
        self
    }

    /// Supplies the kernel's next `scratch`, which is otherwise allocated for each call. One with a
    /// `?` may have more elements than the kernel asks for.
    #[inline(always)]
    pub fn scratch(&mut self, tensor: &'a mut impl Writable) -> &mut Self {
        self.scratch |= self.next_bit();
        self.seen |= UNPLACED;
        self.output(tensor)
    }

    /// Sets an attribute.
    #[inline(always)]
    pub fn attr(&mut self, name: &'a str, value: impl Into<Attr<'a>>) -> &mut Self {
        self.attrs.push(Setting::new(name, value.into()));
        self
    }

    /// Runs on exactly this device. Without it, a call that has no tensors runs on the CPU.
    #[inline]
    pub fn device(&mut self, device: DeviceId) -> &mut Self {
        self.seen |= ELSEWHERE;
        self.device = Some(device);
        self
    }

    /// Queues the work on this stream, and not on the device's default one.
    #[inline]
    pub fn stream(&mut self, stream: StreamRef<'a>) -> &mut Self {
        self.seen |= ELSEWHERE;
        self.stream = Some(stream);
        self
    }

    /// Checks the arguments and runs the kernel. Returns the outputs that it allocated, in the
    /// signature's order, with the tensors of a list one after another.
    ///
    /// On a device with streams, the work may only be queued when this returns. If the kernel
    /// fails, what it was to write holds unspecified values.
    #[inline(always)]
    pub fn run(&mut self) -> Result<Vec<Tensor>, Error> {
        let mut made = Vec::new();
        match self.execute(Goal::All(&mut made)) {
            Ok(()) => Ok(made),
            Err(error) => Err(*error),
        }
    }

    /// [`Self::run`], for a call that returns exactly one tensor.
    #[inline(always)]
    pub fn run_one(&mut self) -> Result<Tensor, Error> {
        let mut made = None;
        self.execute(Goal::One(&mut made)).map_err(|error| *error)?;
        Ok(made.expect("the call has one output to return"))
    }

    /// [`Self::run`], with the index of each tensor's output, which tells where a list ends.
    #[doc(hidden)]
    #[inline]
    pub fn run_indexed(&mut self) -> Result<Vec<(usize, Tensor)>, Error> {
        let mut made = Vec::new();
        self.execute(Goal::Indexed(&mut made))
            .map_err(|error| *error)?;
        Ok(made)
    }

    /// [`Self::run`], for a call that supplies all its outputs, where each with a `?` is a buffer that
    /// may be larger than needed. The kernel fills the start of it, in row-major order. Returns the
    /// shape that each of those outputs got.
    pub fn run_into(&mut self) -> Result<Vec<Vec<usize>>, Error> {
        let mut shapes = Vec::new();
        self.execute(Goal::Filled(&mut shapes))
            .map_err(|error| *error)?;
        Ok(shapes)
    }

    /// Checks the arguments, and returns the shape of each output and then each scratch that
    /// [`Self::run`] would allocate. It is `None` if only running the kernel would tell.
    pub fn shapes(&mut self) -> Result<Vec<Option<Vec<usize>>>, Error> {
        let mut shapes = Vec::new();
        self.execute(Goal::Shapes(&mut shapes))
            .map_err(|error| *error)?;
        Ok(shapes)
    }

    /// Checks the arguments and loads the kernel once, for a call that is repeated on the same
    /// tensors. Every output must be supplied. The result takes over this call's arguments.
    pub fn bind(&mut self) -> Result<BoundCall<'a>, Error> {
        BoundCall::new(self)
    }

    /// Has the kernel prepare what it needs for many calls, such as packed weights or a plan.
    ///
    /// This call has only the `const` inputs and attributes, and [those of the result](PreparedOp::call)
    /// have only the others. A call that has both prepares each time.
    pub fn prepare(&mut self) -> Result<PreparedOp, Error> {
        PreparedOp::new(self)
    }

    #[inline(always)]
    fn next_bit(&self) -> u32 {
        if self.tensors.pushed() < MAX_TENSORS {
            1 << self.tensors.pushed()
        } else {
            0
        }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attrs = self
            .attrs
            .as_slice()
            .iter()
            .filter(|setting| !setting.value.is_absent());
        let attrs: Vec<_> = attrs
            .map(|setting| (setting.name, setting.value.lift(AttrType::Int)))
            .collect();
        f.debug_struct("Call")
            .field("op", &self.kernels[0].signature().name())
            .field("tensors", &self.tensors.as_slice())
            .field("attrs", &attrs)
            .finish_non_exhaustive()
    }
}
