//! Running an op on the CPU, with copies, for tensors on a device that has no kernel for it.

use std::fmt;

use opdock_registry::{Attr, Op};
use opdock_schema::Memory;
use opdock_tensor::{DType, DeviceId, Tensor, TensorRef};

use crate::Runtime;

/// A call that may run on the CPU instead of on its tensors' device. See [`Runtime::call_with_cpu_fallback`].
#[derive(Debug)]
#[must_use]
pub struct CpuFallbackCall<'a> {
    runtime: &'a Runtime,
    op: &'a Op,
    inputs: Vec<Input<'a>>,
    attrs: Vec<(&'a str, Attr<'a>)>,
}

#[derive(Debug)]
enum Input<'a> {
    Read(Option<&'a TensorRef>),
    Written(&'a mut Tensor),
}

impl Input<'_> {
    fn tensor(&self) -> Option<&TensorRef> {
        match self {
            Self::Read(tensor) => *tensor,
            Self::Written(tensor) => Some(tensor),
        }
    }
}

/// The result of a [`CpuFallbackCall`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CpuFallbackOutputs {
    /// The op's outputs, on the inputs' device either way. One of `str` is on the CPU.
    pub tensors: Vec<Tensor>,
    /// Whether the tensors were copied to the CPU and back.
    pub fell_back: bool,
}

/// Why a [`CpuFallbackCall`] failed.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum CpuFallbackError {
    /// The call failed, on whichever device it ran.
    #[error(transparent)]
    Call(#[from] opdock_registry::Error),
    /// A tensor could not be copied to the CPU or back.
    #[error("cannot copy a tensor for the CPU fallback: {0}")]
    Copy(#[from] opdock_device::Error),
}

/// As `Display`, which is what a `main` that returns this error should print.
impl fmt::Debug for CpuFallbackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Runtime {
    /// Starts a call that runs on the CPU, with copies, if its tensors' device has no kernel for
    /// their element types and the CPU has one.
    ///
    /// That is decided before any work starts: a kernel that fails is an error. Falling back waits
    /// for all of the device's work, is reported in the result, and is logged once for each op.
    pub fn call_with_cpu_fallback<'a>(&'a self, op: &'a Op) -> CpuFallbackCall<'a> {
        CpuFallbackCall {
            runtime: self,
            op,
            inputs: Vec::new(),
            attrs: Vec::new(),
        }
    }
}

impl<'a> CpuFallbackCall<'a> {
    /// Gives the next input.
    pub fn input(self, tensor: &'a TensorRef) -> Self {
        self.optional_input(Some(tensor))
    }

    /// Gives the next input, or leaves out an optional one.
    pub fn optional_input(mut self, tensor: Option<&'a TensorRef>) -> Self {
        self.inputs.push(Input::Read(tensor));
        self
    }

    /// Gives the next input, which the op may change in place.
    pub fn input_mut(mut self, tensor: &'a mut Tensor) -> Self {
        self.inputs.push(Input::Written(tensor));
        self
    }

    /// Sets an attribute.
    pub fn attr(mut self, name: &'a str, value: impl Into<Attr<'a>>) -> Self {
        self.attrs.push((name, value.into()));
        self
    }

    /// Runs the op, and allocates its outputs.
    pub fn run(mut self) -> Result<CpuFallbackOutputs, CpuFallbackError> {
        let Some(device) = self.device_without_kernel() else {
            return Ok(CpuFallbackOutputs {
                tensors: call(self.op, &mut self.inputs, &self.attrs)?,
                fell_back: false,
            });
        };
        self.runtime.warned.warn_once(format!(
            "running {} on the CPU with copies, as {} has no kernel for its inputs",
            self.op.name(),
            device.kind()
        ));

        let devices = self.runtime.devices();
        let mut copies = Vec::new();
        for input in &self.inputs {
            let copy = input.tensor().map(|t| devices.copy(t, DeviceId::CPU));
            copies.push(copy.transpose()?);
        }
        let on_cpu = self.inputs.iter().zip(&mut copies);
        let mut on_cpu: Vec<_> = on_cpu
            .map(|(input, copy)| match (input, copy) {
                (Input::Written(_), Some(copy)) => Input::Written(copy),
                (_, copy) => Input::Read(copy.as_deref()),
            })
            .collect();
        let outputs = call(self.op, &mut on_cpu, &self.attrs)?;

        // The outputs first, so that running out of memory leaves the inputs as they were.
        let tensors = outputs.into_iter().map(|output| match output.dtype() {
            DType::Str => Ok(output),
            _ => devices.copy(&output, device),
        });
        let tensors = tensors.collect::<Result<_, _>>()?;
        for (input, copy) in self.inputs.iter_mut().zip(&copies) {
            if let (Input::Written(tensor), Some(copy)) = (input, copy) {
                let stream = devices.device(tensor.device())?.default_stream()?;
                stream.assign(&mut **tensor, copy)?;
            }
        }
        Ok(CpuFallbackOutputs {
            tensors,
            fell_back: true,
        })
    }

    /// The one device of all the inputs that are not `host`, if only the CPU has a kernel for them.
    fn device_without_kernel(&self) -> Option<DeviceId> {
        let params: Vec<_> = self
            .op
            .kernels()
            .map(|kernel| kernel.signature().inputs())
            .collect();
        let may_be_on_host = |index: usize| {
            params.iter().any(|inputs| {
                inputs
                    .get(index)
                    .is_some_and(|input| input.memory() != Memory::Device)
            })
        };
        let devices = self
            .inputs
            .iter()
            .enumerate()
            .filter_map(|(index, input)| Some((index, input.tensor()?.device())));
        let mut devices = devices
            .filter(|&(index, device)| device != DeviceId::CPU || !may_be_on_host(index))
            .map(|(_, device)| device);
        let device = devices.next()?;
        let types = self
            .inputs
            .iter()
            .map(|input| input.tensor().map(TensorRef::dtype));
        let types: Vec<_> = types.collect();
        let takes = |device: DeviceId| {
            let kernel = self.op.kernel(device.kind());
            kernel.is_ok_and(|kernel| kernel.accepts(&types))
        };
        let agreed = devices.all(|other| other == device);
        (agreed && !takes(device) && takes(DeviceId::CPU)).then_some(device)
    }
}

fn call(
    op: &Op,
    inputs: &mut [Input<'_>],
    attrs: &[(&str, Attr<'_>)],
) -> Result<Vec<Tensor>, opdock_registry::Error> {
    let mut call = op.call();
    for input in inputs {
        match input {
            Input::Read(tensor) => call.optional_input(*tensor),
            Input::Written(tensor) => call.input_mut(&mut **tensor),
        };
    }
    for &(name, value) in attrs {
        call.attr(name, value);
    }
    call.run()
}
