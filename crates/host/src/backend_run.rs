//! The C form of one run of a graph.
#![allow(unsafe_code, reason = "functions that plugins call")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use opdock_abi::{
    DLManagedTensorVersioned, OPDOCK_OUTPUT_KEEP, OPDOCK_OUTPUT_RETURN, OPDOCK_OUTPUT_SKIP,
    OPDOCK_OUTPUT_WRITE, OpdockOutputUse, OpdockRun,
};
use opdock_graph::{Failure, FailureKind, OutputUse, Run, TensorInfo};
use opdock_tensor::{DType, DeviceId, DeviceKind, Tensor, TensorRef};

/// What `OpdockRun.context` points at.
struct Context<'r, 'a> {
    run: &'r Run<'a>,
    /// The items of sequences, each after the position of its output.
    items: Vec<(usize, *mut DLManagedTensorVersioned)>,
}

/// Lends `call` the arguments of a run, and takes over the tensors that it leaves in them.
///
/// # Safety
///
/// `call` must use the arguments as the ABI says a backend's `run` does.
pub(crate) unsafe fn lend(
    inputs: &[&TensorRef],
    declared: &[TensorInfo],
    kind: DeviceKind,
    run: &mut Run<'_>,
    call: impl FnOnce(&OpdockRun) -> Result<(), Failure>,
) -> Result<Vec<(usize, Tensor)>, Failure> {
    let inputs: Vec<_> = (inputs.iter().map(|it| ptr::from_ref(it.as_dlpack()))).collect();
    let uses: Vec<_> = run.uses().iter().map(lower).collect();
    let mut outputs = vec![ptr::null_mut(); declared.len()];
    let (can_stop, items) = (run.can_stop(), Vec::new());
    let mut context = Context { run, items };
    let result = call(&OpdockRun {
        inputs: inputs.as_ptr(),
        input_count: inputs.len(),
        outputs: outputs.as_mut_ptr(),
        output_count: outputs.len(),
        uses: uses.first().map_or(ptr::null(), |_| uses.as_ptr()),
        context: (&raw mut context).cast(),
        item: Some(item),
        on_stop: can_stop.then_some(on_stop),
        ..OpdockRun::EMPTY
    });

    let may_be_null = |index: usize| {
        let mode = uses.get(index).map(|usage| usage.mode);
        declared[index].is_sequence()
            || matches!(mode, Some(OPDOCK_OUTPUT_SKIP | OPDOCK_OUTPUT_WRITE))
    };
    let given = outputs.into_iter().enumerate();
    let given = given.filter(|&(index, output)| !output.is_null() || !may_be_null(index));
    let (mut results, mut fault) = (Vec::with_capacity(declared.len()), None);
    // Every tensor is adopted before any error returns, so that none leaks.
    for (index, output) in given.chain(context.items) {
        // SAFETY: the ABI gives the host each one to own, with memory that nothing shares.
        let adopt = |output| unsafe { Tensor::from_dlpack(output, Some(kind)) };
        let reason = match NonNull::new(output).map(adopt) {
            Some(Ok(tensor)) => {
                results.push((index, tensor));
                continue;
            }
            Some(Err(error)) => format!("is invalid: {error}"),
            None => "is null".to_owned(),
        };
        let name = declared.get(index).map_or("", TensorInfo::name);
        fault.get_or_insert(format!("its output {name:?} {reason}"));
    }
    result?;
    fault.map_or(Ok(results), |fault| {
        Err(Failure::new(FailureKind::Other, fault))
    })
}

fn lower(usage: &OutputUse<'_>) -> OpdockOutputUse {
    let (mode, tensor) = match usage {
        OutputUse::Skip => (OPDOCK_OUTPUT_SKIP, ptr::null()),
        OutputUse::Keep => (OPDOCK_OUTPUT_KEEP, ptr::null()),
        // An engine may write any byte, and the caller may hold these as Rust's `bool`.
        OutputUse::Write(tensor)
            if tensor.dtype() == DType::Bool && tensor.device() == DeviceId::CPU =>
        {
            (OPDOCK_OUTPUT_RETURN, ptr::null())
        }
        OutputUse::Write(tensor) => (OPDOCK_OUTPUT_WRITE, ptr::from_ref(tensor.as_dlpack())),
        _ => (OPDOCK_OUTPUT_RETURN, ptr::null()),
    };
    OpdockOutputUse { mode, tensor }
}

unsafe extern "C" fn item(
    context: *mut c_void,
    output: usize,
    item: *mut DLManagedTensorVersioned,
) {
    // SAFETY: `context` is the run's, and one thread at a time uses it.
    unsafe {
        (*context.cast::<Context<'_, '_>>())
            .items
            .push((output, item))
    }
}

type Notify = Option<unsafe extern "C" fn(data: *mut c_void, stop: u32)>;

unsafe extern "C" fn on_stop(context: *mut c_void, notify: Notify, data: *mut c_void) {
    /// Makes the one call that the plugin is owed, when it is dropped.
    struct Notice(Notify, *mut c_void, u32);
    // SAFETY: the ABI lets any thread make the call.
    unsafe impl Send for Notice {}
    impl Notice {
        fn stop(mut self) {
            self.2 = 1;
        }
    }
    impl Drop for Notice {
        fn drop(&mut self) {
            // SAFETY: the plugin keeps its data until this call, which is the only one.
            self.0.inspect(|notify| unsafe { notify(self.1, self.2) });
        }
    }
    let notice = Notice(notify, data, 0);
    // SAFETY: `context` is the run's, and one thread at a time uses it.
    unsafe { (*context.cast::<Context<'_, '_>>()).run }.on_stop(|| notice.stop());
}
