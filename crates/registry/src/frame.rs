//! A call that has passed its checks.
#![allow(unsafe_code, reason = "vouches for the checks that the call passed")]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use opdock_abi::{DLTensor, OpdockCall};
use opdock_schema::MAX_TENSORS;
use opdock_tensor::{DeviceId, StreamRef, TensorRef};

use crate::attr::Attr;
use crate::kernel::State;
use crate::placing::Roles;
use crate::plan::{Facts, Placed, Registers, Storage, Values};
use crate::stages::{self, Goal};
use crate::{Error, Foreign, KernelInfo, Registry, lists};

pub(crate) type Tensors<'a> = [Option<&'a TensorRef>; MAX_TENSORS];

/// The tensors as the plugin ABI passes them.
#[inline(always)]
pub(crate) fn raw(tensors: Placed<'_>) -> &[*const DLTensor] {
    // SAFETY: an `Option<&TensorRef>` is a nullable pointer, and a `TensorRef` is `repr(C)` and
    // starts with its `DLTensor`.
    unsafe { std::slice::from_raw_parts(tensors.as_ptr().cast(), tensors.len()) }
}

/// What a frame points at besides its call. It costs nothing to make.
pub(crate) struct Room<'a> {
    pub(crate) tensors: MaybeUninit<Tensors<'a>>,
    pub(crate) values: Values<'a>,
    pub(crate) registers: Storage,
}

impl Room<'_> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            tensors: MaybeUninit::uninit(),
            values: Values::new(),
            registers: Storage::new(),
        }
    }
}

/// Work besides running the kernel. A call has what both it and its kernel have a bit for.
pub(crate) mod work {
    pub(crate) const PREPARE: u8 = 1;
    /// What the kernel needs in every call, such as its `check`.
    pub(crate) const ALWAYS: u8 = 2;
}

// Invariant: the arguments passed the checks of `info`. Each written tensor is borrowed exclusively
// for `'a`, and overlaps no other. `stream` is null or a stream of the device that lasts for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) registry: &'a Registry,
    pub(crate) info: &'a KernelInfo,
    pub(crate) tensors: Placed<'a>,
    pub(crate) values: &'a Values<'a>,
    pub(crate) registers: Registers<'a>,
    pub(crate) roles: Roles,
    /// That of the prepared op, if the call is of one.
    pub(crate) state: Option<&'a State>,
    pub(crate) ordinal: u32,
    pub(crate) stream: *mut c_void,
    pub(crate) has_bools: bool,
}

impl<'a> Frame<'a> {
    /// Runs the kernel, with whatever must be done around it.
    #[inline(always)]
    pub(crate) fn launch(self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        match self.plain_kernel() {
            Some(foreign) if self.roles.to_make == 0 && matches!(goal, Goal::All(_)) => {
                // SAFETY: by the invariant, and the kernel needs nothing that the frame lacks.
                unsafe { foreign.run_as_is(&self.to_foreign(foreign)) }
                    .map_err(|cause| self.info.failed(cause))
            }
            Some(foreign) if self.roles.to_make != 0 => stages::run_allocating(self, foreign, goal),
            // A copy, or every call would have to keep the frame in memory.
            _ => stages::run(&Self { ..self }, goal),
        }
    }

    /// [`Self::launch`], for a call that may not be for the CPU.
    #[inline(never)]
    pub(crate) fn launch_on_device(&self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        self.on_device(|| self.launch(goal))
    }

    /// Runs `work` with the call's device current.
    #[inline]
    pub(crate) fn on_device<T>(
        &self,
        work: impl FnOnce() -> Result<T, Box<Error>>,
    ) -> Result<T, Box<Error>> {
        let (places, op) = (&self.info.plan.places, self.info.signature());
        // The plain iterator is several times as fast, which shows beside a launch.
        let tensors: &mut dyn Iterator<Item = &TensorRef> = match places.lists {
            0 => &mut self.tensors.iter().filter_map(|tensor| *tensor),
            _ => &mut lists::each(places, self.tensors).map(|each| each.2),
        };
        self.registry.run_on(self.stream(), op, tensors, work)?
    }

    /// The kernel, if it is foreign and this call needs nothing done around it but to make outputs.
    #[inline(always)]
    pub(crate) fn plain_kernel(&self) -> Option<&'a Foreign> {
        let work = work::ALWAYS
            | if self.state.is_none() {
                work::PREPARE
            } else {
                0
            };
        self.info
            .foreign
            .get()
            .filter(|foreign| foreign.work & work == 0 && !self.has_bools)
    }

    /// The call as `foreign` takes it, with no `frame` through which to ask for outputs.
    #[inline(always)]
    pub(crate) fn to_foreign(self, foreign: &Foreign) -> OpdockCall {
        OpdockCall {
            tensors: raw(self.tensors).as_ptr(),
            tensor_count: self.tensors.len(),
            attrs: self.values.as_ptr(),
            attr_count: self.info.plan.attr_count(),
            ordinal: self.ordinal,
            stream: self.stream,
            data: foreign.data,
            host: foreign.host,
            context: ptr::from_ref(self.registry).cast(),
            sizes: self.registers.as_ptr(),
            state: self.state.map_or(ptr::null_mut(), State::raw),
            wanted: match self.roles.unwanted {
                0 => u64::MAX,
                unwanted => !u64::from(unwanted >> self.info.signature().inputs().len()),
            },
            ..OpdockCall::EMPTY
        }
    }

    pub(crate) fn attrs(&self) -> impl Iterator<Item = Attr<'a>> {
        let params = self.info.signature().attrs().iter().enumerate();
        params.map(|(index, param)| self.values.get(index).lift(param.ty()))
    }

    #[inline]
    pub(crate) fn device(&self) -> DeviceId {
        DeviceId::new(self.info.device, self.ordinal)
    }

    pub(crate) fn stream(&self) -> StreamRef<'a> {
        // SAFETY: the invariant.
        unsafe { StreamRef::from_raw(self.device(), self.stream) }
    }

    pub(crate) fn facts(&self) -> Facts<'a> {
        Facts {
            plan: &self.info.plan,
            tensors: self.tensors,
            registers: self.registers,
        }
    }
}
