//! A session, run through the C API. That allows concurrent runs, and `ort`'s own `run` does not.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opdock_onnx::schema::{graph, value_info};
use opdock_onnx::{Model, describe, unsupported};
use opdock_plugin::backend::{Graph, TensorInfo};
use opdock_plugin::{Result, Tensor, TensorRef};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::sys::{ONNXTensorElementDataType, os_char};
use ort::{AsPointer, api};

use crate::custom_op::Domain;
use crate::plugin_ops::BoundOp;
use crate::value::{self, Contents, Value, check, failure};
use crate::{division, element_types, exit};

pub(crate) struct Loaded<'a> {
    /// Taken only by `drop`.
    engine: Option<Engine<'a>>,
    has_run: AtomicBool,
    inputs: Ports,
    outputs: Ports,
    weights: Vec<TensorInfo>,
}

struct Engine<'a> {
    session: Session,
    /// After the session, whose kernels point into it.
    _domain: Option<Domain<'a>>,
}

struct Ports {
    infos: Vec<TensorInfo>,
    names: Vec<CString>,
}

impl<'a> Loaded<'a> {
    pub(crate) fn new(
        builder: SessionBuilder,
        model: Model<'_>,
        ops: Vec<BoundOp<'a>>,
    ) -> Result<Self> {
        let (inputs, weights) = (model.inputs()?, model.weights());
        let outputs = model.graph().children(graph::OUTPUT);
        let outputs = outputs.map(|output| {
            Ok((
                output.text(value_info::NAME).to_owned(),
                describe(output, "output")?,
            ))
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        for info in inputs
            .iter()
            .chain(outputs.iter().filter_map(|(_, info)| info.as_ref()))
        {
            value::probe(info.dtype()).map_err(|error| {
                unsupported(format_args!("{:?} cannot be passed: {error}", info.name()))
            })?;
        }
        let (bytes, files) = model.into_parts();
        if i32::try_from(bytes.len()).is_err() {
            return Err(unsupported(
                "it is over protobuf's limit of 2 GiB, even without its main graph's weights",
            ));
        }

        let domain = (!ops.is_empty()).then(|| Domain::new(ops)).transpose()?;
        let session = commit(builder, &bytes, &files, domain.as_ref())?;
        let infer = |name: &str| {
            let outlet = session
                .outputs()
                .iter()
                .find(|outlet| outlet.name() == name);
            let element = outlet.and_then(|outlet| {
                outlet
                    .dtype()
                    .tensor_type()
                    .filter(|_| outlet.dtype().is_tensor())
            });
            let element = element
                .ok_or_else(|| unsupported(format_args!("its output {name:?} is not a tensor")))?;
            let code = ONNXTensorElementDataType::from(element) as i32;
            Ok(TensorInfo::new(name, element_types::dtype(code)?))
        };
        let outputs = outputs
            .into_iter()
            .map(|(name, declared)| declared.map_or_else(|| infer(&name), Ok));
        let (inputs, outputs) = (
            Ports::new(inputs)?,
            Ports::new(outputs.collect::<Result<_>>()?)?,
        );
        Ok(Self {
            engine: Some(Engine {
                session,
                _domain: domain,
            }),
            has_run: AtomicBool::new(false),
            inputs,
            outputs,
            weights,
        })
    }
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        let engine = self.engine.take();
        match exit::enter() {
            Ok(_inside) => drop(engine),
            Err(_exiting) => std::mem::forget(engine),
        }
    }
}

/// The domain must outlive the result.
fn commit(
    mut builder: SessionBuilder,
    model: &[u8],
    files: &[(String, &[u8])],
    domain: Option<&Domain<'_>>,
) -> Result<Session> {
    for (name, data) in files {
        // The names are ASCII, and a path is wide on Windows.
        let name: Vec<os_char> = name
            .bytes()
            .chain([0])
            .map(|byte| byte as os_char)
            .collect();
        let (name, start) = (name.as_ptr(), data.as_ptr().cast_mut().cast::<c_char>());
        // SAFETY: each array has one item. The name is copied now, and the data when the session is
        // made, as `options` refuses the entry that says otherwise. Neither is written.
        unsafe {
            check((api().AddExternalInitializersFromMemory)(
                builder.ptr_mut(),
                &name,
                &start,
                &data.len(),
                1,
            ))
        }?;
    }
    if let Some(domain) = domain {
        // SAFETY: the options and the domain are live, and `Loaded` drops the domain last.
        unsafe {
            check((api().AddCustomOpDomain)(
                builder.ptr_mut(),
                domain.as_ptr(),
            ))
        }?;
    }
    builder.commit_from_memory(model).map_err(failure)
}

impl Ports {
    fn new(infos: Vec<TensorInfo>) -> Result<Self> {
        let names = infos
            .iter()
            .map(|info| CString::new(info.name()))
            .collect::<Result<_, _>>()?;
        Ok(Self { infos, names })
    }

    fn pointers(&self) -> Vec<*const c_char> {
        self.names.iter().map(|name| name.as_ptr()).collect()
    }
}

impl Graph for Loaded<'_> {
    fn inputs(&self) -> Vec<TensorInfo> {
        self.inputs.infos.clone()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.outputs.infos.clone()
    }

    fn weights(&self) -> Vec<TensorInfo> {
        self.weights.clone()
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>> {
        let _inside = exit::enter()?;
        let engine = self.engine.as_ref().expect("only `drop` takes it");
        let (input_names, output_names) = (self.inputs.pointers(), self.outputs.pointers());
        let given = self.inputs.infos.iter().zip(inputs).map(|(info, tensor)| {
            // SAFETY: the host aligns inputs, they outlive this function, and a run only reads them.
            unsafe { Value::borrowing(tensor) }
                .map_err(|error| format!("the input {:?}: {error}", info.name()).into())
        });
        let given = given.collect::<Result<Vec<_>>>()?;
        let mut results: Vec<_> = output_names.iter().map(|_| Value::null()).collect();
        // SAFETY: the C API lets threads run one session at once. A `Value` is a pointer, and there
        // is a name for each.
        let outcome = unsafe {
            check((api().Run)(
                engine.session.ptr().cast_mut(),
                ptr::null(),
                input_names.as_ptr(),
                given.as_ptr().cast(),
                given.len(),
                output_names.as_ptr(),
                results.len(),
                results.as_mut_ptr().cast(),
            ))
        };
        if !self.has_run.load(Relaxed) {
            self.has_run.store(true, Relaxed);
            exit::register_hook();
        }
        outcome.map_err(division::explain)?;

        // A copy, as a result may share memory with an input, a weight or another result, and keeps
        // the session's whole arena alive.
        let copy = |(info, result): (&TensorInfo, &Value)| {
            // SAFETY: a run that succeeds leaves each result live and in CPU memory.
            unsafe { Contents::of(result.as_ptr()) }
                .and_then(Contents::into_tensor)
                .map_err(|error| format!("the output {:?}: {error}", info.name()).into())
        };
        self.outputs.infos.iter().zip(&results).map(copy).collect()
    }
}
