//! `opdock selftest`: a device's memory, and its kernels against the CPU's.

mod bindings;
mod cases;
mod compare;
mod crash;
mod draw;
mod guarded;
mod kernels;
mod layout;
mod memory;
mod rehearsal;
mod values;
mod watched;

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use opdock::{DeviceKind, Op, Runtime};
use serde_json::Value;

use crate::checks::{Checks, Status};
use crate::invocation::newest;
use crate::options::{Assignment, Shared};
use crate::problem::usage;
use crate::runtime;
use crate::tensors::InputOptions;
use crate::wording::did_you_mean;

#[derive(clap::Args)]
pub struct Args {
    /// Test only these ops, and fail if one cannot be tested
    #[arg(value_name = "OP")]
    ops: Vec<String>,
    #[command(flatten)]
    inputs: InputOptions,
    /// An attribute for each op that has it, instead of made-up values
    #[arg(
        short = 'a',
        long = "attr",
        value_name = "NAME=VALUE",
        value_parser = OsStringValueParser::new().try_map(Assignment::parse)
    )]
    attrs: Vec<Assignment>,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    Assignment::check_unique(&args.attrs, "attribute")?;
    // There is no default device, because a test that was meant for a GPU could then pass on the CPU.
    if runtime::exact_device(shared)?.is_none() {
        let message = "selftest needs --device, such as --device cuda; `opdock doctor` lists them";
        return Err(usage(message).into());
    }
    let runtime = runtime::open(shared)?;
    let id = runtime::selector(&runtime, shared)?.select()?.id();
    let device = runtime.devices().device(id)?;
    let (info, ops) = (device.info()?, chosen_ops(args, &runtime, id.kind())?);
    shared.print(format_args!("{id}: {info}"))?;

    let memory = memory::CHECKS.iter().filter(|_| args.ops.is_empty());
    let memory = memory.map(|(name, check)| {
        let result = check(&device).map(|detail| (Status::Passed, detail));
        (name.to_string(), result)
    });
    let kernels = ops.iter().map(|op| {
        let result = match kernels::check(&runtime, op, &device, args) {
            Ok((Status::Skipped, why)) if !args.ops.is_empty() => Ok((Status::Failed, why)),
            result => result,
        };
        (op.name().to_owned(), result)
    });
    let mut checks = Checks::default();
    // Each check is printed as it ends, so that the last line shows where a driver crashed.
    for (name, result) in memory.chain(kernels) {
        let (status, detail) =
            result.unwrap_or_else(|error| (Status::Failed, format!("{error:#}")));
        shared.print(format_args!("  {:<7} {name}: {detail}", status.name()))?;
        checks.add(&name, status, Some(&detail));
    }
    let outcome = checks.outcome(id);
    *report = checks.into_json(outcome.is_ok());
    report["device"] = id.to_string().into();
    report["name"] = info.name.as_str().into();
    outcome
}

/// The ops to test. Each attribute and input that was given must be of one of them.
fn chosen_ops(args: &Args, runtime: &Runtime, kind: DeviceKind) -> Result<Vec<Op>> {
    let mut ops = Vec::new();
    for name in &args.ops {
        let op = runtime.op(name)?;
        op.kernel(kind)?;
        ops.push(op);
    }
    if ops.is_empty() {
        ops.extend(
            runtime
                .ops()
                .into_iter()
                .filter(|op| op.kernel(kind).is_ok()),
        );
    }
    let signatures = ops.iter().map(newest);
    let attrs = signatures.clone().flat_map(|one| one.attrs());
    let given = args.attrs.iter().map(|attr| attr.name.as_str());
    check_names("attribute", given, attrs.map(|attr| attr.name()))?;
    let inputs = signatures.flat_map(|one| one.inputs());
    let lists = inputs.clone().filter(|input| input.list_len().is_some());
    (args.inputs).check_unique(|name| lists.clone().any(|list| list.name() == name))?;
    check_names("input", args.inputs.names(), inputs.map(|x| x.name()))?;
    Ok(ops)
}

fn check_names<'a>(
    what: &str,
    mut given: impl Iterator<Item = &'a str>,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    if let Some(name) = given.find(|&name| known.clone().all(|other| other != name)) {
        let near = did_you_mean(name, known);
        bail!(usage(format!(
            "no op under test has the {what} `{name}`{near}"
        )));
    }
    Ok(())
}
