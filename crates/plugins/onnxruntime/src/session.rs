//! A session, which many threads may run at once.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opdock_onnx::schema::{graph, value_info};
use opdock_onnx::{Model, describe, unsupported};
use opdock_plugin::backend::{Graph, TensorInfo};
use opdock_plugin::{Result, Tensor, TensorRef};

use crate::custom_op::Domain;
use crate::engine::Environment;
use crate::plugin_ops::BoundOp;
use crate::sys::{Owned, Session, SessionOptions, c_path};
use crate::value::{self, Contents};
use crate::{division, element_types, exit};

pub(crate) struct Loaded<'a> {
    /// Taken only by `drop`.
    engine: Option<Engine<'a>>,
    library: &'static crate::engine::Engine,
    has_run: AtomicBool,
    inputs: Ports,
    outputs: Ports,
    weights: Vec<TensorInfo>,
}

struct Engine<'a> {
    session: Owned<Session>,
    /// After the session, whose kernels point into it.
    _domain: Option<Domain<'a>>,
}

struct Ports {
    infos: Vec<TensorInfo>,
    names: Vec<CString>,
}

impl<'a> Loaded<'a> {
    pub(crate) fn new(
        library: &'static crate::engine::Engine,
        environment: &Environment,
        options: Owned<SessionOptions>,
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
            value::probe(library, info.dtype()).map_err(|error| {
                unsupported(format_args!("{:?} cannot be passed: {error}", info.name()))
            })?;
        }
        let (bytes, files) = model.into_parts();
        if i32::try_from(bytes.len()).is_err() {
            return Err(unsupported(
                "it is over protobuf's limit of 2 GiB, even without its main graph's weights",
            ));
        }

        let domain = (!ops.is_empty())
            .then(|| Domain::new(library, ops))
            .transpose()?;
        let session = commit(
            library.api,
            environment,
            &options,
            &bytes,
            &files,
            domain.as_ref(),
        )?;
        let api = library.api;
        let infer = |index: usize, name: &str| {
            let (mut tensor, mut code) = (ptr::null(), 0);
            // SAFETY: the session has this output, and `info` owns `tensor`.
            unsafe {
                let info = Owned::make(api, |out| {
                    api.SessionGetOutputTypeInfo(session.raw(), index, out)
                })?;
                api.CastTypeInfoToTensorInfo(info.raw(), &mut tensor)?;
                if tensor.is_null() {
                    return Err(unsupported(format_args!(
                        "its output {name:?} is not a tensor"
                    )));
                }
                api.GetTensorElementType(tensor, &mut code)?;
            }
            Ok(TensorInfo::new(name, element_types::dtype(code)?))
        };
        let outputs = outputs
            .into_iter()
            .enumerate()
            .map(|(index, (name, declared))| declared.map_or_else(|| infer(index, &name), Ok));
        let (inputs, outputs) = (
            Ports::new(inputs)?,
            Ports::new(outputs.collect::<Result<_>>()?)?,
        );
        Ok(Self {
            engine: Some(Engine {
                session,
                _domain: domain,
            }),
            library,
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
    api: crate::sys::Api,
    environment: &Environment,
    options: &Owned<SessionOptions>,
    model: &[u8],
    files: &[(String, &[u8])],
    domain: Option<&Domain<'_>>,
) -> Result<Owned<Session>> {
    for (name, data) in files {
        let name = c_path(name.as_ref());
        let (name, start) = (name.as_ptr(), data.as_ptr().cast_mut().cast::<c_char>());
        // SAFETY: each array has one item. The name is copied now, and the data when the session is
        // made, as `options` refuses the entry that says otherwise. Neither is written.
        unsafe {
            api.AddExternalInitializersFromFilesInMemory(
                options.raw(),
                &name,
                &start,
                &data.len(),
                1,
            )
        }?;
    }
    if let Some(domain) = domain {
        // SAFETY: the options and the domain are live, and `Loaded` drops the domain last.
        unsafe { api.AddCustomOpDomain(options.raw(), domain.as_ptr()) }?;
    }
    // SAFETY: all the arguments are live, and the call stores a new session.
    unsafe {
        Owned::make(api, |out| {
            api.CreateSessionFromArray(
                environment.raw,
                model.as_ptr().cast(),
                model.len(),
                options.raw(),
                out,
            )
        })
    }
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
        let api = self.library.api;
        let engine = self.engine.as_ref().expect("only `drop` takes it");
        let (input_names, output_names) = (self.inputs.pointers(), self.outputs.pointers());
        let given = self.inputs.infos.iter().zip(inputs).map(|(info, tensor)| {
            // SAFETY: the host aligns inputs, they outlive this function, and a run only reads them.
            unsafe { value::borrowing(api, tensor, self.library.host_memory.raw()) }
                .map_err(|error| format!("the input {:?}: {error}", info.name()).into())
        });
        let given = given.collect::<Result<Vec<_>>>()?;
        let mut results: Vec<_> = vec![ptr::null_mut(); output_names.len()];
        let raw: Vec<_> = given.iter().map(|value| value.raw().cast_const()).collect();
        // SAFETY: the C API lets threads run one session at once. A `Value` is a pointer, and there
        // is a name for each.
        let outcome = unsafe {
            api.Run(
                engine.session.raw(),
                ptr::null(),
                input_names.as_ptr(),
                raw.as_ptr(),
                given.len(),
                output_names.as_ptr(),
                results.len(),
                results.as_mut_ptr(),
            )
        };
        if !self.has_run.load(Relaxed) {
            self.has_run.store(true, Relaxed);
            exit::register_hook();
        }
        // SAFETY: each is null or ours.
        let results: Vec<_> = results
            .into_iter()
            .map(|raw| unsafe { Owned::new(api, raw) })
            .collect();
        outcome.map_err(division::explain)?;

        // A copy, as a result may share memory with an input, a weight or another result, and keeps
        // the session's whole arena alive.
        let copy = |(info, result): (&TensorInfo, &Owned<_>)| {
            // SAFETY: a run that succeeds leaves each result live and in CPU memory.
            unsafe { Contents::of(api, result.raw()) }
                .and_then(Contents::into_tensor)
                .map_err(|error| format!("the output {:?}: {error}", info.name()).into())
        };
        self.outputs.infos.iter().zip(&results).map(copy).collect()
    }
}
