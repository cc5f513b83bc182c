//! The rules for choosing a device.

use std::collections::HashMap;
use std::ops::Deref;

use opdock_device::DeviceInfo;
use opdock_dynlib::Trial;
use opdock_fallback::{Candidate, Fallback, Ready, Reason, Report, SelectError, Selection};
use opdock_once::fork::Mutex;
use opdock_registry::Op;
use opdock_tensor::{DType, DeviceId, DeviceKind};

use super::probe::{Probe, probe};
use crate::Runtime;

const DEFAULT_ORDER: [DeviceKind; 3] = [DeviceKind::CUDA, DeviceKind::HIP, DeviceKind::CPU];
const VARIABLE: &str = "OPDOCK_DEVICE";

/// Chooses a device: by default CUDA, then HIP, then the CPU.
///
/// It probes each kind at most once. To try again, such as after a driver is installed, make a new
/// selector. Choosing is the only fallback there is: a call runs where its tensors are, or fails.
#[derive(Debug)]
#[must_use]
pub struct DeviceSelector<'a> {
    runtime: &'a Runtime,
    /// An error is that of `OPDOCK_DEVICE`.
    exact: Option<Result<DeviceId, opdock_tensor::Error>>,
    order: Vec<DeviceKind>,
    strict: bool,
    require_gpu: bool,
    quiet: bool,
    job: Option<(Op, Vec<Option<DType>>)>,
    child: Option<Trial>,
    probes: Mutex<HashMap<(DeviceKind, Option<u32>), Probe>>,
}

/// The chosen device. It dereferences to the [`Selection`], which has the report.
#[derive(Debug, Clone)]
pub struct DeviceSelection(Selection<DeviceId>);

impl DeviceSelection {
    /// The device.
    pub fn id(&self) -> DeviceId {
        *self.0.value()
    }
}

impl Deref for DeviceSelection {
    type Target = Selection<DeviceId>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What one kind of device offers on this machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DriverStatus {
    /// The kind.
    pub kind: DeviceKind,
    /// Who provides it.
    pub owner: String,
    /// Its devices in the order of their ordinals, or why none can be used.
    pub devices: Result<Vec<DeviceInfo>, Reason>,
}

impl Runtime {
    /// Starts choosing a device. No driver is touched before [`DeviceSelector::select`].
    ///
    /// If the runtime [reads the environment](crate::Builder::environment), `OPDOCK_DEVICE` sets
    /// the [exact](DeviceSelector::exact) device.
    pub fn select_device(&self) -> DeviceSelector<'_> {
        let named = self
            .catalog
            .defaults
            .environment
            .then(|| std::env::var_os(VARIABLE));
        let named = named.flatten().filter(|text| !text.is_empty());
        DeviceSelector {
            runtime: self,
            exact: named.map(|text| text.to_string_lossy().parse()),
            order: DEFAULT_ORDER.to_vec(),
            strict: false,
            require_gpu: false,
            quiet: false,
            job: None,
            child: None,
            probes: Mutex::default(),
        }
    }
}

