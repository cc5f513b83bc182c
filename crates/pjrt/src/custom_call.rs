//! The registry's ops as a program's custom calls.
//!
//! XLA keeps one handler for each name in a process, and tells it neither that name nor whose program
//! is running. So each name gets a function of its own, which knows its slot, and a run carries its
//! graph's ops as user data. Two runtimes can then have different ops of one name.
#![allow(unsafe_code, reason = "implements XLA's FFI")]

use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use opdock_graph::Failure;
use opdock_once::{Once, fork};
use opdock_registry::{Op, Registry};
use opdock_schema::Value;
use opdock_tensor::{BoxError, DType, DeviceId, DeviceKind, RawParts, StreamRef, View, ViewMut};

use crate::api::{Api, items, made, text};
use crate::ffi::{self, CallFrame, Handler, Span};
use crate::sys::{self, Framed, Handle};
use crate::{element_types, unsupported};

/// Marks our user data. XLA counts its own numbers up from 1.
const TYPE_ID: i64 = i64::from_be_bytes(*b"opdockop");

macro_rules! handlers {
    ($($digit:literal)*) => { handlers!(@rows [$($digit)*] $($digit)*) };
    (@rows $all:tt $($row:literal)*) => { [$(handlers!(@row $row $all)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(handler::<{ $row * 16 + $column }>),*] };
}
const HANDLERS: [[Handler; 16]; 16] = handlers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// The names that plugins have been given handlers for. A name's place here is its slot.
static SLOTS: fork::Mutex<Vec<Slot>> = fork::Mutex::new(Vec::new());

/// A plugin, a name, and whether the one has been told of the other.
type Slot = (Api, String, Arc<Once<(), Failure>>);

/// The ops whose names the program has as strings, which end with a quote in text and with a NUL in
/// bytecode.
pub(crate) fn named_in(program: &[u8], registry: &Registry) -> Vec<String> {
    let (mut ops, mut found) = (None, BTreeSet::new());
    for at in memchr::memmem::find_iter(program, "::") {
        let mut rest = program[at..].iter().take(opdock_schema::MAX_NAME_BYTES + 3);
        let Some(length) = rest.position(|byte| b"\"\0".contains(byte)) else {
            continue;
        };
        let names = ops
            .get_or_insert_with(|| registry.ops())
            .iter()
            .map(Op::name);
        let names = names.filter(|name| program[..at + length].ends_with(name.as_bytes()));
        found.extend(names.max_by_key(|name| name.len()).map(str::to_owned));
    }
    found.into_iter().collect()
}

/// The ops of one graph, and the execute context that carries them.
pub(crate) struct Calls {
    api: Api,
    context: Handle,
    table: Arc<Table>,
}

struct Table {
    device: DeviceId,
    /// Each with its slot.
    ops: OnceLock<Vec<(usize, Op)>>,
}

// SAFETY: runs only read the context, from any thread, and the table is `Send` and `Sync`.
unsafe impl Send for Calls {}
// SAFETY: as for `Send`.
unsafe impl Sync for Calls {}

impl Drop for Calls {
    fn drop(&mut self) {
        let context = self.context;
        // SAFETY: the context is ours, and no run is using it.
        let _ = unsafe { self.api.call(sys::ExecuteContext_Destroy { context }) };
    }
}

impl Calls {
    /// Makes the plugin ready for a program that calls the ops of these names.
    ///
    /// One that calls none gets a context too, if the plugin has them. It may reach a handler that
    /// another runtime registered, and XLA crashes if that asks for user data without a context.
    pub(crate) fn bind(
        (api, device): (Api, DeviceId),
        registry: &Registry,
        names: &[String],
    ) -> Result<Option<Self>, Failure> {
        let this = match Self::empty(api, device) {
            Ok(this) => this,
            Err(_) if names.is_empty() => return Ok(None),
            Err(failure) => return Err(failure),
        };
        let bind = |name: &String| {
            let bound = usable(registry, name, device.kind())
                .and_then(|op| Ok((register(api, device.kind(), name)?, op)));
            bound.map_err(|cause| unsupported(format!("it has a custom call to {name}: {cause}")))
        };
        let _ = (this.table.ops).set(names.iter().map(bind).collect::<Result<_, _>>()?);
        Ok(Some(this))
    }

    fn empty(api: Api, device: DeviceId) -> Result<Self, Failure> {
        let (add, ops) = (function(api, ffi::USER_DATA_ADD)?, OnceLock::new());
        // SAFETY: the context is ours, and is destroyed before the table that it points to.
        unsafe {
            let created = api.call(sys::ExecuteContext_Create::default())?;
            let this = Self {
                api,
                context: made(created.context, "context")?,
                table: Arc::new(Table { device, ops }),
            };
            let mut data = api.frame(ffi::UserData {
                context: this.context,
                type_id: TYPE_ID,
                data: Arc::as_ptr(&this.table).cast_mut().cast(),
                deleter: Handle::default(),
            });
            api.check("PJRT_FFI_UserData_Add", add((&raw mut data).cast()))?;
            Ok(this)
        }
    }

    pub(crate) fn context(&self) -> Handle {
        self.context
    }
}

fn function(api: Api, place: usize) -> Result<crate::api::Entry, Failure> {
    (api.extension(ffi::EXTENSION, place))
        .ok_or_else(|| unsupported("the plugin takes no custom calls, as it lacks XLA's FFI"))
}

fn usable(registry: &Registry, name: &str, kind: DeviceKind) -> Result<Op, BoxError> {
    let op = registry.op(name)?;
    let signature = op.kernel(kind)?.signature();
    let mut params = signature.inputs().iter().chain(signature.results());
    if let Some(param) = params.find(|param| param.is_mut() || param.list_len().is_some()) {
        let name = param.name();
        return Err(format!("its `{name}` is `mut` or a list, which XLA cannot pass").into());
    }
    op.load(kind)?;
    Ok(op)
}

/// Gives the plugin a handler for `name` unless it has ours, and returns the slot.
pub(crate) fn register(api: Api, kind: DeviceKind, name: &str) -> Result<usize, BoxError> {
    let platform = match kind {
        DeviceKind::CPU => "Host",
        DeviceKind::CUDA => "CUDA",
        DeviceKind::HIP => "ROCM",
        _ => return Err(format!("XLA's FFI has no platform for {kind}").into()),
    };
    let (register, handlers) = (
        function(api, ffi::REGISTER_HANDLER)?,
        HANDLERS.as_flattened(),
    );
    let (slot, once) = {
        let mut slots = SLOTS.lock();
        let known = slots.iter().position(|it| it.0 == api && it.1 == name);
        let slot = known.unwrap_or(slots.len());
        if slot == handlers.len() {
            return Err(format!("a process can have custom calls to at most {slot} ops").into());
        }
        slots.extend(
            known
                .is_none()
                .then(|| (api, name.to_owned(), Arc::default())),
        );
        (slot, Arc::clone(&slots[slot].2))
    };
    let borrow = |text: &str| Span {
        first: text.as_ptr(),
        count: text.len(),
    };
    once.get_or_try_init(|| {
        let mut arguments = ffi::Register {
            size: std::mem::offset_of!(ffi::Register, traits) + size_of::<u32>(),
            name: borrow(name),
            handler: handlers[slot],
            platform: borrow(platform),
            traits: 0,
        };
        // SAFETY: the texts outlive the call, and the handler follows the FFI.
        unsafe {
            api.check(
                "PJRT_FFI_Register_Handler",
                register((&raw mut arguments).cast()),
            )
        }
    })?;
    Ok(slot)
}

unsafe extern "C" fn handler<const SLOT: usize>(frame: *mut CallFrame) -> Handle {
    // SAFETY: XLA passes a valid frame.
    unsafe { answer(SLOT, &*frame) }
}

/// # Safety
///
/// `frame` must be what XLA has passed to the current call of a handler.
#[inline(never)]
unsafe fn answer(slot: usize, frame: &CallFrame) -> Handle {
    // SAFETY: the caller's promise. An extension of this kind is a query, with room for its answer.
    unsafe {
        if (frame.extensions.as_ref()).is_some_and(|it| it.kind == ffi::METADATA) {
            let answer = (*frame.extensions.cast::<ffi::MetadataQuery>()).answer;
            ((*answer).major, (*answer).minor, (*answer).traits) = (0, 1, 0);
            return Handle::default();
        }
    }
    // SAFETY: the caller's promise.
    let message = match opdock_once::catch_panic(|| unsafe { call(slot, frame) }) {
        Ok(Ok(())) => return Handle::default(),
        Ok(Err(error)) => describe(&*error),
        Err(panic) => format!("a custom call panicked: {panic}"),
    };
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let (message, code) = (message.as_ptr(), 2);
    let mut error = Framed::new(ffi::CreateError { message, code }, false);
    // SAFETY: a frame that is no query has the API, which copies the message.
    unsafe { ((*frame.api).create_error)((&raw mut error).cast()) }
}

/// The error with its causes, as only text crosses XLA.
fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

/// # Safety
///
/// As for [`answer`], and the frame must be no query.
unsafe fn call(slot: usize, frame: &CallFrame) -> Result<(), BoxError> {
    const UNBOUND: &str = "a custom call names an op that its runtime lacks";
    let mut asked = Framed::new(
        ffi::GetUserData {
            context: frame.context,
            type_id: &TYPE_ID,
            data: Handle::default(),
        },
        false,
    );
    // SAFETY: user data of our type is a table, which its graph keeps until the run has ended.
    let table = unsafe {
        ((*frame.api).get_user_data)((&raw mut asked).cast());
        asked.fields.data.cast::<Table>().as_ref().ok_or(UNBOUND)?
    };
    let mut ops = table.ops.get().into_iter().flatten();
    let (_, op) = ops.find(|it| it.0 == slot).ok_or(UNBOUND)?;
    let device = table.device;
    let named = |error: BoxError| format!("the custom call to {}: {error}", op.name());

    // SAFETY: the frame's buffers are on the graph's device for this call, and only results are
    // written. Those are zeroed first, unless one is also an operand, which is refused.
    let (inputs, mut outputs, attrs) = unsafe {
        let (args, rets) = (parts(&frame.args, device), parts(&frame.rets, device));
        let (args, rets) = (args.map_err(named)?, rets.map_err(named)?);
        for result in rets.iter().filter(|it| !it.shape.contains(&0)) {
            if args
                .iter()
                .any(|it| it.data == result.data && !it.shape.contains(&0))
            {
                return Err(named("a result is an alias of an operand".into()).into());
            }
            if device == DeviceId::CPU {
                (result.data.cast::<u8>()).write_bytes(0, result.dtype.byte_len(result.shape)?);
            }
        }
        let inputs = args.into_iter().map(|parts| View::from_raw(parts));
        let outputs = rets.into_iter().map(|parts| ViewMut::from_raw(parts));
        (
            inputs.collect::<Result<Vec<_>, _>>()?,
            outputs.collect::<Result<Vec<_>, _>>()?,
            attributes(&frame.attrs).map_err(named)?,
        )
    };
    let declared = Vec::from_iter(outputs.iter().map(|output| output.shape().to_vec()));
    let mut call = op.call();
    if device != DeviceId::CPU {
        let (context, stream) = (frame.context, Handle::default());
        let mut asked = Framed::new(ffi::GetStream { context, stream }, false);
        // SAFETY: the stream that XLA gives is live during this call, and is one of the device.
        unsafe {
            if !((*frame.api).get_stream)((&raw mut asked).cast()).is_null() {
                return Err(named("XLA gives it no stream".into()).into());
            }
            call.device(device)
                .stream(StreamRef::from_raw(device, asked.fields.stream));
        }
    }
    inputs.iter().for_each(|input| _ = call.input(input));
    outputs
        .iter_mut()
        .for_each(|output| _ = call.output(output));
    attrs
        .iter()
        .for_each(|(name, value)| _ = call.attr(name, value));
    let shapes = call.run_into()?;
    // A kernel that shapes its own outputs may have filled only a part of one.
    match declared.iter().zip(&shapes).find(|(a, b)| a != b) {
        Some((a, b)) => Err(named(format!("it gave the shape {b:?}, not {a:?}").into()).into()),
        None => Ok(()),
    }
}

/// # Safety
///
/// `list` must be of a live frame.
unsafe fn parts(list: &ffi::Buffers, device: DeviceId) -> Result<Vec<RawParts<'_>>, BoxError> {
    /// A token only orders calls that have side effects.
    const TOKEN: i32 = 17;
    // SAFETY: the caller's promise.
    unsafe {
        let buffers = items(list.items, list.count).iter().map(|&it| &*it);
        let each = buffers.filter(|it| it.dtype != TOKEN).map(|it| {
            let dtype = element_types::from_xla(it.dtype);
            let dtype = dtype.filter(|&dtype| !element_types::is_packed(dtype));
            let dtype = dtype.ok_or("it has an element type that cannot be passed to an op")?;
            Ok(RawParts::new(
                it.data,
                dtype,
                device,
                items(it.dims, it.rank),
            ))
        });
        each.collect()
    }
}

