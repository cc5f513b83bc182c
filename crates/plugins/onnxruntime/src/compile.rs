//! From a program to a session.
#![allow(unsafe_code, reason = "calls the C API")]

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::c_char;
use std::sync::Arc;

use opdock_onnx::schema::{graph, value_info};
use opdock_onnx::{Model, describe, unsupported};
use opdock_plugin::backend::{Program, TensorInfo};
use opdock_plugin::{DeviceId, DeviceKind, Error, HostOps, Result};

use crate::choice::Choice;
use crate::custom_op::Domain;
use crate::device::DeviceMemory;
use crate::options::{self, ModelOptions};
use crate::ports::Described;
use crate::provider::{Provider, kind_of};
use crate::saved::{self, Disk};
use crate::session::{Live, Loaded};
use crate::sys::{Owned, SessionOptions, c_path, c_string};
use crate::{arena, division, exit, plugin_ops, turns, value};

/// The first minor version that can be told the folder of a model that it gets from memory. Those
/// before it take absolute paths instead.
const TAKES_A_FOLDER: u32 = 21;

/// Whether the program is in the engine's own format, which only the engine reads.
pub(crate) fn is_ort(program: &Program<'_>) -> bool {
    program.bytes().get(4..8) == Some(b"ORTM")
}

/// What the engine is given, and what is known of it beforehand.
#[derive(Default)]
struct Source<'p, 'a> {
    bytes: Cow<'p, [u8]>,
    domain: Option<Domain<'a>>,
    inputs: Option<Vec<TensorInfo>>,
    /// Those outputs that are tensors with a type.
    outputs: Vec<TensorInfo>,
    weights: Vec<TensorInfo>,
    /// The type of the first node that the host has no op for, and the error to give for it.
    unknown: Option<(String, Error)>,
}

pub(crate) fn compile<'a>(
    choice: &Choice,
    program: &Program<'_>,
    ops: HostOps<'a>,
    disk: Disk<'_>,
) -> Result<Loaded<'a>> {
    let (asked, plugin, device) = (
        ModelOptions::read(program)?,
        &choice.engines.options,
        choice.device,
    );
    let provider = choice.provider(asked.provider.as_deref())?;
    let (engine, api) = (provider.engine, provider.engine.api);
    let (_inside, _turn) = (exit::enter()?, turns::shared()?);
    let (_own_turn, environment) = (turns::on(&provider.name)?, engine.environment(plugin)?);
    let options = asked.session(plugin, &provider, device.ordinal())?;
    let (usable, others): (Vec<_>, Vec<_>) = (choice.extensions.iter().copied())
        .filter(|extension| extension.has_ops)
        .partition(|extension| std::ptr::eq(extension.engine, engine));
    usable
        .iter()
        .try_for_each(|extension| extension.register_ops(&options))?;
    if let Disk::Save(folder) = disk {
        saved::arrange(engine, &options, program, folder)?;
    }
    let mut file = None;
    let mut source = match disk {
        Disk::Restore(folder) => {
            let (outline, model) = saved::open(engine, &options, folder)?;
            file = Some(c_path(&model));
            rewrite(
                &mut Model::parse(&outline)?,
                &provider,
                (device, ops),
                &options,
            )?
        }
        _ if is_ort(program) && program.weights().len() > 0 => {
            return Err(unsupported(
                "a model in ONNX Runtime's own format cannot be given weights",
            ));
        }
        _ if is_ort(program) => Source {
            bytes: program.bytes().into(),
            ..Source::default()
        },
        _ => prepare(program, &provider, (device, ops), &options)?,
    };

    let (start, length) = (source.bytes.as_ptr().cast(), source.bytes.len());
    // SAFETY: all the arguments are live, and the call stores a new session. It keeps none of the
    // model's bytes, as the entries that say otherwise are refused. It is dropped before the domain.
    let create = || unsafe {
        Owned::make(api, |out| match &file {
            Some(file) => api.CreateSession(environment.raw, file.as_ptr(), options.raw(), out),
            None => api.CreateSessionFromArray(environment.raw, start, length, options.raw(), out),
        })
    };
    let session = arena::with(engine, environment, (&asked, &options), create);
    exit::register_hook();
    let session = Arc::new(session.map_err(|error| match source.unknown.take() {
        // ONNX Runtime has a few domains of its own, so a node that the host lacks may still load.
        Some((op_type, cause)) if error.message().contains(&op_type) => {
            let help = match others.first() {
                Some(other) => format!(
                    "name one build of ONNX Runtime for all devices, as {} serves only {}",
                    other.path.display(),
                    other.engine.path.display()
                ),
                None => "add the plugin or the custom-op library that has it".to_owned(),
            };
            Error::new(cause.status(), format_args!("{cause}\nhelp: {help}"))
        }
        _ if error.message().contains("ORT model verification failed") => {
            opdock_onnx::corrupt("the engine finds it truncated or damaged")
        }
        _ if error.message().contains("Failed to construct locale") => unsupported(format_args!(
            "{error}\nhelp: install that locale, or export the model with the locale C.UTF-8"
        )),
        _ => arena::explain(division::explain(error), asked.memory_limit),
    })?);

    let described = Described(api, &session);
    let placement = described.placement()?;
    let name = &provider.name;
    if name != "cpu" && !placement.is_empty() && placement.iter().all(|(other, _)| other != name) {
        return Err(unsupported(format_args!(
            "the {name} provider took none of the model's nodes, so all would run on the CPU"
        )));
    }
    let inputs = source
        .inputs
        .take()
        .map_or_else(|| described.inputs(), Ok)?;
    let ((ports, outputs), metadata) = (described.outputs(&source.outputs)?, described.metadata()?);
    let input_names = inputs
        .iter()
        .map(|info| c_string(info.name()))
        .collect::<Result<_>>()?;
    let memory =
        DeviceMemory::new(&provider, device, &session)?.filter(|_| source.domain.is_none());
    let on_device = (device != DeviceId::CPU).then(|| format!("gpu:{}", device.ordinal()));
    Ok(Loaded {
        live: Some(Live {
            engine,
            session,
            device: memory.map(Arc::new),
            _domain: source.domain,
            inputs,
            input_names,
            outputs,
            can_bind: HashSet::<_>::from_iter(ports.iter().map(|it| &it.name)).len() == ports.len(),
            ports,
        }),
        provider: provider.name,
        has_run: false.into(),
        weights: source.weights,
        metadata,
        placement,
        memory_limit: asked.memory_limit,
        arenas: on_device.into_iter().chain(["cpu:0".to_owned()]).collect(),
    })
}

