//! `opdock call`: one op, on tensors from files or literals.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use opdock::schema::{Element, Value, nearest};
use opdock::{DType, DeviceId, Op, Runtime, Signature, Tensor};
use serde_json::json;

use crate::options::{Assignment, Shared};
use crate::problem::Problem;
use crate::runtime;
use crate::tensors::{Declared, InputOptions, OutputOptions};
use crate::wording::{did_you_mean, quoted_list};

#[derive(clap::Args)]
pub struct Args {
    /// The op's full name, such as base::softmax
    op: String,
    #[command(flatten)]
    inputs: InputOptions,
    /// An attribute, such as eps=1e-5 or axes=0,1
    #[arg(
        short = 'a',
        long = "attr",
        value_name = "NAME=VALUE",
        value_parser = OsStringValueParser::new().try_map(Assignment::parse)
    )]
    attrs: Vec<Assignment>,
    #[command(flatten)]
    outputs: OutputOptions,
    #[command(flatten)]
    tvm_ffi: crate::tvm_ffi::TvmFfiOptions,
}

pub fn run(args: &Args, shared: &Shared) -> Result<ExitCode> {
    args.inputs.check()?;
    Assignment::check_unique(&args.attrs, "attribute")?;
    let runtime = runtime::open(shared)?;
    args.tvm_ffi.register(&runtime)?;
    let op = runtime.op(&args.op).map_err(|error| match &error {
        opdock::registry::Error::UnknownOp { near, .. } if near.is_empty() => {
            let help = "help: add its plugin with --plugin PATH; `opdock ops` lists the ops";
            Problem::new(Problem::of(&error).code(), format_args!("{error}\n{help}"))
        }
        _ => Problem::of(&error),
    })?;
    check_flags(args, op.signature())?;
    let attrs = args
        .attrs
        .iter()
        .map(|attr| attribute(op.signature(), attr))
        .collect::<Result<Vec<_>>>()?;
    let inputs = args
        .inputs
        .read(runtime.filesystems(), op.name(), &declared_inputs(&op))?;

    let dtypes: Vec<_> = inputs
        .iter()
        .map(|input| input.as_ref().map(|tensor| tensor.dtype()))
        .collect();
    let device = runtime::selector(&runtime, shared)?
        .for_op(&op, &dtypes)
        .select()?
        .id();
    let outputs = call(&runtime, &op, device, inputs, &attrs)?;
    args.outputs.deliver(
        runtime.filesystems(),
        &outputs,
        json!({ "op": op.name(), "device": device.to_string() }),
        shared,
    )?;
    Ok(ExitCode::SUCCESS)
}

/// Refuses an attribute that is given with `-i`, and an input that is given with `-a`.
fn check_flags(args: &Args, signature: &Signature) -> Result<()> {
    let op = signature.name();
    for name in signature.attrs().iter().map(|attr| attr.name()) {
        ensure!(
            args.inputs.find(name).is_none(),
            "`{name}` is an attribute of {op}, not an input\nhelp: pass it as -a {name}=VALUE"
        );
    }
    for name in signature.inputs().iter().map(|input| input.name()) {
        ensure!(
            args.attrs.iter().all(|attr| attr.name != name),
            "`{name}` is an input of {op}, not an attribute\nhelp: pass it as -i {name}=FILE"
        );
    }
    Ok(())
}

fn attribute<'a>(signature: &Signature, given: &'a Assignment) -> Result<(&'a str, Value)> {
    let Assignment { name, value } = given;
    let Some(attr) = signature.attrs().iter().find(|attr| attr.name() == name) else {
        let names = signature.attrs().iter().map(|attr| attr.name());
        bail!(
            "{} has no attribute `{name}`{}\n  its attributes: {}",
            signature.name(),
            did_you_mean(&nearest(name, names.clone())),
            quoted_list(names)
        );
    };
    let about = || format!("attribute `{name}`");
    let text = value
        .to_str()
        .context("it is not UTF-8")
        .with_context(about)?;
    Ok((name, Value::parse(attr.ty(), text).with_context(about)?))
}

/// The op's inputs, each with the types that any of its kernels takes.
fn declared_inputs(op: &Op) -> Vec<Declared<'_>> {
    let inputs = op.signature().inputs().iter();
    inputs
        .map(|input| {
            let type_var = match input.element() {
                Element::Var(index) => Some(index),
                _ => None,
            };
            let is_taken = |dtype: &DType| match input.element() {
                Element::Fixed(ty) => ty.name() == dtype.name(),
                Element::Var(index) => op
                    .kernels()
                    .flat_map(|kernel| kernel.signature().type_vars()[index].choices())
                    .any(|ty| ty.name() == dtype.name()),
                _ => true,
            };
            Declared {
                name: input.name(),
                is_required: !input.is_optional(),
                dtypes: DType::ALL.iter().copied().filter(is_taken).collect(),
                type_var,
            }
        })
        .collect()
}

/// Calls `op` on `device`, and gives back on the CPU its outputs and then its `mut` inputs.
fn call(
    runtime: &Runtime,
    op: &Op,
    device: DeviceId,
    inputs: Vec<Option<Tensor>>,
    attrs: &[(&str, Value)],
) -> Result<Vec<(String, Tensor)>> {
    let move_to = |device, tensor: Tensor| -> Result<Tensor> {
        Ok(if tensor.device() == device {
            tensor
        } else {
            runtime.devices().copy(&tensor, device)?
        })
    };
    let mut inputs = inputs
        .into_iter()
        .map(|input| input.map(|tensor| move_to(device, tensor)).transpose())
        .collect::<Result<Vec<_>>>()?;

    let signature = op.signature();
    let mut call = op.call();
    for (declared, input) in signature.inputs().iter().zip(&mut inputs) {
        match (input, declared.is_mut()) {
            (Some(tensor), true) => call.input_mut(tensor),
            (Some(tensor), false) => call.input(tensor),
            (None, _) => call.optional_input(None),
        };
    }
    for (name, value) in attrs {
        call.attr(name, value);
    }
    let outputs = call.device(device).run()?;

    let changed = signature
        .inputs()
        .iter()
        .zip(inputs)
        .filter(|(declared, _)| declared.is_mut());
    let changed = changed.filter_map(|(declared, input)| Some((declared, input?)));
    (signature.outputs().iter().zip(outputs).chain(changed))
        .map(|(declared, tensor)| Ok((declared.name().to_owned(), move_to(DeviceId::CPU, tensor)?)))
        .collect()
}
