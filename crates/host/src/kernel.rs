//! A plugin's kernels, as the registry's.
#![allow(
    unsafe_code,
    reason = "calls a plugin's kernel, and serves it meanwhile"
)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use opdock_abi::{
    DLTensor, OpdockCall, OpdockKernel, OpdockSink, OpdockStatus, OpdockStr, OpdockValue,
    borrow_slice,
};
use opdock_registry::{Args, Attr, Batch, Kernel};
use opdock_schema::{MAX_ATTRS, Manifest};
use opdock_tensor::{BoxError, DeviceKind, MAX_RANK};

use crate::failure::{answer, ask, invalid};
use crate::host_table::{HOST, context};
use crate::tables::{Table, name};
use crate::{Failure, Plugin};

/// How many items of `string[]` attributes a call passes without a heap allocation.
const INLINE_STRINGS: usize = 64;

impl Plugin {
    /// Its ops, for a registry. The first call of any of them loads the plugin.
    pub fn kernels(&self) -> Batch {
        let mut batch = Batch::new(self.owner());
        for op in self.manifest().ops() {
            for device in op.devices() {
                let key = key(op.signature().name(), device);
                let kernel = Lazy {
                    entry: OnceLock::new(),
                    plugin: self.clone(),
                    key,
                };
                batch
                    .add(op.signature().clone(), DeviceKind::named(device), kernel)
                    .doc(op.doc());
            }
        }
        batch
    }
}

fn key(op: &str, device: &str) -> String {
    format!("{op} for {device}")
}

impl Table for OpdockKernel {
    const WHAT: &str = "kernel";

    fn declared(manifest: &Manifest) -> Vec<String> {
        let ops = manifest.ops().iter();
        ops.flat_map(|op| {
            op.devices()
                .iter()
                .map(|device| key(op.signature().name(), device))
        })
        .collect()
    }

    unsafe fn key(&self) -> Option<String> {
        // SAFETY: both are null or NUL-terminated constants.
        unsafe { Some(key(&name(self.op)?, &name(self.device)?)) }
    }

    fn lacks(&self) -> Option<&'static str> {
        self.run.is_none().then_some("run")
    }
}

struct Lazy {
    entry: OnceLock<Entry>,
    plugin: Plugin,
    key: String,
}

#[derive(Clone, Copy)]
struct Entry {
    run: unsafe extern "C" fn(*const OpdockCall, OpdockSink) -> OpdockStatus,
    data: *const c_void,
}

// SAFETY: the ABI lets any number of threads call a kernel with its `data`.
unsafe impl Send for Entry {}
// SAFETY: as for `Send`.
unsafe impl Sync for Entry {}

impl Lazy {
    #[cold]
    fn resolve(&self) -> Result<Entry, BoxError> {
        let table = self.plugin.loaded()?.kernels.get(&self.key);
        let entry = Entry {
            run: table.run.expect("`lacks` checked it"),
            data: table.data,
        };
        Ok(*self.entry.get_or_init(|| entry))
    }
}

impl Kernel for Lazy {
    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let entry = match self.entry.get() {
            Some(entry) => *entry,
            None => self.resolve()?,
        };
        if args.attrs().is_empty() {
            entry.call(args, &[])
        } else {
            entry.call_with_attrs(args)
        }
    }

    fn load(&self) -> Result<(), BoxError> {
        self.resolve().map(|_| ())
    }
}

impl Entry {
    #[inline(always)]
    fn call(self, args: &mut Args<'_>, attrs: &[OpdockValue]) -> Result<(), BoxError> {
        let (tensors, stream) = (args.raw_tensors(), args.stream());
        let call = OpdockCall {
            tensors: tensors.as_ptr(),
            tensor_count: tensors.len(),
            attrs: attrs.as_ptr(),
            attr_count: attrs.len(),
            ordinal: stream.device().ordinal(),
            stream: stream.as_raw(),
            data: self.data,
            host: &HOST,
            context: context(args.registry()),
            frame: ptr::from_mut(args).cast(),
            ..OpdockCall::EMPTY
        };
        // SAFETY: a batch's kernels cannot be separated from their signatures, so the registry
        // checked `args` against this kernel's own. All that the frame points at outlives the call.
        Ok(ask(|error| unsafe { (self.run)(&call, error) })?)
    }

    #[inline(never)]
    fn call_with_attrs(self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let attrs = args.attrs();
        let strings = |attr: &Attr<'_>| {
            if let Attr::Strings(items) = attr {
                items.len()
            } else {
                0
            }
        };
        let needed = attrs.iter().map(strings).sum();
        let mut inline = [MaybeUninit::uninit(); INLINE_STRINGS];
        let mut spilled = Vec::with_capacity(if needed > INLINE_STRINGS { needed } else { 0 });
        let mut room = if needed > INLINE_STRINGS {
            spilled.spare_capacity_mut()
        } else {
            &mut inline
        };

        let mut values = [MaybeUninit::uninit(); MAX_ATTRS];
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
                        .expect("there is room for `needed`");
                    for (slot, text) in list.iter_mut().zip(items) {
                        slot.write(OpdockStr::new(text));
                    }
                    // SAFETY: the loop wrote all of `list`.
                    OpdockValue::strings(unsafe { list.assume_init_ref() })
                }
                _ => {
                    return Err(
                        format!("a plugin cannot take an attribute of type {}", attr.ty()).into(),
                    );
                }
            });
        }
        // SAFETY: the loop wrote all of `values`.
        self.call(args, unsafe { values.assume_init_ref() })
    }
}

/// `OpdockHost::allocate_output`.
pub(crate) unsafe extern "C" fn allocate_output(
    call: *const OpdockCall,
    index: usize,
    shape: *const i64,
    rank: usize,
    output: *mut *const DLTensor,
    error: OpdockSink,
) -> OpdockStatus {
    let body = || {
        if call.is_null() || output.is_null() || shape.is_null() && rank != 0 {
            return Err(invalid("the kernel passed null to allocate_output"));
        }
        if rank > MAX_RANK {
            return Err(invalid(format_args!(
                "the kernel asked for an output of rank {rank}"
            )));
        }
        // SAFETY: the kernel lends `rank` sizes.
        let shape = unsafe { borrow_slice(shape, rank) };
        let sizes: Result<Vec<usize>, _> = shape.iter().map(|&size| size.try_into()).collect();
        let sizes = sizes.map_err(|_| {
            invalid(format_args!(
                "the kernel asked for an output of shape {shape:?}"
            ))
        })?;
        // SAFETY: `call` is the running call from `Entry::call`, which lent its `Args` as `frame`,
        // and the ABI allows one thread at a time here.
        let args = unsafe { &mut *(*call).frame.cast::<Args<'_>>() };
        let tensor = args
            .raw_allocate(index, &sizes)
            .map_err(|cause| Failure::new(OpdockStatus::FAILED, cause))?;
        // SAFETY: not null, and the kernel gave it for this.
        unsafe { output.write(tensor) };
        Ok(())
    };
    // SAFETY: `error` is the plugin's sink.
    unsafe { answer(error, body) }
}
