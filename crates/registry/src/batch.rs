//! Registering kernels, all or nothing.

use std::sync::Arc;

use opdock_once::Reserved;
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

    /// Says whether models and plugins are kept from the kernel added last.
    #[doc(hidden)]
    pub fn for_host_only(&mut self, is_for_host_only: bool) -> &mut Self {
        if let Some(last) = self.kernels.last_mut() {
            last.is_for_host_only = is_for_host_only;
        }
        self
    }
}

/// A batch that is known to fit. Dropping it registers nothing.
#[derive(Debug)]
#[must_use = "nothing is registered until `commit`"]
pub struct Prepared {
    registry: Registry,
    /// Sorted by op name.
    reserved: Reserved<KernelInfo>,
}

impl Prepared {
    pub(crate) fn new(registry: &Registry, batch: Batch) -> Result<Self, Error> {
        let mut kernels: Vec<_> = batch.kernels.into_iter().map(Arc::new).collect();
        kernels.sort_by(|a, b| op_name(a).cmp(op_name(b)));
        let check = |new: &KernelInfo, rivals: &[Arc<KernelInfo>]| {
            let name = op_name(new);
            let is_replaced = |old: &KernelInfo| {
                let rest = &kernels[kernels.partition_point(|it| op_name(it) < name)..];
                replaces(&rest[..rest.partition_point(|it| op_name(it) == name)], old)
            };
            let registered = registry.0.ops.get(name).map_or(&[][..], |kernels| kernels);
            let staying = registered
                .iter()
                .filter(|old| !(batch.overriding && is_replaced(old)));
            staying
                .chain(rivals)
                .try_for_each(|other| compatible(other, new))
        };
        let reservations = &registry.0.reservations;
        Ok(Self {
            registry: registry.clone(),
            reserved: reservations.reserve(kernels.clone(), op_name, check)?,
        })
    }

    /// Makes every kernel of the batch visible at once.
    pub fn commit(self) {
        let ops = &self.registry.0.ops;
        self.reserved.commit(|batch| {
            let merged = batch.chunk_by(|a, b| op_name(a) == op_name(b)).map(|new| {
                let name = op_name(&new[0]);
                let registered = ops.get(name).map_or(&[][..], |kernels| kernels);
                let staying = registered.iter().filter(|old| !replaces(new, old));
                let mut kernels: Vec<_> = staying.chain(new).cloned().collect();
                kernels.sort_by_key(|kernel| (kernel.device != DeviceKind::CPU, kernel.device));
                (name.into(), kernels.into())
            });
            ops.publish(merged.collect());
        });
    }
}

fn op_name(kernel: &KernelInfo) -> &str {
    kernel.signature().name()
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
