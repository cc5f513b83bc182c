//! Conversions to and from `ndarray`, without copies.
#![allow(
    unsafe_code,
    reason = "ndarray describes memory by a pointer and strides"
)]

use ndarray::{Array, ArrayRef, ArrayViewD, ArrayViewMutD, Axis, Dimension, IxDyn, ShapeBuilder};

use crate::{
    DType, DeviceId, Element, Error, RawParts, Tensor, TensorRef, View, ViewMut, class, layout,
};

fn parts<'a, T: Element>(
    first: *const T,
    shape: &'a [usize],
    strides: &'a [isize],
) -> RawParts<'a> {
    // SAFETY: opdock is for 64-bit targets, where `isize` is `i64`.
    let strides = unsafe { std::slice::from_raw_parts(strides.as_ptr().cast(), strides.len()) };
    RawParts {
        strides: Some(strides),
        ..RawParts::new(first.cast_mut().cast(), T::DTYPE, DeviceId::CPU, shape)
    }
}

impl<'a> View<'a> {
    /// Views any array or array view, with its strides. Needs the `ndarray` feature.
    ///
    /// ```
    /// use opdock_tensor::View;
    ///
    /// let array = ndarray::array![[1.0f32, 2.0], [3.0, 4.0]];
    /// let columns = array.t();
    /// let view = View::from_ndarray(&columns)?;
    /// assert_eq!(view.to_vec::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
    /// assert_eq!(view.as_ndarray::<f32>()?.as_ptr(), array.as_ptr());
    /// # Ok::<(), opdock_tensor::Error>(())
    /// ```
    pub fn from_ndarray<T: Element, D: Dimension>(
        array: &'a ArrayRef<T, D>,
    ) -> Result<Self, Error> {
        // SAFETY: these describe exactly the array's elements, which are borrowed for `'a`.
        unsafe { Self::from_raw(parts(array.as_ptr(), array.shape(), array.strides())) }
    }
}

impl<'a> ViewMut<'a> {
    /// Views any writable array or array view, with its strides. Needs the `ndarray` feature.
    pub fn from_ndarray<T: Element, D: Dimension>(
        array: &'a mut ArrayRef<T, D>,
    ) -> Result<Self, Error> {
        let first = array.as_mut_ptr();
        // SAFETY: these describe exactly the array's elements, which are borrowed exclusively for `'a`.
        unsafe { Self::from_raw(parts(first, array.shape(), array.strides())) }
    }

    /// The elements of a contiguous CPU tensor as an array. Needs the `ndarray` feature.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        let shape = IxDyn(self.shape());
        Ok(row_major_mut(shape, self.as_mut_slice()?))
    }
}

impl Tensor {
    /// Takes over an array's memory, with its strides. Needs the `ndarray` feature.
    pub fn from_ndarray<T: Element, D: Dimension + 'static>(
        mut array: Array<T, D>,
    ) -> Result<Self, Error> {
        let (first, shape, strides) = (
            array.as_mut_ptr(),
            array.shape().to_vec(),
            array.strides().to_vec(),
        );
        // SAFETY: the array owns these elements on the heap, and only the result will reach it.
        unsafe { Self::from_raw(parts(first, &shape, &strides), array) }
    }

    /// The elements of a contiguous CPU tensor as an array. Needs the `ndarray` feature.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        let shape = IxDyn(self.shape());
        Ok(row_major_mut(shape, self.as_mut_slice()?))
    }
}

fn row_major_mut<T>(shape: IxDyn, elements: &mut [T]) -> ArrayViewMutD<'_, T> {
    ArrayViewMutD::from_shape(shape, elements).expect("a tensor's shape fits its elements")
}

