//! The calls that generated modules make. Those modules are kept in their users' repositories, so
//! these items must stay compatible although they are hidden.
#![allow(missing_docs, reason = "used by generated code only")]

use std::iter::{self, Peekable};
use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, vec};

use opdock_registry::{Attr, Call};
use opdock_schema::AttrParam;
use opdock_tensor::Tensor;

use super::{CallError, Prepared, RefOf, Scalar, TensorOf, ViewMutOf};

/// A wrapper gives every argument, but a kernel of an earlier version of the op lacks the last ones.
/// So those that the caller has not used are left out of the call.
#[derive(Debug)]
#[must_use]
pub struct TypedCall<'a> {
    call: Call<'a>,
    /// The attributes that some kernels lack.
    recent: &'a Arc<[AttrParam]>,
    /// The absent tensors since the last that was given. They count only if another follows.
    absent_inputs: usize,
    absent_outputs: usize,
}

impl<'a> TypedCall<'a> {
    #[inline]
    pub(super) fn new(call: Call<'a>, recent: &'a Arc<[AttrParam]>) -> Self {
        Self {
            call,
            recent,
            absent_inputs: 0,
            absent_outputs: 0,
        }
    }

    #[inline]
    pub fn input<T>(&mut self, tensor: &'a RefOf<T>) -> &mut Self {
        self.optional_input(Some(tensor))
    }

    #[inline]
    pub fn optional_input<T>(&mut self, tensor: Option<&'a RefOf<T>>) -> &mut Self {
        self.next_input(tensor, |call, tensor| call.input(tensor))
    }

    #[inline]
    pub fn input_mut<T>(&mut self, tensor: &'a mut ViewMutOf<'_, T>) -> &mut Self {
        self.optional_input_mut(Some(tensor))
    }

    #[inline]
    pub fn optional_input_mut<T>(&mut self, tensor: Option<&'a mut ViewMutOf<'_, T>>) -> &mut Self {
        self.next_input(tensor.map(ViewMutOf::untyped_mut), Call::input_mut)
    }

    pub fn input_list<T>(&mut self, list: &[&'a RefOf<T>]) -> &mut Self {
        let items = (!list.is_empty()).then(|| list.iter().map(|&tensor| &**tensor));
        self.next_input(items, Call::input_list)
    }

    pub fn input_mut_list<T>(&mut self, list: &'a mut [ViewMutOf<'_, T>]) -> &mut Self {
        let items = (!list.is_empty()).then(|| list.iter_mut().map(ViewMutOf::untyped_mut));
        self.next_input(items, Call::input_list_mut)
    }

    #[inline]
    pub fn output<T>(&mut self, tensor: &'a mut ViewMutOf<'_, T>) -> &mut Self {
        self.optional_output(Some(tensor))
    }

    #[inline]
    pub fn optional_output<T>(&mut self, tensor: Option<&'a mut ViewMutOf<'_, T>>) -> &mut Self {
        self.next_output(tensor.map(ViewMutOf::untyped_mut), Call::output)
    }

    pub fn output_list<T>(&mut self, list: &'a mut [ViewMutOf<'_, T>]) -> &mut Self {
        let items = (!list.is_empty()).then(|| list.iter_mut().map(ViewMutOf::untyped_mut));
        self.next_output(items, Call::output_list)
    }

    #[inline]
    pub fn want(&mut self, output: &'a str, is_wanted: bool) -> &mut Self {
        if is_wanted {
            self.call.want(output);
        }
        self
    }

    #[inline]
    pub fn attr(&mut self, name: &'a str, value: impl Into<Attr<'a>>) -> &mut Self {
        let value = value.into();
        let is_unused =
            |attr: &AttrParam| attr.name() == name && attr.default().map(Attr::from) == Some(value);
        if !self.recent.iter().any(is_unused) {
            self.call.attr(name, value);
        }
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
        let made = self.call.run_indexed()?.into_iter().peekable();
        Ok(Outputs { made, taken: 0 })
    }

    #[inline]
    pub fn run_into(&mut self) -> Result<Vec<Vec<usize>>, CallError> {
        self.call.run_into()
    }

    pub fn prepare<T>(&mut self) -> Result<Prepared<T>, CallError> {
        Ok(Prepared {
            op: self.call.prepare()?,
            recent: Arc::clone(self.recent),
            types: PhantomData,
        })
    }

    #[inline]
    fn next_input<A>(
        &mut self,
        argument: Option<A>,
        give: impl for<'c> FnOnce(&'c mut Call<'a>, A) -> &'c mut Call<'a>,
    ) -> &mut Self {
        match argument {
            Some(argument) => {
                for _ in 0..mem::take(&mut self.absent_inputs) {
                    self.call.optional_input(None);
                }
                give(&mut self.call, argument);
            }
            None => self.absent_inputs += 1,
        }
        self
    }

    #[inline]
    fn next_output<A>(
        &mut self,
        argument: Option<A>,
        give: impl for<'c> FnOnce(&'c mut Call<'a>, A) -> &'c mut Call<'a>,
    ) -> &mut Self {
        match argument {
            Some(argument) => {
                for _ in 0..mem::take(&mut self.absent_outputs) {
                    self.call.skip_output();
                }
                give(&mut self.call, argument);
            }
            None => self.absent_outputs += 1,
        }
        self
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

    #[inline]
    fn next_output<T: Scalar>(&mut self) -> impl Iterator<Item = TensorOf<T>> {
        let output = self.taken;
        self.taken += 1;
        iter::from_fn(move || self.made.next_if(|(index, _)| *index == output))
            .map(|(_, tensor)| tensor.try_into().expect(CHECKED))
    }
}

const CHECKED: &str = "binding checked the op's outputs";

pub fn owned_strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
