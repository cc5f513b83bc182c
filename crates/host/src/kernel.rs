//! A plugin's kernels, as the registry's.
#![allow(
    unsafe_code,
    reason = "vouches for a plugin's kernels, and serves them during a call"
)]

use opdock_abi::{DLTensor, OpdockCall, OpdockKernel, OpdockSink, OpdockStatus, borrow_slice};
use opdock_registry::{Args, Batch, Foreign};
use opdock_schema::Manifest;
use opdock_tensor::{BoxError, DeviceKind, MAX_RANK};

use crate::failure::{answer, invalid};
use crate::host_table::HOST;
use crate::tables::{Table, name};
use crate::{Failure, Plugin};

impl Plugin {
    /// Its ops, for a registry. The first call of any of them loads the plugin.
    pub fn kernels(&self) -> Batch {
        let mut batch = Batch::new(self.owner());
        for op in self.manifest().ops() {
            for device in op.devices() {
                let (plugin, key) = (self.clone(), key(op.signature().name(), device));
                let find = move || {
                    let table = plugin.loaded()?.kernels.get(&key);
                    // SAFETY: the loaded plugin's manifest gives this kernel this signature and
                    // device, and `HOST` reads `context` and `frame` as the registry writes them.
                    Ok(unsafe {
                        Foreign::new(
                            table.run.expect("`lacks` checked it"),
                            table.data,
                            &HOST,
                            fail,
                        )
                    })
                };
                batch
                    .add_foreign(op.signature().clone(), DeviceKind::named(device), find)
                    .doc(op.doc());
            }
        }
        batch
    }
}

fn fail(status: OpdockStatus, message: &[u8]) -> BoxError {
    Failure::new(status, String::from_utf8_lossy(message)).into()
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
        // SAFETY: `call` is the running call, whose `frame` is null or its `Args`, and the ABI allows
        // one thread at a time here.
        let args = unsafe { (*call).frame.cast::<Args<'_>>().as_mut() };
        let args =
            args.ok_or_else(|| invalid("the kernel asked for an output, but none has a `?`"))?;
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
