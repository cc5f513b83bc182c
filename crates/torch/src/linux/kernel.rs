//! One call of a boxed kernel.
#![allow(unsafe_code, reason = "lends the caller's tensors to the library")]

use std::sync::Arc;

use opdock_device::Devices;
use opdock_registry::{Args, Attr};
use opdock_schema::{Element, Memory};
use opdock_tensor::{DType, DeviceId, RawParts, Tensor as Output};
use smallvec::SmallVec;

use super::codes::{self, Device};
use super::context::Call;
use super::dispatcher::Registered;
use super::schema::{Argument, Base, Schema};
use super::signature::Source;
use super::storage::Storage;
use super::tensor::Tensor;
use super::value::{Take, Value};
use super::{Result, cxx};

/// Whoever makes one must ensure that `function` is a trusted boxed kernel with this schema, and that
/// `sources` are those of the signature that it is registered with.
pub(super) struct Kernel {
    pub(super) function: usize,
    pub(super) schema: &'static Schema,
    pub(super) sources: Vec<Source>,
    pub(super) registered: &'static Registered,
    pub(super) devices: Option<Devices>,
}

/// The caller's memory that the library can reach. Dropping this puts an end to that.
#[derive(Default)]
struct Loans<'a> {
    storages: SmallVec<[Arc<Storage>; 8]>,
    /// Each written tensor that the library got a copy of, with the copy.
    reversed: Vec<(RawParts<'a>, Tensor)>,
    has_succeeded: bool,
}

/// What the kernel left on the stack for one of the schema's results.
enum Returned {
    /// An argument that it changed.
    Argument,
    Tensors(SmallVec<[Tensor; 1]>),
    Other(Result<Output, opdock_tensor::Error>),
}

impl opdock_registry::Kernel for Kernel {
    fn run(&self, args: &mut Args<'_>) -> Result {
        let call = Call {
            registry: args.registry(),
            library: self.registered,
            devices: self.devices.as_ref(),
            stream: args.stream(),
            lacked: Default::default(),
            changes: Default::default(),
        };
        call.enter(None, || {
            let mut loans = Loans::default();
            let returned = self.call(&call, args, &mut loans)?;
            deliver(returned, args, &loans)?;
            loans.end()
        })
    }
}

impl Kernel {
    fn call<'a>(
        &self,
        call: &Call<'_>,
        args: &mut Args<'a>,
        loans: &mut Loans<'a>,
    ) -> Result<SmallVec<[Returned; 2]>> {
        let Schema {
            arguments, returns, ..
        } = self.schema;
        let mut values = SmallVec::<[Value; 12]>::new();
        for (argument, &source) in arguments.iter().zip(&self.sources) {
            let value = match source {
                Source::Input(index) => loans.input(argument, index, args),
                Source::Attr(index) => attribute(argument, args.attrs()[index]),
            };
            values.push(
                match value.map_err(|error| format!("{}: {error}", argument.name))? {
                    Some(value) if argument.is_optional => Value::Some(value.into()),
                    Some(value) => value,
                    None if argument.is_optional => Value::NONE,
                    None => Value::List(Vec::new()),
                },
            );
        }
        // PyTorch would have chosen another kernel, so this one may not check.
        let (device, lent) = (args.device(), &loans.storages);
        if device != DeviceId::CPU && !lent.is_empty() && lent.iter().all(|it| it.device != device)
        {
            return Err(format!("none of its tensors is on {device}").into());
        }
        let mut stack: SmallVec<[u64; 16]> = values.into_iter().map(Value::give).collect();
        stack.resize(stack.len().max(returns.len()), 0);
        let start = stack.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: the stack has the schema's arguments, which the kernel takes over, and room for its results.
        let thrown = unsafe {
            cxx::call(
                self.function,
                [start, arguments.len() as u64, returns.len() as u64],
            )
        };
        let returned = thrown.map(|()| {
            // SAFETY: a kernel that returns has left the schema's results there, for its caller to own.
            (returns.iter().zip(stack))
                .map(|(it, value)| unsafe { Returned::take(it, value) })
                .collect()
        });
        // The op may have gone on without the function, and its results would then be wrong.
        if let Some(name) = call.lacked.get() {
            return Err(format!("it calls {name}, which opdock's PyTorch shim lacks").into());
        }
        returned.map_err(|message| match call.changes().failure.take() {
            Some(cause) if !message.contains(&cause) => format!("{message}: {cause}").into(),
            _ => message.into(),
        })
    }
}

