//! A call that has passed its checks, in the form in which a foreign kernel gets it.
#![allow(unsafe_code, reason = "reads back what the frame points at")]

use std::mem::MaybeUninit;
use std::{ptr, slice};

use opdock_abi::OpdockCall;
use opdock_schema::MAX_TENSORS;
use opdock_tensor::{DType, DeviceId, StreamRef, TensorRef, class};

use crate::attr::{Attr, Lowered};
use crate::check::Roles;
use crate::kernel::State;
use crate::plan::{Facts, Placed, Registers, Storage, Values};
use crate::stages::{self, Goal};
use crate::{Call, Error, KernelInfo, Registry};

pub(crate) type Tensors<'a> = [Option<&'a TensorRef>; MAX_TENSORS];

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
    /// Outputs to make, or `bool`s to look at afterwards.
    pub(crate) const OUTPUTS: u8 = 1;
    pub(crate) const PREPARE: u8 = 2;
    /// What the kernel needs in every call, such as its `check`.
    pub(crate) const ALWAYS: u8 = 4;
}

// Invariant: `raw` points at arguments that passed the checks of `info`, and that last for `'a`.
// Each written tensor is borrowed exclusively, and overlaps no other.
pub(crate) struct Frame<'a> {
    pub(crate) raw: OpdockCall,
    pub(crate) info: &'a KernelInfo,
    pub(crate) registers: Registers<'a>,
    pub(crate) roles: Roles,
    /// That of the prepared op, if the call is of one.
    pub(crate) state: Option<&'a State>,
    pub(crate) has_bools: bool,
}

impl<'a> Frame<'a> {
    /// A frame for the CPU.
    #[inline(always)]
    pub(crate) fn new(
        call: &'a Call<'_>,
        info: &'a KernelInfo,
        tensors: Placed<'a>,
        values: &'a Values<'a>,
        registers: Registers<'a>,
        roles: Roles,
    ) -> Self {
        let state = call.prepared.map(|prepared| prepared.state());
        let raw = OpdockCall {
            // An `Option<&TensorRef>` is a nullable pointer, and a `TensorRef` starts with its `DLTensor`.
            tensors: tensors.as_ptr().cast(),
            tensor_count: tensors.len(),
            attrs: values.as_ptr(),
            attr_count: info.plan.attr_count(),
            context: ptr::from_ref(call.registry).cast(),
            sizes: registers.as_ptr(),
            state: state.map_or(ptr::null_mut(), State::raw),
            wanted: match roles.unwanted {
                0 => u64::MAX,
                unwanted => !u64::from(unwanted >> info.signature().inputs().len()),
            },
            ..OpdockCall::EMPTY
        };
        Self {
            raw,
            info,
            registers,
            roles,
            state,
            has_bools: call.seen & class::of(DType::Bool) != 0,
        }
    }

    #[inline(always)]
    pub(crate) fn set_stream(&mut self, stream: StreamRef<'a>) {
        (self.raw.ordinal, self.raw.stream) = (stream.device().ordinal(), stream.as_raw());
    }

    /// Runs the kernel, with whatever must be done around it.
    #[inline(always)]
    pub(crate) fn launch(&mut self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        let has_outputs =
            self.roles.to_make != 0 || self.has_bools || !matches!(goal, Goal::All(_));
        let work = work::ALWAYS
            | if has_outputs { work::OUTPUTS } else { 0 }
            | if self.state.is_none() {
                work::PREPARE
            } else {
                0
            };
        match self.info.foreign.get() {
            Some(foreign) if foreign.work & work == 0 => {
                // SAFETY: by the invariant, and the kernel needs nothing that the frame lacks.
                unsafe { foreign.run_as_is(&mut self.raw) }.map_err(|cause| self.info.failed(cause))
            }
            _ => stages::run(self, goal),
        }
    }

    pub(crate) fn registry(&self) -> &'a Registry {
        // SAFETY: `new` took it from a reference that lasts for `'a`.
        unsafe { &*self.raw.context.cast() }
    }

    #[inline]
    pub(crate) fn tensors(&self) -> Placed<'a> {
        // SAFETY: `new` took both from a slice of this type.
        unsafe { slice::from_raw_parts(self.raw.tensors.cast(), self.raw.tensor_count) }
    }

    #[inline]
    pub(crate) fn values(&self) -> &'a [Lowered<'a>] {
        // SAFETY: the check set a slot for each attribute, and `Lowered` is transparent.
        unsafe { slice::from_raw_parts(self.raw.attrs.cast(), self.raw.attr_count) }
    }

    pub(crate) fn attrs(&self) -> impl Iterator<Item = Attr<'a>> {
        let params = self.info.signature().attrs().iter();
        self.values()
            .iter()
            .zip(params)
            .map(|(value, param)| value.lift(param.ty()))
    }

    #[inline]
    pub(crate) fn device(&self) -> DeviceId {
        DeviceId::new(self.info.device, self.raw.ordinal)
    }

    pub(crate) fn stream(&self) -> StreamRef<'a> {
        // SAFETY: it is null, or `set_stream` took it from a stream of this device that lasts for `'a`.
        unsafe { StreamRef::from_raw(self.device(), self.raw.stream) }
    }

    pub(crate) fn facts(&self) -> Facts<'a> {
        Facts {
            plan: &self.info.plan,
            tensors: self.tensors(),
            registers: self.registers,
        }
    }
}
