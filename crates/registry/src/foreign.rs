//! Calls a kernel that has the plugin ABI's calling convention, with no adapter in between.
#![allow(unsafe_code, reason = "calls through a kernel's C table")]

use std::ffi::c_void;
use std::ptr;

use opdock_abi::{
    OpdockCall, OpdockHost, OpdockKernel, OpdockSink, OpdockStatus, OpdockStr, OpdockValue,
};
use opdock_schema::{AttrType, MAX_ATTRS, MAX_TENSORS};
use opdock_tensor::BoxError;
use smallvec::SmallVec;

use crate::args::Stage;
use crate::attr::Lowered;
use crate::frame::{Tensors, work};
use crate::inline::Inline;
use crate::kernel::State;
use crate::plan::Plan;
use crate::{Args, Attr};

type Function = unsafe extern "C" fn(*const OpdockCall, OpdockSink) -> OpdockStatus;

/// A kernel's C functions. Shared with opdock-host only.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Foreign {
    run: Function,
    pub(crate) data: *const c_void,
    pub(crate) host: &'static OpdockHost,
    /// The [`work`] that it may need around `run`.
    pub(crate) work: u8,
    /// Whether some attribute is a `string[]`, whose items a call does not keep in their C form.
    has_texts: bool,
    table: OpdockKernel,
    fail: fn(OpdockStatus, &[u8]) -> BoxError,
}

// SAFETY: the ABI lets any number of threads call a kernel with its `data`.
unsafe impl Send for Foreign {}
// SAFETY: as for `Send`.
unsafe impl Sync for Foreign {}

impl Foreign {
    /// `fail` makes an error of a status and a message. It is `None` if the table has no `run`.
    ///
    /// # Safety
    ///
    /// The result must be registered only with a signature and a kind of device for which `table` is a
    /// kernel as the ABI describes it. `host` must take a call's `context` as a `*const Registry`, and
    /// its `frame` as a `*mut Args`, which is null if the call has no output to make.
    pub unsafe fn new(
        table: OpdockKernel,
        host: &'static OpdockHost,
        fail: fn(OpdockStatus, &[u8]) -> BoxError,
    ) -> Option<Self> {
        Some(Self {
            run: table.run?,
            data: table.data,
            host,
            work: !0,
            has_texts: true,
            table,
            fail,
        })
    }

    /// Leaves out the work that a kernel with this plan never needs.
    pub(crate) fn fitted_to(self, plan: &Plan) -> Result<Self, BoxError> {
        if plan.places.consts != 0 && self.table.prepare.is_none() {
            return Err(
                "its signature has a `const` input, but the kernel has no `prepare`".into(),
            );
        }
        let has_texts = plan
            .signature
            .attrs()
            .iter()
            .any(|attr| attr.ty() == AttrType::Strings);
        let always = has_texts || plan.places.dynamic != 0 || self.table.check.is_some();
        let work =
            if always { work::ALWAYS } else { 0 } | self.table.prepare.map_or(0, |_| work::PREPARE);
        Ok(Self {
            work,
            has_texts,
            ..self
        })
    }

    /// # Safety
    ///
    /// `call` must be that of a frame for this kernel, need none of its `work`, and have every output.
    #[inline(always)]
    pub(crate) unsafe fn run_as_is(&self, call: &OpdockCall) -> Result<(), BoxError> {
        // SAFETY: the caller's promise, and `new`'s.
        self.conclude(|error| unsafe { (self.run)(call, error) })
    }

    /// Whether it promises to write every byte of an output.
    #[inline(always)]
    pub(crate) fn writes_all(&self, output: usize) -> bool {
        self.table.writes_all >> output & 1 != 0
    }

    pub(crate) fn prepare(&self, args: &mut Args<'_>) -> Result<State, BoxError> {
        let Some(prepare) = self.table.prepare else {
            return Ok(State::None);
        };
        let mut raw = ptr::null_mut();
        // SAFETY: `enter` gives the call that the ABI describes for this stage.
        self.enter(args, |call, error| unsafe {
            prepare(call, &mut raw, error)
        })?;
        Ok(State::Foreign(ForeignState {
            raw,
            release: self.table.release,
        }))
    }

    #[inline]
    pub(crate) fn has_check(&self) -> bool {
        self.table.check.is_some()
    }

