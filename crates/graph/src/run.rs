//! How one run goes: what its caller asks for, and what its backend is told.

use std::time::{Duration, Instant};

use opdock_tensor::{DType, DeviceId, Tensor, ViewMut};

use crate::stop::Watch;
use crate::{Cancel, Error, Failure, FailureKind, TensorInfo, inputs};

/// Settings for one [run](crate::CompiledGraph::run_with).
#[derive(Debug, Default)]
#[must_use]
pub struct RunOptions<'a> {
    outputs: Vec<(String, OutputUse<'a>)>,
    /// Whether the outputs that are not named are skipped.
    is_partial: bool,
    pub(crate) cancel: Option<Cancel>,
    pub(crate) deadline: Option<Instant>,
}

/// What a run is to do with one output.
#[derive(Debug)]
#[non_exhaustive]
pub enum OutputUse<'a> {
    /// Return it.
    Return,
    /// Leave it out.
    Skip,
    /// Return it on the graph's device.
    Keep,
    /// Write it here. The tensor has the output's element type, and is laid out as an input is.
    Write(ViewMut<'a>),
}

impl<'a> RunOptions<'a> {
    /// A run that returns every output and cannot be stopped.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns this output, and none that these options do not name. A backend may still compute
    /// the others, unless they were [left out of the program](crate::Program::with_output).
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.is_partial = true;
        // It goes first, as the last use of a name counts.
        self.outputs.insert(0, (name.into(), OutputUse::Return));
        self
    }

    /// Leaves this output on the graph's device, where it can be a later run's input. A backend
    /// that cannot do so returns it in host memory, which serves as an input too.
    pub fn keep_on_device(mut self, name: impl Into<String>) -> Self {
        self.outputs.push((name.into(), OutputUse::Keep));
        self
    }

    /// Writes this output into `tensor` instead of returning it. The tensor must have the output's
    /// type and its exact shape, and be contiguous. A run that fails may have written part of it.
    pub fn write_into(mut self, name: impl Into<String>, tensor: ViewMut<'a>) -> Self {
        self.outputs.push((name.into(), OutputUse::Write(tensor)));
        self
    }

    /// Stops the run when `cancel` says so, with [`FailureKind::Cancelled`].
    pub fn cancel(mut self, cancel: &Cancel) -> Self {
        self.cancel = Some(cancel.clone());
        self
    }

    /// Stops the run at this time, with [`FailureKind::TimedOut`].
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Sets the [deadline](Self::deadline) to this long from now.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.deadline = Instant::now().checked_add(timeout);
        self
    }

    /// The use of each declared output. It is empty if all are simply returned.
    pub(crate) fn into_uses(
        self,
        declared: &[TensorInfo],
        device: DeviceId,
    ) -> Result<Vec<OutputUse<'a>>, Error> {
        if self.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let unnamed = |_| match self.is_partial {
            true => OutputUse::Skip,
            false => OutputUse::Return,
        };
        let mut uses: Vec<_> = declared.iter().map(unnamed).collect();
        for (name, usage) in self.outputs {
            let Some(index) = declared.iter().position(|info| info.name() == name) else {
                let outputs = declared.to_vec();
                return Err(Error::UnknownOutput { name, outputs });
            };
            if let OutputUse::Write(tensor) = &usage
                && let Some(reason) = misfit(&declared[index], tensor, device)
            {
                return Err(Error::BadOutput { name, reason });
            }
            uses[index] = usage;
        }
        Ok(uses)
    }
}

/// Why the output `info` cannot be written into `tensor`, if there is a reason.
fn misfit(info: &TensorInfo, tensor: &ViewMut<'_>, device: DeviceId) -> Option<String> {
    Some(if info.is_sequence() || info.dtype() == DType::Str {
        "a sequence, or a tensor of strings, can only be returned".to_owned()
    } else if !info.admits(tensor) {
        let found = TensorInfo::of("", tensor).type_text();
        format!("it is {found}, but must be {}", info.type_text())
    } else if ![DeviceId::CPU, device].contains(&tensor.device()) {
        format!(
            "it is on {}, but the graph runs on {device}",
            tensor.device()
        )
    } else if tensor.is_read_only() {
        "it is read-only".to_owned()
    } else if !inputs::is_plain(tensor) {
        "it is strided or misaligned".to_owned()
    } else {
        return None;
    })
}

