//! Calling the host's ops from a plugin.
#![allow(unsafe_code, reason = "calls through the host's table")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use opdock_abi::{
    DLManagedTensorVersioned, DLTensor, OpdockAttr, OpdockContext, OpdockHost, OpdockOpRequest,
    OpdockPreparedOp, OpdockSink, OpdockStr, OpdockValue, borrow_slice, read_sized,
};
use opdock_schema::{MAX_TENSORS, Signature, Value};
use opdock_tensor::{DType, DeviceId, DeviceKind, RawParts, StreamRef, Tensor, TensorRef, View};

use crate::error::{ask_host, collect, guard, offered};
use crate::{Error, Result, Status};

/// The ops that the host has registered, from any plugin.
#[derive(Debug, Clone, Copy)]
pub struct HostOps<'a> {
    host: *const OpdockHost,
    context: *const OpdockContext,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: the ABI lets any thread use a host's table and context.
unsafe impl Send for HostOps<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostOps<'_> {}

impl<'a> HostOps<'a> {
    /// # Safety
    ///
    /// The host gave `host` and `context` together, and `context` is valid for `'a`.
    pub(crate) unsafe fn from_raw(host: *const OpdockHost, context: *const OpdockContext) -> Self {
        Self {
            host,
            context,
            borrow: PhantomData,
        }
    }

    /// The op's kernel for a kind of device, with its plugin loaded. The error's status is
    /// `NOT_FOUND` for an unknown op, and `UNSUPPORTED` for one without such a kernel.
    pub fn find(self, name: &str, device: DeviceKind) -> Result<HostOp<'a>> {
        let find = offered(self.table().find_op, "find_op")?;
        let (name, kind) = (OpdockStr::new(name), OpdockStr::new(device.name()));
        let (found, text) = collect(|text| {
            // SAFETY: the context is this host's, and the texts and sinks outlive the call.
            ask_host(|error| unsafe { find(self.context, name, kind, text, error) })
        });
        found?;
        let signature = Signature::parse(&text)?;
        let outputs = signature
            .results()
            .iter()
            .filter(|output| !output.is_optional())
            .count();
        Ok(HostOp {
            ops: self,
            signature,
            outputs,
            prepared: None,
        })
    }

    fn table(self) -> OpdockHost {
        // SAFETY: a host's table lasts as long as the process.
        unsafe { read_sized(self.host) }
    }
}

/// One of the host's ops.
#[derive(Debug, Clone)]
pub struct HostOp<'a> {
    ops: HostOps<'a>,
    signature: Signature,
    outputs: usize,
    prepared: Option<Arc<Prepared>>,
}

/// What the host's `prepare_op` or `hold_op` stored.
#[derive(Debug)]
struct Prepared(
    *mut OpdockPreparedOp,
    unsafe extern "C" fn(*mut OpdockPreparedOp),
);

// SAFETY: the ABI lets any number of threads call a prepared op, and any thread release it.
unsafe impl Send for Prepared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Prepared {}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: it is the same host's `release_op`, and every call has borrowed `self`.
        unsafe { (self.1)(self.0) };
    }
}

impl<'a> HostOp<'a> {
    /// The signature of its kernel.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Has each call return the first `count` outputs. At first that is the required ones.
    #[must_use]
    pub fn with_outputs(self, count: usize) -> Self {
        Self {
            outputs: count,
            ..self
        }
    }

    /// Has the kernel prepare its state from the `const` inputs and attributes, which are all that
    /// this takes. Calls of the result then leave those out, and run on the same device.
    pub fn prepare(
        &self,
        stream: StreamRef<'_>,
        inputs: &[Option<&TensorRef>],
        attrs: &[(&str, Value)],
    ) -> Result<Self> {
        let table = self.ops.table();
        let (prepare, release) = (
            offered(table.prepare_op, "prepare_op")?,
            offered(table.release_op, "release_op")?,
        );
        let mut prepared = ptr::null_mut();
        self.request(stream, inputs, attrs, |request| {
            // SAFETY: the context is this host's, and all that the request points at outlives the call.
            ask_host(|error| unsafe { prepare(self.ops.context, &request, &mut prepared, error) })
        })?;
        Ok(Self {
            prepared: Some(Arc::new(Prepared(prepared, release))),
            ..self.clone()
        })
    }

