//! Matches the arguments of a Python call to an op's signature.

use std::fmt::Display;

use opdock::schema::{AttrParam, AttrType, TensorParam, Value, nearest};
use opdock::{DeviceId, Op, Problem, Signature};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::callback;
use crate::errors::Class;
use crate::streams::Handle;

/// What a keyword stands for.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    /// An input or an output, by its place in [`Parameters::tensors`].
    Tensor(usize),
    Attr(usize),
    Out,
    Stream,
    Device,
}

/// An op's signature, as Python calls it.
pub(crate) struct Parameters {
    pub(crate) signature: Signature,
    /// The inputs, and then the outputs that are not scratch.
    pub(crate) tensors: Vec<TensorParam>,
    /// The first entry of a name counts, so the op's own hide `out`, `stream` and `device`.
    keywords: Vec<(String, Slot)>,
    /// The same names as Python has them in source code, which need no comparing of letters.
    interned: Vec<Py<PyString>>,
}

#[derive(Default)]
pub(crate) struct Arguments<'py> {
    /// One for each of [`Parameters::tensors`].
    pub(crate) tensors: SmallVec<[Option<Bound<'py, PyAny>>; 8]>,
    /// Each with its place in the signature.
    pub(crate) attrs: SmallVec<[(usize, Value); 4]>,
    pub(crate) stream: Option<Handle>,
    pub(crate) device: Option<DeviceId>,
}

impl Parameters {
    /// Of the op's kernels, the one of the latest version has the most parameters.
    pub(crate) fn new(py: Python<'_>, op: &Op) -> Self {
        let size = |it: &&Signature| it.inputs().len() + it.attrs().len() + results(it).count();
        let signatures = op.kernels().map(|kernel| kernel.signature());
        let signature = signatures.fold(
            op.signature(),
            |a, b| if size(&b) > size(&a) { b } else { a },
        );
        let tensors: Vec<_> = signature
            .inputs()
            .iter()
            .chain(results(signature))
            .cloned()
            .collect();
        let attrs = signature
            .attrs()
            .iter()
            .map(AttrParam::name)
            .zip((0..).map(Slot::Attr));
        let own = attrs.chain(
            tensors
                .iter()
                .map(TensorParam::name)
                .zip((0..).map(Slot::Tensor)),
        );
        let mut keywords: Vec<_> = own
            .clone()
            .map(|(name, slot)| (name.to_owned(), slot))
            .collect();
        let ours = [
            ("out", Slot::Out),
            ("stream", Slot::Stream),
            ("device", Slot::Device),
        ];
        keywords.extend(ours.map(|(name, slot)| (name.to_owned(), slot)));
        let reserved = own.filter(|(name, _)| opdock_bindgen::is_python_keyword(name));
        for (name, slot) in reserved {
            let mut name = name.to_owned();
            while keywords.iter().any(|(taken, _)| *taken == name) {
                name.push('_');
            }
            keywords.push((name, slot));
        }
        Self {
            signature: signature.clone(),
            tensors,
            interned: keywords
                .iter()
                .map(|(name, _)| PyString::intern(py, name).unbind())
                .collect(),
            keywords,
        }
    }

    /// The start of a message about a call.
    pub(crate) fn about(&self, rest: impl Display) -> String {
        format!("cannot call {}: {rest}", self.signature.name())
    }

    #[cold]
    pub(crate) fn refuse(&self, py: Python<'_>, reason: impl Display) -> PyErr {
        let problem = Problem::new(Problem::OTHER, self.about(reason));
        Class::Argument.raise(
            py,
            &problem.with_help(format_args!("its signature is {}", self.signature)),
        )
    }

