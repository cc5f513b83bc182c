//! A kernel's view of one call.
#![allow(unsafe_code, reason = "hands out each written tensor once")]

use std::cell::OnceCell;
use std::fmt;

use opdock_abi::DLTensor;
use opdock_schema::{Signature, TensorParam};
use opdock_tensor::{BoxError, DType, DeviceId, StreamRef, Tensor, TensorRef, ViewMut, class};

use crate::bools::{has_bools, repair};
use crate::check::{Arguments, params};
use crate::{Attr, Error, FromAttr, KernelInfo, Registry};

/// The checked arguments of a call, by their names in the signature.
///
/// Errors from these methods are mistakes in the kernel, such as a wrong name. Return them with `?`.
// Invariant: `tensors` passed the checks, so each output and `mut` input is borrowed exclusively
// for `'a` or was made for this call, and overlaps no other argument.
pub struct Args<'a> {
    pub(crate) registry: &'a Registry,
    pub(crate) info: &'a KernelInfo,
    pub(crate) tensors: &'a [Option<&'a TensorRef>],
    pub(crate) attrs: &'a [Attr<'a>],
    pub(crate) stream: &'a StreamRef<'a>,
    /// A cell for each output, or none when all were supplied.
    pub(crate) made: &'a [OnceCell<Tensor>],
    /// The written tensors that have been handed out.
    pub(crate) taken: u32,
}

impl<'a> Args<'a> {
    /// An input that the op only reads.
    pub fn input(&self, name: &str) -> Result<&'a TensorRef, BoxError> {
        let (index, written) = self.position(name)?;
        if written {
            return Err(
                format!("{name} is written, so the kernel must take it with `output`").into(),
            );
        }
        self.tensors[index].ok_or_else(|| absent(name))
    }

    /// An output, or a `mut` input. Each can be taken once.
    pub fn output(&mut self, name: &str) -> Result<ViewMut<'a>, BoxError> {
        let (index, written) = self.position(name)?;
        if !written {
            return Err(format!("{name} is not an output or a `mut` input").into());
        }
        let tensor = self.tensors[index].ok_or_else(|| absent(name))?;
        if self.taken & 1 << index != 0 {
            return Err(format!("the kernel took {name} twice").into());
        }
        self.taken |= 1 << index;
        // SAFETY: by the invariant nothing else reaches it during `'a`, and `taken` allows one view.
        Ok(unsafe { ViewMut::from_raw(tensor.raw_parts()) }?)
    }

    /// Whether the caller gave this input, which may be optional.
    pub fn has(&self, name: &str) -> bool {
        self.position(name)
            .is_ok_and(|(index, _)| self.tensors[index].is_some())
    }

    /// Allocates an output that has a `?` in its shape. The kernel must do so once for each.
    pub fn allocate(&mut self, name: &str, shape: &[usize]) -> Result<ViewMut<'a>, BoxError> {
        let index = self
            .signature()
            .outputs()
            .iter()
            .position(|param| param.name() == name);
        let output = self.make(
            index.ok_or_else(|| format!("{name} is not an output"))?,
            shape,
        )?;
        // SAFETY: `make` allocated it just now, lives for `'a`, and refuses to return it again.
        Ok(unsafe { ViewMut::from_raw(output.raw_parts()) }?)
    }

    /// An attribute, as `i64`, `f64`, `bool`, `&str` or a slice of those.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T, BoxError> {
        let index = self
            .signature()
            .attrs()
            .iter()
            .position(|param| param.name() == name);
        let value = self.attrs[index.ok_or_else(|| format!("{name} is not an attribute"))?];
        let wrong = || {
            format!(
                "{name} has type {}, which is not {}",
                value.ty(),
                std::any::type_name::<T>()
            )
        };
        Ok(T::from_attr(value).ok_or_else(wrong)?)
    }

    /// Every attribute in the signature's order, with defaults filled in.
    #[inline]
    pub fn attrs(&self) -> &'a [Attr<'a>] {
        self.attrs
    }

    /// The device that the tensors are on.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.stream.device()
    }

    /// The stream to queue work on.
    #[inline]
    pub fn stream(&self) -> StreamRef<'a> {
        *self.stream
    }

    /// The kernel's signature.
    #[inline]
    pub fn signature(&self) -> &'a Signature {
        &self.info.signature
    }

    /// The registry that makes the call, for a kernel that calls other ops.
    #[inline]
    pub fn registry(&self) -> &'a Registry {
        self.registry
    }

    /// For foreign kernels: the inputs and then the outputs. An absent input is null, and so is an
    /// output with a `?`. Only outputs and `mut` inputs may be written.
    #[inline]
    pub fn raw_tensors(&self) -> &'a [*const DLTensor] {
        crate::foreign::raw(self.tensors)
    }

    /// For foreign kernels: [`Self::allocate`] by position among the outputs. The result is valid
    /// until the kernel returns.
    #[doc(hidden)]
    pub fn raw_allocate(
        &mut self,
        output: usize,
        shape: &[usize],
    ) -> Result<*const DLTensor, BoxError> {
        Ok(self.make(output, shape)?.as_dlpack())
    }

    /// Ends the call, whether or not the kernel succeeded.
    #[inline]
    pub(crate) fn finish(&mut self) -> Result<(), BoxError> {
        let inputs = self.signature().inputs().len();
        let tensors = self.tensors.iter().enumerate().map(|(position, tensor)| {
            let made = || Some(&**self.made.get(position.checked_sub(inputs)?)?.get()?);
            tensor.or_else(made)
        });
        if !tensors.clone().flatten().any(has_bools) {
            return Ok(());
        }
        // SAFETY: by the invariant they passed the checks or were made for this call, and no view
        // outlives the kernel's run.
        unsafe { repair(self.signature(), tensors) }
    }

    fn make(&self, output: usize, shape: &[usize]) -> Result<&'a TensorRef, BoxError> {
        let signature = self.signature();
        let param = signature
            .outputs()
            .get(output)
            .ok_or_else(|| format!("there is no output {output}"))?;
        let name = param.name();
        let cell = self.made.get(output).filter(|cell| cell.get().is_none());
        let Some(cell) = cell.filter(|_| self.tensors[signature.inputs().len() + output].is_none())
        else {
            return Err(format!("the kernel asked for {name}, which is already allocated").into());
        };
        let (dtype, declared) = Arguments {
            signature,
            tensors: self.tensors,
        }
        .output(param);
        let fits = |(declared, size): (&Option<usize>, &usize)| {
            declared.is_none_or(|known| known == *size)
        };
        if declared.len() != shape.len() || !declared.iter().zip(shape).all(fits) {
            let sizes = declared
                .iter()
                .map(|size| size.map_or("?".to_owned(), |size| size.to_string()));
            let declared = crate::error::join(sizes);
            return Err(format!(
                "the kernel asked for {name} with shape {shape:?}, but declares [{declared}]"
            )
            .into());
        }
        let tensor = allocate(self.registry, signature, param, self.device(), dtype, shape)?;
        Ok(cell.get_or_init(|| tensor))
    }

    /// The index of a tensor, and whether the kernel writes it.
    fn position(&self, name: &str) -> Result<(usize, bool), BoxError> {
        let signature = self.signature();
        let found = params(signature)
            .enumerate()
            .find(|(_, param)| param.name() == name);
        let (index, param) = found.ok_or_else(|| format!("{name} is not an input or an output"))?;
        Ok((index, index >= signature.inputs().len() || param.is_mut()))
    }
}

