//! Running one op on a device and on the CPU.

use anyhow::{Context, Result};
use opdock::{DeviceId, DeviceKind, Op, Runtime, Tensor};

use super::Verdict;
use super::cases::{cases, typings};
use super::compare::compare;

pub fn check(runtime: &Runtime, op: &Op, device: DeviceId) -> Verdict {
    if op.kernel(DeviceKind::CPU).is_err() {
        return Verdict::Skipped("the CPU has no kernel to compare with".to_owned());
    }
    let mut attrs = op.signature().attrs().iter();
    if let Some(attr) = attrs.find(|attr| attr.default().is_none()) {
        return Verdict::Skipped(format!("its attribute `{}` has no default", attr.name()));
    }
    match compare_cases(runtime, op, device) {
        Ok((0, refusal)) => Verdict::Skipped(refusal),
        Ok((count, _)) if device == DeviceId::CPU => {
            Verdict::Passed(format!("{count} cases gave the same result twice"))
        }
        Ok((count, _)) => Verdict::Passed(format!("{count} cases match the CPU")),
        Err(error) => Verdict::Failed(format!("{error:#}")),
    }
}

/// How many cases were compared, and why the last of the others was not.
fn compare_cases(runtime: &Runtime, op: &Op, device: DeviceId) -> Result<(usize, String)> {
    op.load(DeviceKind::CPU)?;
    let signature = op.kernel(device.kind())?.signature();
    let (mut count, mut refusal) = (0, "its inputs are too large".to_owned());
    for types in typings(signature) {
        for case in cases(signature) {
            let Some(inputs) = case.inputs(signature, &types) else {
                continue;
            };
            // Made-up values need not be valid for the op.
            let expected = match run(runtime, op, DeviceId::CPU, &inputs) {
                Ok(expected) => expected,
                Err(error) => {
                    refusal = format!("the CPU refuses made-up inputs: {error}");
                    continue;
                }
            };
            let about = || {
                let inputs = inputs
                    .iter()
                    .map(|x| format!("{}{:?}", x.dtype(), x.shape()));
                format!("with inputs ({})", inputs.collect::<Vec<_>>().join(", "))
            };
            let found = run(runtime, op, device, &inputs).with_context(about)?;
            for ((name, found), (_, expected)) in found.iter().zip(&expected) {
                compare(found, expected).with_context(|| format!("{}, {name}", about()))?;
            }
            count += 1;
        }
    }
    Ok((count, refusal))
}

/// The outputs and then the inputs, which only a `mut` one may have changed, back on the CPU.
fn run<'a>(
    runtime: &Runtime,
    op: &'a Op,
    device: DeviceId,
    inputs: &[Tensor],
) -> Result<Vec<(&'a str, Tensor)>> {
    let (devices, signature) = (runtime.devices(), op.signature());
    let inputs = inputs.iter().map(|input| devices.copy(input, device));
    let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut call = op.call();
    for (declared, input) in signature.inputs().iter().zip(&mut inputs) {
        if declared.is_mut() {
            call.input_mut(input);
        } else {
            call.input(input);
        }
    }
    let outputs = call.device(device).run()?;
    let declared = signature.outputs().iter().chain(signature.inputs());
    let tensors = declared.zip(outputs.iter().chain(&inputs));
    tensors
        .map(|(declared, tensor)| Ok((declared.name(), devices.copy(tensor, DeviceId::CPU)?)))
        .collect()
}
