//! `opdock call`: one op, on tensors from files or literals.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt;
use opdock::fs::{FileSystems, Location};
use opdock::schema::{AttrType, Element, TensorParam, Value};
use opdock::{DType, Op, Runtime, Signature};
use serde_json::json;

use crate::invocation::{Invocation, newest};
use crate::latency::{Latency, MAX_REPEATS, timed};
use crate::options::{Assignment, Shared};
use crate::problem::{Problem, with_help};
use crate::report::Report;
use crate::tensors::{Declared, InputOptions, OutputOptions, item_name};
use crate::wording::{did_you_mean, quoted_list};
use crate::{location, runtime, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The op's full name, such as base::softmax
    op: String,
    #[command(flatten)]
    inputs: InputOptions,
    /// An attribute, such as eps=1e-5 or axes=0,1; one of bytes may be @FILE
    #[arg(
        short = 'a',
        long = "attr",
        value_name = "NAME=VALUE",
        value_parser = OsStringValueParser::new().try_map(Assignment::parse)
    )]
    attrs: Vec<Assignment>,
    /// Make this optional output too; may be repeated
    #[arg(long = "want", value_name = "OUTPUT")]
    wanted: Vec<String>,
    /// Call N more times after the first, and report how long those took
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_REPEATS))]
    repeat: Option<u32>,
    /// The most threads that opdock lends a kernel [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    outputs: OutputOptions,
    #[command(flatten)]
    tvm_ffi: crate::tvm_ffi::TvmFfiOptions,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Report) -> Result<()> {
    Assignment::check_unique(&args.attrs, "attribute")?;
    let builder = Runtime::builder().threads(args.threads.map_or(0, usize::from));
    let runtime = runtime::open_with(builder, args.tvm_ffi.libraries(shared)?, shared)?;
    let modules = runtime.modules();
    let mut unavailable = modules.iter().flat_map(opdock::Module::unavailable_ops);
    let unavailable = unavailable.find(|(name, _)| *name == args.op);
    let op = runtime
        .op(&op_name(&runtime, &args.op))
        .map_err(|error| match &error {
            _ if let Some((name, reason)) = unavailable => {
                Problem::new("unsupported", format!("{name} is unavailable: {reason}"))
            }
            opdock::registry::Error::UnknownOp { near, .. } if near.is_empty() => {
                Problem::of(&error)
                    .with_help("add its plugin with --plugin PATH; `opdock ops` lists the ops")
            }
            _ => Problem::of(&error),
        })?;
    let (signature, files) = (newest(&op), runtime.filesystems());
    check_flags(args, signature)?;
    let attrs = args
        .attrs
        .iter()
        .map(|attr| attribute(files, signature, attr))
        .collect::<Result<Vec<_>>>()?;
    let declared = declared_inputs(&op, &attrs);
    let inputs = args.inputs.read(files, op.name(), &declared)?;

    let dtypes: Vec<_> = inputs
        .iter()
        .map(|input| input.first().map(|tensor| tensor.dtype()))
        .collect();
    let device = runtime::selector(&runtime, shared)?
        .for_op(&op, &dtypes)
        .select()?
        .id();
    let mut invocation = Invocation::new(&runtime, &op, device, inputs, &attrs, &args.wanted)?;
    for planned in invocation.plan()? {
        let name = item_name(&planned.output, planned.item);
        if let Some(dtype) = planned.dtype {
            args.outputs.check(&name, dtype, planned.shape.as_deref())?;
        }
    }
    let unchanged = invocation.inputs(TensorParam::is_mut)?;
    for (name, tensor) in &unchanged {
        args.outputs
            .check(name, tensor.dtype(), Some(tensor.shape()))?;
    }
    // The copy of the `mut` inputs is dropped here unless there are repeats.
    let repeats = args.repeat.zip(Some(unchanged));

    // The plugin is loaded first, so that the time of preparing does not include the load.
    op.load(device.kind())?;
    let (prepared, preparing) = timed(|| invocation.prepare())?;
    let outputs = invocation.run(&prepared)?;
    let mut outputs = invocation.fetch(outputs)?;
    outputs.extend(invocation.inputs(TensorParam::is_mut)?);

    let mut details = json!({
        "op": op.name(),
        "device": device.to_string(),
        "latency": null,
        "prepare_ms": null,
    });
    if let Some((repeats, unchanged)) = repeats {
        let latency = Latency::measure(repeats, || {
            // An op that counts or accumulates would otherwise do different work each time.
            invocation.restore(&unchanged)?;
            timed(|| invocation.run(&prepared))
        })?;
        let preparing = preparing.as_secs_f64() * 1e3;
        details["latency"] = latency.to_json();
        details["prepare_ms"] = preparing.into();
        terminal::note(format_args!(
            "{} on {device}, prepared in {preparing:.3} ms, {latency}",
            op.name()
        ));
    }
    *report = args.outputs.deliver(files, outputs, details, shared)?;
    Ok(())
}