fn absent(name: &str) -> BoxError {
    format!(
        "{name} is absent: ask `has` about an optional input, and `allocate` an output with a `?`"
    )
    .into()
}

/// A new tensor for the output `param`.
pub(crate) fn allocate(
    registry: &Registry,
    signature: &Signature,
    param: &TensorParam,
    device: DeviceId,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor, Error> {
    let tensor = match &registry.0.allocator {
        _ if device == DeviceId::CPU => Tensor::zeros(dtype, shape).map_err(BoxError::from),
        Some(allocator) => allocator.allocate(device, dtype, shape),
        None => {
            Err(format!("this registry has no allocator for {device}, so supply the output").into())
        }
    };
    // `Allocator` is a safe trait, and a kernel would write past a tensor that is too small.
    let checked = tensor.and_then(|tensor| {
        let usable = tensor.dtype() == dtype
            && tensor.class() & (class::STRIDED | class::MISALIGNED | class::READ_ONLY) == 0;
        if usable && tensor.device() == device && tensor.shape() == shape {
            return Ok(tensor);
        }
        Err(format!(
            "the allocator gave {tensor:?}, which is not the plain tensor that was asked for"
        )
        .into())
    });
    let (op, output) = (signature.name(), param.name());
    checked.map_err(|cause| Error::Allocation {
        op: op.to_owned(),
        output: output.to_owned(),
        cause,
    })
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut args = f.debug_struct("Args");
        args.field("tensors", &self.tensors)
            .field("attrs", &self.attrs)
            .finish_non_exhaustive()
    }
}
