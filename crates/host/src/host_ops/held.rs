//! A plugin's request for an op, as the host keeps and runs it.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Arc, OnceLock};

use opdock_abi::{
    DLManagedTensorVersioned, DLTensor, OPDOCK_DL_CPU, OpdockContext, OpdockOpRequest,
    OpdockPayload, OpdockPreparedOp, OpdockSink, OpdockStatus, OpdockStr, OpdockValue,
    OpdockValueType, borrow_slice, read_sized,
};
use opdock_once::fork;
use opdock_registry::{Call, Op, PreparedOp, Repeat};
use opdock_schema::{MAX_ATTRS, MAX_TENSORS, TensorParam, Value};
use opdock_tensor::{BoxError, DType, DeviceId, MAX_RANK, RawParts, StreamRef, View};

use super::{find, kind, refused, registry};
use crate::Failure;
use crate::failure::{ask, invalid, utf8};

/// A request without its tensors, which is what an `OpdockPreparedOp` stands for.
pub(super) struct Held {
    op: Op,
    prepared: Option<Arc<PreparedOp>>,
    device: DeviceId,
    /// Whether that is the CPU, and so is any that it was prepared on.
    is_on_cpu: bool,
    attrs: Vec<(String, Value)>,
    /// How many outputs a call returns. It is `None` for what `prepare_op` stored.
    outputs: Option<usize>,
    /// The optional ones among those.
    wanted: Vec<String>,
    /// The first calls that differ in shape, so that any like them need not be checked anew. Nothing
    /// is replaced, so threads that run the op write no shared memory. They point into `self`, which
    /// has none until it is boxed.
    repeats: [OnceLock<Option<Box<Repeat>>>; 4],
}

type Lend = unsafe extern "C" fn(*mut c_void, usize, *mut DLTensor, OpdockSink) -> OpdockStatus;

/// The `lend` of `OpdockHost::run_op`, with its `data`.
#[derive(Clone, Copy)]
pub(super) struct Lender(pub(super) Lend, pub(super) *mut c_void);

impl Lender {
    /// # Safety
    ///
    /// The call that passed it must not have returned.
    #[inline(always)]
    unsafe fn ask(self, index: usize, output: &mut DLTensor) -> Result<(), BoxError> {
        // SAFETY: the plugin gave the function with its data, and `output` outlives the call.
        Ok(ask(|error| unsafe {
            self.0(self.1, index, output, error)
        })?)
    }
}

impl Held {
    /// Copies a request, and finds what it names. Its outputs count only if it `runs`.
    ///
    /// # Safety
    ///
    /// Both pointers must be null or as the ABI describes them, for the length of this call.
    pub(super) unsafe fn read(
        context: *const OpdockContext,
        request: *const OpdockOpRequest,
        runs: bool,
    ) -> Result<(Self, OpdockOpRequest), Failure> {
        if request.is_null() {
            return Err(invalid("the request is null"));
        }
        // SAFETY: the caller guarantees both pointers, and `request` is not null.
        let (registry, request) = unsafe { (registry(context)?, read_sized(request)) };
        if request.input_count > MAX_TENSORS || request.attr_count > MAX_ATTRS {
            return Err(too_many());
        }
        // SAFETY: the caller guarantees the request's texts and arrays.
        let (name, kind, attrs) = unsafe {
            let attrs = borrow_slice(request.attrs, request.attr_count);
            (utf8(request.op)?, kind(request.device)?, attrs)
        };
        // SAFETY: it is null or what `store` boxed, which the plugin has not released.
        let (op, prepared) = match unsafe { request.prepared.cast::<Self>().as_ref() } {
            Some(earlier) => (earlier.op.clone(), earlier.prepared.clone()),
            None => (find(registry, name)?, None),
        };
        let results = op.kernel(kind).map_err(refused)?.signature().results();
        let outputs = results
            .split_at_checked(request.output_count)
            .filter(|(_, rest)| rest.iter().all(TensorParam::is_optional));
        let outputs = match outputs {
            _ if !runs => &[],
            Some((outputs, _)) if outputs.iter().all(|output| output.list_len().is_none()) => {
                outputs
            }
            Some(_) => {
                return Err(Failure::new(
                    OpdockStatus::UNSUPPORTED,
                    format_args!("{name} returns a list, which a request cannot take"),
                ));
            }
            None => return Err(no_room(name, results.len())),
        };
        let wanted = outputs.iter().filter(|output| output.is_optional());
        let attrs = attrs
            .iter()
            .filter(|attr| attr.value.tag != OpdockValueType::ABSENT)
            // SAFETY: the plugin lends each name and value.
            .map(|attr| unsafe { Ok((utf8(attr.name)?.to_owned(), owned(&attr.value)?)) });
        let device = DeviceId::new(kind, request.ordinal);
        let prepared_on = prepared.as_ref().map(|prepared| prepared.device());
        let this = Self {
            device,
            is_on_cpu: [device, prepared_on.unwrap_or(device)] == [DeviceId::CPU; 2],
            attrs: attrs.collect::<Result<_, Failure>>()?,
            outputs: runs.then_some(outputs.len()),
            wanted: wanted.map(|output| output.name().to_owned()).collect(),
            repeats: Default::default(),
            op,
            prepared,
        };
        Ok((this, request))
    }