/// The value of an attribute, unless it is absent.
fn attribute(argument: &Argument, attr: Attr<'_>) -> Result<Option<Value>> {
    let text = |text: &str| -> Result<Value> {
        let code = match argument.base {
            Base::ScalarType => codes::of_dtype(text.parse()?)? as usize,
            Base::Device => return Ok(Value::device(Device::parse(text)?)),
            Base::Layout if text == "strided" => codes::STRIDED as usize,
            Base::Layout => return Err(format!("{text:?} is not `strided`").into()),
            Base::MemoryFormat => (codes::FORMATS.iter().position(|&known| known == text))
                .ok_or_else(|| format!("{text:?} is not one of {}", codes::FORMATS.join(", ")))?,
            _ => return Ok(Value::Text(text.to_owned())),
        };
        Ok(Value::Plain(code as u64))
    };
    let list =
        |items: &mut dyn Iterator<Item = u64>| Value::List(items.map(Value::Plain).collect());
    Ok(Some(match attr {
        Attr::Int(value) => Value::Plain(value as u64),
        Attr::Float(value) => Value::Plain(value.to_bits()),
        Attr::Bool(value) => Value::Plain(value.into()),
        Attr::String(value) => text(value)?,
        Attr::Ints(items) => list(&mut items.iter().map(|&item| item as u64)),
        Attr::Floats(items) => list(&mut items.iter().map(|item| item.to_bits())),
        Attr::Bools(items) => list(&mut items.iter().map(|&item| item.into())),
        Attr::Strings(items) => {
            Value::List(items.iter().map(|it| text(it)).collect::<Result<_>>()?)
        }
        _ => return Ok(None),
    }))
}

impl<'a> Loans<'a> {
    /// The value of the input at `index`, unless it is absent.
    fn input(
        &mut self,
        argument: &Argument,
        index: usize,
        args: &Args<'a>,
    ) -> Result<Option<Value>> {
        let mut tensors = args
            .tensors_at(index)
            .map(|tensor| self.lend(tensor, argument.is_written));
        if argument.list.is_none() {
            return tensors.next().transpose();
        }
        let item = |value: Value| match argument.has_optional_items {
            true => Value::Some(value.into()),
            false => value,
        };
        let items = tensors
            .map(|value| value.map(item))
            .collect::<Result<Vec<_>>>()?;
        Ok((!items.is_empty()).then(|| Value::List(items)))
    }

    fn lend(&mut self, parts: RawParts<'a>, is_written: bool) -> Result<Value> {
        codes::of_dtype(parts.dtype)?;
        // SAFETY: the call borrows the tensor, and dropping `self` moves the storage.
        let (mut lent, reversed) = unsafe { Tensor::borrow(parts) }?;
        self.storages.push(Arc::clone(&lent.storage));
        // PyTorch has no negative strides.
        if !reversed.is_empty() {
            lent = lent.flip(&reversed)?;
            self.reversed
                .extend(is_written.then(|| (parts, lent.clone())));
        }
        Ok(Value::Tensor(lent))
    }

    fn end(mut self) -> Result {
        for (parts, copy) in std::mem::take(&mut self.reversed) {
            // SAFETY: the call borrows a `mut` input exclusively.
            unsafe { store(&copy, parts) }?;
        }
        self.has_succeeded = true;
        Ok(())
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        // A library may keep a tensor, as it may in PyTorch, and then gets a copy. One that is left
        // after a failure is most likely a handle that the exception leaked.
        for storage in self.storages.iter().filter(|it| Arc::strong_count(it) > 1) {
            let copy = self.has_succeeded.then(|| Tensor::copy_of(storage));
            storage.move_to(copy.and_then(Result::ok));
        }
    }
}

