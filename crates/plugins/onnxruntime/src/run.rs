//! One run of a session. The C API lets many threads run one at once.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;
use std::sync::Arc;

use opdock_onnx::unsupported;
use opdock_plugin::backend::{OutputUse, Run};
use opdock_plugin::{DType, DeviceId, Error, Result, Tensor, TensorRef};

use crate::device::DeviceMemory;
use crate::ports::{Form, Port};
use crate::results::Results;
use crate::session::Live;
use crate::sys::{self, Owned, RunOptions, Value};
use crate::value;

/// An output that is computed, and where it goes.
struct Wanted<'a> {
    port: &'a Port,
    /// The device that it is left on, if not the host.
    device: Option<&'a Arc<DeviceMemory>>,
    /// The caller's tensor that it is written into.
    target: Option<&'a TensorRef>,
}

impl Live<'_> {
    pub(crate) fn run(
        &self,
        inputs: &[&TensorRef],
        run: &mut Run<'_>,
    ) -> Result<Vec<(usize, Tensor)>> {
        let (api, options) = (self.engine.api, self.interruptible(run)?);
        let options = options
            .as_ref()
            .map_or(ptr::null(), |it| it.raw().cast_const());
        let given = self.inputs.iter().zip(inputs).map(|(info, tensor)| {
            // SAFETY: the host aligns inputs, they outlive this function, and a run only reads them.
            unsafe { self.borrowing(tensor) }.map_err(|error| about("input", info.name(), &error))
        });
        let (given, wanted) = (given.collect::<Result<Vec<_>>>()?, self.wanted(run.uses()));
        // SAFETY: the options are null or live, and there is a value for each input.
        let values = unsafe {
            match wanted
                .iter()
                .all(|it| it.device.is_none() && it.target.is_none())
            {
                true => self.run_plainly(options, &given, &wanted),
                false => self.run_bound(options, &given, &wanted),
            }
        }?;

        let (mut results, mut tensors) =
            (Results::new(api, inputs), Vec::with_capacity(values.len()));
        for (wanted, value) in wanted.iter().zip(values) {
            let Port { index, form, .. } = *wanted.port;
            // SAFETY: the run has ended, and left a value of the port's form where it was asked to.
            let take = || unsafe {
                match form {
                    Form::Tensor if self.is_written(&value, wanted.target)? => {}
                    Form::Tensor => tensors.push((index, results.tensor(value, wanted.device)?)),
                    Form::Sequence => {
                        for item in results.parts(&value)? {
                            tensors.push((index, results.tensor(item, None)?));
                        }
                    }
                    Form::Map => tensors.extend((index..).zip(results.map(&value)?)),
                    Form::Maps => {
                        tensors
                            .extend((index..).zip(results.maps(&value, &self.outputs[index..])?));
                    }
                }
                Ok(())
            };
            take().map_err(|error| about("output", self.outputs[index].name(), &error))?;
        }
        Ok(tensors)
    }

    /// Options through which the run stops before its next node, if it can be stopped at all.
    fn interruptible(&self, run: &Run<'_>) -> Result<Option<Arc<Owned<RunOptions>>>> {
        if !run.can_stop() {
            return Ok(None);
        }
        let api = self.engine.api;
        // SAFETY: the call stores new options.
        let options = Arc::new(unsafe { Owned::make(api, |out| api.CreateRunOptions(out)) }?);
        let shared = Arc::clone(&options);
        // SAFETY: the options are live, and this call is meant to be made during a run.
        run.on_stop(move || drop(unsafe { api.RunOptionsSetTerminate(shared.raw()) }));
        Ok(Some(options))
    }

    fn wanted<'a>(&'a self, uses: &'a [OutputUse<'_>]) -> Vec<Wanted<'a>> {
        let is_skipped = |index| matches!(uses.get(index), Some(OutputUse::Skip));
        let computed = self
            .ports
            .iter()
            .filter(|port| !port.indices().all(is_skipped));
        let place = |port: &'a Port| {
            let is_plain =
                port.form == Form::Tensor && self.outputs[port.index].dtype() != DType::Str;
            let (device, target) = match uses.get(port.index).filter(|_| is_plain && self.can_bind)
            {
                Some(OutputUse::Keep) => (self.device.as_ref(), None),
                Some(OutputUse::Write(target)) if !target.is_empty() => {
                    let device = self
                        .device
                        .as_ref()
                        .filter(|_| target.device() != DeviceId::CPU);
                    (device, Some(&**target))
                }
                _ => (None, None),
            };
            Wanted {
                port,
                device,
                target,
            }
        };
        computed.map(place).collect()
    }

    /// # Safety
    ///
    /// As for [`value::borrowing`].
    unsafe fn borrowing(&self, tensor: &TensorRef) -> Result<Owned<Value>> {
        let memory = match (tensor.device(), &self.device) {
            (DeviceId::CPU, _) => self.engine.host_memory.raw().cast_const(),
            (on, Some(device)) if on == device.id && tensor.dtype() != DType::Str => device.info(),
            (on, _) => {
                return Err(unsupported(format_args!(
                    "the provider cannot use it on {on}"
                )));
            }
        };
        // SAFETY: the memory is the tensor's, and the caller promises the rest.
        unsafe { value::borrowing(self.engine.api, tensor, memory) }
    }

    /// Whether the engine has put an output in `target`. It does not if the output is an input.
    ///
    /// # Safety
    ///
    /// `value` must be a live tensor.
    unsafe fn is_written(&self, value: &Owned<Value>, target: Option<&TensorRef>) -> Result<bool> {
        // SAFETY: the caller's promise.
        let data = || unsafe { value::data(self.engine.api, value.raw()) };
        target.map_or(Ok(false), |target| {
            Ok(data()? == target.as_dlpack().data.cast())
        })
    }

    /// # Safety
    ///
    /// `options` must be null or live, and `given` must have a value for each input.
    unsafe fn run_plainly(
        &self,
        options: *const RunOptions,
        given: &[Owned<Value>],
        wanted: &[Wanted<'_>],
    ) -> Result<Vec<Owned<Value>>> {
        let api = self.engine.api;
        let inputs: Vec<_> = self.input_names.iter().map(|name| name.as_ptr()).collect();
        let values: Vec<_> = given.iter().map(|value| value.raw().cast_const()).collect();
        let outputs: Vec<_> = wanted.iter().map(|it| it.port.name.as_ptr()).collect();
        let mut results = vec![ptr::null_mut(); outputs.len()];
        // SAFETY: there is a value or a place for each name, and each result is null or ours.
        unsafe {
            let outcome = api.Run(
                self.session.raw(),
                options,
                inputs.as_ptr(),
                values.as_ptr(),
                values.len(),
                outputs.as_ptr(),
                outputs.len(),
                results.as_mut_ptr(),
            );
            let results = results
                .into_iter()
                .map(|raw| Owned::new(api, raw))
                .collect();
            outcome.map(|()| results)
        }
    }

    /// # Safety
    ///
    /// As for [`Self::run_plainly`].
    unsafe fn run_bound(
        &self,
        options: *const RunOptions,
        given: &[Owned<Value>],
        wanted: &[Wanted<'_>],
    ) -> Result<Vec<Owned<Value>>> {
        let (api, session, host) = (
            self.engine.api,
            self.session.raw(),
            self.engine.host_memory.raw(),
        );
        let (allocator, mut first, mut count) = (api.allocator()?, ptr::null_mut(), 0);
        // SAFETY: every object is live. A target is this run's alone to write, and outlives it. The
        // last call stores an array of new values, in the order in which their names were bound.
        unsafe {
            let binding = Owned::make(api, |out| api.CreateIoBinding(session, out))?;
            for (name, value) in self.input_names.iter().zip(given) {
                api.BindInput(binding.raw(), name.as_ptr(), value.raw())?;
            }
            for Wanted {
                port,
                device,
                target,
            } in wanted
            {
                let (name, memory) = (
                    port.name.as_ptr(),
                    device.map_or(host.cast_const(), |it| it.info()),
                );
                match target {
                    Some(target) => {
                        api.BindOutput(binding.raw(), name, self.borrowing(target)?.raw())?
                    }
                    None => api.BindOutputToDevice(binding.raw(), name, memory)?,
                }
            }
            api.SynchronizeBoundInputs(binding.raw())?;
            api.RunWithBinding(session, options, binding.raw())?;
            api.SynchronizeBoundOutputs(binding.raw())?;
            api.GetBoundOutputValues(binding.raw(), allocator, &mut first, &mut count)?;
            let values = sys::items(first, count)
                .iter()
                .map(|&raw| Owned::new(api, raw))
                .collect();
            api.AllocatorFree(allocator, first.cast())?;
            Ok(values)
        }
    }
}

fn about(role: &str, name: &str, error: &Error) -> Error {
    Error::new(error.status(), format_args!("the {role} {name:?}: {error}"))
}
