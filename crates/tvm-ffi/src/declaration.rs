//! A signature for a function, and the order in which the function takes its arguments.

use opdock_dynlib::escape;
use opdock_schema::{Element, ElementType, Signature, TensorParam, nearest};
use opdock_tensor::DeviceKind;

use crate::Error;

/// Says which op a TVM FFI function is the kernel of.
#[derive(Debug, Clone)]
#[must_use]
pub struct Declaration {
    pub(crate) signature: Signature,
    pub(crate) function: String,
    pub(crate) device: DeviceKind,
    pub(crate) alignment: Option<usize>,
    arguments: Option<Vec<String>>,
}

/// Where one argument of the function comes from. A tensor's index counts the inputs first, and
/// then the outputs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Source {
    Tensor(usize),
    Attr(usize),
    /// The size that a letter in the signature stands for.
    Size(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Mapping {
    pub(crate) sources: Vec<Source>,
    /// The output that is the function's return value.
    pub(crate) returned: Option<usize>,
}

impl Declaration {
    /// A CPU kernel, for the function that is named like the op without its namespace.
    ///
    /// The function gets the inputs, then the outputs and the scratch, then the attributes. What is
    /// absent or not wanted is `None`. An output with a `?` in its shape is not passed: it is what the
    /// function returns.
    pub fn new(signature: &str) -> Result<Self, Error> {
        Signature::parse(signature)
            .map(Self::from)
            .map_err(Error::Signature)
    }

    /// Calls the function of this name.
    pub fn function(mut self, name: impl Into<String>) -> Self {
        self.function = name.into();
        self
    }

    /// The kind of device that the function expects its tensors on.
    pub fn device(mut self, device: DeviceKind) -> Self {
        self.device = device;
        self
    }

    /// The function's arguments in its own order, by their names in the signature.
    ///
    /// Every input, scratch and attribute must appear. A letter passes its value as an integer.
    /// On the CPU, one output may be left out, and is then what the function returns: a tensor,
    /// which is copied, or a number.
    pub fn arguments(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// The alignment in bytes that the function assumes of its tensors: a power of two up to 4096.
    ///
    /// A CPU tensor that lacks it is copied for the call, and one on a GPU is refused. Code from
    /// the TVM compiler assumes 64 without checking, so that is the default, except in a library
    /// that evidently is written with TVM FFI's C++ headers. 1 turns the copies off.
    pub fn alignment(mut self, bytes: usize) -> Self {
        self.alignment = Some(bytes);
        self
    }

    /// The op's signature.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The name of the function that it calls.
    pub fn function_name(&self) -> &str {
        &self.function
    }

    /// The kind of device that its kernel is for.
    pub fn device_kind(&self) -> DeviceKind {
        self.device
    }

    pub(crate) fn mapping(&self) -> Result<Mapping, Error> {
        self.map().map_err(|problem| Error::Declaration {
            op: self.signature.name().to_owned(),
            problem,
        })
    }

    fn map(&self) -> Result<Mapping, String> {
        if let Some(bytes) = self
            .alignment
            .filter(|&bytes| !bytes.is_power_of_two() || bytes > 4096)
        {
            return Err(format!(
                "an alignment is a power of two up to 4096, not {bytes}"
            ));
        }
        let (inputs, outputs) = (self.signature.inputs(), self.signature.outputs());
        let tensors = inputs.iter().chain(outputs);
        tensors
            .clone()
            .try_for_each(|tensor| self.check_form(tensor))?;
        let attrs = self.signature.attrs().iter().enumerate();
        let declared: Vec<_> = (tensors.enumerate())
            .map(|(index, tensor)| (tensor.name(), Source::Tensor(index)))
            .chain(attrs.map(|(index, attr)| (attr.name(), Source::Attr(index))))
            .collect();
        let output = |source: &Source| match source {
            Source::Tensor(index) => index.checked_sub(inputs.len()),
            _ => None,
        };
        let is_open =
            |source: &Source| output(source).is_some_and(|index| outputs[index].is_dynamic());

        let find = |name: &String| match declared.iter().find(|(known, _)| known == name) {
            Some((_, source)) if is_open(source) => Err(format!(
                "{name} has a `?` in its shape, so the function must return it and cannot be given it"
            )),
            Some((_, source)) => Ok(source.clone()),
            None if self.always_has(name) => Ok(Source::Size(name.clone())),
            None => {
                let near = nearest(name, declared.iter().map(|(known, _)| *known));
                let hint = near.first().map(|near| format!("; did you mean {near}?"));
                Err(format!(
                    "the signature has no tensor, attribute or size of a required input named `{}`{}",
                    escape(name),
                    hint.unwrap_or_default()
                ))
            }
        };
        let sources: Vec<_> = match &self.arguments {
            Some(names) => names.iter().map(find).collect::<Result<_, _>>()?,
            None => declared
                .iter()
                .map(|(_, source)| source.clone())
                .filter(|source| !is_open(source))
                .collect(),
        };

        let mut returned: Option<usize> = None;
        for (name, source) in declared
            .iter()
            .filter(|(_, source)| !sources.contains(source))
        {
            let index = output(source)
                .filter(|&index| !outputs[index].is_scratch())
                .ok_or_else(|| format!("{name} is not among the function's arguments"))?;
            if let Some(first) = returned.replace(index) {
                return Err(format!(
                    "the function can return one output, but neither {} nor {name} is among its arguments",
                    outputs[first].name()
                ));
            }
            if self.device != DeviceKind::CPU {
                return Err(format!(
                    "only a CPU function can return an output; on {}, {name} must be an argument, with no `?` in its shape",
                    self.device
                ));
            }
            if outputs[index].list_len().is_some() || outputs[index].is_strided() {
                return Err(format!(
                    "the function cannot return a list or a `strided` output; {name} must be an argument, with no `?` in its shape"
                ));
            }
        }
        Ok(Mapping { sources, returned })
    }

    /// Refuses a tensor that no TVM FFI function can take.
    fn check_form(&self, tensor: &TensorParam) -> Result<(), String> {
        let may_be_text = match tensor.element() {
            Element::Var(var) => {
                (self.signature.type_vars()[var].choices()).contains(&ElementType::Str)
            }
            element => element == Element::Fixed(ElementType::Str),
        };
        let problem = if may_be_text {
            "can hold str, but TVM FFI has no tensors of text"
        } else if tensor.element() == Element::Dynamic {
            "has the type `?`, but the outputs of a TVM FFI function need a declared type"
        } else if tensor.is_const() {
            "is `const`, but a TVM FFI function has no `prepare` that could read it; remove the `const`"
        } else if tensor.is_scratch() && tensor.is_dynamic() {
            "is scratch with a `?`, but a TVM FFI function has no `check` that could give its shape"
        } else {
            return Ok(());
        };
        Err(format!("{} {problem}", tensor.name()))
    }

    /// Whether every call gives `letter` a value.
    fn always_has(&self, letter: &str) -> bool {
        let required = (self.signature.inputs().iter()).filter(|input| !input.is_optional());
        (required.flat_map(TensorParam::sizes)).any(|dim| dim.has_letter(letter))
    }
}

impl From<Signature> for Declaration {
    fn from(signature: Signature) -> Self {
        Self {
            function: signature.short_name().to_owned(),
            signature,
            device: DeviceKind::CPU,
            alignment: None,
            arguments: None,
        }
    }
}
