//! Tensors of text. Each element is an `OpdockStr` that points at bytes which the tensor keeps.
#![allow(unsafe_code, reason = "follows the pointer in each element")]

use opdock_abi::{OpdockStr, borrow_slice};

use crate::view::on_cpu;
use crate::{DType, Error, Tensor, TensorRef, class};

/// The elements, and the texts that they point at.
struct Texts(
    Vec<OpdockStr>,
    #[expect(dead_code, reason = "only kept")] Vec<String>,
);

// SAFETY: the pointers lead only to the strings beside them, which never change.
unsafe impl Send for Texts {}
// SAFETY: as for `Send`.
unsafe impl Sync for Texts {}

impl Tensor {
    /// A row-major CPU tensor of `str`. Like every such tensor, it is read-only.
    ///
    /// ```
    /// let words = opdock_tensor::Tensor::from_strings(["to", "be"], &[2])?;
    /// assert_eq!(words.strings()?, ["to", "be"]);
    /// # Ok::<(), opdock_tensor::Error>(())
    /// ```
    pub fn from_strings(
        strings: impl IntoIterator<Item = impl Into<String>>,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let strings: Vec<String> = strings.into_iter().map(Into::into).collect();
        let needed = DType::Str.byte_len(shape)? / DType::Str.size();
        if needed != strings.len() {
            return Err(Error::WrongLength {
                shape: shape.to_vec(),
                needed,
                found: strings.len(),
                unit: "elements",
            });
        }
        let elements = strings.iter().map(|text| OpdockStr::new(text)).collect();
        let mut texts = Texts(elements, strings);
        let parts = on_cpu(texts.0.as_mut_ptr(), DType::Str, shape);
        // SAFETY: the shape covers exactly the elements, and `texts` owns them and their bytes.
        unsafe { Self::adopt(parts, 0, Box::new(texts)) }
    }
}

impl TensorRef {
    /// The elements of a tensor of `str`, in row-major order.
    pub fn strings(&self) -> Result<Vec<&str>, Error> {
        let (found, requested) = (self.dtype(), DType::Str);
        if found != requested {
            return Err(Error::WrongType { found, requested });
        }
        if self.class() & class::MISALIGNED != 0 {
            return Err(Error::Misaligned { dtype: found });
        }
        // SAFETY: a tensor of `str` is contiguous and on the CPU, and this one is aligned.
        let elements =
            unsafe { borrow_slice::<OpdockStr>(self.as_dlpack().data.cast(), self.len()) };
        let read = |(index, element): (_, &OpdockStr)| {
            // SAFETY: every constructor requires the bytes to last as long as the elements.
            str::from_utf8(unsafe { element.as_bytes() }).or(Err(Error::InvalidString { index }))
        };
        elements.iter().enumerate().map(read).collect()
    }
}