    #[inline]
    pub(crate) fn check(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        self.table.check.map_or(Ok(()), |check| {
            // SAFETY: as in `prepare`.
            self.enter(args, |call, error| unsafe { check(call, error) })
        })
    }

    #[inline]
    pub(crate) fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        // SAFETY: as in `prepare`.
        self.enter(args, |call, error| unsafe { (self.run)(call, error) })
    }

    /// Gives `function` the call as the stage of `args` has it.
    #[inline]
    fn enter(
        &self,
        args: &mut Args<'_>,
        function: impl FnOnce(&OpdockCall, OpdockSink) -> OpdockStatus,
    ) -> Result<(), BoxError> {
        let mut call = OpdockCall {
            tensors: args.raw_tensors().as_ptr(),
            state: args.state.raw(),
            ..args.frame.to_foreign(self)
        };
        let (mut consts, sizes, mut values, mut texts): (Tensors<'_>, SmallVec<[_; 16]>, _, _);
        let preparing = args.stage == Stage::Prepare;
        if preparing {
            consts = [None; MAX_TENSORS];
            for (place, param) in args.signature().inputs().iter().enumerate() {
                consts[place] = args.tensors[place].filter(|_| param.is_const());
            }
            call.tensors = consts.as_ptr().cast();
            sizes = (args.frame.info.plan)
                .const_letters(args.frame.registers)
                .collect();
            call.sizes = sizes.as_ptr();
        }
        if preparing || self.has_texts {
            (values, texts) = (Inline::new(), SmallVec::new());
            lower(args, &mut values, &mut texts);
            call.attrs = values.as_slice().as_ptr();
        }
        call.frame = ptr::from_mut(args).cast();
        self.conclude(|error| function(&call, error))
    }

    #[inline(always)]
    fn conclude(&self, function: impl FnOnce(OpdockSink) -> OpdockStatus) -> Result<(), BoxError> {
        let mut message = Message(None);
        let status = function(OpdockSink::appending_to(&mut message));
        if status == OpdockStatus::OK && message.0.is_none() {
            return Ok(());
        }
        self.read(status, message)
    }

    #[cold]
    #[inline(never)]
    fn read(&self, status: OpdockStatus, message: Message) -> Result<(), BoxError> {
        match status {
            OpdockStatus::OK => Ok(()),
            _ => Err((self.fail)(status, message.as_ref())),
        }
    }
}

/// Writes the attributes of this stage to `values` in their C form, which points into `texts`.
#[inline(never)]
fn lower(
    args: &Args<'_>,
    values: &mut Inline<OpdockValue, MAX_ATTRS>,
    texts: &mut SmallVec<[OpdockStr; 64]>,
) {
    let items = |attr| {
        if let Attr::Strings(items) = attr {
            items
        } else {
            &[]
        }
    };
    texts.extend(
        args.frame
            .attrs()
            .flat_map(items)
            .map(|text| OpdockStr::new(text)),
    );
    let mut rest = texts.as_slice();
    for (attr, param) in args.frame.attrs().zip(args.signature().attrs()) {
        let own = rest.split_off(..items(attr).len()).unwrap_or_default();
        values.push(match attr {
            _ if args.stage == Stage::Prepare && !param.is_const() => Lowered::ABSENT.raw(),
            Attr::Strings(_) => OpdockValue::strings(own),
            _ => Lowered::from(attr).raw(),
        });
    }
}

/// What a foreign `prepare` stored.
pub(crate) struct ForeignState {
    pub(crate) raw: *mut c_void,
    release: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: the ABI lets any number of threads use the state, and any thread release it.
unsafe impl Send for ForeignState {}
// SAFETY: as for `Send`.
unsafe impl Sync for ForeignState {}

impl Drop for ForeignState {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the kernel's `prepare` stored it, and every call that used it borrowed `self`.
            unsafe { release(self.raw) };
        }
    }
}

/// What a kernel says. It starts as one word, where an empty vector is three.
#[expect(
    clippy::box_collection,
    reason = "a null pointer is the quickest to make and to test"
)]
struct Message(Option<Box<Vec<u8>>>);

impl<'a> Extend<&'a u8> for Message {
    fn extend<I: IntoIterator<Item = &'a u8>>(&mut self, bytes: I) {
        self.0.get_or_insert_default().extend(bytes);
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}