/// What a backend is told of one run, besides its inputs.
#[derive(Debug, Default)]
pub struct Run<'a> {
    pub(crate) uses: Vec<OutputUse<'a>>,
    pub(crate) watch: Option<Watch>,
}

impl<'a> Run<'a> {
    /// The use of each output, in order. It is empty if all are simply to be returned.
    pub fn uses(&mut self) -> &mut [OutputUse<'a>] {
        &mut self.uses
    }

    /// Whether the run has a deadline or can be cancelled.
    pub fn can_stop(&self) -> bool {
        self.watch.is_some()
    }

    /// Has `interrupt` called if the run is to stop: at once, or later from another thread. It must
    /// be quick, and it may come just after the run has ended.
    pub fn on_stop(&self, interrupt: impl FnOnce() + Send + 'static) {
        if let Some(watch) = &self.watch {
            watch.signal.on_stop(Box::new(|_| interrupt()));
        }
    }

    /// The failure of a run that has been stopped.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.watch.as_ref().map_or(Ok(()), Watch::check)
    }

    /// Checks a backend's results against what it declared, and does what it has left undone: it
    /// drops the skipped ones, and copies those that were to be written.
    pub(crate) fn finish(
        &mut self,
        declared: &[TensorInfo],
        results: &mut Vec<(usize, Tensor)>,
    ) -> Result<(), Failure> {
        let fault = |message| Err(Failure::new(FailureKind::Other, message));
        results.sort_by_key(|(index, _)| *index);
        let mut rest = &results[..];
        for (index, info) in declared.iter().enumerate() {
            let count = rest.iter().take_while(|(of, _)| *of == index).count();
            let items = rest.split_off(..count).unwrap_or_default();
            if let Some((_, item)) = items.iter().find(|(_, it)| it.dtype() != info.dtype()) {
                return fault(format!(
                    "it returned {} for the output {info}",
                    item.dtype()
                ));
            }
            match (self.uses.get_mut(index), items) {
                (Some(OutputUse::Write(target)), [(_, result)]) => copy(info, result, target)?,
                (Some(OutputUse::Write(_) | OutputUse::Skip), []) | (_, [_]) => {}
                _ if info.is_sequence() => {}
                _ => return fault(miscount(results.len(), declared)),
            }
        }
        if !rest.is_empty() {
            return fault(miscount(results.len(), declared));
        }
        let is_unwanted = |usage| matches!(usage, &OutputUse::Skip | &OutputUse::Write(_));
        results.retain(|(index, _)| !self.uses.get(*index).is_some_and(is_unwanted));
        Ok(())
    }
}

fn miscount(returned: usize, declared: &[TensorInfo]) -> String {
    let declared = declared.len();
    format!("it returned {returned} outputs, but the model declares {declared}")
}

fn copy(info: &TensorInfo, result: &Tensor, target: &mut ViewMut<'_>) -> Result<(), Failure> {
    let name = info.name().escape_debug();
    if result.shape() != target.shape() {
        let (shape, given) = (result.shape(), target.shape());
        let message =
            format!("the output `{name}` has the shape {shape:?}, but its tensor has {given:?}");
        return Err(Failure::new(FailureKind::InvalidArgument, message));
    }
    if result.is_empty() {
        return Ok(());
    }
    if [result.device(), target.device()] != [DeviceId::CPU; 2] {
        let message = format!("it cannot write the output `{name}` into a tensor on a device");
        return Err(Failure::new(FailureKind::Unsupported, message));
    }
    let packed = (!result.is_contiguous()).then(|| result.to_contiguous());
    let packed = packed.transpose()?;
    let bytes = packed.as_ref().unwrap_or(result).as_bytes()?;
    match target.dtype() {
        DType::Bool => (target.as_mut_slice()?.iter_mut().zip(bytes))
            .for_each(|(place, byte)| *place = *byte != 0),
        _ => target.as_bytes_mut()?.copy_from_slice(bytes),
    }
    Ok(())
}
