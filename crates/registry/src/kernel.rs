//! Kernels, and what the registry keeps about each.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, OnceLock};

use opdock_once::fork;
use opdock_schema::{MAX_ATTRS, Signature};
use opdock_tensor::{BoxError, DType, DeviceKind};

use crate::args::Stage;
use crate::call::{ELSEWHERE, UNPLACED};
use crate::error::Refusal;
use crate::foreign::ForeignState;
use crate::frame::Frame;
use crate::inline::Inline;
use crate::plan::{Plan, choices};
use crate::{Args, Attr, Error, Foreign, Mismatch};

/// The implementation of an op on one kind of device. For a closure, use
/// [`Batch::kernel`](crate::Batch::kernel). A panic in any method becomes an error.
pub trait Kernel: Send + Sync + 'static {
    /// Runs the op on arguments that fit its signature.
    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError>;

    /// Does now what a lazy kernel would leave to its first call.
    fn load(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Makes, from the `const` arguments, what the other methods get from [`Args::state`]. It runs
    /// once for a [`PreparedOp`](crate::PreparedOp), and otherwise in each call.
    fn prepare_state(
        &self,
        args: &Args<'_>,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>, BoxError> {
        let _ = args;
        Ok(None)
    }

    /// Makes the checks that the signature cannot, before anything is allocated. It may give shapes
    /// to the outputs that have a `?`, with [`Args::set_shape`].
    fn check_args(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let _ = args;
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

pub(crate) enum Source {
    Rust(Box<dyn Kernel>),
    /// Finds the functions, on first use. It runs again after a failure.
    Foreign(Box<dyn Fn() -> Result<Foreign, BoxError> + Send + Sync>),
}

/// What a kernel has prepared.
pub(crate) enum State {
    None,
    Rust(Box<dyn Any + Send + Sync>),
    Foreign(ForeignState),
}

impl State {
    #[inline]
    pub(crate) fn raw(&self) -> *mut c_void {
        match self {
            Self::Foreign(state) => state.raw,
            _ => std::ptr::null_mut(),
        }
    }

    pub(crate) fn downcast<S: Any>(&self) -> Option<&S> {
        match self {
            Self::Rust(state) => state.downcast_ref(),
            _ => None,
        }
    }
}

/// A registered kernel.
// What every call reads comes first, so that an op which is not in the cache misses few lines.
#[repr(C)]
pub struct KernelInfo {
    /// What every call of it must add to [`Call::seen`](crate::Call).
    pub(crate) marks: u64,
    pub(crate) plan: Arc<Plan>,
    /// What `Source::Foreign` found.
    pub(crate) foreign: OnceLock<Foreign>,
    signature: Signature,
    source: Source,
    pub(crate) device: DeviceKind,
    pub(crate) owner: Arc<str>,
    pub(crate) doc: String,
    pub(crate) is_for_host_only: bool,
}

impl KernelInfo {
    pub(crate) fn new(
        signature: Signature,
        plan: Arc<Plan>,
        device: DeviceKind,
        source: Source,
        owner: Arc<str>,
    ) -> Self {
        let marks = if device == DeviceKind::CPU {
            0
        } else {
            ELSEWHERE
        } | if plan.places.lists | plan.places.scratch == 0 {
            0
        } else {
            UNPLACED
        };
        Self {
            plan,
            marks,
            foreign: OnceLock::new(),
            signature,
            source,
            device,
            owner,
            doc: String::new(),
            is_for_host_only: false,
        }
    }

    /// Its signature, which may differ from those of the op's other kernels in what each decides
    /// for itself, and in optional arguments at the end.
    #[inline]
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

    /// Whether models and plugins are kept from it. Shared with opdock-host only.
    #[doc(hidden)]
    pub fn is_for_host_only(&self) -> bool {
        self.is_for_host_only
    }

    /// Whether it accepts inputs of these element types, given in order, with `None` for an absent one.
    pub fn accepts(&self, inputs: &[Option<DType>]) -> bool {
        let mut pairs = self.signature().inputs().iter().zip(inputs);
        pairs.all(|(param, dtype)| {
            dtype.is_none_or(|dtype| {
                choices(self.signature(), param.element()).any(|known| known == dtype)
            })
        })
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn failed(&self, cause: BoxError) -> Box<Error> {
        Box::new(Error::Kernel {
            op: self.signature().name().to_owned(),
            owner: self.owner.to_string(),
            cause,
        })
    }

    pub(crate) fn load(&self) -> Result<(), Error> {
        match self.body().map_err(|error| *error)?.code {
            Code::Rust(kernel) => self.guard(|| kernel.load()).map_err(|error| *error),
            Code::Foreign(_) => Ok(()),
        }
    }

    /// Its code. The first use of a foreign kernel loads its plugin.
    #[inline]
    pub(crate) fn body(&self) -> Result<Body<'_>, Box<Error>> {
        let code = match (&self.source, self.foreign.get()) {
            (Source::Rust(kernel), _) => Code::Rust(&**kernel),
            (_, Some(foreign)) => Code::Foreign(foreign),
            (Source::Foreign(find), None) => {
                let found = self.guard(|| find()?.fitted_to(&self.plan))?;
                Code::Foreign(fork::get_or_store(&self.foreign, || found))
            }
        };
        Ok(Body { info: self, code })
    }

    /// Runs the kernel's code, and turns its error or its panic into ours.
    #[inline(always)]
    fn guard<T>(&self, code: impl FnOnce() -> Result<T, BoxError>) -> Result<T, Box<Error>> {
        match opdock_once::catch_panic(code) {
            Ok(outcome) => outcome.map_err(|cause| self.failed(cause)),
            Err(message) => Err(self.panicked(message)),
        }
    }

    #[cold]
    fn panicked(&self, message: String) -> Box<Error> {
        Box::new(Error::Panicked {
            op: self.signature().name().to_owned(),
            owner: self.owner.to_string(),
            message,
        })
    }
}

/// A kernel that is ready to be called.
#[derive(Clone, Copy)]
pub(crate) struct Body<'a> {
    info: &'a KernelInfo,
    code: Code<'a>,
}

#[derive(Clone, Copy)]
enum Code<'a> {
    Rust(&'a dyn Kernel),
    Foreign(&'a Foreign),
}

impl Body<'_> {
    /// Whether the kernel may have a check of its own. That of a Rust kernel cannot be told.
    #[inline]
    pub(crate) fn may_check(self) -> bool {
        match self.code {
            Code::Rust(_) => true,
            Code::Foreign(foreign) => foreign.has_check(),
        }
    }

    /// Puts in `attrs` what [`Args`] lends to a Rust kernel. A foreign one reads the frame.
    #[inline]
    pub(crate) fn lift_attrs<'a>(self, frame: &Frame<'a>, attrs: &mut Inline<Attr<'a>, MAX_ATTRS>) {
        if let Code::Rust(_) = self.code {
            frame.attrs().for_each(|attr| attrs.push(attr));
        }
    }

    /// Whether it promises to write every byte of an output.
    #[inline]
    pub(crate) fn writes_all(self, output: usize) -> bool {
        matches!(self.code, Code::Foreign(foreign) if foreign.writes_all(output))
    }

    #[inline]
    pub(crate) fn prepare(self, args: &mut Args<'_>) -> Result<State, Box<Error>> {
        args.stage = Stage::Prepare;
        self.info.guard(|| match self.code {
            Code::Rust(kernel) => Ok(kernel.prepare_state(args)?.map_or(State::None, State::Rust)),
            Code::Foreign(foreign) => foreign.prepare(args),
        })
    }

    /// An error from `check` is a refusal of the arguments.
    #[inline]
    pub(crate) fn check(self, args: &mut Args<'_>) -> Result<(), Box<Error>> {
        args.stage = Stage::Check;
        let verdict = self.info.guard(|| match self.code {
            Code::Rust(kernel) => Ok(kernel.check_args(args)),
            Code::Foreign(foreign) => Ok(foreign.check(args)),
        })?;
        verdict.map_err(|cause| {
            Refusal::new(Mismatch::Constraint, "", cause.to_string()).boxed(self.info.signature())
        })
    }

    #[inline]
    pub(crate) fn run(self, args: &mut Args<'_>) -> Result<(), Box<Error>> {
        args.stage = Stage::Run;
        self.info.guard(|| match self.code {
            Code::Rust(kernel) => kernel.run(args),
            Code::Foreign(foreign) => foreign.run(args),
        })
    }
}

impl fmt::Debug for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {}, from {}",
            self.signature(),
            self.device,
            self.owner
        )
    }
}