    /// The op with the state that its kernel makes from these inputs and its attributes.
    ///
    /// # Safety
    ///
    /// As for [`Self::call`].
    pub(super) unsafe fn prepare(
        self,
        stream: *mut c_void,
        inputs: &[*const DLTensor],
    ) -> Result<Self, Failure> {
        // SAFETY: the caller's promise.
        let state = unsafe { self.call(stream, inputs, |call| call.prepare().map_err(refused)) }?;
        Ok(Self {
            prepared: Some(Arc::new(state)),
            attrs: Vec::new(),
            ..self
        })
    }

    /// # Safety
    ///
    /// `place` must be null or writable.
    pub(super) unsafe fn store(self, place: *mut *mut OpdockPreparedOp) -> Result<(), Failure> {
        if place.is_null() {
            return Err(invalid("there is nowhere to store the prepared op"));
        }
        // SAFETY: the caller's promise.
        unsafe { place.write(Box::into_raw(Box::new(self)).cast()) };
        Ok(())
    }

    /// # Safety
    ///
    /// The arguments must be as `OpdockHost::run_op` describes them. If there is a lender, `self` must
    /// never move again.
    #[inline(always)]
    pub(super) unsafe fn run(
        &self,
        stream: *mut c_void,
        inputs: &[*const DLTensor],
        outputs: *mut *mut DLManagedTensorVersioned,
        lend: Option<Lender>,
    ) -> Result<(), Failure> {
        let count = self.outputs.ok_or_else(not_held)?;
        if count != 0 && outputs.is_null() {
            return Err(no_room(self.op.name(), count));
        }
        let outputs: &mut [MaybeUninit<_>] = match count {
            0 => &mut [],
            // SAFETY: `outputs` has room for `count` pointers.
            _ => unsafe { std::slice::from_raw_parts_mut(outputs.cast(), count) },
        };
        if let Some(lend) = lend.filter(|_| stream.is_null()) {
            // SAFETY: the caller's promise. The ABI asks the same of the plugin's function.
            unsafe {
                if let Some(repeat) = self.repeat_for(inputs) {
                    let lend = |index: usize, output: &mut DLTensor| {
                        outputs[index].write(ptr::null_mut());
                        lend.ask(index, output)
                    };
                    return repeat.run(inputs, lend).map_err(|error| refused(*error));
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.check_and_run(stream, inputs, outputs, lend) }
    }

    /// # Safety
    ///
    /// As for [`Repeat::fits`].
    #[inline(always)]
    unsafe fn repeat_for(&self, inputs: &[*const DLTensor]) -> Option<&Repeat> {
        for slot in &self.repeats {
            if let Some(repeat) = slot.get()?
                // SAFETY: the caller's promise.
                && unsafe { repeat.fits(inputs) }
            {
                return Some(repeat);
            }
        }
        None
    }

    /// # Safety
    ///
    /// As for [`Self::run`]. If there is a lender, `self` must never move again.
    #[inline(never)]
    unsafe fn check_and_run(
        &self,
        stream: *mut c_void,
        inputs: &[*const DLTensor],
        outputs: &mut [MaybeUninit<*mut DLManagedTensorVersioned>],
        lend: Option<Lender>,
    ) -> Result<(), Failure> {
        let (mut made, mut lent) = (Vec::new(), 0u64);
        let run = |call: &mut Call<'_>| {
            let Some(lend) = lend else {
                made = call.run().map_err(refused)?;
                return Ok(());
            };
            // SAFETY: the ABI asks the same of the plugin's function. The call borrows its op and its
            // attributes from `self`.
            unsafe {
                let lend = |index: usize, output: &mut DLTensor| {
                    lent |= 1u64 << index;
                    lend.ask(index, output)
                };
                call.run_lent(lend, &mut made)
                    .map_err(|error| refused(*error))?;
                // Another thread may have stored one like it meanwhile.
                if let Some(free) = self.repeats.iter().find(|slot| slot.get().is_none())
                    && self.repeat_for(inputs).is_none()
                    // No later call could match one with such an input, so it would waste the slot.
                    && (inputs.iter().filter_map(|it| it.as_ref())).all(|it| plain_view(it).is_some())
                {
                    let repeat = call.repeat().map(Box::new);
                    fork::get_or_store(free, || repeat);
                }
            }
            Ok(())
        };
        // SAFETY: the caller's promise.
        unsafe { self.call(stream, inputs, run) }?;
        for (index, output) in outputs.iter_mut().enumerate().rev() {
            output.write(match lent >> index & 1 {
                0 => made.pop().expect("it is wanted").into_dlpack().as_ptr(),
                _ => ptr::null_mut(),
            });
        }
        Ok(())
    }

    /// Passes `finish` a call that has all but its outputs.
    ///
    /// # Safety
    ///
    /// `stream` must be null or one of the device, and each input null or a tensor that stays unchanged,
    /// for the length of this call.
    #[inline(always)]
    unsafe fn call<R>(
        &self,
        stream: *mut c_void,
        inputs: &[*const DLTensor],
        finish: impl FnOnce(&mut Call<'_>) -> Result<R, Failure>,
    ) -> Result<R, Failure> {
        let mut views = [const { MaybeUninit::<View<'_>>::uninit() }; MAX_TENSORS];
        let views = views.get_mut(..inputs.len()).ok_or_else(too_many)?;
        // A call is too large to move.
        let call = match &self.prepared {
            Some(prepared) => &mut prepared.call(),
            None => &mut self.op.call(),
        };
        // One that names no device is quicker, and is on the CPU if all that it has is.
        let mut is_on_cpu = self.is_on_cpu;
        for (&input, room) in inputs.iter().zip(views) {
            // SAFETY: the caller's promise. A request has no tensor that is written.
            unsafe {
                match input.as_ref().map(|input| (input, plain_view(input))) {
                    None => call.optional_input(None),
                    Some((_, Some(view))) => call.input(room.write(view)),
                    Some((input, None)) => {
                        is_on_cpu &= input.device.device_type == OPDOCK_DL_CPU;
                        call.input(room.write(self.view(input)?))
                    }
                };
            }
        }
        if !stream.is_null() {
            // SAFETY: the caller's promise.
            let stream = unsafe { StreamRef::from_raw(self.device, stream) };
            call.device(self.device).stream(stream);
        } else if !is_on_cpu {
            call.device(self.device);
        }
        for (name, value) in &self.attrs {
            call.attr(name, value);
        }
        for output in &self.wanted {
            call.want(output);
        }
        finish(call)
    }

    /// # Safety
    ///
    /// `tensor` must be valid, and nothing may write to its memory, while it is borrowed.
    #[inline(never)]
    unsafe fn view<'a>(&self, tensor: &'a DLTensor) -> Result<View<'a>, Failure> {
        // SAFETY: the caller's promise.
        unsafe {
            RawParts::from_dlpack(tensor, Some(self.device.kind()))
                .and_then(|parts| View::from_raw(parts))
        }
        .map_err(invalid)
    }
}

/// [`Held::view`] in a fifth of the instructions, if the tensor is contiguous and on the CPU.
///
/// # Safety
///
/// As for [`Held::view`], and no tensor that its call writes may overlap it.
#[inline(always)]
unsafe fn plain_view(tensor: &DLTensor) -> Option<View<'_>> {
    let rank = tensor.ndim as usize;
    let is_plain = tensor.device.device_type == OPDOCK_DL_CPU
        && tensor.strides.is_null()
        && tensor.byte_offset == 0
        && rank <= MAX_RANK
        && !tensor.shape.is_null();
    if !is_plain {
        return None;
    }
    let dtype = DType::from_dlpack(tensor.dtype)?;
    // SAFETY: the caller's promise. A negative size is too large as a `usize`, which `byte_len` refuses.
    unsafe {
        let shape = std::slice::from_raw_parts(tensor.shape.cast(), rank);
        View::plain(tensor.data, dtype.byte_len(shape).ok()?, dtype, shape)
    }
}

pub(super) fn not_held() -> Failure {
    invalid("the op does not come from `hold_op`")
}

fn too_many() -> Failure {
    invalid("the request has more inputs or attributes than any op")
}

fn no_room(op: &str, outputs: usize) -> Failure {
    invalid(format_args!(
        "{op} has {outputs} outputs, and the request has no room for exactly those"
    ))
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
