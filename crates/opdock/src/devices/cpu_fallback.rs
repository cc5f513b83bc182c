//! Running an op on the CPU, with copies, for tensors on a device that has no kernel for it.

use std::fmt;

use opdock_registry::{Attr, Op};
use opdock_schema::Memory;
use opdock_tensor::{DType, DeviceId, Tensor, TensorRef};

use crate::policy::Policy;

/// A call that may run on the CPU instead of on its tensors' device. See
/// [`Runtime::call_with_cpu_fallback`](crate::Runtime::call_with_cpu_fallback).
#[derive(Debug)]
#[must_use]
pub struct CpuFallbackCall<'a> {
    policy: &'a Policy,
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
    /// The op's outputs. They are on the inputs' device, except that `str` tensors are on the CPU.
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

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for CpuFallbackError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'a> CpuFallbackCall<'a> {
    pub(crate) fn new(policy: &'a Policy, op: &'a Op) -> Self {
        let (inputs, attrs) = (Vec::new(), Vec::new());
        Self {
            policy,
            op,
            inputs,
            attrs,
        }
    }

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
        self.policy.warn_once(format!(
            "running {} on the CPU with copies, as {} has no kernel for its inputs",
            self.op.name(),
            device.kind()
        ));

        let devices = &self.policy.registries.devices;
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

        // The outputs are copied first, so that running out of memory leaves the inputs as they were.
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

    /// The inputs' device, if it has no kernel for them and the CPU has one. Inputs that the op
    /// takes from host memory do not count.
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