    /// Fixes the device and the attributes for many calls, which then look up and convert nothing.
    /// The result keeps its kernel, even if another overrides it later.
    pub fn hold(&self, device: DeviceId, attrs: &[(&str, Value)]) -> Result<HeldOp<'a>> {
        let table = self.ops.table();
        let (Some(hold), Some(run), Some(release)) =
            (table.hold_op, table.run_op, table.release_op)
        else {
            let attrs = attrs
                .iter()
                .map(|(name, value)| ((*name).to_owned(), value.clone()));
            return Ok(HeldOp(
                device,
                Holder::Plugin(self.clone(), attrs.collect()),
            ));
        };
        let (mut held, output_count) = (ptr::null_mut(), self.outputs);
        self.request(StreamRef::null(device), &[], attrs, |request| {
            let request = OpdockOpRequest {
                output_count,
                ..request
            };
            // SAFETY: as in `prepare`.
            ask_host(|error| unsafe { hold(self.ops.context, &request, &mut held, error) })
        })?;
        Ok(HeldOp(
            device,
            Holder::Host(Prepared(held, release), run, output_count),
        ))
    }

    /// Calls it on the stream's device, with the host's checks, and returns its outputs. Inputs go
    /// in order, with `None` for an absent one. An op that changes an input in place is refused,
    /// and so is one that has a list.
    pub fn call(
        &self,
        stream: StreamRef<'_>,
        inputs: &[Option<&TensorRef>],
        attrs: &[(&str, Value)],
    ) -> Result<Vec<Tensor>> {
        let call = offered(self.ops.table().call_op, "call_op")?;
        // One too many is as wrong as any more, and the host says so.
        let mut outputs =
            vec![ptr::null_mut(); self.outputs.min(self.signature.outputs().len() + 1)];
        self.request(stream, inputs, attrs, |request| {
            let request = OpdockOpRequest {
                outputs: outputs.as_mut_ptr(),
                output_count: outputs.len(),
                ..request
            };
            // SAFETY: as in `prepare`.
            ask_host(|error| unsafe { call(self.ops.context, &request, error) })
        })?;
        // SAFETY: on success the host gave us each output to own.
        let made = unsafe { adopt(&outputs, stream.device()) }?;
        if made.len() < outputs.len() {
            return Err("the host left an output null".into());
        }
        Ok(made.into_iter().map(|(_, output)| output).collect())
    }

    /// Lends `send` a request that has these arguments and no outputs.
    fn request(
        &self,
        stream: StreamRef<'_>,
        inputs: &[Option<&TensorRef>],
        attrs: &[(&str, Value)],
        send: impl FnOnce(OpdockOpRequest) -> Result<()>,
    ) -> Result<()> {
        let device = stream.device();
        let kind = device.kind();
        let raw = |input: &Option<&TensorRef>| {
            input.map_or(Ok(ptr::null()), |input| {
                expect_on(input.device(), device).map(|()| ptr::from_ref(input.as_dlpack()))
            })
        };
        let inputs = inputs.iter().map(raw).collect::<Result<Vec<_>>>()?;
        let mut lists = Vec::new();
        let attrs = attrs.iter().map(|(name, value)| {
            Ok(OpdockAttr {
                name: OpdockStr::new(name),
                value: lend(value, &mut lists)?,
            })
        });
        let attrs = attrs.collect::<Result<Vec<_>>>()?;
        send(OpdockOpRequest {
            op: OpdockStr::new(self.signature.name()),
            device: OpdockStr::new(kind.name()),
            ordinal: device.ordinal(),
            stream: stream.as_raw(),
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            attrs: attrs.as_ptr(),
            attr_count: attrs.len(),
            prepared: self
                .prepared
                .as_ref()
                .map_or(ptr::null(), |prepared| prepared.0),
            ..OpdockOpRequest::EMPTY
        })
    }
}

/// One of the host's ops with its device and attributes, from [`HostOp::hold`].
#[derive(Debug)]
pub struct HeldOp<'a>(DeviceId, Holder<'a>);

#[derive(Debug)]
enum Holder<'a> {
    /// With the number of outputs, which the host has checked.
    Host(Prepared, RunOp, usize),
    /// For a host that has no `hold_op`.
    Plugin(HostOp<'a>, Vec<(String, Value)>),
}

type RunOp = unsafe extern "C" fn(
    *const OpdockPreparedOp,
    *mut c_void,
    *const *const DLTensor,
    usize,
    *mut *mut DLManagedTensorVersioned,
    Option<unsafe extern "C" fn(*mut c_void, usize, *mut DLTensor, OpdockSink) -> Status>,
    *mut c_void,
    OpdockSink,
) -> Status;

