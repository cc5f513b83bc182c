//! Runs one of the host's ops for one node.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;

use opdock_plugin::once::{self, Once};
use opdock_plugin::schema::{AttrParam, TensorParam, Value};
use opdock_plugin::{DeviceId, Error, HostOp, Result, Status, StreamRef};

use crate::plugin_ops::BoundNode;
use crate::sys::{self, Api, KernelContext, KernelInfo};
use crate::value::{self, lend};

const CPU: StreamRef<'_> = StreamRef::null(DeviceId::CPU);

pub(crate) struct Kernel<'a> {
    api: Api,
    op: &'a HostOp<'a>,
    node: &'a BoundNode,
    /// The attributes, of which the first `const_attrs` are `const`.
    attrs: Vec<(&'a str, Value)>,
    const_attrs: usize,
    /// Whether the op has `const` arguments, and they are the same in every run.
    prepares: bool,
    prepared: Once<HostOp<'a>, Error>,
}

impl<'a> Kernel<'a> {
    /// # Safety
    ///
    /// `info` must be what ONNX Runtime lends for the making of this node's kernel.
    pub(crate) unsafe fn new(
        api: Api,
        op: &'a HostOp<'a>,
        node: &'a BoundNode,
        info: *const KernelInfo,
    ) -> Result<Self> {
        let signature = op.signature();
        let given = signature.attrs().iter().zip(&node.attrs);
        let given = given.filter_map(|(param, value)| Some((param, value.clone()?)));
        let (consts, others): (Vec<_>, Vec<_>) = given.partition(|(param, _)| param.is_const());
        let mut this = Self {
            api,
            op,
            node,
            const_attrs: consts.len(),
            attrs: consts
                .into_iter()
                .chain(others)
                .map(|(param, value)| (param.name(), value))
                .collect(),
            prepares: false,
            prepared: Once::new(),
        };
        if !signature.inputs().iter().any(TensorParam::is_const)
            && !signature.attrs().iter().any(AttrParam::is_const)
        {
            return Ok(this);
        }

        let mut has_all = true;
        let constants = this.inputs(TensorParam::is_const, |index| {
            let (mut is_constant, mut input) = (0, ptr::null());
            // SAFETY: `info` is live, and the node has this input.
            unsafe {
                api.KernelInfoGetConstantInput_tensor(info, index, &mut is_constant, &mut input)
            }?;
            has_all &= is_constant != 0;
            Ok(input)
        })?;
        // The library does not count as constant an outer graph's weight, or one that is also listed as
        // an input. Those wait for the first run.
        this.prepares = has_all || node.consts_are_weights;
        if has_all {
            // SAFETY: the session keeps its constants, unchanged, in CPU memory.
            unsafe { this.prepare(&constants) }?;
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// `context` must be what ONNX Runtime lends for a run of this kernel.
    pub(crate) unsafe fn run(&self, context: *mut KernelContext) -> Result<()> {
        let api = self.api;
        let input = |index| {
            let mut input = ptr::null();
            // SAFETY: the context is live, and the node has this input.
            unsafe { api.KernelContext_GetInput(context, index, &mut input) }?;
            Ok(input)
        };
        let (op, attrs) = match self.prepared.get() {
            _ if !self.prepares => (self.op, &self.attrs[..]),
            Some(prepared) => (prepared, &self.attrs[self.const_attrs..]),
            None => {
                let constants = self.inputs(TensorParam::is_const, input)?;
                // SAFETY: the context's inputs are in CPU memory, and unchanged during the run.
                (
                    unsafe { self.prepare(&constants) }?,
                    &self.attrs[self.const_attrs..],
                )
            }
        };
        let inputs = self.inputs(|param| !(self.prepares && param.is_const()), input)?;
        // SAFETY: the context's inputs are in CPU memory, and unchanged during the run.
        let results = unsafe { lend(api, &inputs, |inputs| op.call(CPU, inputs, attrs)) }?;

        for (index, result) in results.iter().enumerate() {
            let (shape, rank) = (result.as_dlpack().shape, result.shape().len());
            let mut output = ptr::null_mut();
            // SAFETY: the shape has that rank. The output then has it, and is this kernel's alone to write.
            unsafe {
                api.KernelContext_GetOutput(context, index, shape, rank, &mut output)?;
                if !output.is_null() {
                    value::fill(api, output, result)?;
                }
            }
        }
        Ok(())
    }

    /// The value of each input that `is_wanted`, or null where the node leaves it out.
    fn inputs(
        &self,
        is_wanted: impl Fn(&TensorParam) -> bool,
        mut get: impl FnMut(usize) -> Result<*const sys::Value>,
    ) -> Result<Vec<*const sys::Value>> {
        let all = self
            .op
            .signature()
            .inputs()
            .iter()
            .zip(&self.node.has_input)
            .enumerate();
        all.filter(|(_, (param, _))| is_wanted(param))
            .map(|(index, (_, &is_there))| {
                if is_there {
                    get(index)
                } else {
                    Ok(ptr::null())
                }
            })
            .collect()
    }

    /// Prepares the op, unless another thread has.
    ///
    /// # Safety
    ///
    /// As for [`lend`].
    unsafe fn prepare(&self, constants: &[*const sys::Value]) -> Result<&HostOp<'a>> {
        let attrs = &self.attrs[..self.const_attrs];
        // SAFETY: the caller's promise.
        let prepare = || unsafe {
            lend(self.api, constants, |inputs| {
                self.op.prepare(CPU, inputs, attrs)
            })
        };
        self.prepared
            .get_or_try_init(prepare)
            .map_err(|error| match error {
                once::Error::Failed(error) => error,
                _ => Error::new(Status::FAILED, error),
            })
    }
}
