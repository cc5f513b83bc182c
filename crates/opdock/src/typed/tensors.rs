//! A tensor, and its element type as a type parameter.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use opdock_tensor::{DType, Element, Error, Tensor, TensorRef, View, ViewMut};

/// An element type of a typed tensor: any [`Element`], [`F16`], [`Bf16`] or [`Str`].
pub trait Scalar: sealed::Sealed + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

impl<T: Element> sealed::Sealed for T {}
impl<T: Element> Scalar for T {
    const DTYPE: DType = <T as Element>::DTYPE;
}

macro_rules! half_precision {
    ($($name:ident $half:ident),+) => {$(
        /// The `half` crate's type. Without the `half` feature, a marker that has no values.
        #[cfg(feature = "half")]
        pub type $name = half::$half;

        /// A marker that has no values. With the `half` feature, the `half` crate's type.
        #[cfg(not(feature = "half"))]
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum $name {}

        #[cfg(not(feature = "half"))]
        impl sealed::Sealed for $name {}
        #[cfg(not(feature = "half"))]
        impl Scalar for $name {
            const DTYPE: DType = DType::$name;
        }
    )+};
}

half_precision!(F16 f16, Bf16 bf16);

/// A marker for `str`, which has no values. [`Tensor::from_strings`] makes such a tensor, and
/// [`TensorRef::strings`] reads it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Str {}

impl sealed::Sealed for Str {}
impl Scalar for Str {
    const DTYPE: DType = DType::Str;
}

/// A tensor `D` whose elements are `T`. It dereferences to [`RefOf<T>`], and that to [`TensorRef`].
pub struct Typed<T, D> {
    // No safe method changes a tensor's element type, and `D` is never lent out to be replaced.
    tensor: D,
    element: PhantomData<fn() -> T>,
}

/// A [`Tensor`] of `T`: what a wrapper returns.
pub type TensorOf<T> = Typed<T, Tensor>;
/// A [`View`] of `T`.
pub type ViewOf<'a, T> = Typed<T, View<'a>>;
/// A [`ViewMut`] of `T`: what a wrapper takes for a tensor that it writes.
pub type ViewMutOf<'a, T> = Typed<T, ViewMut<'a>>;

impl<T, D> Typed<T, D> {
    fn known(tensor: D) -> Self {
        Self {
            tensor,
            element: PhantomData,
        }
    }

    /// The tensor, for an API that checks types at run time.
    pub fn into_untyped(self) -> D {
        self.tensor
    }

    pub(super) fn untyped_mut(&mut self) -> &mut D {
        &mut self.tensor
    }
}

impl<T: Element> TensorOf<T> {
    /// A row-major CPU tensor that takes over `data`.
    pub fn new(data: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        Tensor::new(data, shape).map(Self::known)
    }

    /// The elements of a contiguous CPU tensor.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T], Error> {
        self.tensor.as_mut_slice()
    }
}

impl<T> TensorOf<T> {
    /// An exclusive view of the whole tensor.
    pub fn view_mut(&mut self) -> ViewMutOf<'_, T> {
        Typed::known(self.tensor.view_mut())
    }
}

impl<'a, T: Element> ViewOf<'a, T> {
    /// Views `data` as a row-major tensor.
    pub fn new(data: &'a [T], shape: &'a [usize]) -> Result<Self, Error> {
        View::new(data, shape).map(Self::known)
    }
}

impl<'a, T: Element> ViewMutOf<'a, T> {
    /// Views `data` as a row-major tensor.
    pub fn new(data: &'a mut [T], shape: &'a [usize]) -> Result<Self, Error> {
        ViewMut::new(data, shape).map(Self::known)
    }
}

macro_rules! checked_conversions {
    ($($tensor:ty),+) => {$(
        impl<'a, T: Scalar> TryFrom<$tensor> for Typed<T, $tensor> {
            type Error = Error;

            fn try_from(tensor: $tensor) -> Result<Self, Error> {
                RefOf::<T>::new(&tensor)?;
                Ok(Self::known(tensor))
            }
        }
    )+};
}

checked_conversions!(Tensor, View<'a>, ViewMut<'a>);

impl<T, D: Deref<Target = TensorRef>> Deref for Typed<T, D> {
    type Target = RefOf<T>;

    fn deref(&self) -> &RefOf<T> {
        RefOf::known(&self.tensor)
    }
}

impl<T, D: fmt::Debug> fmt::Debug for Typed<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}

/// Any tensor of `T`, borrowed for reading: what a wrapper takes for an input.
#[repr(transparent)]
pub struct RefOf<T> {
    tensor: TensorRef,
    element: PhantomData<fn() -> T>,
}

impl<T> RefOf<T> {
    #[expect(unsafe_code, reason = "a reference cannot be rewrapped otherwise")]
    fn known(tensor: &TensorRef) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of `TensorRef`, and the borrow is the same.
        unsafe { &*std::ptr::from_ref(tensor).cast() }
    }
}

impl<T: Scalar> RefOf<T> {
    /// Checks the element type of a borrowed tensor.
    pub fn new(tensor: &TensorRef) -> Result<&Self, Error> {
        match tensor.dtype() {
            found if found == T::DTYPE => Ok(Self::known(tensor)),
            found => Err(Error::WrongType {
                found,
                requested: T::DTYPE,
            }),
        }
    }
}

impl<T: Element> RefOf<T> {
    /// The elements of a contiguous CPU tensor.
    pub fn as_slice(&self) -> Result<&[T], Error> {
        self.tensor.as_slice()
    }
}

impl<T> Deref for RefOf<T> {
    type Target = TensorRef;

    fn deref(&self) -> &TensorRef {
        &self.tensor
    }
}

impl<T> fmt::Debug for RefOf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}