impl TensorRef {
    /// The elements of a CPU tensor as an array, with any strides. Needs the `ndarray` feature.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>, Error> {
        let strides = match (self.as_slice(), self.strides()) {
            // The type and the device are right.
            (Err(Error::NotContiguous), Some(strides)) => strides,
            (elements, _) => {
                return Ok(ArrayViewD::from_shape(self.shape(), elements?)
                    .expect("a tensor's shape fits its elements"));
            }
        };
        if self.class() & class::MISALIGNED != 0 {
            return Err(Error::Misaligned {
                dtype: self.dtype(),
            });
        }
        if T::DTYPE == DType::Bool {
            // SAFETY: any initialised byte is a `u8`.
            let bytes = unsafe { self.strided::<u8>(strides) };
            if let Some((index, &byte)) = bytes.iter().enumerate().find(|&(_, &byte)| byte > 1) {
                return Err(Error::InvalidBool { index, byte });
            }
        }
        // SAFETY: the device, type, alignment and values are checked.
        Ok(unsafe { self.strided(strides) })
    }

    /// # Safety
    ///
    /// The tensor is on the CPU, has these strides, and its elements are aligned values of `T`.
    unsafe fn strided<T>(&self, strides: &[i64]) -> ArrayViewD<'_, T> {
        // ndarray wants the lowest address and no negative stride, and then turns axes around.
        let (lowest, _) =
            layout::reach(self.dtype(), self.shape(), strides).expect("checked when it was made");
        let lowest = self
            .raw_parts()
            .data
            .cast::<T>()
            .wrapping_offset(lowest as isize);
        // Along an axis of size 1, a stride is never applied and may be anything.
        let strides: Vec<_> = strides
            .iter()
            .zip(self.shape())
            .map(|(&stride, &size)| if size == 1 { 0 } else { stride })
            .collect();
        let steps: Vec<_> = strides
            .iter()
            .map(|stride| stride.unsigned_abs() as usize)
            .collect();
        // SAFETY: these reach the same elements as the tensor, which is borrowed, and is not empty
        // since it has strides. `reach` shows that their span fits an `isize`.
        let mut array = unsafe {
            ArrayViewD::from_shape_ptr(IxDyn(self.shape()).strides(IxDyn(&steps)), lowest)
        };
        for axis in (0..strides.len()).filter(|&axis| strides[axis] < 0) {
            array.invert_axis(Axis(axis));
        }
        array
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ArrayD, array, s};

    use super::*;

    fn grid() -> Array2<i32> {
        Array::from_iter(0..12)
            .into_shape_with_order((3, 4))
            .unwrap()
    }

    #[test]
    fn every_layout_makes_the_round_trip_in_place() {
        let (grid, scalar, empty) = (grid(), ndarray::arr0(7), Array2::zeros((0, 3)));
        for array in [
            grid.view().into_dyn(),
            grid.t().into_dyn(),
            grid.slice(s![1.., ..;2]).into_dyn(),
            grid.slice(s![..;-1, 1..;-2]).into_dyn(),
            grid.slice(s![1..2, ..;-1]).into_dyn(),
            grid.broadcast((2, 3, 4)).unwrap().into_dyn(),
            scalar.view().into_dyn(),
            empty.view().into_dyn(),
        ] {
            let view = View::from_ndarray(&array).unwrap();
            assert_eq!(
                view.to_vec::<i32>().unwrap(),
                array.iter().copied().collect::<Vec<_>>()
            );
            let back = view.as_ndarray::<i32>().unwrap();
            assert_eq!(back, array);
            assert!(array.is_empty() || back.as_ptr() == array.as_ptr());
        }
    }

    #[test]
    fn writes_reach_the_other_side() {
        let mut array = grid();
        let mut row = array.row_mut(1);
        ViewMut::from_ndarray(&mut row)
            .unwrap()
            .as_ndarray_mut::<i32>()
            .unwrap()[[2]] = -1;
        assert_eq!(array[[1, 2]], -1);

        let first = array.as_ptr();
        let mut tensor = Tensor::from_ndarray(array).unwrap();
        tensor.as_ndarray_mut::<i32>().unwrap()[[0, 1]] = -2;
        assert_eq!(
            (
                tensor.as_slice::<i32>().unwrap().as_ptr(),
                tensor.as_slice::<i32>().unwrap()[1]
            ),
            (first, -2)
        );
    }

    #[test]
    fn a_shared_array_is_made_unique_before_it_is_written() {
        let original = array![1u8, 2].into_shared();
        let mut other = original.clone();
        ViewMut::from_ndarray(&mut other)
            .unwrap()
            .as_mut_slice::<u8>()
            .unwrap()[0] = 9;
        assert_eq!((original[0], other[0]), (1, 9));
    }

    #[test]
    fn what_is_no_valid_array_is_refused() {
        let strided = |base: &TensorRef, check: fn(&TensorRef) -> Option<Error>| {
            check(&View::strided(base, 0, &[2], &[2]).unwrap())
        };
        let bools = Tensor::from_bytes(&[1, 9, 2], DType::Bool, &[3]).unwrap();
        assert_eq!(
            strided(&bools, |view| view.as_ndarray::<bool>().err()),
            Some(Error::InvalidBool { index: 1, byte: 2 })
        );
        assert!(matches!(
            strided(&bools, |view| view.as_ndarray::<u8>().err()),
            Some(Error::WrongType { .. })
        ));

        let aligned = Tensor::zeros(DType::U16, &[4]).unwrap();
        let odd = View::from_bytes(&aligned.as_bytes().unwrap()[1..7], DType::U16, &[3]).unwrap();
        assert!(matches!(
            strided(&odd, |view| view.as_ndarray::<u16>().err()),
            Some(Error::Misaligned { .. })
        ));

        let deep = ArrayD::<u8>::zeros(vec![1; 33]);
        assert_eq!(
            View::from_ndarray(&deep).err(),
            Some(Error::TooManyDimensions { rank: 33 })
        );
    }
}
