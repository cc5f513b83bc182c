//! Comparing one op's kernel for a device with its kernel for the CPU.

use anyhow::{Context, Result, anyhow, bail};
use opdock::device::Device;
use opdock::registry::{self, Mismatch};
use opdock::schema::Element;
use opdock::{DType, DeviceId, DeviceKind, Op, Runtime, Signature};

use super::cases::{Arguments, Case, Subject};
use super::compare::{compare, is_finite};
use super::layout::Layout;
use super::watched::{Bench, Results, Watched};
use super::{Args, crash, rehearsal};
use crate::checks::Status;
use crate::commands::call::{attribute, declared_inputs};
use crate::tensors::describe;

/// The most combinations of element types that are tried for one op.
const MAX_TYPINGS: usize = 2 * DType::ALL.len();
/// After so many cases with no comparison, the others are not likely to give one.
const PATIENCE: usize = 16;
/// As floats, the first is NaN and the second is huge, which a maximum does not pass over.
const POISONS: [u8; 2] = [0xff, 0x7b];
const LAYOUTS: [Layout; 3] = [Layout::Dense, Layout::Padded, Layout::Transposed];

/// Whether the op passed or was skipped, with the details. An error is a failed check.
pub fn check(runtime: &Runtime, op: &Op, device: &Device, args: &Args) -> Result<(Status, String)> {
    let Ok(cpu) = op.kernel(DeviceKind::CPU) else {
        let detail = "the CPU has no kernel to compare with";
        return Ok((Status::Skipped, detail.to_owned()));
    };
    let mut tensors = (cpu.signature().inputs().iter()).chain(cpu.signature().outputs());
    if tensors.any(|tensor| matches!(tensor.element(), Element::Any | Element::Dynamic)) {
        let detail = "its signature does not say which element types it takes and returns";
        return Ok((Status::Skipped, detail.to_owned()));
    }
    op.load(DeviceKind::CPU)?;
    let own = op.kernel(device.id().kind())?.signature();
    // One of the two kernels may be of a later version, so they get only what both have.
    let mut signatures = [own, cpu.signature()];
    if !cpu.signature().extends(own) {
        signatures.reverse();
    }
    let (signature, files) = (signatures[0], runtime.filesystems());
    let given = args.attrs.iter();
    let given = given.filter(|given| signature.attrs().iter().any(|a| a.name() == given.name));
    let attrs = given.map(|given| attribute(files, signature, given));
    let attrs = match attrs.collect::<Result<Vec<_>>>() {
        Ok(attrs) => attrs,
        Err(error) => return Ok((Status::Skipped, format!("{error:#}"))),
    };

    let host = runtime.devices().device(DeviceId::CPU)?.default_stream()?;
    let mut comparison = Comparison {
        op,
        device,
        reference: Bench {
            runtime,
            stream: &host,
            layout: Layout::Dense,
            poison: 0,
        },
        count: 0,
        refusal: anyhow!("its two kernels have no element types in common"),
        is_fragile: false,
    };
    for types in typings(signatures) {
        let mut subject = Subject {
            signatures,
            types,
            attrs: &attrs,
            samples: Vec::new(),
        };
        let mut declared = declared_inputs(op, &[]);
        declared.truncate(signature.inputs().len());
        for (declared, input) in declared.iter_mut().zip(signature.inputs()) {
            (declared.is_required, declared.dtypes) = (false, vec![subject.dtype(input)?]);
        }
        match args
            .inputs
            .only(&declared)
            .read(files, op.name(), &declared)
        {
            Ok(samples) => {
                subject.samples = samples;
                comparison.run(&subject)?;
            }
            Err(error) => comparison.refusal = error,
        }
    }
    Ok(comparison.outcome())
}

/// Choices for the type variables that both kernels take. Where there are too many, they are spread
/// over all of them.
fn typings([first, second]: [&Signature; 2]) -> Vec<Vec<DType>> {
    let mut typings = vec![Vec::new()];
    for (ours, theirs) in first.type_vars().iter().zip(second.type_vars()) {
        let shared = ours
            .choices()
            .iter()
            .filter(|ty| theirs.choices().contains(ty));
        let shared: Vec<DType> = shared.filter_map(|ty| ty.name().parse().ok()).collect();
        let (earlier, count) = (typings.len(), shared.len());
        // Each round has every earlier typing, and pairs it with another type than the last did.
        let longer = (0..earlier * count).take(MAX_TYPINGS).map(|index| {
            let (round, at) = (index / earlier, index % earlier);
            [&typings[at][..], &[shared[(round + at) % count]]].concat()
        });
        typings = longer.collect();
    }
    typings
}

struct Comparison<'a> {
    op: &'a Op,
    device: &'a Device,
    reference: Bench<'a>,
    count: usize,
    /// Why an ordinary case was not compared.
    refusal: anyhow::Error,
    /// Whether the CPU's kernel crashes or strays on bold values, which it then does not get.
    is_fragile: bool,
}

