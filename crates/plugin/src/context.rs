//! One call of a kernel, from the plugin's side.
#![allow(unsafe_code, reason = "reads the frame that the host checked")]

use std::fmt;
use std::marker::PhantomData;

use opdock_abi::{
    DLDataType, DLTensor, OpdockCall, OpdockHost, OpdockValue, borrow_slice, read_sized,
};
use opdock_tensor::{DType, DeviceId, DeviceKind, StreamRef};

use crate::HostOps;

/// Where a call runs. An op gets it by taking a `&Context`.
// Invariant: `call` is a frame that the host checked, for a kernel of `kind`, and lasts for `'a`. It
// is not a reference, because that of a host with ABI 1.0 ends after `frame`. The raw pointer also
// keeps this type on the calling thread, which asking for an output needs.
pub struct Context<'a> {
    pub(crate) call: *const OpdockCall,
    kind: &'static DeviceKind,
    borrow: PhantomData<&'a OpdockCall>,
}

/// Reads a field of the frame that ABI 1.0 has.
macro_rules! field {
    ($context:expr, $field:ident) => {{
        const {
            assert!(
                std::mem::offset_of!(OpdockCall, $field) < std::mem::offset_of!(OpdockCall, sizes)
            )
        };
        // SAFETY: the invariant, and every host's frame has this field.
        unsafe { (*$context.call).$field }
    }};
}

impl<'a> Context<'a> {
    /// # Safety
    ///
    /// The arguments must meet the invariant.
    #[inline(always)]
    pub(crate) unsafe fn new(call: *const OpdockCall, kind: &'static DeviceKind) -> Self {
        Self {
            call,
            kind,
            borrow: PhantomData,
        }
    }

    /// The device that the call runs on.
    #[inline]
    pub fn device(&self) -> DeviceId {
        DeviceId::new(*self.kind, field!(self, ordinal))
    }

    /// The stream to queue work on.
    #[inline]
    pub fn stream(&self) -> StreamRef<'a> {
        let stream = field!(self, stream);
        // SAFETY: the host lends a stream of this device for the call.
        unsafe { StreamRef::from_raw(self.device(), stream) }
    }

    /// The host's other ops.
    pub fn ops(&self) -> HostOps<'a> {
        let (host, context) = (field!(self, host), field!(self, context));
        // SAFETY: the two came together, and are valid for the call.
        unsafe { HostOps::from_raw(host, context) }
    }

    /// The host's functions, and the context that they take.
    pub(crate) fn host(&self) -> (OpdockHost, *const opdock_abi::OpdockContext) {
        let host = field!(self, host);
        // SAFETY: a frame points at its host's table.
        (unsafe { read_sized(host) }, field!(self, context))
    }

    /// # Safety
    ///
    /// The op must have more than `index` inputs and outputs.
    #[inline(always)]
    pub(crate) unsafe fn tensor(&self, index: usize) -> Option<&'a DLTensor> {
        let tensors = field!(self, tensors);
        // SAFETY: the frame has a pointer for each, which is null or valid for the call.
        unsafe { (*tensors.add(index)).as_ref() }
    }

    /// The items of a list, which are none if it is absent.
    ///
    /// # Safety
    ///
    /// The op must have a list at `index`.
    pub(crate) unsafe fn items(&self, index: usize) -> &'a [Option<&'a DLTensor>] {
        // SAFETY: a list is a tensor of rank 1, whose elements are null or point at tensors of the call.
        unsafe {
            self.tensor(index)
                .map_or(&[], |list| borrow_slice(list.data.cast(), shape(list)[0]))
        }
    }

    /// # Safety
    ///
    /// The op must have more than `index` attributes.
    #[inline(always)]
    pub(crate) unsafe fn attr(&self, index: usize) -> &'a OpdockValue {
        let attrs = field!(self, attrs);
        // SAFETY: the host passes every attribute of the signature.
        unsafe { &*attrs.add(index) }
    }

    /// # Safety
    ///
    /// The op must have a tensor at `index`, which is a list exactly if `is_list`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __holds(&self, index: usize, is_list: bool, dtype: DType) -> bool {
        // SAFETY: the caller's promise.
        let tensor = unsafe {
            if is_list {
                self.items(index).first().copied().flatten()
            } else {
                self.tensor(index)
            }
        };
        // One comparison, where `==` makes three.
        let bits = |dtype: DLDataType| {
            u32::from(dtype.code) | u32::from(dtype.bits) << 8 | u32::from(dtype.lanes) << 16
        };
        tensor.is_some_and(|tensor| bits(tensor.dtype) == bits(dtype.to_dlpack()))
    }

    /// # Safety
    ///
    /// Tensor `index` must be a required input.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __shape(&self, index: usize) -> &'a [usize] {
        // SAFETY: a required input is present, and the host checked it.
        unsafe { shape(self.tensor(index).unwrap_unchecked()) }
    }

    /// The value of a letter, unless only absent inputs have it.
    ///
    /// # Safety
    ///
    /// The op must need ABI 1.1, and have more than `index` letters.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __size(&self, index: usize) -> Option<usize> {
        // SAFETY: the caller's promise.
        unsafe { *(*self.call).sizes.add(index) }.try_into().ok()
    }

    /// Whether the caller wants an output, counting outputs only.
    ///
    /// # Safety
    ///
    /// The op must need ABI 1.1.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __wants(&self, output: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (*self.call).wanted >> output & 1 != 0 }
    }
}

/// # Safety
///
/// `tensor` comes from the host, so `shape` is not null and has `ndim` sizes, none negative.
#[inline(always)]
pub(crate) unsafe fn shape(tensor: &DLTensor) -> &[usize] {
    // SAFETY: the caller's promise; `usize` has the layout of `i64` on every supported target.
    unsafe { std::slice::from_raw_parts(tensor.shape.cast(), tensor.ndim as u32 as usize) }
}

/// The number of elements. The compiler would unroll a plain product eight times, which costs
/// more to enter than the rest of a call.
#[inline(always)]
pub(crate) fn len(shape: &[usize]) -> usize {
    #[inline(never)]
    fn product(shape: &[usize]) -> usize {
        shape.iter().product()
    }
    match *shape {
        [a] => a,
        [a, b] => a * b,
        [a, b, c] => a * b * c,
        _ => product(shape),
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("device", &self.device())
            .finish_non_exhaustive()
    }
}
