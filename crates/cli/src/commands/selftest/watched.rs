//! One call whose tensors are all guarded.

use anyhow::{Context, Result, ensure};
use opdock::device::Stream;
use opdock::{DType, DeviceId, Op, Runtime, Tensor, TensorRef};
use opdock_schema::{Expr, Memory, TensorParam};

use super::cases::{Arguments, MAX_ELEMENTS, Subject};
use super::guarded::{Access, Guarded};
use super::layout::Layout;
use crate::invocation::Invocation;
use crate::tensors::item_name;

/// The outputs and then the `mut` inputs of a call, by name, on the CPU.
pub type Results = Vec<(String, Tensor)>;

/// Where a call runs, and what lies in wait for its kernel there.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub runtime: &'a Runtime,
    pub stream: &'a Stream,
    pub layout: Layout,
    /// The byte that fills the outputs and the scratch, and surrounds the inputs.
    pub poison: u8,
}

/// A call that has been made, and whose work may still be queued.
pub struct Watched<'a> {
    bench: Bench<'a>,
    constraints: Vec<Expr>,
    host: Stream,
    tensors: Vec<Entry>,
}

struct Entry {
    name: String,
    is_result: bool,
    is_on_host: bool,
    held: Held,
}

enum Held {
    Guarded(Guarded),
    /// An output that the host allocated, as its shape was not known or it has strings.
    Made(Tensor),
}

impl<'a> Bench<'a> {
    /// Calls `op`. An output with a `?` is guarded if `expected` has its shape.
    pub fn call(
        self,
        op: &Op,
        subject: &Subject<'_>,
        arguments: &Arguments<'_>,
        expected: &Results,
    ) -> Result<Watched<'a>> {
        let device = self.stream.device();
        let signature = op.kernel(device.kind())?.signature();
        let cpu = self.runtime.devices().device(DeviceId::CPU)?;
        let mut watched = Watched {
            bench: self,
            constraints: signature.constraints().to_vec(),
            host: cpu.default_stream()?,
            tensors: Vec::new(),
        };
        let mut inputs = Vec::new();
        for (param, tensors) in signature.inputs().iter().zip(&arguments.inputs) {
            let access = [Access::Read, Access::Change][usize::from(param.is_mut())];
            let place = |(item, x): (_, &Tensor)| match x.dtype() {
                DType::Str => Ok(x.to_contiguous()?),
                _ => watched.guard(param, item, x, access),
            };
            inputs.push(
                tensors
                    .iter()
                    .enumerate()
                    .map(place)
                    .collect::<Result<_>>()?,
            );
        }
        let (attrs, wanted) = (&arguments.attrs, &arguments.wanted);
        let mut invocation = Invocation::new(self.runtime, op, device, inputs, attrs, wanted)?;
        let (plan, prepared) = (invocation.plan()?, invocation.prepare()?);
        let mut shapes = invocation.call(&prepared).shapes()?.into_iter();

        let (mut supplied, mut allocated) = (Vec::new(), Vec::new());
        for param in signature.outputs() {
            let dtype = subject.dtype(param)?;
            let planned = plan.iter().filter(|one| one.output == param.name());
            let count = planned.count() + usize::from(param.is_scratch());
            let names: Vec<_> = (0..count).map(|item| name(param, item)).collect();
            let known = names.iter().zip(&mut shapes).map(|(name, shape)| {
                let expected = expected.iter().find(|(other, _)| other == name);
                shape.or(expected.map(|(_, tensor)| tensor.shape().to_vec()))
            });
            let known: Vec<_> = known.collect();
            let mut tensors = Vec::new();
            if dtype != DType::Str && known.iter().all(Option::is_some) {
                for (item, shape) in known.iter().flatten().enumerate() {
                    let poison = self.poisoned(dtype, shape)?;
                    tensors.push(watched.guard(param, item, &poison, Access::Write)?);
                }
            } else if param.is_scratch() {
                // Scratch is supplied in order, with no way to pass one over.
                break;
            } else {
                allocated.extend(names);
            }
            supplied.push((param, tensors));
        }

        let mut call = invocation.call(&prepared);
        for (param, tensors) in &mut supplied {
            match (tensors.len(), param.list_len()) {
                (0, _) => call.skip_output(),
                (_, Some(_)) => call.output_list(tensors),
                _ if param.is_scratch() => call.scratch(&mut tensors[0]),
                _ => call.output(&mut tensors[0]),
            };
        }
        let made = call.stream(self.stream.as_stream_ref()).run()?;
        for (name, tensor) in allocated.into_iter().zip(made) {
            watched.tensors.push(Entry {
                name,
                is_result: true,
                is_on_host: tensor.device() == DeviceId::CPU,
                held: Held::Made(tensor),
            });
        }
        Ok(watched)
    }

    fn poisoned(self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let len = dtype.byte_len(shape)?;
        ensure!(len <= 16 * MAX_ELEMENTS, "an output would be too large");
        let byte = self.poison & if dtype == DType::Bool { 1 } else { 0xff };
        Ok(Tensor::from_bytes(&vec![byte; len], dtype, shape)?)
    }
}

impl Watched<'_> {
    /// Waits for the call's stream alone. It fails if the kernel wrote where it must not.
    pub fn results(&self) -> Result<Results> {
        self.bench.stream.synchronize()?;
        let mut results = Vec::new();
        for entry in &self.tensors {
            let stream = self.stream(entry.is_on_host);
            let tensor = match &entry.held {
                Held::Guarded(guarded) => guarded.read(stream).context(entry.name.clone())?,
                Held::Made(tensor) => stream.download(tensor)?,
            };
            results.extend(entry.is_result.then(|| (entry.name.clone(), tensor)));
        }
        Ok(results)
    }

    fn stream(&self, is_on_host: bool) -> &Stream {
        if is_on_host {
            &self.host
        } else {
            self.bench.stream
        }
    }

    fn guard(
        &mut self,
        param: &TensorParam,
        item: usize,
        contents: &TensorRef,
        access: Access,
    ) -> Result<Tensor> {
        let is_on_host = param.memory() == Memory::Host;
        let is_written_bool = contents.dtype() == DType::Bool && access != Access::Read;
        let is_packed = is_written_bool || contents.dtype().bits() < 8 || contents.is_empty();
        let strides = (param.is_strided() && !is_packed).then(|| {
            (self.bench.layout).strides(param.name(), contents.shape(), &self.constraints)
        });
        let (stream, poison) = (self.stream(is_on_host), self.bench.poison);
        let position = self.tensors.len();
        let (guarded, tensor) = Guarded::new(stream, contents, strides, access, poison, position)?;
        self.tensors.push(Entry {
            name: name(param, item),
            is_result: access != Access::Read && !param.is_scratch(),
            is_on_host,
            held: Held::Guarded(guarded),
        });
        Ok(tensor)
    }
}

fn name(param: &TensorParam, item: usize) -> String {
    item_name(param.name(), param.list_len().map(|_| item))
}