impl HeldOp<'_> {
    /// [`HostOp::call`] on another library's memory, for an engine that runs ops as nodes.
    ///
    /// `input` describes each of `count` inputs. `lend` gets an output's index, type and shape, and
    /// gives the memory for it. The outputs that it is not asked about are returned, each with its
    /// index: those that have a `?`, hold `str` or are off the CPU, and in a host of ABI 1.0 all.
    ///
    /// # Safety
    ///
    /// Until this returns, each input must meet the terms of [`View::from_raw`], and the memory for each
    /// output must be large enough and used by nothing else. That need not be initialised.
    #[inline(always)]
    pub unsafe fn run<'i, F>(
        &self,
        stream: StreamRef<'_>,
        count: usize,
        mut input: impl FnMut(usize) -> Result<Option<RawParts<'i>>>,
        mut lend: F,
    ) -> Result<Vec<(usize, Tensor)>>
    where
        F: FnMut(usize, DType, &[usize]) -> Result<*mut c_void>,
    {
        let device = self.0;
        if stream.device() != device || count > MAX_TENSORS {
            return Err(unfit(device));
        }
        let (held, run, wanted) = match &self.1 {
            Holder::Host(held, run, wanted) => (held.0, run, *wanted),
            // SAFETY: the caller's promise.
            Holder::Plugin(op, attrs) => {
                return unsafe { call_unheld(op, stream, (0..count).map(input), attrs) };
            }
        };
        let mut described = [MaybeUninit::<DLTensor>::uninit(); MAX_TENSORS];
        let mut inputs = [MaybeUninit::<*const DLTensor>::uninit(); MAX_TENSORS];
        for ((index, room), raw) in (0..count).zip(&mut described).zip(&mut inputs) {
            raw.write(match input(index)? {
                Some(parts) => room.write(describe(parts, device)?),
                None => ptr::null(),
            });
        }
        let mut outputs = [MaybeUninit::<*mut DLManagedTensorVersioned>::uninit(); MAX_TENSORS];
        // SAFETY: it is the `run_op` of the host that stored `held`, `data` is an `F`, and all outlives
        // the call. On success the host has written each output, and given it to us to own.
        unsafe {
            let (stream, inputs, data) = (
                stream.as_raw(),
                inputs.as_ptr().cast(),
                (&raw mut lend).cast(),
            );
            let (room, lend) = (outputs.as_mut_ptr().cast(), lend_with::<F>);
            ask_host(|error| run(held, stream, inputs, count, room, Some(lend), data, error))?;
            match outputs[..wanted].assume_init_ref() {
                outputs if outputs.iter().all(|output| output.is_null()) => Ok(Vec::new()),
                outputs => adopt(outputs, self.0),
            }
        }
    }
}

/// # Safety
///
/// Each input must meet the terms of [`View::from_raw`].
#[cold]
unsafe fn call_unheld<'i>(
    op: &HostOp<'_>,
    stream: StreamRef<'_>,
    inputs: impl Iterator<Item = Result<Option<RawParts<'i>>>>,
    attrs: &[(String, Value)],
) -> Result<Vec<(usize, Tensor)>> {
    // SAFETY: the caller's promise.
    let views = inputs.map(|input| {
        Ok(input?
            .map(|parts| unsafe { View::from_raw(parts) })
            .transpose()?)
    });
    let views = views.collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = views.iter().map(Option::as_deref).collect();
    let attrs = attrs.iter().map(|(name, value)| (&**name, value.clone()));
    let outputs = op.call(stream, &inputs, &attrs.collect::<Vec<_>>())?;
    Ok(outputs.into_iter().enumerate().collect())
}

/// An input of a call on `device`, as the ABI passes it. The host checks the rest.
#[inline(always)]
fn describe(parts: RawParts<'_>, device: DeviceId) -> Result<DLTensor> {
    expect_on(parts.device, device)?;
    let strides = match parts.strides {
        Some(strides) if strides.len() != parts.shape.len() => {
            return Err("an input does not have a stride for each axis".into());
        }
        strides => strides.map_or(ptr::null(), <[i64]>::as_ptr),
    };
    Ok(DLTensor {
        data: parts.data,
        device: parts.device.to_dlpack(),
        ndim: i32::try_from(parts.shape.len()).unwrap_or(i32::MAX),
        dtype: parts.dtype.to_dlpack(),
        shape: parts.shape.as_ptr().cast_mut().cast(),
        strides: strides.cast_mut(),
        byte_offset: parts.byte_offset as u64,
    })
}

/// The `lend` of `OpdockHost::run_op`, whose `data` is an `F`.
unsafe extern "C" fn lend_with<F>(
    data: *mut c_void,
    index: usize,
    output: *mut DLTensor,
    error: OpdockSink,
) -> Status
where
    F: FnMut(usize, DType, &[usize]) -> Result<*mut c_void>,
{
    // SAFETY: `HeldOp::run` lends the `F`, and the host lends a valid description and its sink. A
    // `usize` has the layout of an `i64`.
    unsafe {
        guard(error, || {
            let (lend, output) = (&mut *data.cast::<F>(), &mut *output);
            let dtype = DType::from_dlpack(output.dtype).ok_or("the output's type is unknown")?;
            output.data = lend(
                index,
                dtype,
                borrow_slice(output.shape.cast(), output.ndim as usize),
            )?;
            Ok(())
        })
    }
}

