//! Calling the host's ops from a plugin.
#![allow(unsafe_code, reason = "calls through the host's table")]

mod held;

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use opdock_abi::{
    DLManagedTensorVersioned, OpdockAttr, OpdockContext, OpdockHost, OpdockOpRequest,
    OpdockPreparedOp, OpdockStr, OpdockValue, read_sized,
};
use opdock_schema::{Signature, Value};
use opdock_tensor::{DeviceId, DeviceKind, StreamRef, Tensor, TensorRef};

pub use self::held::HeldOp;
use crate::error::{ask_host, collect, offered};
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

impl HostOp<'_> {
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

/// DLPack cannot tell kinds apart that it has no code for, so the host would not notice.
#[inline(always)]
fn expect_on(input: DeviceId, call: DeviceId) -> Result<()> {
    if input == DeviceId::CPU || input == call {
        return Ok(());
    }
    let message = format!("an input is on {input}, but the call runs on {call}");
    Err(Error::new(Status::INVALID_ARGUMENT, message))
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
