//! Calling an op.
#![allow(unsafe_code, reason = "lends the caller's tensors to a call")]

use opdock::device::{Devices, Stream};
use opdock::registry::Error;
use opdock::schema::Value;
use opdock::{DeviceId, Op};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple};
use smallvec::SmallVec;

use crate::arguments::{Arguments, Parameters, items};
use crate::dlpack::Lent;
use crate::errors::{self, Class};
use crate::exchange::Exchange;
use crate::{log, signature};

/// An op on its way from a runtime to `Callable`'s constructor.
#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct OpHandle(pub(crate) Op, pub(crate) Devices);

/// The base of `opdock.Op`, through which a call runs no Python code.
#[pyclass(frozen, subclass, module = "opdock._native")]
pub(crate) struct Callable {
    op: Op,
    devices: Devices,
    parameters: Parameters,
}

/// What the caller gave for one tensor of the signature.
#[derive(Clone, Copy)]
enum Given {
    Nothing,
    /// An optional output, to be allocated.
    Wanted,
    /// This many of the borrowed tensors.
    Tensors(usize),
}

#[pymethods]
impl Callable {
    #[new]
    fn new(py: Python<'_>, handle: &OpHandle) -> Self {
        Self {
            op: handle.0.clone(),
            devices: handle.1.clone(),
            parameters: Parameters::new(py, &handle.0),
        }
    }

    /// The signature as JSON, and the defaults of its attributes.
    fn _describe<'py>(&self, py: Python<'py>) -> PyResult<(String, Bound<'py, PyDict>)> {
        let json = signature::to_json(&self.parameters.signature, self.op.doc());
        Ok((
            json.to_string(),
            signature::defaults(py, &self.parameters.signature)?,
        ))
    }

    #[pyo3(signature = (*positional, **named))]
    fn __call__<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = positional.py();
        let mut arguments = Arguments::default();
        self.parameters.bind(positional, named, &mut arguments)?;
        let mut shapes = [0; 32];
        let mut room = &mut shapes[..];
        let mut exchange = Exchange::new(py, &self.devices, arguments.stream);
        let (mut given, mut lent) = (SmallVec::<[Given; 8]>::new(), SmallVec::new());
        for (place, value) in arguments.tensors.iter().enumerate() {
            given.push(self.borrow(place, value.as_ref(), &mut exchange, &mut lent, &mut room)?);
        }
        if let Some(device) = arguments.device.filter(|&device| device != DeviceId::CPU) {
            exchange.device = Some(device);
        }
        let stream = exchange.open_stream()?;
        // A caller who names a stream orders the work on it.
        let must_finish = exchange.must_finish && arguments.stream.is_none();
        let (attrs, device) = (&arguments.attrs[..], arguments.device);
        let (made, finished) = log::detached(py, || {
            let made = self.run(&given, &mut lent, attrs, device, stream.as_ref());
            let finishing = stream.as_ref().filter(|_| must_finish);
            (
                made,
                finishing.and_then(|stream| stream.synchronize().err().map(Box::new)),
            )
        })?;
        let made = made.map_err(|error| errors::of_call(py, &error))?;
        if let Some(error) = finished {
            return Err(Class::Device.of(py, &*error));
        }

        let (mut made, first) = (
            made.into_iter().peekable(),
            self.parameters.signature.inputs().len(),
        );
        let result = |place: usize| {
            let param = &self.parameters.tensors[place];
            let own = std::iter::from_fn(|| made.next_if(|(output, _)| first + output == place));
            let mut own = own.map(|(_, tensor)| exchange.deliver(tensor));
            match (given[place], &arguments.tensors[place]) {
                (Given::Tensors(_), Some(supplied)) => Ok(supplied.clone()),
                (Given::Nothing, _) if param.is_optional() => Ok(py.None().into_bound(py)),
                _ if param.list_len().is_some() => {
                    Ok(PyList::new(py, own.collect::<PyResult<Vec<_>>>()?)?.into_any())
                }
                _ => own.next().unwrap_or_else(|| Ok(py.None().into_bound(py))),
            }
        };
        let mut results = (first..given.len()).map(result);
        match results.len() {
            0 | 1 => results
                .next()
                .unwrap_or_else(|| Ok(py.None().into_bound(py))),
            _ => Ok(PyTuple::new(py, results.collect::<PyResult<Vec<_>>>()?)?.into_any()),
        }
    }
}

