//! A kernel's view of one call.
#![allow(unsafe_code, reason = "hands out each written tensor once")]

use std::any::{Any, type_name};
use std::fmt;

use opdock_abi::DLTensor;
use opdock_schema::Signature;
use opdock_tensor::{BoxError, DType, DeviceId, StreamRef, Tensor, TensorRef, ViewMut};

use crate::frame::{self, Frame};
use crate::kernel::State;
use crate::outputs::Output;
use crate::plan::{Placed, param, params};
use crate::{Attr, Error, FromAttr, Registry, lists};

/// Which of a kernel's functions has the arguments.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Prepare,
    Check,
    Run,
}

/// The checked arguments of a call, by their names in the signature.
///
/// Errors from these methods are mistakes in the kernel, such as a wrong name. Return them with `?`.
// Invariant: `tensors` are the frame's, or were made for this call. So each output and `mut` input
// is borrowed exclusively for `'a`, and overlaps no other argument. A `const` input may have no
// memory unless the stage is `Prepare`.
pub struct Args<'a> {
    pub(crate) frame: &'a Frame<'a>,
    pub(crate) tensors: Placed<'a>,
    attrs: &'a [Attr<'a>],
    pub(crate) outputs: &'a [Output<'a>],
    pub(crate) state: &'a State,
    pub(crate) stage: Stage,
    /// Whether a supplied output with a `?` may be larger than needed.
    pub(crate) roomy: bool,
    /// The written tensors that have been handed out.
    taken: u32,
    /// Why an output that the kernel asked for does not fit the caller's buffer.
    pub(crate) refusal: Option<Box<Error>>,
}

