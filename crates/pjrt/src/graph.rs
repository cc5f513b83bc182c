//! An executable as a graph.
#![allow(unsafe_code, reason = "vouches for a run's inputs and outputs")]

use std::collections::HashSet;

use opdock_graph::{Failure, Graph, OutputUse, Run, TensorInfo};
use opdock_tensor::{DeviceId, Tensor, TensorRef};

use crate::buffer::Lent;
use crate::client::Client;
use crate::custom_call::Calls;
use crate::executable::Executable;
use crate::signature::Signature;
use crate::{misbehaved, unsupported};

pub(crate) struct Compiled {
    client: &'static Client,
    device: DeviceId,
    pub(crate) executable: Executable,
    pub(crate) signature: Signature,
    calls: Option<Calls>,
}

impl Compiled {
    /// `device` is one of the client's, and the executable is for it.
    pub(crate) fn new(
        (client, device): (&'static Client, DeviceId),
        executable: Executable,
        signature: Signature,
        calls: Option<Calls>,
    ) -> Result<Self, Failure> {
        let (found, declared) = (executable.outputs, signature.outputs.len());
        if found != declared {
            return Err(misbehaved(format_args!(
                "counts {found} outputs, but the program has {declared}"
            )));
        }
        // XLA's plugins for these devices move a buffer's bytes without regard to its layout.
        if let Some(name) = signature.reordered().filter(|_| client.has_addresses()) {
            return Err(unsupported(format!(
                "its {name} is not in row-major order\nhelp: export it with the default layouts"
            )));
        }
        Ok(Self {
            client,
            device,
            executable,
            signature,
            calls,
        })
    }
}

impl Graph for Compiled {
    fn inputs(&self) -> Vec<TensorInfo> {
        self.signature.input_infos()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.signature.output_infos()
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        let results = self.run_with(inputs, &mut Run::default())?;
        Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn run_with(
        &self,
        inputs: &[&TensorRef],
        run: &mut Run<'_>,
    ) -> Result<Vec<(usize, Tensor)>, Failure> {
        let Self { client, device, .. } = *self;
        // `CompiledGraph` has checked this, but the trait is safe to call without it.
        let ports = self
            .signature
            .inputs
            .iter()
            .map(|it| (it.dtype, &*it.shape));
        let is_near = |it: &&TensorRef| [DeviceId::CPU, device].contains(&it.device());
        if !ports.eq(inputs.iter().map(|it| (it.dtype(), it.shape())))
            || !inputs.iter().all(|it| it.is_contiguous() && is_near(it))
        {
            return Err(unsupported("the inputs do not fit the program"));
        }
        let mut lent = Lent::new(client, &client.devices[device.ordinal() as usize]);
        inputs.iter().try_for_each(|input| lent.push(input))?;
        let context = self.calls.as_ref().map(Calls::context).unwrap_or_default();
        // SAFETY: the inputs fit, and the context is of this plugin.
        let buffers = unsafe { self.executable.execute(&lent, context) }?;

        // A compiler may return one buffer twice, or an input's. Those outputs are copied.
        let starts = inputs.iter().map(|input| input.raw_parts());
        let starts = starts.map(|parts| parts.data.wrapping_byte_add(parts.byte_offset));
        let (mut taken, mut results) = (HashSet::<_>::from_iter(starts), Vec::new());
        for (index, (mut buffer, port)) in
            buffers.into_iter().zip(&self.signature.outputs).enumerate()
        {
            let stays = match run.uses().get(index) {
                Some(OutputUse::Skip) => continue,
                Some(OutputUse::Keep) => true,
                _ => device == DeviceId::CPU,
            };
            let address = (stays && client.has_addresses()).then(|| buffer.address(port));
            let tensor = match address.flatten().filter(|&address| taken.insert(address)) {
                // SAFETY: the run has ended, and XLA, whose signatures alone have layouts, gives
                // each output that is no input memory of its own.
                Some(address) => unsafe { buffer.wrap(address, port, device) },
                None if stays && !client.has_addresses() => buffer.keep(client, port, device),
                None => buffer.download(port),
            };
            results.push((index, tensor?));
        }
        Ok(results)
    }
}
