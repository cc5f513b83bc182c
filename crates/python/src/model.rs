//! Running a model.
#![allow(unsafe_code, reason = "lends the caller's tensors to another thread")]

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use opdock::device::Devices;
use opdock::graph::{CompiledGraph, Dim, Error, Outputs, PendingRun, TensorInfo};
use opdock::{RunOptions, Tensor, ViewMut};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::dlpack::Lent;
use crate::errors::{self, Class, refuse};
use crate::exchange::Exchange;
use crate::log;

/// How long Ctrl-C may go unnoticed.
const GLANCE: Duration = Duration::from_millis(20);

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Model {
    pub(crate) model: Arc<opdock::Model>,
    pub(crate) devices: Devices,
}

/// A name, an element type, and a shape whose sizes are numbers, names or `None`.
type Port = (String, &'static str, Option<Vec<Option<Size>>>);

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

/// The graph, with the tensors that a run uses. The run's thread keeps it until it has ended, which
/// may be after its caller has given up.
struct Held {
    model: Arc<opdock::Model>,
    _lent: Vec<Lent<'static>>,
}

impl Deref for Held {
    type Target = CompiledGraph;

    fn deref(&self) -> &CompiledGraph {
        &self.model
    }
}

#[pymethods]
impl Model {
    /// Its backend, device, inputs and outputs.
    fn describe(&self) -> (&str, String, Vec<Port>, Vec<Port>) {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => Some(Size::Fixed(*size)),
            Dim::Named(name) => Some(Size::Named(name.clone())),
            _ => None,
        };
        let port = |info: &TensorInfo| {
            let shape = info.shape().map(|dims| dims.iter().map(size).collect());
            (info.name().to_owned(), info.dtype().name(), shape)
        };
        let ports = |infos: &[TensorInfo]| infos.iter().map(port).collect();
        let model = &self.model;
        (
            model.backend().name(),
            model.device().to_string(),
            ports(model.inputs()),
            ports(model.outputs()),
        )
    }

    /// A run that may be given up on has a thread of its own, as not every backend can be interrupted.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<(String, Bound<'py, PyAny>)>,
        only: Vec<String>,
        supplied: Vec<(String, Bound<'py, PyAny>)>,
        timeout: Option<Duration>,
        gets_signals: bool,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (mut exchange, mut lent) = (Exchange::new(py, &self.devices, None), Vec::new());
        for (place, (name, value)) in inputs.iter().chain(&supplied).enumerate() {
            let subject = || format!("cannot run the model: {}", name.escape_debug());
            let next = exchange.borrow(value, place >= inputs.len(), &subject())?;
            if place >= inputs.len()
                && lent
                    .iter()
                    .any(|other: &Lent<'_>| other.get().overlaps(next.get()))
            {
                return Err(refuse(
                    py,
                    format_args!("{} shares memory with another tensor", subject()),
                ));
            }
            lent.push(next);
        }
        // A backend has streams of its own.
        if let Some(stream) = exchange.open_stream()? {
            py.detach(|| stream.synchronize())
                .map_err(|error| Class::Device.of(py, &error))?;
        }

        let unusable = |error| Class::Argument.of(py, &error);
        let mut options = only.into_iter().fold(RunOptions::new(), RunOptions::output);
        for ((name, _), lent) in supplied.iter().zip(&lent[inputs.len()..]) {
            // SAFETY: it was borrowed for writing, overlaps nothing, and is kept until the run has ended.
            let view = unsafe { ViewMut::from_raw((*std::ptr::from_ref(lent)).get().raw_parts()) };
            options = options.write_into(name, view.map_err(unusable)?);
        }
        let named = inputs
            .iter()
            .zip(&lent)
            .map(|((name, _), lent)| (name.as_str(), lent.get()));
        let outputs = if gets_signals || timeout.is_some() {
            // SAFETY: the run only reads its inputs, and `Held` keeps their memory until it has ended.
            let shared = named
                .map(|(name, it)| Ok((name, unsafe { Tensor::from_raw(it.raw_parts(), ()) }?)));
            let shared = shared.collect::<Result<Vec<_>, _>>().map_err(unusable)?;
            let options = timeout.into_iter().fold(options, RunOptions::timeout);
            let held = Held {
                model: Arc::clone(&self.model),
                _lent: lent,
            };
            wait(py, PendingRun::spawn(held, shared, options))?
        } else {
            let named: Vec<_> = named.collect();
            log::detached(py, || self.model.run_with(&named, options))?
        };

        let outputs = outputs.map_err(|error| errors::of_run(py, &error))?;
        let names: Vec<_> = outputs.iter().map(|(name, _)| name.to_owned()).collect();
        let results = PyDict::new(py);
        for (name, tensor) in names.into_iter().zip(outputs.into_vec()) {
            results.set_item(name, exchange.deliver(tensor)?)?;
        }
        supplied
            .into_iter()
            .try_for_each(|(name, value)| results.set_item(name, value))?;
        Ok(results)
    }
}

/// Waits for a run. If a signal's handler raises, the run is dropped, which cancels it.
fn wait(py: Python<'_>, mut run: PendingRun) -> PyResult<Result<Outputs, Error>> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut poll = || Pin::new(&mut run).poll(&mut Context::from_waker(&waker));
    loop {
        let polled = log::detached(py, || match poll() {
            Poll::Pending => {
                thread::park_timeout(GLANCE);
                poll()
            }
            ready => ready,
        })?;
        match polled {
            Poll::Ready(result) => return Ok(result),
            Poll::Pending => py.check_signals()?,
        }
    }
}
