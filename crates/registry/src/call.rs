//! Gathering a call's arguments, and running it.

use std::cell::OnceCell;
use std::fmt;

use opdock_schema::{MAX_TENSORS, Signature, TensorParam};
use opdock_tensor::{BoxError, DeviceId, StreamRef, Tensor, TensorRef, Writable};

use crate::args::{Args, allocate};
use crate::attr::{self, Attr, Given};
use crate::check::Arguments;
use crate::error::{Refusal, join, refuse};
use crate::inline::Inline;
use crate::op::{Kernels, kernel_for};
use crate::plan::WIDTH;
use crate::{BoundCall, Error, KernelInfo, Mismatch, Registry};

type Tensors<'a> = Inline<Option<&'a TensorRef>, MAX_TENSORS>;

static ON_CPU: StreamRef<'static> = StreamRef::null(DeviceId::CPU);

/// A call being put together. Nothing is checked until [`run`](Self::run).
///
/// Inputs and outputs go in the signature's order, and attributes by name. Optional inputs at the
/// end can be left out. The call runs on the device of its first tensor.
#[must_use = "a call does nothing until `run`"]
pub struct Call<'a> {
    registry: &'a Registry,
    kernels: &'a Kernels,
    /// In the order given. The two masks say which are outputs, and which are borrowed exclusively.
    tensors: Tensors<'a>,
    outputs: u32,
    writable: u32,
    attrs: Given<'a>,
    device: Option<DeviceId>,
    stream: Option<StreamRef<'a>>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(crate) fn new(registry: &'a Registry, kernels: &'a Kernels) -> Self {
        let (tensors, attrs) = (Inline::new(), Inline::new());
        Self {
            registry,
            kernels,
            tensors,
            outputs: 0,
            writable: 0,
            attrs,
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
        self.tensors.push(tensor);
        self
    }

    /// Gives the next input, which the op may change in place.
    #[inline(always)]
    pub fn input_mut(&mut self, tensor: &'a mut impl Writable) -> &mut Self {
        self.writable |= self.next_bit();
        self.input(tensor)
    }

    /// Supplies the next output. Those that are not supplied are allocated and returned.
    #[inline(always)]
    pub fn output(&mut self, tensor: &'a mut impl Writable) -> &mut Self {
        self.outputs |= self.next_bit();
        self.input_mut(tensor)
    }

    /// Sets an attribute.
    #[inline(always)]
    pub fn attr(&mut self, name: &'a str, value: impl Into<Attr<'a>>) -> &mut Self {
        self.attrs.push((name, value.into()));
        self
    }

    /// Runs on exactly this device. Without it, a call that has no tensors runs on the CPU.
    #[inline]
    pub fn device(&mut self, device: DeviceId) -> &mut Self {
        self.device = Some(device);
        self
    }

    /// Queues the work on this stream, and not on the device's default one.
    #[inline]
    pub fn stream(&mut self, stream: StreamRef<'a>) -> &mut Self {
        self.stream = Some(stream);
        self
    }

    /// Checks the arguments and runs the kernel. Returns the outputs that were not supplied.
    ///
    /// On a device with streams, the work may only be queued when this returns. If the kernel
    /// fails, what it was to write holds unspecified values.
    #[inline(always)]
    pub fn run(&mut self) -> Result<Vec<Tensor>, Error> {
        // Nothing here takes the address of `self`, so that the compiler can keep it in registers.
        let (info, tensors) = (&*self.kernels.first, self.tensors.as_slice());
        let planned = self.device.is_none_or(|device| device == DeviceId::CPU)
            && self.stream.is_none()
            && (info.plan.accepts(tensors, self.outputs, self.writable)).is_some();
        if planned
            && self.attrs.pushed() == 0
            && let Some(foreign) = info.foreign.plain.get()
        {
            let mut copy = Inline::<_, WIDTH>::new();
            tensors.iter().for_each(|&tensor| copy.push(tensor));
            return match foreign.run_plain(self.registry, copy.as_slice()) {
                Ok(()) => Ok(Vec::new()),
                Err(cause) => Err(*failed(info, cause)),
            };
        }
        std::hint::cold_path();
        let mut copy = Self::new(self.registry, self.kernels);
        copy.tensors.copy_from(&self.tensors);
        copy.attrs.copy_from(&self.attrs);
        (copy.outputs, copy.writable) = (self.outputs, self.writable);
        (copy.device, copy.stream) = (self.device, self.stream);
        copy.run_out_of_line(planned).map_err(|error| *error)
    }

    /// `planned` says that the tensors passed the masks of the first kernel's plan.
    ///
    /// The error is boxed, or the caller's whole result would have to be in memory on every path.
    #[inline(never)]
    fn run_out_of_line(&self, planned: bool) -> Result<Vec<Tensor>, Box<Error>> {
        let (info, tensors) = (&*self.kernels.first, self.tensors.as_slice());
        if !planned || info.plan.accepts_links(tensors).is_none() {
            return Ok(self.run_in_general()?);
        }
        let no_attrs = self.attrs.pushed() == 0 && info.signature.attrs().is_empty();
        match info.foreign.function.get() {
            Some(foreign) if no_attrs => foreign
                .run_plain(self.registry, tensors)
                .map_err(|cause| info.failed(cause))?,
            _ => self.invoke(info, tensors, &ON_CPU, &[])?,
        }
        Ok(Vec::new())
    }

    /// Checks the arguments and loads the kernel once, for a call that is repeated on the same
    /// tensors. Every output must be supplied. The result takes over this call's arguments.
    pub fn bind(&mut self) -> Result<BoundCall<'a>, Error> {
        let mut tensors = [None; MAX_TENSORS];
        let (info, device, writable) = self.check(&mut tensors)?;
        let signature = &info.signature;
        if let Some(output) = signature.outputs().get(self.outputs.count_ones() as usize) {
            let message = format!("output {} must be supplied to bind the call", output.name());
            return Err(Refusal::new(Mismatch::Missing, output.name(), message).of(signature));
        }
        let mut attrs = Inline::new();
        attr::resolve(signature.attrs(), &self.attrs, &mut attrs)
            .map_err(|refusal| refusal.of(signature))?;
        let stream = self.stream_on(device, signature)?;
        info.load()?;
        // Otherwise this call and the bound one could both write the tensors.
        *self = Self::new(self.registry, self.kernels);
        Ok(BoundCall::new(
            self.registry,
            info,
            &tensors[..arity(signature)],
            writable,
            attrs.as_slice(),
            stream,
        ))
    }

    /// [`Self::run`], for a call that returns exactly one tensor.
    pub fn run_one(&mut self) -> Result<Tensor, Error> {
        let signature = &self.kernels[0].signature;
        let left = signature
            .outputs()
            .len()
            .saturating_sub(self.outputs.count_ones() as usize);
        if left != 1 {
            let message = format!("`run_one` needs one output to return, but there are {left}");
            return Err(Refusal::new(Mismatch::Count, "", message).of(signature));
        }
        Ok(self.run()?.remove(0))
    }

    #[inline(always)]
    fn next_bit(&self) -> u32 {
        if self.tensors.pushed() < MAX_TENSORS {
            1 << self.tensors.pushed()
        } else {
            0
        }
    }

    /// Finds the kernel and checks the tensors, which it puts at their places in its signature.
    /// Also returns the device, and the `writable` mask for those places.
    fn check(
        &self,
        places: &mut [Option<&'a TensorRef>; MAX_TENSORS],
    ) -> Result<(&'a KernelInfo, DeviceId, u32), Error> {
        let first = self
            .tensors
            .as_slice()
            .iter()
            .flatten()
            .next()
            .map(|tensor| tensor.device());
        let device = self
            .device
            .or(first)
            .or(self.stream.map(|stream| stream.device()));
        let device = device.unwrap_or(DeviceId::CPU);
        let info = kernel_for(self.kernels, device.kind())?;
        let given = self.tensors.as_slice();
        if (info
            .plan
            .accepts_on(device, given, self.outputs, self.writable))
        .is_some()
        {
            places[..given.len()].copy_from_slice(given);
            return Ok((info, device, self.writable));
        }
        let signature = &info.signature;
        let refused = |refusal: Refusal| refusal.of(signature);
        let tensors = &mut places[..arity(signature)];
        let writable = self.arrange(signature, tensors).map_err(refused)?;
        Arguments { signature, tensors }
            .check(device, writable)
            .map_err(refused)?;
        Ok((info, device, writable))
    }

    #[inline(never)]
    fn run_in_general(&self) -> Result<Vec<Tensor>, Error> {
        let mut tensors = [None; MAX_TENSORS];
        let (info, device, _) = self.check(&mut tensors)?;
        // A copy, so that it can also hold the outputs that are made here.
        let mut tensors: [Option<&TensorRef>; MAX_TENSORS] = tensors;
        let signature = &info.signature;
        let refused = |refusal: Refusal| refusal.of(signature);
        let tensors = &mut tensors[..arity(signature)];
        let bound = Arguments { signature, tensors };
        let supplied = self.outputs.count_ones() as usize;
        if supplied == signature.outputs().len() {
            let stream = self.stream_on(device, signature)?;
            return self
                .invoke(info, tensors, &stream, &[])
                .map(|()| Vec::new());
        }

        // Every mistake in the call is reported before a device is touched or memory is taken.
        attr::resolve(signature.attrs(), &self.attrs, &mut Inline::new()).map_err(refused)?;
        let stream = self.stream_on(device, signature)?;
        let made: Vec<OnceCell<Tensor>> = signature
            .outputs()
            .iter()
            .map(|_| OnceCell::new())
            .collect();
        for (param, cell) in signature.outputs().iter().zip(&made).skip(supplied) {
            let (dtype, shape) = bound.output(param);
            if let Some(shape) = shape.into_iter().collect::<Option<Vec<_>>>() {
                let tensor = allocate(self.registry, signature, param, device, dtype, &shape)?;
                cell.get_or_init(|| tensor);
            }
        }
        for (slot, cell) in tensors[signature.inputs().len()..]
            .iter_mut()
            .zip(&made)
            .skip(supplied)
        {
            *slot = cell.get().map(|tensor| &**tensor);
        }
        self.invoke(info, tensors, &stream, &made)?;

        let finish = |(cell, param): (OnceCell<Tensor>, &TensorParam)| {
            let forgot = || format!("the kernel did not allocate its output {}", param.name());
            cell.into_inner()
                .ok_or_else(|| info.failed(forgot().into()))
        };
        made.into_iter()
            .zip(signature.outputs())
            .skip(supplied)
            .map(finish)
            .collect()
    }

    /// Puts each tensor at its place in the signature, and returns the `writable` mask to match.
    fn arrange(
        &self,
        signature: &Signature,
        places: &mut [Option<&'a TensorRef>],
    ) -> Result<u32, Refusal> {
        let outputs = self.outputs.count_ones() as usize;
        let inputs = self.tensors.pushed() - outputs;
        for (given, params, what) in [
            (inputs, signature.inputs(), "inputs"),
            (outputs, signature.outputs(), "outputs"),
        ] {
            if given > params.len() {
                let names = join(params.iter().map(TensorParam::name));
                refuse!(
                    Count,
                    "",
                    "too many {what}: {given} given, but it has {} ({names})",
                    params.len()
                );
            }
        }
        if self.tensors.pushed() > places.len() {
            refuse!(
                Count,
                "",
                "too many tensors: {} given, but it has {}",
                self.tensors.pushed(),
                places.len()
            );
        }
        let mut next = [0, signature.inputs().len()];
        let mut writable = 0;
        for (position, tensor) in self.tensors.as_slice().iter().enumerate() {
            let place = &mut next[(self.outputs >> position & 1) as usize];
            places[*place] = *tensor;
            writable |= (self.writable >> position & 1) << *place;
            *place += 1;
        }
        Ok(writable)
    }

    fn stream_on(&self, device: DeviceId, signature: &Signature) -> Result<StreamRef<'a>, Error> {
        if let Some(stream) = self.stream.filter(|stream| stream.device() != device) {
            let message = format!(
                "the stream is on {}, but the call runs on {device}",
                stream.device()
            );
            return Err(Refusal::new(Mismatch::Device, "", message).of(signature));
        }
        let default = self.registry.default_stream(device, signature)?;
        Ok(self.stream.unwrap_or(default))
    }

    /// Runs the kernel on tensors that have passed the checks.
    #[inline(never)]
    fn invoke(
        &self,
        info: &KernelInfo,
        tensors: &[Option<&TensorRef>],
        stream: &StreamRef<'_>,
        made: &[OnceCell<Tensor>],
    ) -> Result<(), Error> {
        let mut attrs = Inline::new();
        if self.attrs.pushed() != 0 || !info.signature.attrs().is_empty() {
            attr::resolve(info.signature.attrs(), &self.attrs, &mut attrs)
                .map_err(|refusal| refusal.of(&info.signature))?;
        }
        let attrs = attrs.as_slice();
        let mut args = Args {
            registry: self.registry,
            info,
            tensors,
            attrs,
            stream,
            made,
            taken: 0,
        };
        info.run(&mut args)
    }
}

/// Boxed for the reason that [`Call::run_out_of_line`] gives.
#[cold]
#[inline(never)]
fn failed(info: &KernelInfo, cause: BoxError) -> Box<Error> {
    Box::new(info.failed(cause))
}

fn arity(signature: &Signature) -> usize {
    signature.inputs().len() + signature.outputs().len()
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("op", &self.kernels[0].signature.name())
            .field("tensors", &self.tensors.as_slice())
            .field("attrs", &self.attrs.as_slice())
            .finish_non_exhaustive()
    }
}
