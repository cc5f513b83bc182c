//! Runs one of the host's ops for one node.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;

use opdock_plugin::once::{self, Once};
use opdock_plugin::schema::{AttrParam, Element, TensorParam, Value};
use opdock_plugin::{
    DType, DeviceId, Error, HeldOp, HostOp, Result, Status, StreamRef, Tensor, TensorRef,
};
use smallvec::SmallVec;

use crate::custom_op::{ANY_TYPE, Types};
use crate::element_types;
use crate::plugin_ops::{BoundNode, BoundOp};
use crate::sys::{self, Api, KernelContext, KernelInfo};
use crate::value::{self, Contents};

const CPU: StreamRef<'_> = StreamRef::null(DeviceId::CPU);

pub(crate) struct Kernel<'a> {
    api: Api,
    op: &'a HostOp<'a>,
    /// The op's `const` arguments, if it has some and they are the same in every run.
    once: Option<Arguments<'a>>,
    each_run: Arguments<'a>,
    /// Whether [`value::parts`] can describe every input.
    is_direct: bool,
    outputs: SmallVec<[DType; 16]>,
    /// A bit for each output whose type is `?` and that nothing reads.
    unread: u32,
    held: Once<HeldOp<'a>, Error>,
}

struct Arguments<'a> {
    /// The node's index for each input, unless the node leaves it out.
    inputs: SmallVec<[Option<u8>; 8]>,
    attrs: Vec<(&'a str, Value)>,
}

impl<'a> Arguments<'a> {
    /// The node's arguments for which `is_wanted` holds, given whether they are `const`.
    fn of(op: &'a HostOp<'a>, node: &BoundNode, is_wanted: fn(bool) -> bool) -> Self {
        let inputs = op
            .signature()
            .inputs()
            .iter()
            .zip(&node.has_input)
            .enumerate();
        let attrs = op.signature().attrs().iter().zip(&node.attrs);
        Self {
            inputs: inputs
                .filter(|(_, (param, _))| is_wanted(param.is_const()))
                .map(|(index, (_, is_there))| is_there.then_some(index as u8))
                .collect(),
            attrs: attrs
                .filter(|(param, _)| is_wanted(param.is_const()))
                .filter_map(|(param, value)| Some((param.name(), value.clone()?)))
                .collect(),
        }
    }
}