impl Callable {
    #[inline]
    fn borrow<'py, 'r>(
        &self,
        place: usize,
        value: Option<&Bound<'py, PyAny>>,
        exchange: &mut Exchange<'_, 'py>,
        lent: &mut SmallVec<[Lent<'r>; 8]>,
        room: &mut &'r mut [usize],
    ) -> PyResult<Given> {
        let Some(value) = value.filter(|value| !value.is_none()) else {
            return Ok(Given::Nothing);
        };
        let (parameters, param) = (&self.parameters, &self.parameters.tensors[place]);
        let (name, is_output) = (param.name(), place >= parameters.signature.inputs().len());
        let is_written = is_output || param.is_mut();
        if is_output
            && param.is_optional()
            && let Ok(flag) = value.cast_exact::<PyBool>()
        {
            return Ok(if flag.is_true() {
                Given::Wanted
            } else {
                Given::Nothing
            });
        }
        if param.list_len().is_none() {
            match exchange.borrow_array(value, is_written, room) {
                Some(array) => lent.push(array),
                None => lent.push(exchange.borrow(value, is_written, &parameters.about(name))?),
            }
            return Ok(Given::Tensors(1));
        }
        let no_list = || {
            parameters.refuse(
                value.py(),
                format_args!("{name} must be a list or a tuple of tensors"),
            )
        };
        let items = items(value).ok_or_else(no_list)?;
        for (index, item) in items.iter().enumerate() {
            let subject = || parameters.about(format_args!("{name}[{index}]"));
            let array = exchange.borrow_array(item, is_written, room);
            lent.push(array.map_or_else(|| exchange.borrow(item, is_written, &subject()), Ok)?);
        }
        match items.len() {
            // The call would take an empty list as absent, and allocate the output in its place.
            0 if is_output => Ok(if param.is_optional() {
                Given::Wanted
            } else {
                Given::Nothing
            }),
            count => Ok(Given::Tensors(count)),
        }
    }

    /// The outputs that were allocated, each with its place among the outputs.
    #[inline]
    fn run(
        &self,
        given: &[Given],
        mut lent: &mut [Lent<'_>],
        attrs: &[(usize, Value)],
        device: Option<DeviceId>,
        stream: Option<&Stream>,
    ) -> Result<Vec<(usize, opdock::Tensor)>, Box<Error>> {
        let (signature, mut call) = (&self.parameters.signature, self.op.call());
        let first = signature.inputs().len();
        // What is absent at the end is left out, as a kernel of an earlier version has no place for it.
        let end = |range: std::ops::Range<usize>| {
            let start = range.start;
            range
                .rev()
                .find(|&place| matches!(given[place], Given::Tensors(_)))
                .map_or(start, |last| last + 1)
        };
        for place in (0..end(0..first)).chain(first..end(first..given.len())) {
            let param = &self.parameters.tensors[place];
            let Given::Tensors(count) = given[place] else {
                let _ = if place < first {
                    call.optional_input(None)
                } else {
                    call.skip_output()
                };
                continue;
            };
            let own = lent.split_off_mut(..count).unwrap_or_default();
            // SAFETY: a call only keeps references to the views.
            let written = |lent| unsafe { Lent::written(lent) };
            let _ = match (place < first, param.is_mut(), param.list_len().is_some()) {
                (true, false, false) => call.input(own[0].get()),
                (true, false, true) => call.input_list(own.iter().map(Lent::get)),
                (true, true, false) => call.input_mut(written(&mut own[0])),
                (true, true, true) => call.input_list_mut(own.iter_mut().map(written)),
                (false, _, false) => call.output(written(&mut own[0])),
                (false, _, true) => call.output_list(own.iter_mut().map(written)),
            };
        }
        for (param, given) in self.parameters.tensors.iter().zip(given).skip(first) {
            if let Given::Wanted = given {
                let _ = call.want(param.name());
            }
        }
        for (place, value) in attrs {
            let _ = call.attr(signature.attrs()[*place].name(), value);
        }
        if let Some(device) = device {
            let _ = call.device(device);
        }
        if let Some(stream) = stream {
            let _ = call.stream(stream.as_stream_ref());
        }
        call.run_indexed().map_err(Box::new)
    }
}