/// # Safety
///
/// `attrs` must be of a live frame.
unsafe fn attributes(attrs: &ffi::Attrs) -> Result<Vec<(String, Value)>, BoxError> {
    // SAFETY: the caller's promise, and each arm reads the value as its kind says.
    let attribute = |index| unsafe {
        let (name, value) = (&**attrs.names.add(index), *attrs.values.add(index));
        let value = match *attrs.kinds.add(index) {
            ffi::STRING => {
                let span = &*value.cast::<Span>();
                let bytes = items(span.first, span.count).to_vec();
                Some(
                    String::from_utf8(bytes)
                        .map_or_else(|it| Value::Bytes(it.into_bytes()), Value::String),
                )
            }
            ffi::ARRAY => {
                let array = &*value.cast::<ffi::Array>();
                numbers(array.dtype, array.data, array.count)
            }
            ffi::SCALAR => {
                let scalar = &*value.cast::<ffi::Scalar>();
                match numbers(scalar.dtype, scalar.value, 1) {
                    Some(Value::Bools(one)) => one.first().copied().map(Value::Bool),
                    Some(Value::Ints(one)) => one.first().copied().map(Value::Int),
                    Some(Value::Floats(one)) => one.first().copied().map(Value::Float),
                    _ => None,
                }
            }
            _ => None,
        };
        let name = text(name.first, name.count);
        let value = value.ok_or_else(|| format!("no op can take its value for {name:?}"))?;
        Ok((name, value))
    };
    (0..attrs.count).map(attribute).collect()
}