impl<'a> Kernel<'a> {
    /// # Safety
    ///
    /// `info` must be what ONNX Runtime lends for the making of this node's kernel, and `inputs` and
    /// `outputs` the types that its custom op declares.
    pub(crate) unsafe fn new(
        api: Api,
        BoundOp { op, form, .. }: &'a BoundOp<'a>,
        node: &BoundNode,
        (inputs, outputs): &Types,
        info: *const KernelInfo,
    ) -> Result<Self> {
        let constant = |index| {
            let (mut is_constant, mut input) = (0, ptr::null());
            // SAFETY: `info` is live, and the node has this input.
            unsafe {
                api.KernelInfoGetConstantInput_tensor(info, index, &mut is_constant, &mut input)
            }?;
            Ok(if is_constant == 0 { ptr::null() } else { input })
        };
        let (signature, consts) = (op.signature(), Arguments::of(op, node, |is_const| is_const));
        let mut has_all = true;
        for &index in consts.inputs.iter().flatten() {
            has_all &= !constant(index.into())?.is_null();
        }
        let has_consts = signature.inputs().iter().any(TensorParam::is_const)
            || signature.attrs().iter().any(AttrParam::is_const);
        let prepares = has_consts && (has_all || node.consts_are_weights);
        let outputs = outputs.iter().map(|&code| element_types::dtype(code));
        let text = element_types::code(DType::Str)?;
        let this = Self {
            api,
            op,
            once: prepares.then_some(consts),
            each_run: match prepares {
                true => Arguments::of(op, node, |is_const| !is_const),
                false => Arguments::of(op, node, |_| true),
            },
            is_direct: value::has_parts(api)
                && inputs
                    .iter()
                    .all(|&(code, _)| code != text && code != ANY_TYPE),
            outputs: outputs.collect::<Result<_>>()?,
            unread: (signature.results().iter().zip(&form.declared).enumerate())
                .filter(|(_, (output, code))| {
                    output.element() == Element::Dynamic && code.is_none()
                })
                .fold(0, |all, (index, _)| all | 1 << index),
            held: Once::new(),
        };
        // The library does not count as constant an outer graph's weight, or one that is also listed as
        // an input. Those wait for the first run.
        if has_all || !prepares {
            // SAFETY: the session keeps its constants, unchanged, in CPU memory.
            unsafe { this.hold(constant) }?;
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// `context` must be what ONNX Runtime lends for a run of this kernel.
    #[inline]
    pub(crate) unsafe fn run(&self, context: *mut KernelContext) -> Result<()> {
        let api = self.api;
        // SAFETY: the context is live, and the node has this input.
        let input = |index| unsafe { value::input(self.api, context, index) };
        let op = match self.held.get() {
            Some(op) => op,
            // SAFETY: the context's inputs are in CPU memory, and unchanged during the run.
            None => unsafe { self.hold(input) }?,
        };
        let output = |index: usize, dtype, shape: &[usize]| {
            self.expect(index, dtype)?;
            // SAFETY: the context is live, and the host has checked the shape.
            Ok(
                unsafe { value::data(self.api, value::output(self.api, context, index, shape)?) }?
                    .cast(),
            )
        };
        let indices = &self.each_run.inputs[..];
        // SAFETY: the context's inputs are in CPU memory, and unchanged during the run. Each output
        // has the type and shape that the host asks for, and is this kernel's alone to write.
        unsafe {
            if self.is_direct {
                let parts =
                    |place: usize| match indices[place].map(usize::from).map(input).transpose()? {
                        Some(value) if !value.is_null() => value::parts(api, value),
                        _ => Ok(None),
                    };
                self.copy(context, op.run(CPU, indices.len(), parts, output)?)
            } else {
                lend(api, indices, input, |inputs| {
                    let parts = |place: usize| Ok(inputs[place].map(TensorRef::raw_parts));
                    self.copy(context, op.run(CPU, inputs.len(), parts, output)?)
                })
            }
        }
    }

    /// Copies the outputs whose shapes, or texts, only the op knew.
    ///
    /// # Safety
    ///
    /// As for [`Self::run`].
    #[inline(always)]
    unsafe fn copy(
        &self,
        context: *mut KernelContext,
        results: Vec<(usize, Tensor)>,
    ) -> Result<()> {
        for (index, result) in &results {
            // SAFETY: the output has the result's shape, and is this kernel's alone to write.
            unsafe {
                if self.unread >> index & 1 != 0 {
                    value::output(self.api, context, *index, &[0])?;
                    continue;
                }
                let output = value::output(self.api, context, *index, result.shape())?;
                value::fill(self.api, output, result)?;
            }
        }
        Ok(())
    }

    /// An op that was overridden while the model loaded may return another type.
    #[inline]
    fn expect(&self, index: usize, dtype: DType) -> Result<()> {
        match self.outputs[index] {
            declared if declared == dtype => Ok(()),
            declared => {
                Err(format!("the op returned {dtype} where the model has {declared}").into())
            }
        }
    }

    /// Prepares the op if it needs that, and has the host hold it, unless another thread has.
    ///
    /// # Safety
    ///
    /// As for [`lend`].
    #[cold]
    unsafe fn hold(
        &self,
        input: impl FnMut(usize) -> Result<*const sys::Value>,
    ) -> Result<&HeldOp<'a>> {
        let hold = || {
            let op = match &self.once {
                // SAFETY: the caller's promise.
                Some(consts) => &unsafe {
                    lend(self.api, &consts.inputs, input, |inputs| {
                        self.op.prepare(CPU, inputs, &consts.attrs)
                    })
                }?,
                None => self.op,
            };
            op.hold(DeviceId::CPU, &self.each_run.attrs)
        };
        self.held
            .get_or_try_init(hold)
            .map_err(|error| match error {
                once::Error::Failed(error) => error,
                _ => Error::new(Status::FAILED, error),
            })
    }
}

/// Lends `call` as a tensor what `get` gives for each index.
///
/// # Safety
///
/// Each value must be null, or else be live, in CPU memory, and unchanged until this returns.
#[inline(never)]
unsafe fn lend<R>(
    api: Api,
    indices: &[Option<u8>],
    mut get: impl FnMut(usize) -> Result<*const sys::Value>,
    call: impl FnOnce(&[Option<&TensorRef>]) -> Result<R>,
) -> Result<R> {
    let read = |index: &Option<u8>| match index.map(usize::from).map(&mut get).transpose()? {
        // SAFETY: the caller's promise.
        Some(value) if !value.is_null() => unsafe { Contents::of(api, value) }.map(Some),
        _ => Ok(None),
    };
    let contents = indices.iter().map(read).collect::<Result<Vec<_>>>()?;
    let views = contents
        .iter()
        .map(|each| each.as_ref().map(Contents::view).transpose());
    let views = views.collect::<Result<Vec<_>>>()?;
    call(&views.iter().map(Option::as_deref).collect::<Vec<_>>())
}
