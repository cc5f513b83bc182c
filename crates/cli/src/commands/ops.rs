//! `opdock ops`: signatures, and which devices have kernels.

use std::fmt::Write;

use anyhow::Result;
use opdock::registry::KernelInfo;
use opdock::{DeviceKind, Module, Op};
use serde_json::{Value, json};

use crate::options::Shared;
use crate::runtime;
use crate::terminal::{self, escape};
use crate::wording::did_you_mean;

#[derive(clap::Args)]
pub struct Args {
    /// List only ops whose name contains this, in any case
    filter: Option<String>,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let device = runtime::exact_device(shared)?;
    let runtime = runtime::open(shared)?;
    let (all, modules) = (runtime.ops(), runtime.modules());
    let filter = args.filter.as_deref().unwrap_or_default();
    let matches = |name: &str| name.to_lowercase().contains(&filter.to_lowercase());
    let unavailable = modules.iter().flat_map(Module::unavailable_ops);
    let unavailable: Vec<_> = unavailable.filter(|(name, _)| matches(name)).collect();
    let runs_on = |op: &Op, kind: DeviceKind| {
        op.kernel(kind).is_ok() || (kind.name() == "rocm" && op.kernel(DeviceKind::HIP).is_ok())
    };
    let ops: Vec<_> = all
        .iter()
        .filter(|op| matches(op.name()))
        .filter(|op| device.is_none_or(|device| runs_on(op, device.kind())))
        .collect();
    if ops.is_empty() && unavailable.is_empty() {
        let hint = did_you_mean(filter, all.iter().map(Op::name));
        terminal::note(match (device.map(|device| device.kind()), filter) {
            (Some(kind), "") => format!("no op has a kernel for {kind}"),
            (Some(kind), _) => format!("no op with a kernel for {kind} matches `{filter}`"),
            (None, "") => "no op".to_owned(),
            (None, _) => format!("no op matches `{filter}`{hint}"),
        });
    }
    report["ops"] = ops.iter().copied().map(to_json).collect();
    report["unavailable"] = (unavailable.iter())
        .map(|(name, reason)| json!({ "name": name, "reason": reason }))
        .collect();
    let mut text = ops.into_iter().map(to_text).collect::<Result<String>>()?;
    for (name, reason) in unavailable {
        writeln!(text, "{name}\n    unavailable: {reason}")?;
    }
    shared.print(text)
}

fn to_text(op: &Op) -> Result<String> {
    let mut text = format!("{}\n", op.signature());
    for line in op.doc().lines() {
        writeln!(text, "{}", format!("    {line}").trim_end())?;
    }
    for kernel in op.kernels() {
        write!(text, "    on {}", kernel.device())?;
        let [own, first] = [kernel.signature(), op.signature()].map(ToString::to_string);
        let [own_rest, first_rest] = [&own, &first].map(|text| text.split_once('(').unzip().1);
        if own_rest == first_rest && own != first {
            let choices: Vec<_> = kernel
                .signature()
                .type_vars()
                .iter()
                .map(ToString::to_string)
                .collect();
            write!(text, " with {}", choices.join(", "))?;
        }
        writeln!(text, ", from {}", escape(kernel.owner()))?;
        if own_rest != first_rest {
            writeln!(text, "        as {own}")?;
        }
    }
    Ok(text)
}

fn to_json(op: &Op) -> Value {
    let kernel = |kernel: &KernelInfo| {
        json!({
            "device_kind": kernel.device().to_string(),
            "signature": kernel.signature().to_string(),
            "owner": kernel.owner(),
        })
    };
    json!({
        "name": op.name(),
        "signature": op.signature().to_string(),
        "doc": op.doc(),
        "kernels": op.kernels().map(kernel).collect::<Vec<_>>(),
    })
}
