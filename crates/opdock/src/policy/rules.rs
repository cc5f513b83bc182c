//! The rules for choosing a device, as one value.

use opdock_fallback::{DEFAULT_ORDER, Fallback};
use opdock_tensor::{DeviceId, DeviceKind};

/// Which devices may be used, and in what order: by default CUDA, then HIP, then the CPU.
///
/// [A runtime's policy](crate::Builder::device_policy) governs its choice of a device for ops, its
/// models and its report. One [choice](crate::DeviceSelector::policy) or one
/// [model](crate::ModelSpec::device_policy) can have another.
///
/// ```
/// use opdock::{DeviceKind, DevicePolicy, Runtime};
///
/// let policy = DevicePolicy::new().order([DeviceKind::HIP, DeviceKind::CUDA]).require_gpu(true);
/// let runtime = Runtime::builder().built_ins(false).device_policy(policy).build()?;
/// assert!(runtime.select_device().select().is_err());
/// assert!(runtime.select_device().policy(DevicePolicy::new()).select().is_ok());
/// # Ok::<(), opdock::AddError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct DevicePolicy {
    pub(super) exact: Option<DeviceId>,
    order: Option<Vec<DeviceKind>>,
    strict: bool,
    require_gpu: bool,
}

impl DevicePolicy {
    /// The default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes this very device or fails, whatever the order. It outranks `OPDOCK_DEVICE`.
    ///
    /// The kind `rocm` stands for `hip`, unless a plugin provides a kind of that name.
    pub fn exact(mut self, device: impl Into<DeviceId>) -> Self {
        self.exact = Some(device.into());
        self
    }

    /// Tries these kinds, in this order. Of a kind's devices, it takes the first that initialises.
    pub fn order(mut self, kinds: impl IntoIterator<Item = DeviceKind>) -> Self {
        self.order = Some(kinds.into_iter().collect());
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

    pub(super) fn kinds(&self) -> Vec<DeviceKind> {
        let default = || {
            DEFAULT_ORDER
                .iter()
                .copied()
                .map(DeviceKind::named)
                .collect()
        };
        self.order.clone().unwrap_or_else(default)
    }

    /// Gives further kinds the first places in the default order. Someone has added a library for each.
    pub(super) fn knowing(self, further: &[DeviceKind]) -> Self {
        let kinds = self.kinds();
        let further = further.iter().filter(|kind| !kinds.contains(kind));
        match self.order {
            Some(_) => self,
            None => self.order(further.chain(&kinds).copied()),
        }
    }

    /// An empty list of candidates that follows these rules.
    pub(super) fn fallback<'a>(&self) -> Fallback<'a, DeviceId> {
        Fallback::new()
            .strict(self.strict)
            .require_gpu(self.require_gpu)
    }

    /// The policy for the next choice, after a device of `kind` has proved of no use.
    pub(super) fn after(&self, kind: DeviceKind) -> Option<Self> {
        let later = self.kinds().into_iter().skip_while(|&other| other != kind);
        let later = later.filter(|&other| other != kind);
        (self.exact.is_none() && !self.strict).then(|| self.clone().order(later))
    }

    /// Whether these rules could lead to `device`. The default order rules nothing out here, so that
    /// a model that was put on another kind of device can still be found by its key.
    pub(super) fn allows(&self, device: DeviceId) -> bool {
        let is_eligible = |kind: &DeviceKind| !self.require_gpu || *kind != DeviceKind::CPU;
        let kinds = || self.kinds().into_iter().filter(is_eligible);
        is_eligible(&device.kind())
            && match self.exact {
                Some(exact) => exact == device,
                None if self.strict => kinds().next() == Some(device.kind()),
                None => self.order.is_none() || kinds().any(|kind| kind == device.kind()),
            }
    }
}
