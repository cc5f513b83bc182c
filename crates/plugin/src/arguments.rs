//! A call's arguments by name, for an op's `check` and `prepare`.
#![allow(unsafe_code, reason = "reads the frame that the host checked")]

use std::any::{Any, type_name};
use std::ops::Deref;

use opdock_abi::DLTensor;
use opdock_tensor::{DType, RawParts, View};

use crate::attr::AttrValue;
use crate::context::shape;
use crate::deferred::request;
use crate::{Context, Result, kernel};

/// The names in a signature, in its order. The masks have a bit for each tensor.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "only the macro writes it")]
pub struct Names {
    pub tensors: &'static [&'static str],
    pub inputs: usize,
    pub consts: u32,
    pub lists: u32,
    pub attrs: &'static [&'static str],
    pub letters: &'static [&'static str],
}

impl Names {
    pub(crate) const NONE: Self = Self {
        tensors: &[],
        inputs: 0,
        consts: 0,
        lists: 0,
        attrs: &[],
        letters: &[],
    };
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Prepare,
    Check,
}

/// What an op's `check` or `prepare` gets. It dereferences to the call's [`Context`].
///
/// In `prepare`, every argument that is not `const` is absent. Errors from these methods are
/// mistakes in the op, such as a wrong name. Return them with `?`.
// Invariant: `names` are those of the op, which needs ABI 1.1, and the host is in this `stage`.
#[derive(Debug)]
pub struct Arguments<'a> {
    context: Context<'a>,
    names: Names,
    stage: Stage,
}

impl<'a> Arguments<'a> {
    /// # Safety
    ///
    /// The arguments must meet the invariant.
    pub(crate) unsafe fn new(context: Context<'a>, names: Names, stage: Stage) -> Self {
        Self {
            context,
            names,
            stage,
        }
    }

    /// An input, with its type, shape and strides, and on the CPU its elements. Only `prepare` can
    /// take one that is `const`.
    pub fn input(&self, name: &str) -> Result<View<'a>> {
        let index = self.readable(name)?;
        if self.is_list(index) {
            return Err(format!("{name} is a list, so take it with `input_list`").into());
        }
        self.view(self.first(name)?)
    }

    /// The tensors of an input that is a list. An absent one has none.
    pub fn input_list(&self, name: &str) -> Result<Vec<View<'a>>> {
        let index = self.readable(name)?;
        if !self.is_list(index) {
            return Err(format!("{name} is not a list").into());
        }
        // SAFETY: it is a list.
        unsafe { self.items(index) }
            .iter()
            .flatten()
            .map(|item| self.view(item))
            .collect()
    }

    /// Whether the call has this input, or wants this output.
    pub fn has(&self, name: &str) -> bool {
        match self
            .index(name)
            .map(|index| index.checked_sub(self.names.inputs))
        {
            // SAFETY: the invariant.
            Ok(Some(output)) => self.stage == Stage::Check && unsafe { self.__wants(output) },
            _ => self.first(name).is_ok(),
        }
    }

    /// The shape of any input, or of an output that the caller supplied. For a list, that of its first.
    pub fn shape(&self, name: &str) -> Result<&'a [usize]> {
        // SAFETY: the tensor is the host's.
        self.first(name).map(|tensor| unsafe { shape(tensor) })
    }

    /// The element type of a tensor that [`Self::shape`] accepts.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        Ok(DType::from_dlpack(self.first(name)?.dtype)
            .ok_or("the host passed an unknown element type")?)
    }

    /// The value of a letter.
    pub fn size(&self, letter: &str) -> Result<usize> {
        let index = self.names.letters.iter().position(|&known| known == letter);
        // SAFETY: the invariant, and the op has this letter.
        let size = index.and_then(|index| unsafe { self.__size(index) });
        Ok(size.ok_or_else(|| format!("{letter} is not a letter that this call gives"))?)
    }

    /// An attribute, as any type that an op's parameter could have for it.
    pub fn attr<V: AttrValue<'a>>(&self, name: &str) -> Result<V> {
        let index = self.names.attrs.iter().position(|&known| known == name);
        let index = index.ok_or_else(|| format!("{name} is not an attribute"))?;
        // SAFETY: the op has this attribute, and the host's value holds what its tag says.
        let value = unsafe { V::from_value(self.context.attr(index)) };
        Ok(value.ok_or_else(|| {
            format!(
                "attribute {name} is absent, or does not fit {}",
                type_name::<V>()
            )
        })?)
    }

    /// In `check`, what the op's `prepare` returned.
    pub fn state<S: Any>(&self) -> Result<&'a S> {
        // SAFETY: the invariant.
        unsafe { kernel::downcast(&self.context) }
    }

    /// In `check`, gives its shape to an output or a scratch that has a `?`. The host allocates it
    /// before the op runs, so the op takes it like any other output.
    pub fn set_shape(&self, name: &str, shape: &[usize]) -> Result<()> {
        self.set_item_shape(name, 0, shape)
    }

    /// [`Self::set_shape`] for one tensor of a list.
    pub fn set_item_shape(&self, name: &str, item: usize, shape: &[usize]) -> Result<()> {
        let output = self.index(name)?.checked_sub(self.names.inputs);
        request(
            self,
            output.ok_or_else(|| format!("{name} is not an output"))?,
            item,
            shape,
            None,
        )
        .map(drop)
    }

    fn index(&self, name: &str) -> Result<usize> {
        let index = self.names.tensors.iter().position(|&known| known == name);
        Ok(index.ok_or_else(|| format!("{name} is not an input or an output"))?)
    }

    fn is_list(&self, index: usize) -> bool {
        self.names.lists >> index & 1 != 0
    }

    /// The tensor with this name, or the first of its list.
    fn first(&self, name: &str) -> Result<&'a DLTensor> {
        let index = self.index(name)?;
        // SAFETY: the op has this tensor, and `is_list` says what it is.
        let tensor = unsafe {
            if self.is_list(index) {
                self.items(index).first().copied().flatten()
            } else {
                self.tensor(index)
            }
        };
        Ok(tensor.ok_or_else(|| {
            format!("{name} is absent; ask `has` first, and in `prepare` use only what is `const`")
        })?)
    }

    fn readable(&self, name: &str) -> Result<usize> {
        match self.index(name)? {
            index if index >= self.names.inputs => Err(format!("{name} is not an input").into()),
            index if self.stage == Stage::Check && self.names.consts >> index & 1 != 0 => {
                Err(format!("{name} is `const`, so only `prepare` can read it").into())
            }
            index => Ok(index),
        }
    }

    /// `tensor` is an input that this stage may read.
    fn view(&self, tensor: &'a DLTensor) -> Result<View<'a>> {
        // SAFETY: the host lends it for the call, and nothing is written before `run`.
        Ok(unsafe { View::from_raw(RawParts::from_dlpack(tensor, Some(self.device().kind()))?) }?)
    }
}

impl<'a> Deref for Arguments<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}