/// Copies a tensor into the caller's memory.
///
/// # Safety
///
/// `target` must be valid for writing.
unsafe fn store(tensor: &Tensor, target: RawParts<'_>) -> Result {
    // SAFETY: the caller's promise, and the borrowed tensor does not outlive this function.
    match unsafe { Tensor::borrow(target) }? {
        (target, reversed) if reversed.is_empty() => target.copy_from(tensor),
        (target, reversed) => target.copy_from(&tensor.flip(&reversed)?),
    }
}

impl Returned {
    /// # Safety
    ///
    /// `value` must be of this type, which must be one that a signature was derived for.
    unsafe fn take(returned: &Argument, value: u64) -> Self {
        /// A list of `T`, or one, with its shape.
        unsafe fn items<T: Take>(is_list: bool, value: u64) -> (Vec<T>, Vec<usize>) {
            // SAFETY: the caller of `take` vouches for the type.
            let items = unsafe {
                if is_list {
                    Vec::take(value)
                } else {
                    vec![T::take(value)]
                }
            };
            let shape = is_list.then_some(items.len());
            (items, shape.into_iter().collect())
        }
        fn numbers<T: opdock_tensor::Element>((items, shape): (Vec<T>, Vec<usize>)) -> Returned {
            Returned::Other(Output::new(items, &shape))
        }
        let is_list = returned.list.is_some();
        // SAFETY: the caller's promise.
        unsafe {
            let tensors: SmallVec<_> = match returned.base {
                Base::Int => return numbers(items::<i64>(is_list, value)),
                Base::Float => return numbers(items::<f64>(is_list, value)),
                Base::Bool => return numbers(items::<bool>(is_list, value)),
                Base::Str => {
                    let (texts, shape) = items::<Box<[u8]>>(is_list, value);
                    let texts = texts.iter().map(|text| String::from_utf8_lossy(text));
                    return Self::Other(Output::from_strings(texts, &shape));
                }
                _ if is_list => Vec::take(value).into(),
                _ if returned.is_optional => (<Option<Tensor> as Take>::take(value).into_iter())
                    .filter(|it| it.is_defined)
                    .collect(),
                _ => SmallVec::from_buf([Tensor::take(value)]),
            };
            if returned.is_written {
                Self::Argument
            } else {
                Self::Tensors(tensors)
            }
        }
    }
}

fn deliver(returned: SmallVec<[Returned; 2]>, args: &mut Args<'_>, loans: &Loans<'_>) -> Result {
    let returned = returned
        .into_iter()
        .filter(|it| !matches!(it, Returned::Argument));
    for (index, (returned, param)) in returned.zip(args.signature().outputs()).enumerate() {
        let device = match param.memory() {
            Memory::Host => DeviceId::CPU,
            _ => args.device(),
        };
        let release = |mut tensor: Tensor| -> Result<Output> {
            let has_layout = param.element() == Element::Dynamic || tensor.is_contiguous();
            // A library can wrap an argument's memory in a tensor of its own.
            let is_apart = loans
                .storages
                .iter()
                .all(|lent| !lent.overlaps(&tensor.storage));
            if has_layout && is_apart && tensor.device() == device {
                match tensor.release()? {
                    Ok(output) => return Ok(output),
                    Err(shared) => tensor = shared,
                }
            }
            let copy = tensor.copy_as(tensor.dtype, device)?.release()?;
            Ok(copy.map_err(|_| "a new tensor is shared")?)
        };
        let outputs: SmallVec<[Output; 1]> = match returned {
            Returned::Tensors(tensors) => {
                tensors.into_iter().map(release).collect::<Result<_>>()?
            }
            Returned::Other(Ok(output))
                if output.device() != device && output.dtype() != DType::Str =>
            {
                SmallVec::from_buf([release(Tensor::of(output)?)?])
            }
            Returned::Other(output) => SmallVec::from_buf([output?]),
            Returned::Argument => continue,
        };
        args.hand_over(index, outputs.into_iter(), &mut |output, target| {
            // SAFETY: `output` outlives the statement, and the call borrows a supplied output exclusively.
            unsafe { store(&Tensor::borrow(output.raw_parts())?.0, target) }
        })?;
    }
    Ok(())
}
