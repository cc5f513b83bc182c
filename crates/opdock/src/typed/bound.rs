//! The handles that generated modules hold. Those modules are kept in their users' repositories,
//! so these items must stay compatible although they are hidden.
#![allow(missing_docs, reason = "used by generated code only")]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use opdock_registry::{Op, PreparedOp};
use opdock_tensor::DeviceId;

use super::TypedCall;
use super::differences::{self, BindError};
use crate::Runtime;

/// Handles on ops that have the expected signatures.
#[derive(Debug, Clone)]
pub struct Bound {
    ops: Arc<[Op]>,
    device: Option<DeviceId>,
}

impl Bound {
    /// Each entry of `ops` has the signatures of one op's kernels.
    pub fn new(runtime: &Runtime, plugin: &str, ops: &[&[&str]]) -> Result<Self, BindError> {
        let mut found = Vec::new();
        let ops = ops
            .iter()
            .filter_map(|expected| differences::find(runtime, expected, &mut found));
        let ops = ops.collect();
        if found.is_empty() {
            Ok(Self { ops, device: None })
        } else {
            Err(BindError::new(plugin, found))
        }
    }

    #[must_use]
    pub fn on(self, device: DeviceId) -> Self {
        let device = Some(device);
        Self { device, ..self }
    }

    #[inline]
    pub fn call(&self, index: usize) -> TypedCall<'_> {
        let mut call = self.ops[index].call();
        if let Some(device) = self.device {
            call.device(device);
        }
        TypedCall(call)
    }
}

/// A prepared op. `T` names the types that its `const` arguments have fixed.
pub struct Prepared<T> {
    pub(super) op: PreparedOp,
    pub(super) types: PhantomData<fn() -> T>,
}

impl<T> Prepared<T> {
    #[inline]
    pub fn call(&self) -> TypedCall<'_> {
        TypedCall(self.op.call())
    }
}

impl<T> fmt::Debug for Prepared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}
