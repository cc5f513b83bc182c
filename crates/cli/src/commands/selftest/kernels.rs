//! Running one op on a device and on the CPU.

use anyhow::{Context, Result};
use opdock::registry::{self, Mismatch};
use opdock::schema::AttrParam;
use opdock::{DeviceId, DeviceKind, Op, Runtime, Tensor};

use super::cases::{cases, typings};
use super::compare::compare;
use crate::checks::Status;
use crate::invocation::Invocation;
use crate::tensors::describe;

/// Whether the op passed or was skipped, with the details. An error is a failed check.
pub fn check(runtime: &Runtime, op: &Op, device: DeviceId) -> Result<(Status, String)> {
    if op.kernel(DeviceKind::CPU).is_err() {
        let detail = "the CPU has no kernel to compare with";
        return Ok((Status::Skipped, detail.to_owned()));
    }
    let is_required = |attr: &&AttrParam| {
        attr.default().is_none() && !attr.is_optional() && attr.type_var().is_none()
    };
    if let Some(attr) = op.signature().attrs().iter().find(is_required) {
        let detail = format!("its attribute `{}` has no default", attr.name());
        return Ok((Status::Skipped, detail));
    }
    let detail = match compare_cases(runtime, op, device)? {
        (0, refusal) => return Ok((Status::Skipped, refusal)),
        (count, _) if device == DeviceId::CPU => {
            format!("{count} cases gave the same result twice")
        }
        (count, _) => format!("{count} cases match the CPU"),
    };
    Ok((Status::Passed, detail))
}

/// How many cases were compared, and why the last of the others was not.
fn compare_cases(runtime: &Runtime, op: &Op, device: DeviceId) -> Result<(usize, String)> {
    op.load(DeviceKind::CPU)?;
    let signature = op.kernel(device.kind())?.signature();
    // One of the two kernels may be of a later version, so they get only what both have.
    let cpu = op.signature();
    let outputs = signature.results().iter().take(cpu.results().len());
    let wanted: Vec<_> = outputs.map(|output| output.name().to_owned()).collect();
    let (mut count, mut refusal) = (0, "its inputs are too large".to_owned());
    for mut types in typings(signature) {
        types.truncate(cpu.inputs().len());
        for case in cases(signature) {
            let Some(inputs) = case.inputs(signature, &types) else {
                continue;
            };
            // Made-up values need not be valid for the op.
            let expected = match run(runtime, op, DeviceId::CPU, &inputs, &wanted) {
                Ok(expected) => expected,
                Err(error) => {
                    refusal = format!("the CPU refuses made-up inputs: {error}");
                    continue;
                }
            };
            let about = || {
                let inputs = inputs
                    .iter()
                    .flatten()
                    .map(|x| describe(x.dtype(), x.shape()));
                format!("with inputs ({})", inputs.collect::<Vec<_>>().join(", "))
            };
            let found = match run(runtime, op, device, &inputs, &wanted) {
                Err(error) if is_declined(&error) => {
                    refusal = format!("{device} refuses made-up inputs: {error}");
                    continue;
                }
                found => found.with_context(about)?,
            };
            for ((name, found), (_, expected)) in found.iter().zip(&expected) {
                compare(found, expected).with_context(|| format!("{}, {name}", about()))?;
            }
            count += 1;
        }
    }
    Ok((count, refusal))
}

/// Whether the kernel's own constraints or its `check` ruled the call out, as they may.
fn is_declined(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(registry::Error::Argument {
            mismatch: Mismatch::Constraint,
            ..
        })
    )
}

/// The outputs and then the inputs, which only a `mut` one may have changed, back on the CPU.
fn run(
    runtime: &Runtime,
    op: &Op,
    device: DeviceId,
    inputs: &[Vec<Tensor>],
    wanted: &[String],
) -> Result<Vec<(String, Tensor)>> {
    let copy = |tensors: &Vec<Tensor>| tensors.iter().map(|x| x.to_contiguous()).collect();
    let inputs = inputs.iter().map(copy).collect::<Result<_, _>>()?;
    let mut invocation = Invocation::new(runtime, op, device, inputs, &[], wanted)?;
    let (plan, prepared) = (invocation.plan()?, invocation.prepare()?);
    let outputs = invocation.run(&prepared)?;
    let mut tensors = invocation.fetch(&plan, outputs)?;
    tensors.extend(invocation.inputs(|_| true)?);
    Ok(tensors)
}
