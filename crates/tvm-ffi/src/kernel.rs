//! One call of a TVM FFI function.
#![allow(unsafe_code, reason = "calls the foreign function")]

use std::ptr;
use std::sync::Arc;

use opdock_abi::{DLTensor, borrow_slice};
use opdock_registry::Args;
use opdock_schema::TensorParam;
use opdock_tensor::{Allocator, BoxError, DeviceKind, RawParts};

use crate::declaration::{Mapping, Source};
use crate::environment::Environment;
use crate::lent::Lent;
use crate::returned;
use crate::sys::{Any, Api, Function};
use crate::value::{self, Owned};

/// Whoever makes one must ensure that `function` is sound to call with the arguments of `mapping`.
pub(crate) struct Kernel {
    pub(crate) api: &'static Api,
    pub(crate) function: Function,
    pub(crate) mapping: Mapping,
    pub(crate) alignment: usize,
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
}

/// What the function gets for one input or output.
enum Passed<'a> {
    Nothing,
    One(Lent<'a>),
    /// An array, and the tensors in it.
    List(Owned, Vec<Lent<'a>>),
}

impl opdock_registry::Kernel for Kernel {
    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let (signature, kind) = (args.signature(), args.device().kind());
        let inputs = signature.inputs().len();
        let params = signature.inputs().iter().chain(signature.outputs());
        let mut tensors = Vec::with_capacity(args.raw_tensors().len());
        for (index, (param, tensor)) in params.zip(args.raw_tensors()).enumerate() {
            let is_returned = self
                .mapping
                .returned
                .is_some_and(|output| inputs + output == index);
            let is_written = index >= inputs || param.is_mut();
            // SAFETY: the registry checked the tensor, which is null or valid for the call. It lends
            // outputs and `mut` inputs exclusively. The declaration has no `const` input, and its
            // only output with a `?` is the returned one.
            tensors.push(unsafe {
                match tensor.as_ref().filter(|_| !is_returned) {
                    Some(tensor) => self.pass(param, tensor, kind, is_written)?,
                    None => Passed::Nothing,
                }
            });
        }
        let attrs = args.attrs().iter().map(|&attr| Owned::attr(self.api, attr));
        let attrs = attrs.collect::<Result<Vec<_>, _>>()?;

        let argument = |source: &Source| -> Result<Any, BoxError> {
            Ok(match source {
                Source::Tensor(index) => tensors[*index].view(),
                Source::Attr(index) => match &signature.attrs()[*index] {
                    param if param.type_var().is_some() => value::dtype(args.attr(param.name())?),
                    _ => attrs[*index].view(),
                },
                Source::Size(letter) => value::int(args.size(letter)?.try_into()?),
            })
        };
        let arguments = self.mapping.sources.iter().map(argument);
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let result = {
            let _environment = Environment::enter(self.api, args.stream(), self.allocator.clone())?;
            // SAFETY: the arguments follow `mapping`, and `tensors` and `attrs` keep them alive.
            unsafe { self.api.invoke(self.function, ptr::null_mut(), &arguments) }?
        };
        let output = self
            .mapping
            .returned
            .map(|index| &signature.outputs()[index]);
        if let Some(output) = output.filter(|output| args.has(output.name())) {
            returned::store(&result, output, args)?;
        }
        // The result goes first. It may refer to an argument, which would then look as if the
        // function had kept it.
        drop(result);
        tensors.into_iter().try_for_each(Passed::take_back)
    }
}

impl Kernel {
    /// # Safety
    ///
    /// `tensor` must be what the plugin ABI passes for `param`, with every item if that is a list. Its
    /// memory must be valid during `'a`, and if it `is_written`, nothing else may use it.
    unsafe fn pass<'a>(
        &self,
        param: &'a TensorParam,
        tensor: &'a DLTensor,
        kind: DeviceKind,
        is_written: bool,
    ) -> Result<Passed<'a>, BoxError> {
        // SAFETY: the caller keeps the tensor and each of its items valid during `'a`.
        let lend = |tensor: &'a DLTensor| unsafe {
            let parts = RawParts::from_dlpack(tensor, Some(kind))?;
            Lent::new(self.api, param.name(), parts, is_written, self.alignment)
        };
        if param.list_len().is_none() {
            return lend(tensor).map(Passed::One);
        }
        // SAFETY: the ABI passes a list as a vector of the addresses of its items.
        let items = unsafe {
            borrow_slice::<u64>(tensor.data.cast(), *tensor.shape as usize)
                .iter()
                .map(|&address| lend(&*ptr::with_exposed_provenance(address as usize)))
                .collect::<Result<Vec<_>, _>>()?
        };
        let array = Owned::array(self.api, items.iter().map(Lent::object))?;
        Ok(Passed::List(array, items))
    }
}

impl Passed<'_> {
    fn view(&self) -> Any {
        match self {
            Self::Nothing => value::NONE,
            Self::One(tensor) => tensor.object().view(),
            Self::List(array, _) => array.view(),
        }
    }

    fn take_back(self) -> Result<(), BoxError> {
        match self {
            Self::Nothing => Ok(()),
            Self::One(tensor) => tensor.take_back(),
            Self::List(array, items) => {
                // The array has a reference to each item.
                drop(array);
                items.into_iter().try_for_each(Lent::take_back)
            }
        }
    }
}
