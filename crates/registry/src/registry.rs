//! Finding ops by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use opdock_once::Reservations;
use opdock_once::fork::Mutex;
use opdock_schema::{Signature, nearest};
use opdock_tensor::{Allocator, DeviceId, DeviceKind, StreamRef, TensorRef};

use crate::op::Kernels;
use crate::table::Table;
use crate::{Batch, Call, Error, KernelInfo, Op, Pool, Prepared, Skipped};

/// Ops by name. Clones share one registry.
#[derive(Clone)]
pub struct Registry(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) ops: Table<Kernels>,
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
    pub(crate) pool: OnceLock<Arc<dyn Pool>>,
    pub(crate) reservations: Reservations<KernelInfo>,
    skipped: Mutex<BTreeMap<String, String>>,
}

impl Registry {
    /// An empty registry. It allocates outputs on the CPU only, and on other devices uses the null
    /// stream unless a call gives one.
    pub fn new() -> Self {
        Self::build(None)
    }

    /// An empty registry that reaches devices other than the CPU through `allocator`.
    pub fn with_allocator(allocator: Arc<dyn Allocator>) -> Self {
        Self::build(Some(allocator))
    }

    fn build(allocator: Option<Arc<dyn Allocator>>) -> Self {
        let (reservations, skipped) = Default::default();
        Self(Arc::new(Shared {
            ops: Table::new(),
            allocator,
            pool: OnceLock::new(),
            reservations,
            skipped,
        }))
    }

    /// Adds every kernel of `batch`, or none.
    pub fn register(&self, batch: Batch) -> Result<(), Error> {
        self.prepare(batch).map(Prepared::commit)
    }

    /// The first half of [`Self::register`], for a registration that must succeed elsewhere too.
    /// It reserves the names until the result is committed or dropped, and holds no lock.
    pub fn prepare(&self, batch: Batch) -> Result<Prepared, Error> {
        Prepared::new(self, batch)
    }

    /// Starts a call of the op with this name.
    #[inline(always)]
    pub fn call(&self, name: &str) -> Result<Call<'_>, Error> {
        Ok(Call::new(self, self.find(name)?))
    }

    /// A handle on the op with this name.
    pub fn op(&self, name: &str) -> Result<Op, Error> {
        self.find(name).map(|kernels| self.handle(kernels))
    }

    /// Every op, by name. The list has all of each batch or none of it, and never changes.
    pub fn ops(&self) -> Vec<Op> {
        let mut ops: Vec<_> = self
            .0
            .ops
            .values()
            .map(|kernels| self.handle(kernels))
            .collect();
        ops.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        ops
    }

    /// Records that a source of ops was skipped, or with `None` forgets it. The error for an unknown
    /// op names such sources.
    #[doc(hidden)]
    pub fn set_skipped(&self, source: &str, reason: Option<&str>) {
        let mut skipped = self.0.skipped.lock();
        match reason {
            Some(reason) => skipped.insert(source.to_owned(), reason.to_owned()),
            None => skipped.remove(source),
        };
    }

    /// Makes `device` ready for a call of the op, and returns its default stream.
    pub(crate) fn default_stream(
        &self,
        device: DeviceId,
        op: &Signature,
    ) -> Result<StreamRef<'_>, Error> {
        let unusable = |cause| Error::Device {
            op: op.name().to_owned(),
            device,
            cause,
        };
        let stream = match &self.0.allocator {
            Some(allocator) if device.kind() != DeviceKind::CPU => {
                allocator.prepare(device).map_err(unusable)?
            }
            _ if device.kind() == DeviceKind::CPU && device != DeviceId::CPU => {
                return Err(unusable("the CPU is one device, cpu:0".into()));
            }
            _ => StreamRef::null(device),
        };
        if stream.device() != device {
            return Err(unusable(
                format!("the allocator gave a stream of {}", stream.device()).into(),
            ));
        }
        Ok(stream)
    }

    /// Runs `work`, which may queue uses of `tensors` on `stream`, with that stream's device current.
    #[inline]
    pub(crate) fn run_on<T>(
        &self,
        stream: StreamRef<'_>,
        op: &Signature,
        tensors: &mut dyn Iterator<Item = &TensorRef>,
        work: impl FnOnce() -> T,
    ) -> Result<T, Box<Error>> {
        let device = stream.device();
        let allocator = self.0.allocator.as_ref();
        let Some(allocator) = allocator.filter(|_| device != DeviceId::CPU) else {
            return Ok(work());
        };
        // `Allocator` is a safe trait, so it may call its closure twice, or never.
        let (mut work, mut outcome) = (Some(work), None);
        let entered = allocator.run_on(stream, tensors, &mut || {
            if let Some(work) = work.take() {
                outcome = Some(work());
            }
        });
        outcome.ok_or_else(|| {
            let skipped = || "the allocator did not run the kernel".into();
            Box::new(Error::Device {
                op: op.name().to_owned(),
                device,
                cause: entered.err().unwrap_or_else(skipped),
            })
        })
    }

    #[inline(always)]
    fn find(&self, name: &str) -> Result<&Kernels, Error> {
        // Boxed on its way, or a call would have to be built in memory, where this would write.
        self.0.ops.get(name).ok_or_else(|| *self.unknown(name))
    }

    #[cold]
    fn unknown(&self, name: &str) -> Box<Error> {
        let names = self
            .0
            .ops
            .values()
            .map(|kernels| kernels[0].signature().name());
        let mut names: Vec<_> = names.collect();
        // The table's order is random, and ties between suggestions must not be.
        names.sort_unstable();
        let near = nearest(name, names)
            .into_iter()
            .map(str::to_owned)
            .collect();
        let skipped = self.0.skipped.lock().clone().into_iter();
        let skipped = skipped
            .map(|(source, reason)| Skipped { source, reason })
            .collect();
        Box::new(Error::UnknownOp {
            name: name.to_owned(),
            near,
            skipped,
        })
    }

    fn handle(&self, kernels: &Kernels) -> Op {
        Op {
            registry: self.clone(),
            kernels: kernels.clone(),
        }
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("ops", &self.0.ops.values().count())
            .finish()
    }
}
