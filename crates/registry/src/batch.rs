//! Registering kernels, all or nothing.

use std::collections::HashMap;
use std::sync::Arc;

use opdock_schema::Signature;
use opdock_tensor::{BoxError, DeviceKind};

use crate::kernel::{Closure, Source};
use crate::plan::Plans;
use crate::{Args, Error, Foreign, Kernel, KernelInfo, Registry};

/// Kernels to register together.
#[derive(Debug)]
#[must_use = "a batch does nothing until it is registered"]
pub struct Batch {
    owner: Arc<str>,
    overriding: bool,
    kernels: Vec<KernelInfo>,
    plans: Plans,
}

impl Batch {
    /// An empty batch. Messages use `owner` to say where its kernels come from.
    pub fn new(owner: impl AsRef<str>) -> Self {
        Self {
            owner: owner.as_ref().into(),
            overriding: false,
            kernels: Vec::new(),
            plans: Plans::default(),
        }
    }

    /// Lets these kernels replace registered ones for the same op and kind of device.
    pub fn overriding(&mut self, overriding: bool) -> &mut Self {
        self.overriding = overriding;
        self
    }

    /// Adds a closure as the kernel of the op that `signature` declares.
    pub fn kernel(
        &mut self,
        signature: &str,
        device: DeviceKind,
        run: impl Fn(&mut Args<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Result<&mut Self, Error> {
        Ok(self.add(Signature::parse(signature)?, device, Closure(run)))
    }

    /// Adds any [`Kernel`].
    pub fn add(
        &mut self,
        signature: Signature,
        device: DeviceKind,
        kernel: impl Kernel,
    ) -> &mut Self {
        self.push(signature, device, Source::Rust(Box::new(kernel)))
    }

    /// Adds a kernel with the plugin ABI's calling convention, which `find` gives on first use.
    #[doc(hidden)]
    pub fn add_foreign(
        &mut self,
        signature: Signature,
        device: DeviceKind,
        find: impl Fn() -> Result<Foreign, BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.push(signature, device, Source::Foreign(Box::new(find)))
    }

    fn push(&mut self, signature: Signature, device: DeviceKind, source: Source) -> &mut Self {
        let plan = self.plans.of(&signature);
        self.kernels.push(KernelInfo::new(
            signature,
            plan,
            device,
            source,
            Arc::clone(&self.owner),
        ));
        self
    }

    /// Says what the op of the kernel added last does.
    pub fn doc(&mut self, doc: impl Into<String>) -> &mut Self {
        if let Some(last) = self.kernels.last_mut() {
            last.doc = doc.into();
        }
        self
    }
}

/// The kernels of prepared batches, by op name.
pub(crate) type Reservations = HashMap<Box<str>, Vec<Arc<KernelInfo>>>;

/// A batch that is known to fit. Dropping it registers nothing.
#[derive(Debug)]
#[must_use = "nothing is registered until `commit`"]
pub struct Prepared {
    registry: Registry,
    /// Sorted by op name. These references keep the kernels from being dropped under the lock.
    kernels: Vec<Arc<KernelInfo>>,
}

impl Prepared {
    pub(crate) fn new(registry: &Registry, batch: Batch) -> Result<Self, Error> {
        let mut kernels: Vec<_> = batch.kernels.into_iter().map(Arc::new).collect();
        kernels.sort_by(|a, b| a.signature().name().cmp(b.signature().name()));
        let mut reservations = registry.0.reservations.lock();
        let verdict = by_op(&kernels).try_for_each(|(name, new)| {
            let registered = registry.0.ops.get(name).map_or(&[][..], |kernels| kernels);
            let staying = registered
                .iter()
                .filter(|old| !(batch.overriding && replaces(new, old)));
            let others = staying.chain(reservations.get(name).into_iter().flatten());
            new.iter().enumerate().try_for_each(|(index, kernel)| {
                others
                    .clone()
                    .chain(&new[..index])
                    .try_for_each(|other| compatible(other, kernel))
            })
        });
        if verdict.is_ok() {
            for (name, new) in by_op(&kernels) {
                reservations
                    .entry(name.into())
                    .or_default()
                    .extend_from_slice(new);
            }
        }
        drop(reservations);
        verdict.map(|()| Self {
            registry: registry.clone(),
            kernels,
        })
    }

    /// Makes every kernel of the batch visible at once.
    pub fn commit(mut self) {
        let shared = &self.registry.0;
        let mut reservations = shared.reservations.lock();
        let merged = by_op(&self.kernels).map(|(name, new)| {
            let registered = shared.ops.get(name).map_or(&[][..], |kernels| kernels);
            let staying = registered.iter().filter(|old| !replaces(new, old));
            let mut kernels: Vec<_> = staying.chain(new).cloned().collect();
            kernels.sort_by_key(|kernel| (kernel.device != DeviceKind::CPU, kernel.device));
            (name.into(), kernels.into())
        });
        shared.ops.publish(merged.collect());
        release(&mut reservations, &self.kernels);
        drop(reservations);
        self.kernels.clear();
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if !self.kernels.is_empty() {
            release(&mut self.registry.0.reservations.lock(), &self.kernels);
        }
    }
}

fn release(reservations: &mut Reservations, kernels: &[Arc<KernelInfo>]) {
    for (name, ours) in by_op(kernels) {
        if let Some(reserved) = reservations.get_mut(name) {
            reserved.retain(|kernel| !replaces(ours, kernel));
            if reserved.is_empty() {
                reservations.remove(name);
            }
        }
    }
}

fn by_op(sorted: &[Arc<KernelInfo>]) -> impl Iterator<Item = (&str, &[Arc<KernelInfo>])> {
    let groups = sorted.chunk_by(|a, b| a.signature().name() == b.signature().name());
    groups.map(|group| (group[0].signature().name(), group))
}

fn replaces(new: &[Arc<KernelInfo>], old: &KernelInfo) -> bool {
    new.iter().any(|kernel| kernel.device == old.device)
}

fn compatible(existing: &KernelInfo, offered: &KernelInfo) -> Result<(), Error> {
    let (owner, newcomer) = (existing.owner.to_string(), offered.owner.to_string());
    if existing.device == offered.device {
        let op = offered.signature().name().to_owned();
        return Err(Error::Conflict {
            op,
            device: offered.device,
            owner,
            newcomer,
        });
    }
    if !existing.signature().extends(offered.signature())
        && !offered.signature().extends(existing.signature())
    {
        let (existing, offered) = (
            existing.signature().clone().into(),
            offered.signature().clone().into(),
        );
        return Err(Error::SignatureConflict {
            owner,
            existing,
            newcomer,
            offered,
        });
    }
    Ok(())
}
