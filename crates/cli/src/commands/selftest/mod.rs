//! `opdock selftest`: a device's memory, and its kernels against the CPU's.

mod cases;
mod compare;
mod kernels;
mod memory;

use anyhow::Result;
use serde_json::Value;

use crate::checks::{Checks, Status};
use crate::options::Shared;
use crate::problem::usage;
use crate::runtime;

pub fn run(shared: &Shared, report: &mut Value) -> Result<()> {
    // There is no default device, because a test that was meant for a GPU could then pass on the CPU.
    if runtime::exact_device(shared)?.is_none() {
        let message = "selftest needs --device, such as --device cuda; `opdock doctor` lists them";
        return Err(usage(message).into());
    }
    let runtime = runtime::open(shared)?;
    let id = runtime::selector(&runtime, shared)?.select()?.id();
    let device = runtime.devices().device(id)?;
    let info = device.info()?;
    shared.print(format_args!("{id}: {info}"))?;

    let memory = memory::CHECKS.iter().map(|(name, check)| {
        let result = check(&device).map(|detail| (Status::Passed, detail));
        (name.to_string(), result)
    });
    let ops = runtime.ops().into_iter();
    let kernels = ops
        .filter(|op| op.kernel(id.kind()).is_ok())
        .map(|op| (op.name().to_owned(), kernels::check(&runtime, &op, id)));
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