/// The one op that `typed` names in another letter case or as Python does, or else `typed` itself.
fn op_name(runtime: &Runtime, typed: &str) -> String {
    let name = typed
        .trim()
        .trim_start_matches("torch.ops.")
        .replacen('.', "::", 1);
    let names = runtime.op(typed).is_err().then(|| runtime.registry().ops());
    let names = names.iter().flatten().map(|op| op.name());
    crate::wording::spelt_as(&name, names)
        .unwrap_or(typed)
        .to_owned()
}

/// Refuses an attribute that is given with `-i`, an input that is given with `-a`, and an input
/// that is given twice without being a list.
fn check_flags(args: &Args, signature: &Signature) -> Result<()> {
    args.inputs.check_unique(|name| {
        let mut inputs = signature.inputs().iter();
        inputs.any(|input| input.name() == name && input.list_len().is_some())
    })?;
    let op = signature.name();
    for name in signature.attrs().iter().map(|attr| attr.name()) {
        ensure!(
            args.inputs.find(name).is_none(),
            with_help(
                format!("`{name}` is an attribute of {op}, not an input"),
                format!("pass it as -a {name}=VALUE")
            )
        );
    }
    for name in signature.inputs().iter().map(|input| input.name()) {
        ensure!(
            args.attrs.iter().all(|attr| attr.name != name),
            with_help(
                format!("`{name}` is an input of {op}, not an attribute"),
                format!("pass it as -i {name}=FILE")
            )
        );
    }
    Ok(())
}

pub(super) fn attribute<'a>(
    files: &FileSystems,
    signature: &Signature,
    given: &'a Assignment,
) -> Result<(&'a str, Value)> {
    let Assignment { name, value } = given;
    let Some(attr) = signature.attrs().iter().find(|attr| attr.name() == name) else {
        let names = signature.attrs().iter().map(|attr| attr.name());
        bail!(
            "{} has no attribute `{name}`{}\n  its attributes: {}",
            signature.name(),
            did_you_mean(name, names.clone()),
            quoted_list(names)
        );
    };
    let about = || format!("attribute `{name}`");
    if let (AttrType::Bytes, Some(file)) = (attr.ty(), value.strip_prefix("@")) {
        let (file, mut bytes) = (Location::new(file), Vec::new());
        location::open(files, &file)
            .and_then(|mut source| Ok(source.read_to_end(&mut bytes)?))
            .map_err(|error| location::cannot_read(&file, error).context(about()))?;
        return Ok((name, Value::Bytes(bytes)));
    }
    let text = value
        .to_str()
        .context("it is not UTF-8")
        .with_context(about)?;
    let dtype = attr.type_var().and_then(|_| text.parse::<DType>().ok());
    let text = dtype.map_or(text, |dtype| dtype.name());
    Ok((name, Value::parse(attr.ty(), text).with_context(about)?))
}

/// The op's inputs, each with the element types that any of its kernels takes. Where an attribute
/// chooses an input's type, the input has only that type.
pub(super) fn declared_inputs<'a>(op: &'a Op, attrs: &[(&str, Value)]) -> Vec<Declared<'a>> {
    let signature = newest(op);
    let is_chosen = |index: usize, dtype: &DType| {
        let mut choosers = (signature.attrs().iter()).filter(|attr| attr.type_var() == Some(index));
        choosers.any(|attr| attrs.contains(&(attr.name(), Value::String(dtype.to_string()))))
    };
    let declare = |input: &'a TensorParam| {
        let type_var = match input.element() {
            Element::Var(index) => Some(index),
            _ => None,
        };
        let is_taken = |dtype: &DType| match input.element() {
            Element::Fixed(ty) => ty.name() == dtype.name(),
            Element::Var(index) => op
                .kernels()
                .filter_map(|kernel| kernel.signature().type_vars().get(index))
                .flat_map(|variable| variable.choices())
                .any(|ty| ty.name() == dtype.name()),
            _ => true,
        };
        let taken: Vec<_> = DType::ALL.iter().copied().filter(is_taken).collect();
        let chosen = type_var.and_then(|index| taken.iter().find(|dtype| is_chosen(index, dtype)));
        Declared {
            name: input.name(),
            is_required: !input.is_optional(),
            is_list: input.list_len().is_some(),
            dtypes: chosen.map(|&dtype| vec![dtype]).unwrap_or(taken),
            type_var,
        }
    };
    signature.inputs().iter().map(declare).collect()
}
