//! Choosing a device by a policy.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use opdock_device::{DeviceInfo, Devices};
use opdock_dynlib::Trial;
use opdock_fallback::{Candidate, Ready, Reason, Report, SelectError, Selection};
use opdock_once::fork::Mutex;
use opdock_registry::Op;
use opdock_tensor::{DType, DeviceId, DeviceKind};

use super::probe::Probe;
use super::{DevicePolicy, Policy, VARIABLE};

/// Chooses a device by its runtime's [`DevicePolicy`], with any changes for this one choice.
///
/// It probes each kind at most once. To try again, such as after a driver is installed, make a new
/// selector. Choosing is the only fallback there is: a call runs where its tensors are, or fails.
#[derive(Debug)]
#[must_use]
pub struct DeviceSelector<'a> {
    part: &'a Policy,
    rules: DevicePolicy,
    /// The device that `OPDOCK_DEVICE` names, or why its value is wrong.
    named: Option<Result<DeviceId, opdock_tensor::Error>>,
    quiet: bool,
    job: Job,
    child: Option<Trial>,
    probes: Arc<Probes>,
}

/// What the device is for.
#[derive(Debug)]
enum Job {
    Any,
    /// An op, with the element types of its inputs.
    Op(Op, Vec<Option<DType>>),
    /// A model, with the kinds that its backends drive by themselves.
    Model(Vec<DeviceKind>),
}

/// What probes have found, by the kind, the wanted ordinal and the driver's owner.
pub(crate) type Probes = Mutex<HashMap<(DeviceKind, Option<u32>, Option<String>), Probe>>;

/// Why a model has no device to be offered to.
pub(crate) enum NoDevice {
    Variable(opdock_tensor::Error),
    Usable(SelectError),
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

impl<'a> DeviceSelector<'a> {
    pub(crate) fn new(part: &'a Policy) -> Self {
        Self {
            part,
            rules: part.rules.clone(),
            named: part.named_device(),
            quiet: false,
            job: Job::Any,
            child: None,
            probes: Arc::default(),
        }
    }

    /// A selector that probes in the runtime's trial, if the runtime has one.
    pub(crate) fn with_trial(part: &'a Policy) -> Self {
        let child = part.defaults.trial.clone();
        Self {
            child,
            ..Self::new(part)
        }
    }

    /// Uses what `probes` has found, and adds to it.
    pub(crate) fn probes(self, probes: Arc<Probes>) -> Self {
        Self { probes, ..self }
    }

    /// The devices to offer a model to, best first. A driver is probed only when its turn comes.
    ///
    /// The `only` kind, which is that of a provider, takes the place of the order. The `own`
    /// kinds are those that the model's backends drive, which are offered without a probe.
    pub(crate) fn in_turn(
        mut self,
        only: Option<DeviceKind>,
        own: Vec<DeviceKind>,
    ) -> Result<impl Iterator<Item = DeviceSelection>, NoDevice> {
        self.rules = match (self.exact_device(), only) {
            (Some(exact), _) => self.rules.exact(exact.map_err(NoDevice::Variable)?),
            (_, Some(kind)) if self.devices().owner(kind).is_none() => self.rules.exact(kind),
            (_, Some(kind)) => self.rules.order([kind]),
            (None, None) => self.rules.knowing(&own),
        };
        self.job = Job::Model(own);
        let mut first = Some(self.select().map_err(NoDevice::Usable)?);
        let mut last = None::<DeviceKind>;
        // Once a device has been tried, the backends' refusals explain the fallback.
        self.quiet = true;
        Ok(std::iter::from_fn(move || {
            let next = first.take().or_else(|| {
                self.rules = self.rules.after(last?)?;
                self.select().ok()
            });
            last = next.as_ref().map(|selection| selection.id().kind());
            next
        }))
    }
}

impl DeviceSelector<'_> {
    /// Replaces the whole policy for this choice.
    pub fn policy(self, rules: DevicePolicy) -> Self {
        Self { rules, ..self }
    }

    /// Applies [`DevicePolicy::exact`] to this choice.
    pub fn exact(mut self, device: impl Into<DeviceId>) -> Self {
        self.rules = self.rules.exact(device);
        self
    }

