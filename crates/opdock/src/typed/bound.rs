//! What generated modules call. They are kept in their users' repositories, so these items must
//! stay compatible although they are hidden.
#![allow(missing_docs, reason = "used by generated code only")]

use std::sync::Arc;

use opdock_registry::{Attr, Call, Op};
use opdock_tensor::Tensor;

use super::differences::{self, BindError};
use super::{CallError, RefOf, Scalar, TensorOf, ViewMutOf};
use crate::Runtime;

/// Handles on ops that have the expected signatures.
#[derive(Debug, Clone)]
pub struct Bound(Arc<[Op]>);

impl Bound {
    /// Each entry of `ops` has the signatures of one op's kernels.
    pub fn new(runtime: &Runtime, plugin: &str, ops: &[&[&str]]) -> Result<Self, BindError> {
        let mut found = Vec::new();
        let ops = ops
            .iter()
            .filter_map(|expected| differences::find(runtime, expected, &mut found));
        let ops = ops.collect();
        if found.is_empty() {
            Ok(Self(ops))
        } else {
            Err(BindError::new(plugin, found))
        }
    }

    #[inline]
    pub fn call(&self, index: usize) -> TypedCall<'_> {
        TypedCall(self.0[index].call())
    }
}

#[derive(Debug)]
#[must_use]
pub struct TypedCall<'a>(Call<'a>);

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
        self.0.input_mut(tensor.untyped_mut());
        self
    }

    #[inline]
    pub fn optional_input_mut<T>(&mut self, tensor: Option<&'a mut ViewMutOf<'_, T>>) -> &mut Self {
        match tensor {
            Some(tensor) => self.input_mut(tensor),
            None => self.optional_input::<T>(None),
        }
    }

    #[inline]
    pub fn attr(&mut self, name: &'a str, value: impl Into<Attr<'a>>) -> &mut Self {
        self.0.attr(name, value);
        self
    }

    #[inline]
    pub fn run(&mut self) -> Result<Outputs, CallError> {
        self.0.run().map(|outputs| Outputs(outputs.into_iter()))
    }
}

#[derive(Debug)]
pub struct Outputs(std::vec::IntoIter<Tensor>);

impl Outputs {
    #[inline]
    pub fn take<T: Scalar>(&mut self) -> TensorOf<T> {
        let output = self.0.next().and_then(|output| output.try_into().ok());
        output.expect("binding checked the op's outputs")
    }
}

pub fn owned_strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
