//! Lets a plugin find and call the registry's ops.
#![allow(unsafe_code, reason = "functions that plugins call")]

use opdock_abi::{
    DLTensor, OpdockContext, OpdockOpRequest, OpdockPayload, OpdockPreparedOp, OpdockSink,
    OpdockStatus, OpdockStr, OpdockValue, OpdockValueType, borrow_slice, read_sized,
};
use opdock_registry::{Call, Error, PreparedOp, Registry};
use opdock_schema::{MAX_ATTRS, MAX_TENSORS, TensorParam, Value};
use opdock_tensor::{DeviceId, DeviceKind, RawParts, StreamRef, View};

use crate::Failure;
use crate::failure::{answer, invalid, utf8};

/// `OpdockHost::find_op`.
pub(crate) unsafe extern "C" fn find_op(
    context: *const OpdockContext,
    op: OpdockStr,
    device: OpdockStr,
    signature: OpdockSink,
    error: OpdockSink,
) -> OpdockStatus {
    let body = || {
        // SAFETY: the plugin passes a live context, and lends both texts.
        let (registry, name, kind) = unsafe { (registry(context)?, utf8(op)?, kind(device)?) };
        let op = registry.op(name).map_err(refused)?;
        op.load(kind).map_err(refused)?;
        let text = op.kernel(kind).map_err(refused)?.signature().to_string();
        // SAFETY: the plugin's sink, during this call.
        unsafe { signature.append(&text) };
        Ok(())
    };
    // SAFETY: `error` is the plugin's sink.
    unsafe { answer(error, body) }
}

/// `OpdockHost::call_op`.
pub(crate) unsafe extern "C" fn call_op(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    error: OpdockSink,
) -> OpdockStatus {
    let run = |call: &mut Call<'_>, request: &OpdockOpRequest| {
        let tensors = call.run().map_err(refused)?;
        assert_eq!(
            tensors.len(),
            request.output_count,
            "`serve` asked for that many"
        );
        for (index, tensor) in tensors.into_iter().enumerate() {
            let tensor = tensor.into_dlpack().as_ptr();
            // SAFETY: `outputs` has room for `output_count` pointers, and `index` is below that.
            unsafe { request.outputs.add(index).write(tensor) };
        }
        Ok(())
    };
    // SAFETY: the plugin passes a live context, a request as the ABI describes it, and its sink.
    unsafe { answer(error, || serve(context, request, true, run)) }
}

/// `OpdockHost::prepare_op`.
pub(crate) unsafe extern "C" fn prepare_op(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    prepared: *mut *mut OpdockPreparedOp,
    error: OpdockSink,
) -> OpdockStatus {
    let prepare = |call: &mut Call<'_>, _: &OpdockOpRequest| {
        if prepared.is_null() {
            return Err(invalid("there is nowhere to store the prepared op"));
        }
        let op = Box::new(call.prepare().map_err(refused)?);
        // SAFETY: `prepared` is not null, and the plugin passed it to receive the op.
        unsafe { prepared.write(Box::into_raw(op).cast()) };
        Ok(())
    };
    // SAFETY: as in `call_op`.
    unsafe { answer(error, || serve(context, request, false, prepare)) }
}

/// `OpdockHost::release_op`.
pub(crate) unsafe extern "C" fn release_op(prepared: *mut OpdockPreparedOp) {
    if !prepared.is_null() {
        // SAFETY: `prepare_op` boxed it, and the plugin gives it up.
        let prepared = unsafe { Box::from_raw(prepared.cast::<PreparedOp>()) };
        if let Err(message) = opdock_once::catch_panic(|| drop(prepared)) {
            tracing::warn!("a kernel's state panicked as it was dropped: {message}");
        }
    }
}