impl<'a> Args<'a> {
    #[inline]
    pub(crate) fn new(
        frame: &'a Frame<'a>,
        attrs: &'a [Attr<'a>],
        outputs: &'a [Output<'a>],
        roomy: bool,
    ) -> Self {
        Self {
            frame,
            tensors: frame.tensors,
            attrs,
            outputs,
            state: &State::None,
            stage: Stage::Prepare,
            roomy,
            taken: 0,
            refusal: None,
        }
    }

    /// An input that the op only reads, or in `check` any input. Only `prepare` can read one that is
    /// `const`, and it can read no other.
    pub fn input(&self, name: &str) -> Result<&'a TensorRef, BoxError> {
        self.tensors[self.readable(name, false)?].ok_or_else(|| absent(name))
    }

    /// [`Self::input`] for a list. An absent one is empty.
    pub fn input_list(&self, name: &str) -> Result<Vec<&'a TensorRef>, BoxError> {
        Ok(self.items(self.readable(name, true)?).collect())
    }

    /// An output, a scratch or a `mut` input. Each can be taken once.
    pub fn output(&mut self, name: &str) -> Result<ViewMut<'a>, BoxError> {
        let tensor = self.tensors[self.take(name, false)?].ok_or_else(|| absent(name))?;
        // SAFETY: by the invariant nothing else reaches it during `'a`, and `take` allows one view.
        Ok(unsafe { ViewMut::from_raw(tensor.raw_parts()) }?)
    }

    /// [`Self::output`] for a list. It leaves out the items that have yet to be allocated.
    pub fn output_list(&mut self, name: &str) -> Result<Vec<ViewMut<'a>>, BoxError> {
        let place = self.take(name, true)?;
        // SAFETY: as in `output`.
        self.items(place)
            .map(|tensor| Ok(unsafe { ViewMut::from_raw(tensor.raw_parts()) }?))
            .collect()
    }

    /// Whether the call has this input, or wants this output. Either may be optional.
    pub fn has(&self, name: &str) -> bool {
        let is_made = |place| self.outputs.iter().any(|output| output.place == place);
        self.place(name)
            .is_ok_and(|place| self.tensors[place].is_some() || is_made(place))
    }

    /// The value of a letter. `prepare` has only those of the `const` inputs.
    pub fn size(&self, letter: &str) -> Result<usize, BoxError> {
        let preparing = self.stage == Stage::Prepare;
        let size = (self.frame.info.plan).letter(letter, self.frame.registers, preparing);
        Ok(size.ok_or_else(|| format!("{letter} is not a letter that this call gives"))?)
    }

    /// Allocates an output that has a `?` in its shape. The kernel must do so once for each that
    /// `check` gave no shape. For a list, each call allocates its next item.
    pub fn allocate(&mut self, name: &str, shape: &[usize]) -> Result<ViewMut<'a>, BoxError> {
        let output = self.next(name, Stage::Run)?;
        let tensor = self
            .request(output, shape, None)?
            .ok_or_else(|| absent(name))?;
        // SAFETY: `request` made it just now, it lives for `'a`, and it is never returned again.
        Ok(unsafe { ViewMut::from_raw(tensor.raw_parts()) }?)
    }

    /// Makes an output of `str`, or the next item of a list of them.
    pub fn set_strings(
        &mut self,
        name: &str,
        strings: impl IntoIterator<Item = impl Into<String>>,
        shape: &[usize],
    ) -> Result<(), BoxError> {
        let output = self.next(name, Stage::Run)?;
        self.request(output, shape, Some(Tensor::from_strings(strings, shape)?))
            .map(drop)
    }

    /// In `check`, gives its shape to an output or a scratch that has a `?`, or to the next item of
    /// a list. `run` then takes it with [`Self::output`].
    pub fn set_shape(&mut self, name: &str, shape: &[usize]) -> Result<(), BoxError> {
        let output = self.next(name, Stage::Check)?;
        self.request(output, shape, None).map(drop)
    }

    /// An attribute, as `i64`, `f64`, `bool`, `&str`, a slice of those, `&[u8]` or [`DType`]. Take one
    /// that is declared with `?` as an `Option`.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T, BoxError> {
        let params = self.signature().attrs();
        let index = params.iter().position(|param| param.name() == name);
        let index = index.ok_or_else(|| format!("{name} is not an attribute"))?;
        if self.stage == Stage::Prepare && !params[index].is_const() {
            return Err(not_const(name));
        }
        let value = self.attrs[index];
        Ok(T::from_attr(value).ok_or_else(|| match value {
            Attr::Absent(_) => {
                format!("{name} is absent, so the kernel must take it as an `Option`")
            }
            _ => format!(
                "{name} has type {}, which is not {}",
                value.ty(),
                type_name::<T>()
            ),
        })?)
    }

    /// Every attribute in the signature's order, with defaults filled in.
    #[inline]
    pub fn attrs(&self) -> &'a [Attr<'a>] {
        self.attrs
    }

    /// What the kernel's [`prepare_state`](crate::Kernel::prepare_state) returned.
    pub fn state<S: Any>(&self) -> Result<&'a S, BoxError> {
        let state = self.state.downcast();
        Ok(state.ok_or_else(|| format!("the kernel has prepared no {}", type_name::<S>()))?)
    }

    /// The device that the call runs on.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.frame.device()
    }

    /// The stream to queue work on.
    #[inline]
    pub fn stream(&self) -> StreamRef<'a> {
        self.frame.stream()
    }

    /// The kernel's signature.
    #[inline]
    pub fn signature(&self) -> &'a Signature {
        self.frame.info.signature()
    }

    /// The registry that makes the call, for other ops and for [`Registry::parallel_for`].
    #[inline]
    pub fn registry(&self) -> &'a Registry {
        self.frame.registry
    }

    /// For foreign kernels: the inputs and then the outputs, as `OpdockCall.tensors` of the plugin
    /// ABI has them. Only outputs and `mut` inputs may be written.
    #[inline]
    pub fn raw_tensors(&self) -> &'a [*const DLTensor] {
        frame::raw(self.tensors)
    }

    /// For foreign kernels: [`Self::allocate`] by position among the outputs. The result is valid
    /// until the kernel returns.
    #[doc(hidden)]
    pub fn raw_allocate(
        &mut self,
        output: usize,
        shape: &[usize],
    ) -> Result<*const DLTensor, BoxError> {
        self.raw_request(output, 0, shape, None)
    }

    /// For foreign kernels: `OpdockHost.request_output`.
    #[doc(hidden)]
    pub fn raw_request(
        &mut self,
        output: usize,
        item: usize,
        shape: &[usize],
        strings: Option<Tensor>,
    ) -> Result<*const DLTensor, BoxError> {
        let param = self
            .signature()
            .outputs()
            .get(output)
            .ok_or_else(|| format!("there is no output {output}"))?;
        let (name, place) = (param.name(), self.signature().inputs().len() + output);
        let found = self.outputs.binary_search_by_key(&(place, item), |output| {
            (output.place, output.item.unwrap_or(0))
        });
        let output = found
            .map(|index| &self.outputs[index])
            .map_err(|_| match item {
                0 => unavailable(name),
                _ => format!("the kernel asked for {name}[{item}], which this call does not have")
                    .into(),
            })?;
        let tensor = self.request(output, shape, strings)?;
        Ok(tensor.map_or(std::ptr::null(), |tensor| tensor.as_dlpack()))
    }

    /// The first tensor of an output that has no shape yet.
    fn next(&self, name: &str, stage: Stage) -> Result<&'a Output<'a>, BoxError> {
        let place = self
            .place(name)
            .ok()
            .filter(|&place| place >= self.signature().inputs().len());
        let place = place.ok_or_else(|| format!("{name} is not an output"))?;
        if self.stage != stage {
            return Err(format!(
                "`check` gives {name} its shape with `set_shape`, and only `run` can allocate it"
            )
            .into());
        }
        let is_done = |output: &Output<'_>| {
            output.made.get().is_some() || stage == Stage::Check && output.asked.get().is_some()
        };
        let index = self.outputs.partition_point(|output| {
            output.place < place || output.place == place && is_done(output)
        });
        self.outputs
            .get(index)
            .filter(|output| output.place == place)
            .ok_or_else(|| unavailable(name))
    }

    /// Records the shape in `check`, and makes the tensor in `run`.
    pub(crate) fn request(
        &mut self,
        output: &'a Output<'a>,
        shape: &[usize],
        strings: Option<Tensor>,
    ) -> Result<Option<&'a TensorRef>, BoxError> {
        let name = output.name(self.frame);
        if output.made.get().is_some() || self.stage == Stage::Prepare {
            return Err(unavailable(&name));
        }
        self.frame
            .facts()
            .check_request(output.place, &name, shape)?;
        if output.asked.get().is_some_and(|asked| asked != shape) {
            return Err(format!(
                "the kernel asked for {name} with shape {shape:?}, but `check` gave it another"
            )
            .into());
        }
        match (self.stage, strings) {
            (Stage::Check, None) => _ = output.asked.set(shape.to_vec()),
            (Stage::Run, Some(strings)) if output.dtype == Some(DType::Str) => {
                _ = output.made.set(strings)
            }
            (Stage::Run, None) if output.dtype != Some(DType::Str) => {
                // SAFETY: it is zeroed.
                if let Err(error) = unsafe { output.make(self.frame, shape, self.roomy, true) } {
                    let Error::Argument { message, .. } = &*error else {
                        return Err(error);
                    };
                    let message = message.clone();
                    self.refusal = Some(error);
                    return Err(message.into());
                }
            }
            _ => {
                return Err(format!(
                    "{name} is {}; `run` gives the texts of an output of str, and of no other",
                    output.dtype.map_or("?", DType::name)
                )
                .into());
            }
        }
        Ok(output.made.get().map(|made| &**made))
    }

    fn items(&self, place: usize) -> impl Iterator<Item = &'a TensorRef> + use<'a> {
        lists::items(&self.frame.info.plan.places, self.tensors, place)
    }

    fn place(&self, name: &str) -> Result<usize, BoxError> {
        let place = params(self.signature()).position(|param| param.name() == name);
        Ok(place.ok_or_else(|| format!("{name} is not an input or an output"))?)
    }

    /// The place of a parameter that is a list, or is not, as `is_list` says.
    fn place_of_form(&self, name: &str, is_list: bool) -> Result<usize, BoxError> {
        let place = self.place(name)?;
        match (param(self.signature(), place).list_len().is_some(), is_list) {
            (true, false) => Err(format!(
                "{name} is a list, so the kernel must take it with `input_list` or `output_list`"
            )
            .into()),
            (false, true) => Err(format!("{name} is not a list").into()),
            _ => Ok(place),
        }
    }

    fn readable(&self, name: &str, is_list: bool) -> Result<usize, BoxError> {
        let (place, places) = (
            self.place_of_form(name, is_list)?,
            &self.frame.info.plan.places,
        );
        let written = if self.stage == Stage::Run {
            places.written
        } else {
            places.outputs
        };
        match (self.stage, places.consts >> place & 1 != 0) {
            (Stage::Prepare, false) => Err(not_const(name)),
            (Stage::Check | Stage::Run, true) => {
                Err(format!("{name} is `const`, so only the kernel's `prepare` can read it").into())
            }
            _ if written >> place & 1 != 0 => {
                Err(format!("{name} is written, so the kernel must take it with `output`").into())
            }
            _ => Ok(place),
        }
    }

    fn take(&mut self, name: &str, is_list: bool) -> Result<usize, BoxError> {
        let place = self.place_of_form(name, is_list)?;
        if self.frame.info.plan.places.written >> place & 1 == 0 {
            return Err(format!("{name} is not an output or a `mut` input").into());
        }
        if self.stage != Stage::Run {
            return Err(format!("only the kernel's `run` can write {name}").into());
        }
        if self.taken >> place & 1 != 0 {
            return Err(format!("the kernel took {name} twice").into());
        }
        self.taken |= 1 << place;
        Ok(place)
    }
}

fn absent(name: &str) -> BoxError {
    format!(
        "{name} is absent: ask `has` about an optional tensor, and `allocate` an output with a `?`"
    )
    .into()
}

fn not_const(name: &str) -> BoxError {
    format!("{name} is not `const`, so the kernel's `prepare` cannot read it").into()
}

fn unavailable(name: &str) -> BoxError {
    format!("the kernel asked for {name}, which is already allocated or is not wanted").into()
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut args = f.debug_struct("Args");
        args.field("tensors", &self.tensors)
            .field("attrs", &self.attrs)
            .finish_non_exhaustive()
    }
}