impl<'a> Comparison<'a> {
    fn run(&mut self, subject: &Subject<'_>) -> Result<()> {
        let stream = self.device.create_stream()?;
        let (has_samples, earlier) = (subject.samples.iter().any(|x| !x.is_empty()), self.count);
        let cases = subject.cases();
        if subject.has_integers() && !self.is_fragile {
            // With few values, a wild index may well land in memory that can be read.
            let mut roomy = cases.iter().filter(|case| case.is_roomy());
            self.is_fragile =
                !rehearsal::survives(|| roomy.all(|case| self.is_steady(subject, case)));
        }
        for case in cases {
            if case.number == PATIENCE && self.count == earlier && !has_samples {
                break;
            }
            let Some((arguments, reference)) = self.call_reference(subject, &case) else {
                continue;
            };
            let expected = reference.results();
            let expected = expected.with_context(|| format!("{} on the CPU", about(&arguments)))?;
            if case.needs_finite_results() && !expected.iter().all(|(_, tensor)| is_finite(tensor))
            {
                continue;
            }
            let _notice = self.announce_crash(self.device.id(), &arguments);
            let call = |layout| {
                let bench = Bench {
                    stream: &stream,
                    layout,
                    poison: POISONS[case.number / 2 % 2],
                    ..self.reference
                };
                let watched = bench.call(self.op, subject, &arguments, &expected)?;
                self.judge(&watched, &expected, bench.poison)
            };
            // The kernel's constraints may rule a layout out.
            let verdict = match call(LAYOUTS[case.number % 3]) {
                Err(error) if is_declined(&error) => call(Layout::Dense),
                verdict => verdict,
            };
            match verdict {
                Ok(()) => self.count += 1,
                Err(error) if is_declined(&error) => {
                    self.refuse(
                        &case,
                        error.context(format!("{} refuses", self.device.id())),
                    );
                }
                Err(error) => bail!("{}, {error:#}", about(&arguments)),
            }
        }
        Ok(())
    }

    fn announce_crash(&self, device: DeviceId, arguments: &Arguments<'_>) -> crash::Notice {
        let (op, case) = (self.op.name(), about(arguments));
        crash::Notice::new(format!("error: {op} crashed on {device} {case}\n"))
    }

    /// Whether bold values keep the CPU's kernel inside its tensors, or are refused.
    fn is_steady(&self, subject: &Subject<'_>, case: &Case) -> bool {
        let bold = subject.boldnesses().into_iter().filter(|one| one.is_bold());
        let mut all = bold.filter_map(|boldness| subject.arguments(case, boldness).ok());
        all.all(|arguments| {
            let [plain, poisoned] = [0, POISONS[1]].map(|poison| {
                let bench = Bench {
                    poison,
                    ..self.reference
                };
                let watched = bench.call(self.op, subject, &arguments, &Vec::new());
                watched.ok().map(|watched| watched.results())
            });
            match (plain, poisoned) {
                (Some(Ok(a)), Some(Ok(b))) => {
                    a.iter().zip(b).all(|(a, b)| compare(&a.1, &b.1, 0).is_ok())
                }
                (plain, poisoned) => plain.is_none() && poisoned.is_none(),
            }
        })
    }

    /// Calls the CPU's kernel with the boldest arguments that it takes.
    fn call_reference<'s>(
        &mut self,
        subject: &Subject<'s>,
        case: &Case,
    ) -> Option<(Arguments<'s>, Watched<'a>)> {
        for boldness in subject.boldnesses() {
            let is_bold = boldness.is_bold();
            if is_bold && self.is_fragile {
                continue;
            }
            let attempt = subject.arguments(case, boldness).and_then(|arguments| {
                let call = || (self.reference).call(self.op, subject, &arguments, &Vec::new());
                if is_bold
                    && subject.has_integers()
                    && !rehearsal::survives(|| {
                        drop(call());
                        true
                    })
                {
                    self.is_fragile = true;
                    bail!("the CPU's kernel crashes");
                }
                let _notice = self.announce_crash(DeviceId::CPU, &arguments);
                let watched = call().context("the CPU refuses")?;
                Ok((arguments, watched))
            });
            match attempt {
                Ok(accepted) => return Some(accepted),
                Err(error) => self.refuse(case, error),
            }
        }
        None
    }

    /// The cases after the first two have odd sizes, whose refusals say little about the op.
    fn refuse(&mut self, case: &Case, why: anyhow::Error) {
        if case.number < 2 {
            self.refusal = why;
        }
    }

    fn judge(&self, watched: &Watched<'_>, expected: &Results, poison: u8) -> Result<()> {
        let look = || {
            let found = watched.results()?;
            expected.iter().try_for_each(|(name, expected)| {
                let found = found.iter().find(|(other, _)| other == name);
                let (_, found) = found.with_context(|| format!("{name} is missing"))?;
                compare(found, expected, poison).context(name.clone())
            })
        };
        let Err(error) = look() else {
            return Ok(());
        };
        if self.device.synchronize().is_ok() && look().is_ok() {
            bail!("the result came only after a wait for the whole device: use the call's stream");
        }
        Err(error)
    }

    fn outcome(self) -> (Status, String) {
        let (count, refusal) = (self.count, self.refusal);
        let mut detail = match self.device.id() {
            _ if count == 0 => {
                let detail = format!("{refusal:#}; give it valid arguments with -a and -i");
                return (Status::Skipped, detail);
            }
            DeviceId::CPU => format!("{count} cases gave the same result twice"),
            _ => format!("{count} cases match the CPU"),
        };
        if self.is_fragile {
            detail += ", with small integers only, as the CPU's kernel does not check them";
        }
        (Status::Passed, detail)
    }
}

/// The arguments in brief, with each attribute as `-a` takes it.
fn about(arguments: &Arguments<'_>) -> String {
    let inputs = arguments.inputs.iter().flatten();
    let inputs: Vec<_> = inputs.map(|x| describe(x.dtype(), x.shape())).collect();
    let attrs = arguments.attrs.iter();
    let attrs: String = attrs
        .map(|(name, value)| format!(", {name}={value}"))
        .collect();
    format!("with inputs ({}){attrs}", inputs.join(", "))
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