/// Checks and rewrites an ONNX model, and tells the session's options of its files and its ops.
fn prepare<'p, 'a>(
    program: &'p Program<'_>,
    provider: &Provider,
    (device, ops): (DeviceId, HostOps<'a>),
    options: &Owned<SessionOptions>,
) -> Result<Source<'p, 'a>> {
    let (engine, api, mut model) = (provider.engine, provider.engine.api, Model::load(program)?);
    let source = rewrite(&mut model, provider, (device, ops), options)?;
    if api.minor() >= TAKES_A_FOLDER
        && let Some(folder) = model.factor_out_folder()?
    {
        let key = "session.model_external_initializers_file_folder_path";
        options::set(engine, options, key, &folder.to_string_lossy())?;
    }
    let (bytes, files) = model.into_parts();
    if i32::try_from(bytes.len()).is_err() {
        return Err(unsupported(
            "it is over protobuf's limit of 2 GiB, even without its main graph's weights",
        ));
    }
    for (name, data) in files {
        let name = c_path(name.as_ref());
        let (name, start) = (name.as_ptr(), data.as_ptr().cast_mut().cast::<c_char>());
        // SAFETY: each array has one item. The name is copied now, and the data, which is the
        // program's, when the session is made. Neither is written.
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
    let bytes = bytes.into();
    Ok(Source { bytes, ..source })
}

/// Moves nodes to ops of ours, and tells the session's options of those. The source has no bytes yet.
fn rewrite<'a>(
    model: &mut Model<'_>,
    provider: &Provider,
    (device, ops): (DeviceId, HostOps<'a>),
    options: &Owned<SessionOptions>,
) -> Result<Source<'static, 'a>> {
    let (engine, api) = (provider.engine, provider.engine.api);
    let mut bound = plugin_ops::bind(model, ops, device)?;
    // A GPU does not trap.
    if kind_of(&provider.name) == DeviceKind::CPU {
        bound
            .ops
            .extend(division::guard(model, provider.name == "cpu"));
    }
    let (inputs, weights) = (model.inputs()?, model.weights());
    let tensors = model.graph().children(graph::OUTPUT).filter(|output| {
        let declared = output.child(value_info::TYPE);
        declared.is_some_and(|declared| declared.child(value_info::TENSOR_TYPE).is_some())
    });
    let outputs = tensors.filter_map(|output| describe(output, "output").transpose());
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    for info in inputs.iter().chain(&outputs) {
        value::probe(engine, info.dtype()).map_err(|error| {
            unsupported(format_args!("{:?} cannot be passed: {error}", info.name()))
        })?;
    }

    let domain = (!bound.ops.is_empty())
        .then(|| Domain::new(engine, bound.ops))
        .transpose()?;
    if let Some(domain) = &domain {
        // SAFETY: the options and the domain are live, and the domain outlives the session.
        unsafe { api.AddCustomOpDomain(options.raw(), domain.as_ptr()) }?;
    }
    Ok(Source {
        bytes: Cow::default(),
        domain,
        inputs: Some(inputs),
        outputs,
        weights,
        unknown: bound.unknown,
    })
}