    #[inline]
    pub(crate) fn bind<'py>(
        &self,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
        bound: &mut Arguments<'py>,
    ) -> PyResult<()> {
        let (py, inputs) = (positional.py(), self.signature.inputs().len());
        let count = positional.len();
        if count > inputs {
            return Err(self.refuse(py, format_args!(
                "it has {inputs} inputs, but {count} arguments have no name; attributes and outputs go by name"
            )));
        }
        for place in 0..self.tensors.len() {
            let value = (place < count).then(|| positional.get_item(place));
            bound.tensors.push(value.transpose()?);
        }
        for (key, value) in named.into_iter().flatten() {
            let slot = match self.interned.iter().position(|name| name.is(&key)) {
                Some(place) => self.keywords[place].1,
                None => self.look_up(&key)?,
            };
            match slot {
                Slot::Tensor(place) => self.place(bound, place, value)?,
                _ if value.is_none() => {}
                Slot::Attr(place) => bound
                    .attrs
                    .push((place, self.attr(&self.signature.attrs()[place], &value)?)),
                Slot::Out => self.place_outputs(bound, value)?,
                Slot::Stream => {
                    let number = value
                        .extract()
                        .map_err(|_| "stream must be a stream's handle, as an int");
                    bound.stream = Some(
                        number
                            .and_then(Handle::new)
                            .map_err(|why| self.refuse(py, why))?,
                    );
                }
                Slot::Device => {
                    // An object's `__str__` may give up the GIL.
                    let text =
                        crate::callback::call(&py.get_type::<pyo3::types::PyString>(), (value,))?;
                    let device = text.str()?.to_str()?.parse();
                    bound.device = Some(device.map_err(|why| self.refuse(py, why))?);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn place<'py>(
        &self,
        bound: &mut Arguments<'py>,
        place: usize,
        value: Bound<'py, PyAny>,
    ) -> PyResult<()> {
        let py = value.py();
        match bound.tensors[place].replace(value) {
            Some(_) => Err(self.refuse(
                py,
                format_args!("{} is given twice", self.tensors[place].name()),
            )),
            None => Ok(()),
        }
    }

    /// `out` is the only output, or a tuple with an entry for each.
    fn place_outputs<'py>(
        &self,
        bound: &mut Arguments<'py>,
        out: Bound<'py, PyAny>,
    ) -> PyResult<()> {
        let (py, first) = (out.py(), self.signature.inputs().len());
        let is_one_list = self
            .tensors
            .get(first)
            .is_some_and(|it| it.list_len().is_some());
        match (self.tensors.len() - first, out.cast::<PyTuple>().ok()) {
            (1, each) if each.is_none() || is_one_list => self.place(bound, first, out),
            (count, Some(each)) if each.len() == count => (first..)
                .zip(each)
                .try_for_each(|(place, value)| self.place(bound, place, value)),
            (0, _) => Err(self.refuse(py, "it has no output, so it takes no out")),
            (count, _) => Err(self.refuse(
                py,
                format_args!("out must be a tuple of {count}, with None for an output to allocate"),
            )),
        }
    }

    #[inline]
    fn attr(&self, param: &AttrParam, value: &Bound<'_, PyAny>) -> PyResult<Value> {
        if let Some(value) = plain(param.ty(), value).filter(|_| param.type_var().is_none()) {
            return Ok(value);
        }
        self.converted(param, value)
    }

    #[cold]
    fn converted(&self, param: &AttrParam, value: &Bound<'_, PyAny>) -> PyResult<Value> {
        let py = value.py();
        let ty = if param.type_var().is_some() {
            "dtype"
        } else {
            param.ty().name()
        };
        let convert = callback::find(py, "opdock._tensors", "attribute")?;
        let converted = callback::call(&convert, (value, ty, self.about(param.name())))?;
        plain(param.ty(), &converted).ok_or_else(|| {
            self.refuse(
                py,
                format_args!("{} is out of the range of the type {ty}", param.name()),
            )
        })
    }

    #[cold]
    fn look_up(&self, key: &Bound<'_, PyAny>) -> PyResult<Slot> {
        let (py, key) = (key.py(), &*key.cast::<PyString>()?.to_string_lossy());
        match self.keywords.iter().find(|(name, _)| name == key) {
            Some(&(_, slot)) => Ok(slot),
            None => Err(self.unknown(py, key)),
        }
    }

    fn unknown(&self, py: Python<'_>, key: &str) -> PyErr {
        let near = nearest(key, self.keywords.iter().map(|(name, _)| name.as_str()));
        let hint = near
            .first()
            .map(|name| format!("; did you mean {name}?"))
            .unwrap_or_default();
        self.refuse(
            py,
            format_args!("it has no parameter {}{hint}", key.escape_debug()),
        )
    }
}

fn results(signature: &Signature) -> impl Iterator<Item = &TensorParam> {
    signature
        .outputs()
        .iter()
        .filter(|output| !output.is_scratch())
}

/// The value, if it is of exactly the Python type for `ty`. No Python code runs.
#[inline]
fn plain(ty: AttrType, value: &Bound<'_, PyAny>) -> Option<Value> {
    fn int(value: &Bound<'_, PyAny>) -> Option<i64> {
        value.cast_exact::<PyInt>().ok()?.extract().ok()
    }
    fn float(value: &Bound<'_, PyAny>) -> Option<f64> {
        let small = || Some(i32::try_from(int(value)?).ok()?.into());
        value
            .cast_exact::<PyFloat>()
            .ok()
            .map(|it| it.value())
            .or_else(small)
    }
    fn flag(value: &Bound<'_, PyAny>) -> Option<bool> {
        Some(value.cast_exact::<PyBool>().ok()?.is_true())
    }
    fn text(value: &Bound<'_, PyAny>) -> Option<String> {
        Some(value.cast::<PyString>().ok()?.to_str().ok()?.to_owned())
    }
    fn list<T>(
        value: &Bound<'_, PyAny>,
        item: fn(&Bound<'_, PyAny>) -> Option<T>,
    ) -> Option<Vec<T>> {
        items(value)?.iter().map(item).collect()
    }
    match ty {
        AttrType::Int => int(value).map(Value::Int),
        AttrType::Float => float(value).map(Value::Float),
        AttrType::Bool => flag(value).map(Value::Bool),
        AttrType::String => text(value).map(Value::String),
        AttrType::Ints => list(value, int).map(Value::Ints),
        AttrType::Floats => list(value, float).map(Value::Floats),
        AttrType::Bools => list(value, flag).map(Value::Bools),
        AttrType::Strings => list(value, text).map(Value::Strings),
        _ => value
            .extract::<&[u8]>()
            .ok()
            .map(|bytes| Value::Bytes(bytes.to_vec())),
    }
}

/// The items of a list or a tuple.
pub(crate) fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let of_list = || Some(value.cast::<PyList>().ok()?.iter().collect());
    value
        .cast::<PyTuple>()
        .ok()
        .map(|tuple| tuple.iter().collect())
        .or_else(of_list)
}
