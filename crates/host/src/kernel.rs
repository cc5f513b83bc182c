//! A plugin's kernels, as the registry's.
#![allow(
    unsafe_code,
    reason = "vouches for a plugin's kernels, and serves them during a call"
)]

use std::ffi::c_void;

use opdock_abi::{
    DLTensor, OpdockCall, OpdockContext, OpdockKernel, OpdockOutput, OpdockSink, OpdockStatus,
    borrow_slice, read_sized,
};
use opdock_registry::{Args, Batch, Foreign, Registry};
use opdock_schema::Manifest;
use opdock_tensor::{BoxError, DType, DeviceKind, MAX_RANK, Tensor};

use crate::failure::{answer, invalid, utf8};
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
                let find =
                    move || {
                        let table = plugin.loaded()?.kernels.get(&key);
                        // SAFETY: the loaded plugin's manifest gives this kernel this signature and
                        // device, and `HOST` reads `context` and `frame` as the registry writes them.
                        Ok(unsafe { Foreign::new(*table, &HOST, fail) }
                            .expect("`lacks` checked `run`"))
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

    fn needs_abi(&self) -> (u32, u32) {
        (1, u32::from(self.check.is_some() || self.prepare.is_some()))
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
    if output.is_null() {
        let refuse = || Err(invalid("the kernel passed null to allocate_output"));
        // SAFETY: `error` is the plugin's sink.
        return unsafe { answer(error, refuse) };
    }
    let request = OpdockOutput {
        index,
        shape,
        rank,
        ..OpdockOutput::EMPTY
    };
    // SAFETY: the two functions have one contract.
    unsafe { request_output(call, &request, output, error) }
}

/// `OpdockHost::request_output`.
pub(crate) unsafe extern "C" fn request_output(
    call: *const OpdockCall,
    request: *const OpdockOutput,
    output: *mut *const DLTensor,
    error: OpdockSink,
) -> OpdockStatus {
    let body = || {
        // SAFETY: the kernel lends a request, unless it is null.
        let request = (!request.is_null()).then(|| unsafe { read_sized(request) });
        let request = request
            .filter(|request| !call.is_null() && (request.rank == 0 || !request.shape.is_null()));
        let request =
            request.ok_or_else(|| invalid("the kernel passed null in asking for an output"))?;
        // SAFETY: the kernel lends the shape and the texts.
        let (shape, strings) = unsafe { read_request(&request) }?;
        // SAFETY: `call` is the running call, whose `frame` is null or its `Args`, and the ABI allows
        // one thread at a time here.
        let args = unsafe { (*call).frame.cast::<Args<'_>>().as_mut() };
        let args =
            args.ok_or_else(|| invalid("the kernel asked for an output, but none has a `?`"))?;
        let tensor = args.raw_request(request.index, request.item, &shape, strings);
        let tensor = tensor.map_err(|cause| Failure::new(OpdockStatus::FAILED, cause))?;
        if !output.is_null() {
            // SAFETY: `output` is not null, and the kernel passed it to receive the tensor.
            unsafe { output.write(tensor) };
        }
        Ok(())
    };
    // SAFETY: `error` is the plugin's sink.
    unsafe { answer(error, body) }
}

/// The shape of a request, and a copy of its texts if it has any.
///
/// # Safety
///
/// The request must point at `rank` sizes, and at null or at as many texts as that shape has elements.
unsafe fn read_request(request: &OpdockOutput) -> Result<(Vec<usize>, Option<Tensor>), Failure> {
    let rank = request.rank;
    if rank > MAX_RANK {
        return Err(invalid(format_args!(
            "the kernel asked for an output of rank {rank}"
        )));
    }
    // SAFETY: the caller guarantees `rank` sizes.
    let shape = unsafe { borrow_slice(request.shape, rank) };
    let sizes: Result<Vec<usize>, _> = shape.iter().map(|&size| size.try_into()).collect();
    let sizes = sizes.map_err(|_| {
        invalid(format_args!(
            "the kernel asked for an output of shape {shape:?}"
        ))
    })?;
    if request.strings.is_null() {
        return Ok((sizes, None));
    }
    let count = DType::Str.byte_len(&sizes).map_err(invalid)? / DType::Str.size();
    // SAFETY: `strings` is not null, so the caller guarantees `count` texts.
    let texts: Result<Vec<_>, _> = unsafe {
        borrow_slice(request.strings, count)
            .iter()
            .map(|&text| utf8(text))
            .collect()
    };
    let strings = Tensor::from_strings(texts?, &sizes).map_err(invalid)?;
    Ok((sizes, Some(strings)))
}

/// `OpdockHost::parallel_for`.
pub(crate) unsafe extern "C" fn parallel_for(
    context: *const OpdockContext,
    count: usize,
    grain: usize,
    task: Option<unsafe extern "C" fn(*mut c_void, usize, usize)>,
    data: *mut c_void,
) {
    // SAFETY: the plugin passes a live context, or null.
    let (Some(registry), Some(task)) = (unsafe { context.cast::<Registry>().as_ref() }, task)
    else {
        return;
    };
    // A raw pointer is not `Sync`, but the plugin means this one for every thread.
    let data = data.expose_provenance();
    // A panic of the pool ends the process here, since the kernel could not learn of missing work.
    registry.parallel_for(count, grain, |range| {
        let data = std::ptr::with_exposed_provenance_mut(data);
        // SAFETY: the ABI lets any thread call `task` with `data`, until `parallel_for` returns.
        unsafe { task(data, range.start, range.end) }
    });
}

/// `OpdockHost::thread_count`.
pub(crate) unsafe extern "C" fn thread_count(context: *const OpdockContext) -> usize {
    // SAFETY: the plugin passes a live context, or null.
    let registry = unsafe { context.cast::<Registry>().as_ref() };
    opdock_once::catch_panic(|| registry.map_or(1, Registry::threads)).unwrap_or(1)
}
