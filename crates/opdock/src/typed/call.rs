//! The calls that generated modules make. Those modules are kept in their users' repositories, so
//! these items must stay compatible although they are hidden.
#![allow(missing_docs, reason = "used by generated code only")]

use std::iter::{self, Peekable};
use std::marker::PhantomData;
use std::vec;

use opdock_registry::{Attr, Call};
use opdock_tensor::{Tensor, TensorRef, ViewMut};

use super::{CallError, Prepared, RefOf, Scalar, TensorOf, ViewMutOf};

#[derive(Debug)]
#[must_use]
pub struct TypedCall<'a>(pub(super) Call<'a>);

impl<'a> TypedCall<'a> {
    #[inline]
    pub fn input<T>(&mut self, tensor: &'a RefOf<T>) -> &mut Self {
        self.optional_input(Some(tensor))
    }

    #[inline]
    pub fn optional_input<T>(&mut self, tensor: Option<&'a RefOf<T>>) -> &mut Self {
        self.0.optional_input(tensor.map(|tensor| &**tensor));
        self
    }

    #[inline]
    pub fn input_mut<T>(&mut self, tensor: &'a mut ViewMutOf<'_, T>) -> &mut Self {
        self.optional_input_mut(Some(tensor))
    }

    #[inline]
    pub fn optional_input_mut<T>(&mut self, tensor: Option<&'a mut ViewMutOf<'_, T>>) -> &mut Self {
        match tensor {
            Some(tensor) => self.0.input_mut(tensor.untyped_mut()),
            None => self.0.optional_input(None),
        };
        self
    }

    pub fn input_list<T>(&mut self, list: &[&'a RefOf<T>]) -> &mut Self {
        self.0.input_list(list.iter().map(|&tensor| &**tensor));
        self
    }

    pub fn input_mut_list<T>(&mut self, list: &'a mut [ViewMutOf<'_, T>]) -> &mut Self {
        self.0
            .input_list_mut(list.iter_mut().map(ViewMutOf::untyped_mut));
        self
    }

    pub fn input_untyped(&mut self, tensor: impl Into<Option<&'a TensorRef>>) -> &mut Self {
        self.0.optional_input(tensor.into());
        self
    }

    pub fn input_mut_untyped<'v: 'a>(
        &mut self,
        tensor: impl Into<Option<&'a mut ViewMut<'v>>>,
    ) -> &mut Self {
        match tensor.into() {
            Some(tensor) => self.0.input_mut(tensor),
            None => self.0.optional_input(None),
        };
        self
    }

    pub fn input_list_untyped(&mut self, list: &[&'a TensorRef]) -> &mut Self {
        self.0.input_list(list.iter().copied());
        self
    }

    pub fn input_mut_list_untyped(&mut self, list: &'a mut [ViewMut<'_>]) -> &mut Self {
        self.0.input_list_mut(list);
        self
    }

    #[inline]
    pub fn output<T>(&mut self, tensor: &'a mut ViewMutOf<'_, T>) -> &mut Self {
        self.optional_output(Some(tensor))
    }

    #[inline]
    pub fn optional_output<T>(&mut self, tensor: Option<&'a mut ViewMutOf<'_, T>>) -> &mut Self {
        match tensor {
            Some(tensor) => self.0.output(tensor.untyped_mut()),
            None => self.0.skip_output(),
        };
        self
    }

    pub fn output_list<T>(&mut self, list: &'a mut [ViewMutOf<'_, T>]) -> &mut Self {
        self.0
            .output_list(list.iter_mut().map(ViewMutOf::untyped_mut));
        self
    }

    #[inline]
    pub fn want(&mut self, output: &'a str, is_wanted: bool) -> &mut Self {
        if is_wanted {
            self.0.want(output);
        }
        self
    }

    #[inline]
    pub fn attr(&mut self, name: &'a str, value: impl Into<Attr<'a>>) -> &mut Self {
        self.0.attr(name, value);
        self
    }

    #[inline]
    pub fn optional_attr(
        &mut self,
        name: &'a str,
        value: Option<impl Into<Attr<'a>>>,
    ) -> &mut Self {
        match value {
            Some(value) => self.attr(name, value),
            None => self,
        }
    }

    #[inline]
    pub fn run(&mut self) -> Result<Outputs, CallError> {
        let made = self.0.run_indexed()?.into_iter().peekable();
        Ok(Outputs { made, taken: 0 })
    }

    #[inline]
    pub fn run_into(&mut self) -> Result<Vec<Vec<usize>>, CallError> {
        self.0.run_into()
    }

    pub fn prepare<T>(&mut self) -> Result<Prepared<T>, CallError> {
        Ok(Prepared {
            op: self.0.prepare()?,
            types: PhantomData,
        })
    }
}

/// A call's tensors. A wrapper takes each output once, in the signature's order.
#[derive(Debug)]
pub struct Outputs {
    made: Peekable<vec::IntoIter<(usize, Tensor)>>,
    taken: usize,
}

impl Outputs {
    #[inline]
    pub fn take<T: Scalar>(&mut self) -> TensorOf<T> {
        self.take_optional().expect(CHECKED)
    }

    #[inline]
    pub fn take_optional<T: Scalar>(&mut self) -> Option<TensorOf<T>> {
        self.next_output().next()
    }

    pub fn take_list<T: Scalar>(&mut self) -> Vec<TensorOf<T>> {
        self.next_output().collect()
    }

    pub fn take_untyped(&mut self) -> Tensor {
        self.take_optional_untyped().expect(CHECKED)
    }

    pub fn take_optional_untyped(&mut self) -> Option<Tensor> {
        self.next_untyped().next()
    }

    pub fn take_list_untyped(&mut self) -> Vec<Tensor> {
        self.next_untyped().collect()
    }

    #[inline]
    fn next_output<T: Scalar>(&mut self) -> impl Iterator<Item = TensorOf<T>> {
        self.next_untyped()
            .map(|tensor| tensor.try_into().expect(CHECKED))
    }

    #[inline]
    fn next_untyped(&mut self) -> impl Iterator<Item = Tensor> {
        let output = self.taken;
        self.taken += 1;
        iter::from_fn(move || self.made.next_if(|(index, _)| *index == output))
            .map(|(_, tensor)| tensor)
    }
}

const CHECKED: &str = "binding checked the op's outputs";

pub fn owned_strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