/// # Safety
///
/// `data` must point to `count` values of the type that XLA numbers `dtype`.
unsafe fn numbers(dtype: i32, data: Handle, count: usize) -> Option<Value> {
    macro_rules! all {
        ($type:ty) => {
            // SAFETY: the caller's promise.
            unsafe { items(data.cast::<$type>(), count) }
                .iter()
                .copied()
        };
    }
    Some(match element_types::from_xla(dtype)? {
        DType::Bool => Value::Bools(all!(u8).map(|byte| byte != 0).collect()),
        DType::I8 => Value::Ints(all!(i8).map(i64::from).collect()),
        DType::I16 => Value::Ints(all!(i16).map(i64::from).collect()),
        DType::I32 => Value::Ints(all!(i32).map(i64::from).collect()),
        DType::I64 => Value::Ints(all!(i64).collect()),
        DType::U8 => Value::Ints(all!(u8).map(i64::from).collect()),
        DType::U16 => Value::Ints(all!(u16).map(i64::from).collect()),
        DType::U32 => Value::Ints(all!(u32).map(i64::from).collect()),
        DType::U64 => Value::Ints(
            all!(u64)
                .map(|it| it.try_into().ok())
                .collect::<Option<_>>()?,
        ),
        DType::F32 => Value::Floats(all!(f32).map(f64::from).collect()),
        DType::F64 => Value::Floats(all!(f64).collect()),
        _ => return None,
    })
}
