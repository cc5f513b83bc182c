//! One call of a TVM FFI function.
#![allow(unsafe_code, reason = "calls the foreign function")]

use std::ptr;
use std::sync::Arc;

use opdock_registry::Args;
use opdock_tensor::{Allocator, BoxError, RawParts};

use crate::declaration::{Mapping, Source};
use crate::environment::Environment;
use crate::lent::Lent;
use crate::returned;
use crate::sys::{Api, Function};
use crate::value::{self, Owned};

// Invariant: whoever loaded `function` promised that it is sound to call as `mapping` says.
pub(crate) struct Kernel {
    pub(crate) api: &'static Api,
    pub(crate) function: Function,
    pub(crate) mapping: Mapping,
    pub(crate) alignment: usize,
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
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
            // outputs and `mut` inputs exclusively.
            tensors.push(unsafe {
                match tensor.as_ref().filter(|_| !is_returned) {
                    Some(tensor) => {
                        let parts = RawParts::from_dlpack(tensor, Some(kind))?;
                        Some(Lent::new(
                            self.api,
                            param.name(),
                            parts,
                            is_written,
                            self.alignment,
                        )?)
                    }
                    None => None,
                }
            });
        }
        let attrs = args.attrs().iter().map(|&attr| Owned::attr(self.api, attr));
        let attrs = attrs.collect::<Result<Vec<_>, _>>()?;

        let argument = |source: &Source| match *source {
            Source::Tensor(index) => tensors[index].as_ref().map_or(value::NONE, Lent::view),
            Source::Attr(index) => attrs[index].view(),
            Source::Size { tensor, axis } => {
                let shape = tensors[tensor]
                    .as_ref()
                    .expect("sizes come from required inputs")
                    .shape();
                let axis = if axis < 0 {
                    shape.len().wrapping_add_signed(axis)
                } else {
                    axis.cast_unsigned()
                };
                value::int(shape[axis] as i64)
            }
        };
        let arguments: Vec<_> = self.mapping.sources.iter().map(argument).collect();
        let result = {
            let _environment = Environment::enter(self.api, args.stream(), self.allocator.clone())?;
            // SAFETY: by the invariant. `tensors` and `attrs` keep the arguments alive.
            unsafe { self.api.invoke(self.function, ptr::null_mut(), &arguments) }?
        };
        if let Some(output) = self.mapping.returned {
            returned::store(&result, &signature.outputs()[output], args)?;
        }
        // It may be one of the arguments, which would then look as if the function had kept it.
        drop(result);
        tensors.into_iter().flatten().try_for_each(Lent::take_back)
    }
}
