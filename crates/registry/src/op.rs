//! A handle on one op.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use opdock_schema::Signature;
use opdock_tensor::DeviceKind;

use crate::{Call, Error, KernelInfo, Registry};

/// An op and the kernels that it had when the handle was taken. It keeps them alive, and is cheap
/// to clone.
#[derive(Clone)]
pub struct Op {
    pub(crate) registry: Registry,
    pub(crate) kernels: Kernels,
}

/// An op's kernels: at least one, at most one for each kind of device, with the CPU's first.
#[derive(Clone)]
pub(crate) struct Kernels {
    /// The first of `all`, one load nearer.
    pub(crate) first: Arc<KernelInfo>,
    all: Arc<[Arc<KernelInfo>]>,
}

impl From<Vec<Arc<KernelInfo>>> for Kernels {
    fn from(all: Vec<Arc<KernelInfo>>) -> Self {
        Self {
            first: Arc::clone(&all[0]),
            all: all.into(),
        }
    }
}

impl Deref for Kernels {
    type Target = [Arc<KernelInfo>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Op {
    /// Starts a call.
    #[inline(always)]
    pub fn call(&self) -> Call<'_> {
        Call::new(&self.registry, &self.kernels)
    }

    /// The name, such as `base::add`.
    pub fn name(&self) -> &str {
        self.signature().name()
    }

    /// The signature of the CPU kernel, or failing that of the first one.
    pub fn signature(&self) -> &Signature {
        self.kernels[0].signature()
    }

    /// What the op does, if any kernel's owner says.
    pub fn doc(&self) -> &str {
        self.kernels()
            .map(|kernel| &*kernel.doc)
            .find(|doc| !doc.is_empty())
            .unwrap_or_default()
    }

    /// The kernels: the CPU's first, then by the name of their kind of device.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &KernelInfo> {
        self.kernels.iter().map(|kernel| &**kernel)
    }

    /// The kernel for a kind of device. The error lists the kinds that have one.
    pub fn kernel(&self, device: DeviceKind) -> Result<&KernelInfo, Error> {
        kernel_for(&self.kernels, device)
    }

    /// Loads the kernel for a kind of device now, so that its first call costs no more than later ones.
    pub fn load(&self, device: DeviceKind) -> Result<(), Error> {
        self.kernel(device)?.load()
    }
}

pub(crate) fn kernel_for(
    kernels: &[Arc<KernelInfo>],
    device: DeviceKind,
) -> Result<&KernelInfo, Error> {
    match kernels.iter().find(|kernel| kernel.device == device) {
        Some(kernel) => Ok(kernel),
        None => Err(Error::NoKernel {
            op: kernels[0].signature().name().to_owned(),
            device,
            available: kernels.iter().map(|kernel| kernel.device).collect(),
        }),
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Op").field(&self.kernels.all).finish()
    }
}