/// DLPack cannot tell kinds apart that it has no code for, so the host would not notice.
#[inline(always)]
fn expect_on(input: DeviceId, call: DeviceId) -> Result<()> {
    if input == DeviceId::CPU || input == call {
        return Ok(());
    }
    let message = format!("an input is on {input}, but the call runs on {call}");
    Err(Error::new(Status::INVALID_ARGUMENT, message))
}

#[cold]
fn unfit(device: DeviceId) -> Error {
    let message = format!("it takes a stream of {device}, and at most {MAX_TENSORS} inputs");
    Error::new(Status::INVALID_ARGUMENT, message)
}

/// Takes over the outputs that are not null, each with its index.
///
/// # Safety
///
/// Each must be null, or a tensor that the caller owns.
unsafe fn adopt(
    outputs: &[*mut DLManagedTensorVersioned],
    device: DeviceId,
) -> Result<Vec<(usize, Tensor)>> {
    let all = outputs.iter().enumerate().filter_map(|(index, &output)| {
        // SAFETY: the caller's promise.
        let tensor = unsafe { Tensor::from_dlpack(NonNull::new(output)?, Some(device.kind())) };
        Some(tensor.map(|tensor| (index, tensor)).map_err(Error::from))
    });
    // Every output is adopted before any error returns, so that none leaks.
    all.collect::<Vec<_>>().into_iter().collect()
}

/// Points at `value`. The items of a list of strings are kept in `lists`.
fn lend(value: &Value, lists: &mut Vec<Vec<OpdockStr>>) -> Result<OpdockValue> {
    Ok(match value {
        Value::Int(value) => OpdockValue::int(*value),
        Value::Float(value) => OpdockValue::float(*value),
        Value::Bool(value) => OpdockValue::bool(*value),
        Value::String(text) => OpdockValue::string(text),
        Value::Ints(items) => OpdockValue::ints(items),
        Value::Floats(items) => OpdockValue::floats(items),
        Value::Bools(items) => OpdockValue::bools(items),
        Value::Bytes(items) => OpdockValue::bytes(items),
        Value::Strings(items) => {
            let items: Vec<_> = items.iter().map(|text| OpdockStr::new(text)).collect();
            let lent = OpdockValue::strings(&items);
            lists.push(items);
            lent
        }
        _ => {
            return Err(Error::new(
                Status::UNSUPPORTED,
                format_args!("cannot pass a {}", value.ty()),
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the first input's length and the first attribute.
    unsafe extern "C" fn call_op(
        _: *const OpdockContext,
        request: *const OpdockOpRequest,
        _: OpdockSink,
    ) -> Status {
        // SAFETY: the test sends one input and one integer, with room for one output.
        unsafe {
            let request = &*request;
            let seen = vec![
                *(**request.inputs).shape,
                (*request.attrs).value.value.integer,
            ];
            *request.outputs = Tensor::new(seen, &[2]).unwrap().into_dlpack().as_ptr();
        }
        Status::OK
    }

    #[test]
    fn a_host_that_cannot_hold_an_op_gets_its_attributes_each_time_and_allocates() {
        let host = OpdockHost {
            size: std::mem::offset_of!(OpdockHost, request_output),
            call_op: Some(call_op),
            ..OpdockHost::EMPTY
        };
        let op = HostOp {
            // SAFETY: this host reads no context.
            ops: unsafe { HostOps::from_raw(&host, ptr::null()) },
            signature: "a::b(x: u8[n], *, c: int) -> (y: i64[2])".parse().unwrap(),
            outputs: 1,
            prepared: None,
        };
        let held = op.hold(DeviceId::CPU, &[("c", Value::Int(7))]).unwrap();
        let (stream, x) = (
            StreamRef::null(DeviceId::CPU),
            View::new(&[0u8; 3], &[3]).unwrap(),
        );
        let lend = |_, _, _: &[usize]| Err("it is not asked".into());
        // SAFETY: the input is borrowed, and nothing is lent.
        let outputs = unsafe { held.run(stream, 1, |_| Ok(Some(x.raw_parts())), lend) }.unwrap();
        assert_eq!(
            (outputs[0].0, outputs[0].1.to_vec::<i64>().unwrap()),
            (0, vec![3, 7])
        );
    }
}