    /// Applies [`DevicePolicy::order`] to this choice.
    pub fn order(mut self, kinds: impl IntoIterator<Item = DeviceKind>) -> Self {
        self.rules = self.rules.order(kinds);
        self
    }

    /// Applies [`DevicePolicy::strict`] to this choice.
    pub fn strict(mut self, strict: bool) -> Self {
        self.rules = self.rules.strict(strict);
        self
    }

    /// Applies [`DevicePolicy::require_gpu`] to this choice.
    pub fn require_gpu(mut self, require: bool) -> Self {
        self.rules = self.rules.require_gpu(require);
        self
    }

    /// Logs no warning. Otherwise a runtime logs each different fallback once.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.quiet = quiet;
        self
    }

    /// Passes over, without touching its driver, a kind that has no kernel for this op with these
    /// element types: one for each input, `None` where an optional one is absent. It also passes over a
    /// GPU that the kernel's library has no code for.
    pub fn for_op(mut self, op: &Op, inputs: &[Option<DType>]) -> Self {
        self.job = Job::Op(op.clone(), inputs.to_vec());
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
        let mut fallback = self.rules.fallback().quiet(true);
        match self.exact_device() {
            Some(Ok(device)) => fallback = fallback.candidate(self.candidate(device.kind())),
            Some(Err(error)) => {
                let invalid = move || Err(Reason::unsuitable(&error));
                fallback = fallback.candidate(Candidate::new(VARIABLE, invalid).gpu(true));
            }
            None => {
                // Kinds outside the order are candidates too, so that the report mentions them.
                let (order, mut kinds) = (self.rules.kinds(), Vec::new());
                for kind in order.iter().copied().chain(self.devices().kinds()) {
                    if !kinds.contains(&kind) {
                        kinds.push(kind);
                        fallback = fallback.candidate(self.candidate(kind));
                    }
                }
                fallback = fallback.order(order.iter().map(DeviceKind::name));
            }
        }
        let selection = fallback.select()?;
        if let Some(warning) = self.warning(selection.report()).filter(|_| !self.quiet) {
            self.part.warn_once(warning);
        }
        Ok(DeviceSelection(selection))
    }

    /// Probes every registered kind, whatever the order and the op.
    pub fn survey(&self) -> Vec<DriverStatus> {
        let devices = self.devices();
        let status = |kind| {
            let probe = self.probe(kind, self.wanted(kind));
            DriverStatus {
                kind,
                owner: devices.owner(kind).unwrap_or_default().to_owned(),
                devices: match probe.ordinal {
                    // `Unsuitable` means that the driver works, and lacks only the exact device.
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

    /// A one-line warning about a fallback. Consecutive kinds with the same reason are listed together.
    fn warning(&self, report: &Report) -> Option<String> {
        let mut passed_over = Vec::new();
        for attempt in report.attempts() {
            let kind = attempt.name().parse().ok()?;
            let reason = match (attempt.reason(), &self.job) {
                (None | Some(Reason::NotTried(_)), _) => continue,
                // This program could never have run the job there, so nothing was lost.
                (_, Job::Model(_)) if self.devices().owner(kind).is_none() => continue,
                (_, Job::Op(op, _)) if op.kernel(kind).is_err() => continue,
                (Some(Reason::NotInstalled { .. }), _) => "not installed".to_owned(),
                (Some(Reason::Unsuitable { .. }), Job::Op(op, inputs))
                    if op.kernel(kind).is_ok_and(|kernel| !kernel.accepts(inputs)) =>
                {
                    format!("{} does not take ({})", op.name(), list(inputs))
                }
                // The driver is installed and broken, so the warning is where its remedy is needed.
                (Some(reason @ Reason::InitFailed { .. }), _) => match reason.help() {
                    Some(help) => format!("{reason}; {help}"),
                    None => reason.to_string(),
                },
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
            // The CPU works without its plugin, so choosing it loads nothing.
            if kind == DeviceKind::CPU {
                return match self.wanted(kind) {
                    None | Some(0) => Ok(Ready::new(DeviceId::CPU, 1)),
                    Some(n) => Err(Reason::unsuitable(format_args!(
                        "there is no cpu:{n}: the only cpu device is cpu:0"
                    ))),
                };
            }
            if matches!(&self.job, Job::Model(own) if own.contains(&kind)) {
                let ordinal = self.wanted(kind).unwrap_or(0);
                return Ok(Ready::new(DeviceId::new(kind, ordinal), 1));
            }
            if let Some(ordinal) = self.wanted(kind)
                && let Err(unknown) = self.devices().device(kind)
            {
                return match self.job {
                    // A backend brings its own driver, so it may serve a kind that no plugin provides.
                    Job::Model(_) => Ok(Ready::new(DeviceId::new(kind, ordinal), 1)),
                    // The name may be mistyped, and this error lists the kinds that exist.
                    _ => Err(Reason::unsuitable(unknown)),
                };
            }
            let Probe { devices, ordinal } = self.probe(kind, self.wanted(kind));
            let device = self.suit_job(DeviceId::new(kind, ordinal?), &devices)?;
            Ok(Ready::new(device, devices.len()))
        };
        Candidate::new(kind.name(), attempt).gpu(kind != DeviceKind::CPU)
    }

    fn devices(&self) -> &Devices {
        &self.part.registries.devices
    }

    fn exact_device(&self) -> Option<Result<DeviceId, opdock_tensor::Error>> {
        let exact = self.rules.exact.map(Ok).or_else(|| self.named.clone())?;
        Some(exact.map(|exact| self.part.meant_by(exact)))
    }

    /// The ordinal of the exact device, if that is of this kind.
    fn wanted(&self, kind: DeviceKind) -> Option<u32> {
        let exact = self.exact_device()?.ok()?;
        (exact.kind() == kind).then_some(exact.ordinal())
    }

    fn probe(&self, kind: DeviceKind, wanted: Option<u32>) -> Probe {
        let owner = self.devices().owner(kind);
        let key = (kind, wanted, owner.map(str::to_owned));
        let known = self.probes.lock().get(&key).cloned();
        known.unwrap_or_else(|| {
            let probed = self.part.probe(kind, wanted, self.child.as_ref());
            self.probes.lock().insert(key, probed.clone());
            probed
        })
    }

    /// `first`, or else another of its kind's `devices`, if the op's kernel has code for it.
    fn suit_job(&self, first: DeviceId, devices: &[DeviceInfo]) -> Result<DeviceId, Reason> {
        let (kind, Job::Op(op, _)) = (first.kind(), &self.job) else {
            return Ok(first);
        };
        let mismatch = |ordinal: u32| {
            let gpu = devices.get(ordinal as usize)?.architecture.as_ref()?;
            Some((
                self.part
                    .registries
                    .gpu_code
                    .mismatch(op.kernel(kind).ok()?, gpu)?,
                gpu,
            ))
        };
        let Some((built, gpu)) = mismatch(first.ordinal()) else {
            return Ok(first);
        };
        let mut others = (0..devices.len() as u32).filter(|_| self.wanted(kind).is_none());
        let works = |&n: &u32| mismatch(n).is_none() && self.probe(kind, Some(n)).ordinal.is_ok();
        let other = others
            .find(works)
            .map(|ordinal| DeviceId::new(kind, ordinal));
        other.ok_or_else(|| {
            Reason::unsuitable(format_args!(
                "{} is built for {}, but {first} is {gpu}; use a build for {gpu}",
                op.name(),
                built.join(", ")
            ))
        })
    }

    fn check_job(&self, kind: DeviceKind) -> Result<(), Reason> {
        let Job::Op(op, inputs) = &self.job else {
            return Ok(());
        };
        if kind != DeviceKind::CPU && self.devices().owner(kind).is_none() {
            // The probe will say that no plugin provides this kind, which is the better reason.
            return Ok(());
        }
        let kernel = op.kernel(kind).map_err(Reason::unsuitable)?;
        let able = op.kernels().filter(|kernel| kernel.accepts(inputs));
        let able: Vec<_> = able.map(|kernel| kernel.device().to_string()).collect();
        // If no kernel takes these types, the call is wrong. The op's first kind is then accepted,
        // so that the call itself fails and its error says which argument is at fault.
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