impl DeviceSelector<'_> {
    /// Takes this very device or fails, whatever the order.
    pub fn exact(mut self, device: impl Into<DeviceId>) -> Self {
        self.exact = Some(Ok(device.into()));
        self
    }

    /// Tries these kinds, in this order. Of a kind's devices, it takes the first that initialises.
    pub fn order(mut self, kinds: impl IntoIterator<Item = DeviceKind>) -> Self {
        self.order = kinds.into_iter().collect();
        self
    }

    /// Fails, instead of falling back, if the first kind in the order cannot be used.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// Falls back from one kind to another, but never to the CPU.
    pub fn require_gpu(mut self, require: bool) -> Self {
        self.require_gpu = require;
        self
    }

    /// Logs no warning. Otherwise a runtime logs each different fallback once.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.quiet = quiet;
        self
    }

    /// Passes over, without touching its driver, a kind that has no kernel for this op with these
    /// element types: one for each input, `None` where an optional one is absent.
    pub fn for_op(mut self, op: &Op, inputs: &[Option<DType>]) -> Self {
        self.job = Some((op.clone(), inputs.to_vec()));
        self
    }

    /// Probes each driver in a child process. One that crashes or hangs is then only passed over,
    /// and this process starts none, so it can still fork workers that use the chosen device.
    ///
    /// The trial's program calls [`trial_main`](crate::trial_main).
    pub fn probe_in_child(mut self, trial: Trial) -> Self {
        self.child = Some(trial);
        self
    }

    /// Chooses. The report, of the result or of the error, says what became of every kind.
    pub fn select(&self) -> Result<DeviceSelection, SelectError> {
        let mut fallback = Fallback::new()
            .strict(self.strict)
            .require_gpu(self.require_gpu)
            .quiet(true);
        match &self.exact {
            Some(Ok(device)) => fallback = fallback.candidate(self.candidate(device.kind())),
            Some(Err(error)) => {
                let invalid = move || Err(Reason::unsuitable(error));
                fallback = fallback.candidate(Candidate::new(VARIABLE, invalid).gpu(true));
            }
            None => {
                let mut kinds = Vec::new();
                for kind in self
                    .order
                    .iter()
                    .copied()
                    .chain(self.runtime.devices().kinds())
                {
                    if !kinds.contains(&kind) {
                        kinds.push(kind);
                        fallback = fallback.candidate(self.candidate(kind));
                    }
                }
                fallback = fallback.order(self.order.iter().map(DeviceKind::name));
            }
        }
        let selection = fallback.select()?;
        if let Some(warning) = self.warning(selection.report()).filter(|_| !self.quiet) {
            self.runtime.warned.warn_once(warning);
        }
        Ok(DeviceSelection(selection))
    }

    /// Probes every registered kind, whatever the order and the op.
    pub fn survey(&self) -> Vec<DriverStatus> {
        let devices = self.runtime.devices();
        let status = |kind| {
            let probe = self.probe(kind);
            DriverStatus {
                kind,
                owner: devices.owner(kind).unwrap_or_default().to_owned(),
                devices: match probe.ordinal {
                    // Only the exact device is missing.
                    Ok(_) | Err(Reason::Unsuitable { .. }) if !probe.devices.is_empty() => {
                        Ok(probe.devices)
                    }
                    Ok(_) => Err(Reason::no_devices()),
                    Err(reason) => Err(reason),
                },
            }
        };
        devices.kinds().into_iter().map(status).collect()
    }

    /// One short line, in which neighbours with one reason share it. The report has the rest.
    fn warning(&self, report: &Report) -> Option<String> {
        let mut passed_over = Vec::new();
        for attempt in report.attempts() {
            let kind = attempt.name().parse().ok()?;
            let reason = match (attempt.reason(), &self.job) {
                (None | Some(Reason::NotTried(_)), _) => continue,
                // The op never could have run there.
                (_, Some((op, _))) if op.kernel(kind).is_err() => continue,
                (Some(Reason::NotInstalled { .. }), _) => "not installed".to_owned(),
                (Some(Reason::Unsuitable { .. }), Some((op, inputs))) => {
                    format!("{} does not take ({})", op.name(), list(inputs))
                }
                (Some(reason), _) => reason.to_string(),
            };
            passed_over.push((attempt.name(), reason));
        }
        let groups = passed_over.chunk_by(|a, b| a.1 == b.1).map(|group| {
            let kinds: Vec<_> = group.iter().map(|(kind, _)| *kind).collect();
            format!("{}: {}", kinds.join(", "), group[0].1)
        });
        let (reasons, chosen) = (
            groups.collect::<Vec<_>>().join("; "),
            report.chosen()?.name(),
        );
        (!reasons.is_empty()).then(|| format!("falling back to {chosen} ({reasons})"))
    }

    fn candidate(&self, kind: DeviceKind) -> Candidate<'_, DeviceId> {
        let attempt = move || {
            self.check_job(kind)?;
            // The CPU works without its plugin, which is then not loaded for nothing.
            if kind == DeviceKind::CPU {
                return match self.wanted(kind) {
                    None | Some(0) => Ok(Ready::new(DeviceId::CPU, 1)),
                    Some(n) => Err(Reason::unsuitable(format_args!(
                        "there is no cpu:{n}: the only cpu device is cpu:0"
                    ))),
                };
            }
            // A kind that was named may be a slip, so the error lists those that exist.
            if self.exact.is_some() {
                self.runtime
                    .devices()
                    .device(kind)
                    .map_err(Reason::unsuitable)?;
            }
            let Probe { devices, ordinal } = self.probe(kind);
            Ok(Ready::new(DeviceId::new(kind, ordinal?), devices.len()))
        };
        Candidate::new(kind.name(), attempt).gpu(kind != DeviceKind::CPU)
    }

    fn wanted(&self, kind: DeviceKind) -> Option<u32> {
        let exact = self.exact.as_ref()?.as_ref().ok()?;
        (exact.kind() == kind).then_some(exact.ordinal())
    }

    fn probe(&self, kind: DeviceKind) -> Probe {
        let key = (kind, self.wanted(kind));
        let known = self.probes.lock().get(&key).cloned();
        known.unwrap_or_else(|| {
            let probed = probe(self.runtime, kind, key.1, self.child.as_ref());
            self.probes.lock().insert(key, probed.clone());
            probed
        })
    }

    fn check_job(&self, kind: DeviceKind) -> Result<(), Reason> {
        let Some((op, inputs)) = &self.job else {
            return Ok(());
        };
        if kind != DeviceKind::CPU && self.runtime.devices().owner(kind).is_none() {
            // The probe has the better reason.
            return Ok(());
        }
        let kernel = op.kernel(kind).map_err(Reason::unsuitable)?;
        let able = op.kernels().filter(|kernel| kernel.accepts(inputs));
        let able: Vec<_> = able.map(|kernel| kernel.device().to_string()).collect();
        // If no kernel takes these types the call is wrong, and the call's own error says how.
        let is_first = op
            .kernels()
            .next()
            .is_some_and(|first| first.device() == kind);
        if kernel.accepts(inputs) || (able.is_empty() && is_first) {
            return Ok(());
        }
        let elsewhere = match able.join(", ") {
            none if none.is_empty() => "no kernel does".to_owned(),
            kinds => format!("the kernels that do are for {kinds}"),
        };
        Err(Reason::unsuitable(format_args!(
            "{} for {kind} does not take ({}); {elsewhere}",
            op.name(),
            list(inputs)
        )))
    }
}

fn list(inputs: &[Option<DType>]) -> String {
    let types: Vec<_> = inputs.iter().flatten().map(DType::to_string).collect();
    types.join(", ")
}
