//! Calling an op of any signature on any device, with tensors that start and end on the CPU.

use anyhow::Result;
use opdock::device::Devices;
use opdock::registry::{self, Planned};
use opdock::schema::{Memory, TensorParam, Value};
use opdock::{Call, DType, DeviceId, Op, PreparedOp, Runtime, Signature, Tensor};

use crate::tensors::item_name;

/// An op with its arguments, each of which is where the kernel needs it.
pub struct Invocation<'a> {
    devices: &'a Devices,
    op: &'a Op,
    device: DeviceId,
    /// The tensors of each input of the op's [`newest`] signature: none if it is absent, and
    /// several for a list. Absent inputs at the end may be left out.
    inputs: Vec<Vec<Tensor>>,
    attrs: &'a [(&'a str, Value)],
    /// The optional outputs to make.
    wanted: &'a [String],
}

/// The signature of `op` that has the most arguments, since a later version may add some.
pub fn newest(op: &Op) -> &Signature {
    let signatures = op.kernels().map(|kernel| kernel.signature());
    signatures.fold(op.signature(), |newest, other| {
        if newest.extends(other) { newest } else { other }
    })
}

impl<'a> Invocation<'a> {
    /// Copies the inputs to `device`, except those that its kernel takes on the CPU.
    pub fn new(
        runtime: &'a Runtime,
        op: &'a Op,
        device: DeviceId,
        mut inputs: Vec<Vec<Tensor>>,
        attrs: &'a [(&'a str, Value)],
        wanted: &'a [String],
    ) -> Result<Self> {
        // Absent inputs at the end are left out, because an older kernel may not declare them.
        while inputs.pop_if(|input| input.is_empty()).is_some() {}
        let devices = runtime.devices();
        let params = op.kernel(device.kind())?.signature().inputs();
        for (param, tensors) in params.iter().zip(&mut inputs) {
            for tensor in tensors {
                let stays = param.memory() == Memory::Host || tensor.dtype() == DType::Str;
                if !stays && tensor.device() != device {
                    *tensor = devices.copy(tensor, device)?;
                }
            }
        }
        Ok(Self {
            devices,
            op,
            device,
            inputs,
            attrs,
            wanted,
        })
    }

    /// Checks the arguments against the signature, and describes what [`Self::run`] returns.
    pub fn plan(&mut self) -> Result<Vec<Planned>, registry::Error> {
        let mut call = self.op.call();
        self.give(&mut call, |_| true).planned()
    }

    /// Gives the kernel the `const` arguments, and waits for the device.
    pub fn prepare(&mut self) -> Result<PreparedOp> {
        let mut call = self.op.call();
        let prepared = self.give(&mut call, |is_const| is_const).prepare()?;
        self.wait()?;
        Ok(prepared)
    }

    /// A call of `prepared` that has all its other arguments.
    pub fn call<'c>(&'c mut self, prepared: &'c PreparedOp) -> Call<'c> {
        let mut call = prepared.call();
        let _ = self.give(&mut call, |is_const| !is_const);
        call
    }

    /// Makes one call, and waits for the device. The tensors stay there, each with its output's index.
    pub fn run(&mut self, prepared: &PreparedOp) -> Result<Vec<(usize, Tensor)>> {
        let outputs = self.call(prepared).run_indexed()?;
        self.wait()?;
        Ok(outputs)
    }

    /// Names the `outputs` of a call, and makes them contiguous on the CPU.
    pub fn fetch(&self, outputs: Vec<(usize, Tensor)>) -> Result<Vec<(String, Tensor)>> {
        let params = self.op.kernel(self.device.kind())?.signature().outputs();
        let mut counts = vec![0..; params.len()];
        let fetch = |(index, mut tensor): (usize, Tensor)| {
            if tensor.device() != DeviceId::CPU || !tensor.is_contiguous() {
                tensor = self.devices.copy(&tensor, DeviceId::CPU)?;
            }
            let item = params[index].list_len().and(counts[index].next());
            Ok((item_name(params[index].name(), item), tensor))
        };
        outputs.into_iter().map(fetch).collect()
    }

    /// A copy on the CPU of each tensor of the chosen inputs, with its name.
    pub fn inputs(&self, is_chosen: fn(&TensorParam) -> bool) -> Result<Vec<(String, Tensor)>> {
        let mut copies = Vec::new();
        let inputs = newest(self.op).inputs().iter().zip(&self.inputs);
        for (param, tensors) in inputs.filter(|(param, _)| is_chosen(param)) {
            for (item, tensor) in tensors.iter().enumerate() {
                let name = item_name(param.name(), param.list_len().map(|_| item));
                copies.push((name, self.devices.copy(tensor, DeviceId::CPU)?));
            }
        }
        Ok(copies)
    }

    /// Sets the `mut` inputs to the values that [`Self::inputs`] gave for them.
    pub fn restore(&mut self, saved: &[(String, Tensor)]) -> Result<()> {
        let params = newest(self.op).inputs().iter();
        let changed = (params.zip(&mut self.inputs))
            .filter(|(param, _)| param.is_mut())
            .flat_map(|(_, tensors)| tensors);
        for (tensor, (_, saved)) in changed.zip(saved) {
            *tensor = self.devices.copy(saved, tensor.device())?;
        }
        self.wait()
    }

    /// Gives `call` some of the arguments. `takes` is told whether an argument is `const`, and says
    /// whether to give it.
    fn give<'c, 'r>(
        &'c mut self,
        call: &'r mut Call<'c>,
        takes: fn(bool) -> bool,
    ) -> &'r mut Call<'c> {
        let signature = newest(self.op);
        let inputs = signature.inputs().iter().zip(&mut self.inputs);
        for (param, tensors) in inputs.filter(|(param, _)| takes(param.is_const())) {
            match (&mut tensors[..], param.list_len(), param.is_mut()) {
                ([], ..) => call.optional_input(None),
                ([tensor], None, true) => call.input_mut(tensor),
                ([tensor], None, false) => call.input(tensor),
                (tensors, _, true) => call.input_list_mut(tensors),
                (tensors, _, false) => call.input_list(tensors.iter().map(|tensor| &**tensor)),
            };
        }
        for (name, value) in self.attrs {
            let mut params = signature.attrs().iter();
            if takes(params.any(|param| param.is_const() && param.name() == *name)) {
                call.attr(name, value);
            }
        }
        for output in self.wanted.iter().filter(|_| takes(false)) {
            call.want(output);
        }
        call.device(self.device)
    }

    fn wait(&self) -> Result<()> {
        if self.device != DeviceId::CPU {
            self.devices.device(self.device)?.synchronize()?;
        }
        Ok(())
    }
}
