//! Kernels, and what the registry keeps about each.

use std::fmt;
use std::sync::{Arc, OnceLock};

use opdock_once::fork;
use opdock_schema::Signature;
use opdock_tensor::{BoxError, DType, DeviceKind};

use crate::plan::Plan;
use crate::{Args, Error, Foreign, check};

/// The implementation of an op on one kind of device. For a closure, use
/// [`Batch::kernel`](crate::Batch::kernel).
pub trait Kernel: Send + Sync + 'static {
    /// Runs the op on arguments that fit its signature. A panic becomes an error.
    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError>;

    /// Does now what a lazy kernel would leave to its first call.
    fn load(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

pub(crate) struct Closure<F>(pub(crate) F);

impl<F> Kernel for Closure<F>
where
    F: Fn(&mut Args<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
{
    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        (self.0)(args)
    }
}

pub(crate) enum Body {
    Rust(Box<dyn Kernel>),
    /// Finds the function, on first use. It runs again after a failure.
    Foreign(Box<dyn Fn() -> Result<Foreign, BoxError> + Send + Sync>),
}

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) function: OnceLock<Foreign>,
    /// The same, if the plan [is complete](Plan::is_complete), so that one test asks both.
    pub(crate) plain: OnceLock<Foreign>,
}

/// A registered kernel.
pub struct KernelInfo {
    pub(crate) plan: Plan,
    /// What `Body::Foreign` found.
    pub(crate) foreign: Found,
    pub(crate) body: Body,
    pub(crate) signature: Signature,
    pub(crate) device: DeviceKind,
    pub(crate) owner: Arc<str>,
    pub(crate) doc: String,
}

impl KernelInfo {
    /// Its signature, which may accept other element types than the op's other kernels.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The kind of device that it runs on.
    pub fn device(&self) -> DeviceKind {
        self.device
    }

    /// Who registered it.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// Whether it accepts inputs of these element types, given in order, with `None` for an absent one.
    pub fn accepts(&self, inputs: &[Option<DType>]) -> bool {
        let mut pairs = self.signature.inputs().iter().zip(inputs);
        pairs.all(|(param, dtype)| {
            dtype.is_none_or(|dtype| {
                check::choices(&self.signature, param).any(|known| known == dtype)
            })
        })
    }

    #[cold]
    pub(crate) fn failed(&self, cause: BoxError) -> Error {
        Error::Kernel {
            op: self.signature.name().to_owned(),
            owner: self.owner.to_string(),
            cause,
        }
    }

    pub(crate) fn load(&self) -> Result<(), Error> {
        self.guard(|| match &self.body {
            Body::Rust(kernel) => kernel.load(),
            Body::Foreign(find) => self.resolve(find).map(|_| ()),
        })
    }

    #[inline]
    pub(crate) fn run(&self, args: &mut Args<'_>) -> Result<(), Error> {
        let outcome = self.guard(|| match &self.body {
            Body::Rust(kernel) => kernel.run(args),
            Body::Foreign(find) => self.resolve(find)?.run(args),
        });
        let repaired = args.finish();
        outcome.and_then(|()| repaired.map_err(|cause| self.failed(cause)))
    }

    #[inline]
    fn resolve(&self, find: &dyn Fn() -> Result<Foreign, BoxError>) -> Result<&Foreign, BoxError> {
        match self.foreign.function.get() {
            Some(foreign) => Ok(foreign),
            None => find().map(|foreign| {
                if self.plan.is_complete() {
                    fork::get_or_store(&self.foreign.plain, || foreign);
                }
                fork::get_or_store(&self.foreign.function, || foreign)
            }),
        }
    }

    /// Runs the kernel's code, and turns its error or its panic into ours.
    #[inline(always)]
    fn guard(&self, code: impl FnOnce() -> Result<(), BoxError>) -> Result<(), Error> {
        match opdock_once::catch_panic(code) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) => Err(self.failed(cause)),
            Err(message) => Err(self.panicked(message)),
        }
    }

    #[cold]
    fn panicked(&self, message: String) -> Error {
        Error::Panicked {
            op: self.signature.name().to_owned(),
            owner: self.owner.to_string(),
            message,
        }
    }
}

impl fmt::Debug for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {}, from {}",
            self.signature, self.device, self.owner
        )
    }
}
