//! Calls a kernel that has the plugin ABI's calling convention, with no adapter in between.
#![allow(unsafe_code, reason = "builds the C frame and calls through it")]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use opdock_abi::{
    DLTensor, OpdockCall, OpdockHost, OpdockSink, OpdockStatus, OpdockStr, OpdockValue,
};
use opdock_schema::MAX_ATTRS;
use opdock_tensor::{BoxError, DeviceId, StreamRef, TensorRef};

use crate::{Args, Attr, Registry};

/// How many items of `string[]` attributes a call passes without a heap allocation.
const INLINE_STRINGS: usize = 64;

/// A kernel's C function. Shared with opdock-host only.
#[derive(Debug, Clone, Copy)]
pub struct Foreign {
    run: unsafe extern "C" fn(*const OpdockCall, OpdockSink) -> OpdockStatus,
    data: *const c_void,
    host: &'static OpdockHost,
    fail: fn(OpdockStatus, &[u8]) -> BoxError,
}

// SAFETY: the ABI lets any number of threads call a kernel with its `data`.
unsafe impl Send for Foreign {}
// SAFETY: as for `Send`.
unsafe impl Sync for Foreign {}

impl Foreign {
    /// `fail` makes an error of a status and a message.
    ///
    /// # Safety
    ///
    /// The result is registered only with a signature and a kind of device for which `run` and `data`
    /// are a kernel as the ABI describes it. `host` takes a call's `context` as a `*const Registry`,
    /// and its `frame` as a `*mut Args`, which may be null if no output has a `?`.
    pub unsafe fn new(
        run: unsafe extern "C" fn(*const OpdockCall, OpdockSink) -> OpdockStatus,
        data: *const c_void,
        host: &'static OpdockHost,
        fail: fn(OpdockStatus, &[u8]) -> BoxError,
    ) -> Self {
        Self {
            run,
            data,
            host,
            fail,
        }
    }

    /// A call on the CPU, of checked tensors, with every output supplied and no attributes.
    #[inline(always)]
    pub(crate) fn run_plain(
        &self,
        registry: &Registry,
        tensors: &[Option<&TensorRef>],
    ) -> Result<(), BoxError> {
        // SAFETY: the registry calls a kernel only with arguments that fit its signature.
        unsafe { self.call(&self.frame(registry, tensors, &[], &StreamRef::null(DeviceId::CPU))) }
    }

    pub(crate) fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let needed = string_count(args.attrs);
        let mut inline = [MaybeUninit::uninit(); INLINE_STRINGS];
        let mut spilled = Vec::new();
        let room = if needed <= INLINE_STRINGS {
            &mut inline
        } else {
            spilled.reserve(needed);
            spilled.spare_capacity_mut()
        };
        let mut values = [MaybeUninit::uninit(); MAX_ATTRS];
        let values = lower(args.attrs, &mut values, room);
        let mut frame = self.frame(args.registry, args.tensors, values, args.stream);
        frame.frame = ptr::from_mut(args).cast();
        // SAFETY: `Args` fit the kernel's signature, and all that the frame points at is still here.
        unsafe { self.call(&frame) }
    }

    #[inline(always)]
    pub(crate) fn frame(
        &self,
        registry: &Registry,
        tensors: &[Option<&TensorRef>],
        attrs: &[OpdockValue],
        stream: &StreamRef<'_>,
    ) -> OpdockCall {
        OpdockCall {
            tensors: raw(tensors).as_ptr(),
            tensor_count: tensors.len(),
            attrs: if attrs.is_empty() {
                ptr::null()
            } else {
                attrs.as_ptr()
            },
            attr_count: attrs.len(),
            ordinal: stream.device().ordinal(),
            stream: stream.as_raw(),
            data: self.data,
            host: self.host,
            context: ptr::from_ref(registry).cast(),
            ..OpdockCall::EMPTY
        }
    }

    /// # Safety
    ///
    /// `frame` is from [`Self::frame`], for arguments that fit the kernel's signature and are alive.
    #[inline(always)]
    pub(crate) unsafe fn call(&self, frame: &OpdockCall) -> Result<(), BoxError> {
        let mut message = Message(None);
        // SAFETY: the caller's promise, and `new`'s.
        let status = unsafe { (self.run)(frame, OpdockSink::appending_to(&mut message)) };
        if status == OpdockStatus::OK && message.0.is_none() {
            return Ok(());
        }
        self.conclude(status, message)
    }

    #[cold]
    #[inline(never)]
    fn conclude(&self, status: OpdockStatus, message: Message) -> Result<(), BoxError> {
        match status {
            OpdockStatus::OK => Ok(()),
            _ => Err((self.fail)(status, message.as_ref())),
        }
    }
}

/// What a kernel says. It starts as one word, where an empty vector is three.
struct Message(Option<Vec<u8>>);

impl<'a> Extend<&'a u8> for Message {
    fn extend<I: IntoIterator<Item = &'a u8>>(&mut self, bytes: I) {
        self.0.get_or_insert_default().extend(bytes);
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

#[inline(always)]
pub(crate) fn raw<'a>(tensors: &'a [Option<&TensorRef>]) -> &'a [*const DLTensor] {
    // SAFETY: an `Option<&TensorRef>` is a nullable pointer, and a `TensorRef` is `repr(C)` and
    // starts with its `DLTensor`.
    unsafe { std::slice::from_raw_parts(tensors.as_ptr().cast(), tensors.len()) }
}

/// The number of items in `string[]` attributes.
pub(crate) fn string_count(attrs: &[Attr<'_>]) -> usize {
    attrs
        .iter()
        .map(|attr| {
            if let Attr::Strings(items) = attr {
                items.len()
            } else {
                0
            }
        })
        .sum()
}

/// Writes `attrs` to `values` in their C form, which points into them and into `room`.
pub(crate) fn lower<'a>(
    attrs: &[Attr<'_>],
    values: &'a mut [MaybeUninit<OpdockValue>],
    mut room: &mut [MaybeUninit<OpdockStr>],
) -> &'a [OpdockValue] {
    let values = &mut values[..attrs.len()];
    for (value, attr) in values.iter_mut().zip(attrs) {
        value.write(match *attr {
            Attr::Int(value) => OpdockValue::int(value),
            Attr::Float(value) => OpdockValue::float(value),
            Attr::Bool(value) => OpdockValue::bool(value),
            Attr::String(text) => OpdockValue::string(text),
            Attr::Ints(items) => OpdockValue::ints(items),
            Attr::Floats(items) => OpdockValue::floats(items),
            Attr::Bools(items) => OpdockValue::bools(items),
            Attr::Strings(items) => {
                let list = room
                    .split_off_mut(..items.len())
                    .expect("there is room for `string_count`");
                for (slot, text) in list.iter_mut().zip(items) {
                    slot.write(OpdockStr::new(text));
                }
                // SAFETY: the loop wrote all of `list`.
                OpdockValue::strings(unsafe { list.assume_init_ref() })
            }
        });
    }
    // SAFETY: the loop wrote all of `values`.
    unsafe { values.assume_init_ref() }
}