/// Builds a call from `request` and passes it to `finish`. Outputs are asked for only if it `runs`.
///
/// # Safety
///
/// Both pointers must be null or as the ABI describes them, for the length of this call.
unsafe fn serve(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    runs: bool,
    finish: impl FnOnce(&mut Call<'_>, &OpdockOpRequest) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if request.is_null() {
        return Err(invalid("the request is null"));
    }
    // SAFETY: the caller guarantees both pointers, and `request` is not null.
    let (registry, request) = unsafe { (registry(context)?, read_sized(request)) };
    if request.input_count > MAX_TENSORS || request.attr_count > MAX_ATTRS {
        return Err(invalid(
            "the request has more inputs or attributes than any op",
        ));
    }
    // SAFETY: the caller guarantees the request's texts and arrays.
    let (name, kind, inputs, attrs) = unsafe {
        let inputs = borrow_slice(request.inputs, request.input_count);
        (
            utf8(request.op)?,
            kind(request.device)?,
            inputs,
            borrow_slice(request.attrs, request.attr_count),
        )
    };
    // SAFETY: it is null or what `prepare_op` stored, which the plugin has not released.
    let prepared = unsafe { request.prepared.cast::<PreparedOp>().as_ref() };
    let op = match prepared {
        Some(prepared) => prepared.op().clone(),
        None => registry.op(name).map_err(refused)?,
    };
    let results = op.kernel(kind).map_err(refused)?.signature().results();
    let has_room = |(wanted, rest): &(&[TensorParam], &[TensorParam])| {
        rest.iter().all(TensorParam::is_optional)
            && (wanted.is_empty() || !request.outputs.is_null())
    };
    let wanted = match results
        .split_at_checked(request.output_count)
        .filter(has_room)
    {
        _ if !runs => &[],
        Some((wanted, _)) if wanted.iter().all(|output| output.list_len().is_none()) => wanted,
        Some(_) => {
            return Err(Failure::new(
                OpdockStatus::UNSUPPORTED,
                format_args!("{name} returns a list, which a request cannot take"),
            ));
        }
        None => {
            let outputs = results.len();
            return Err(invalid(format_args!(
                "{name} has {outputs} outputs, and the request has no room for exactly those"
            )));
        }
    };
    // SAFETY: each is null or a tensor that the plugin lends.
    let inputs = inputs
        .iter()
        .map(|&input| unsafe { view(input, kind) })
        .collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the plugin lends each name and value.
    let attrs = attrs
        .iter()
        .filter(|attr| attr.value.tag != OpdockValueType::ABSENT)
        .map(|attr| unsafe { Ok((utf8(attr.name)?, owned(&attr.value)?)) });
    let attrs = attrs.collect::<Result<Vec<_>, Failure>>()?;

    let device = DeviceId::new(kind, request.ordinal);
    let mut call = prepared.map_or_else(|| op.call(), PreparedOp::call);
    call.device(device);
    if !request.stream.is_null() {
        // SAFETY: the plugin lends a stream of this device.
        call.stream(unsafe { StreamRef::from_raw(device, request.stream) });
    }
    for input in &inputs {
        call.optional_input(input.as_deref());
    }
    for (name, value) in &attrs {
        call.attr(name, value);
    }
    for output in wanted.iter().filter(|output| output.is_optional()) {
        call.want(output.name());
    }
    finish(&mut call, &request)
}

/// # Safety
///
/// `context` must be null, or come from [`context`](crate::host_table::context) and be valid for
/// `'a`.
unsafe fn registry<'a>(context: *const OpdockContext) -> Result<&'a Registry, Failure> {
    // SAFETY: the caller guarantees that a context points to a registry that lives for `'a`.
    unsafe { context.cast::<Registry>().as_ref() }.ok_or_else(|| invalid("the context is null"))
}

/// # Safety
///
/// `name` must be valid for the length of this call.
unsafe fn kind(name: OpdockStr) -> Result<DeviceKind, Failure> {
    // SAFETY: the caller guarantees that the text is valid.
    unsafe { utf8(name) }?.parse().map_err(invalid)
}

/// # Safety
///
/// `tensor` must be null, or be valid for `'a`. Nothing may write to its memory meanwhile.
unsafe fn view<'a>(tensor: *const DLTensor, kind: DeviceKind) -> Result<Option<View<'a>>, Failure> {
    // SAFETY: the caller guarantees that a tensor is valid and unchanged for `'a`.
    let view = unsafe {
        tensor
            .as_ref()
            .map(|tensor| View::from_raw(RawParts::from_dlpack(tensor, Some(kind))?))
    };
    view.transpose().map_err(invalid)
}

/// # Safety
///
/// `value` must hold the member that its tag names.
unsafe fn owned(value: &OpdockValue) -> Result<Value, Failure> {
    unsafe fn items<T>(payload: &OpdockPayload) -> &[T] {
        // SAFETY: it is called only where the tag says that this is a list of `T`.
        unsafe { borrow_slice(payload.list.items.cast(), payload.list.count) }
    }
    let payload = &value.value;
    // SAFETY: each arm reads the member that its tag names.
    Ok(unsafe {
        match value.tag {
            OpdockValueType::INT => Value::Int(payload.integer),
            OpdockValueType::FLOAT => Value::Float(payload.real),
            OpdockValueType::BOOL => Value::Bool(payload.integer != 0),
            OpdockValueType::STRING => Value::String(utf8(payload.text)?.to_owned()),
            OpdockValueType::INTS => Value::Ints(items(payload).to_vec()),
            OpdockValueType::FLOATS => Value::Floats(items(payload).to_vec()),
            OpdockValueType::BOOLS => {
                Value::Bools(items::<u8>(payload).iter().map(|&byte| byte != 0).collect())
            }
            OpdockValueType::STRINGS => {
                let texts = items::<OpdockStr>(payload)
                    .iter()
                    .map(|&text| Ok(utf8(text)?.to_owned()));
                Value::Strings(texts.collect::<Result<_, Failure>>()?)
            }
            OpdockValueType::BYTES => Value::Bytes(items(payload).to_vec()),
            OpdockValueType(tag) => {
                return Err(invalid(format_args!("attribute type {tag} is unknown")));
            }
        }
    })
}

fn refused(error: Error) -> Failure {
    let status = match error {
        Error::UnknownOp { .. } => OpdockStatus::NOT_FOUND,
        Error::NoKernel { .. } => OpdockStatus::UNSUPPORTED,
        Error::Argument { .. } => OpdockStatus::INVALID_ARGUMENT,
        _ => OpdockStatus::FAILED,
    };
    Failure::new(status, error)
}
