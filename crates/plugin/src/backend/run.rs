//! One run of a graph, from the host's arguments to its results.
#![allow(unsafe_code, reason = "reads the host's arguments")]

use std::ffi::c_void;

use opdock_abi::{
    DLTensor, OPDOCK_OUTPUT_KEEP, OPDOCK_OUTPUT_SKIP, OPDOCK_OUTPUT_WRITE, OpdockRun, borrow_slice,
};
use opdock_tensor::{DeviceKind, RawParts, TensorRef, View, ViewMut};

use super::Graph;
use crate::Result;
use crate::error::offered;

/// What the caller wants done with one output.
#[derive(Debug)]
#[non_exhaustive]
pub enum OutputUse<'a> {
    /// Return it.
    Return,
    /// Leave it out.
    Skip,
    /// Return it on the graph's device.
    Keep,
    /// Write it here, if its shape is right. The tensor has the output's element type, and is laid
    /// out as an input is.
    Write(ViewMut<'a>),
}

/// What a graph is told of one run, besides its inputs. The default asks for nothing.
#[derive(Debug, Default)]
pub struct Run<'a> {
    uses: Vec<OutputUse<'a>>,
    raw: Option<&'a OpdockRun>,
}

impl<'a> Run<'a> {
    /// The use of each output, in order. It is empty if all are simply to be returned.
    pub fn uses(&mut self) -> &mut [OutputUse<'a>] {
        &mut self.uses
    }

    /// Whether the run has a deadline or can be cancelled.
    pub fn can_stop(&self) -> bool {
        self.raw.is_some_and(|raw| raw.on_stop.is_some())
    }

    /// Has `interrupt` called if the run is to stop: at once, or later from another thread. It must
    /// be quick, and it may come just after the run has ended. The run then returns any error.
    pub fn on_stop<F: FnOnce() + Send + 'static>(&self, interrupt: F) {
        unsafe extern "C" fn notify<F: FnOnce()>(data: *mut c_void, stop: u32) {
            // SAFETY: `data` is the box from below, and the host makes this call once.
            let interrupt = unsafe { Box::from_raw(data.cast::<F>()) };
            // The panic hook has printed it, and there is nobody to return it to.
            let _ = opdock_once::catch_panic(|| (stop != 0).then(interrupt));
        }
        if let Some((raw, on_stop)) = self.raw.and_then(|raw| Some((raw, raw.on_stop?))) {
            let data = Box::into_raw(Box::new(interrupt)).cast();
            // SAFETY: the run is in progress, and this type cannot leave its thread.
            unsafe { on_stop(raw.context, Some(notify::<F>), data) };
        }
    }
}

/// Runs `graph`, and hands its results to the host. `is_sequence` has an entry for each output.
///
/// # Safety
///
/// `raw` is a copy of what the host passed to the current call of `run`.
pub(super) unsafe fn perform(
    graph: &dyn Graph,
    kind: DeviceKind,
    is_sequence: &[bool],
    raw: &OpdockRun,
) -> Result<()> {
    // SAFETY: the host lends the inputs unchanged, and each tensor to write for this run alone.
    let (views, uses) = unsafe {
        let parts = |tensor: *const DLTensor| RawParts::from_dlpack(&*tensor, Some(kind));
        let inputs = borrow_slice(raw.inputs, raw.input_count).iter();
        let uses = borrow_slice(raw.uses, raw.output_count)
            .iter()
            .map(|usage| {
                Ok(match usage.mode {
                    OPDOCK_OUTPUT_SKIP => OutputUse::Skip,
                    OPDOCK_OUTPUT_KEEP => OutputUse::Keep,
                    OPDOCK_OUTPUT_WRITE => {
                        OutputUse::Write(ViewMut::from_raw(parts(usage.tensor)?)?)
                    }
                    _ => OutputUse::Return,
                })
            });
        (
            (inputs.map(|&input| View::from_raw(parts(input)?))).collect::<Result<Vec<_>, _>>()?,
            uses.collect::<Result<_>>()?,
        )
    };
    let inputs: Vec<&TensorRef> = views.iter().map(|view| &**view).collect();
    let mut run = Run {
        uses,
        raw: Some(raw),
    };
    let mut results = graph.run_with(&inputs, &mut run)?;

    results.sort_by_key(|(index, _)| *index);
    let has_place = |index: usize| index < raw.output_count && index < is_sequence.len();
    let is_plain_run = run.uses.is_empty() && !is_sequence.contains(&true);
    if !results.iter().all(|(index, _)| has_place(*index))
        || (results.windows(2)).any(|pair| pair[0].0 == pair[1].0 && !is_sequence[pair[0].0])
        || (is_plain_run && results.len() != raw.output_count)
    {
        let (returned, declared) = (results.len(), raw.output_count);
        return Err(format!("it returned {returned} outputs, but declared {declared}").into());
    }
    // DLPack cannot tell kinds apart that it has no code for, so the host would not notice.
    let mut devices = results.iter().map(|(_, output)| output.device());
    if let Some(stray) = devices.find(|device| ![DeviceKind::CPU, kind].contains(&device.kind())) {
        return Err(format!("it returned an output on {stray}").into());
    }
    for (index, output) in results {
        // SAFETY: the context is the run's, and `index` is below the number of places.
        unsafe {
            match is_sequence[index] {
                true => {
                    offered(raw.item, "item")?(raw.context, index, output.into_dlpack().as_ptr())
                }
                false => raw.outputs.add(index).write(output.into_dlpack().as_ptr()),
            }
        }
    }
    Ok(())
}
