//! New tensors, and conversions that may need one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use opdock_tensor::{DType, DeviceId};

use super::Number;
use crate::platform::Result;
use crate::platform::codes::{self, Device};
use crate::platform::tensor::{Dims, Tensor, row_major, strides_in_order};

/// The element type and the device of a new tensor, where the library chose them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement(Option<DType>, Option<DeviceId>);

/// The strides of a memory format. Those of `preserve_format` come from `like`.
fn strides(sizes: &[i64], format: &str, like: Option<&Tensor>) -> Result<Dims> {
    Ok(match (format, sizes.len(), like) {
        ("contiguous_format", ..) => row_major(sizes),
        ("channels_last", 4, _) => strides_in_order(sizes, [1, 3, 2, 0].into_iter()),
        ("channels_last_3d", 5, _) => strides_in_order(sizes, [1, 4, 3, 2, 0].into_iter()),
        ("preserve_format", _, Some(like)) if like.count != 0 && like.is_dense() => {
            like.strides.clone()
        }
        ("preserve_format", _, Some(like)) if like.repeats() => row_major(sizes),
        ("preserve_format", _, Some(like)) => strides_in_order(sizes, like.order().into_iter()),
        _ => {
            return Err(
                format!("a tensor of size {sizes:?} cannot have the format {format}").into(),
            );
        }
    })
}

fn format_name(code: Option<i32>, default: &'static str) -> &'static str {
    code.map_or(default, |code| {
        codes::FORMATS
            .get(code as usize)
            .unwrap_or(&"that was asked for")
    })
}

impl Placement {
    pub(crate) fn new(
        dtype: Option<i32>,
        layout: Option<i32>,
        device: Option<Device>,
    ) -> Result<Self> {
        codes::check_layout(layout)?;
        Ok(Self(
            dtype.map(codes::dtype).transpose()?,
            device.map(Device::id).transpose()?,
        ))
    }

    /// Takes from `tensor` what the library did not choose.
    pub(crate) fn or(self, tensor: &Tensor) -> Self {
        Self(
            self.0.or(Some(tensor.dtype)),
            self.1.or(Some(tensor.device())),
        )
    }

    pub(crate) fn strided(self, sizes: &[i64], strides: Dims) -> Result<Tensor> {
        Tensor::empty_strided(
            self.0.unwrap_or(DType::F32),
            sizes,
            strides,
            self.1.unwrap_or(DeviceId::CPU),
        )
    }

    pub(crate) fn empty(self, sizes: &[i64], format: Option<i32>) -> Result<Tensor> {
        self.strided(
            sizes,
            strides(sizes, format_name(format, "contiguous_format"), None)?,
        )
    }

    pub(crate) fn like(self, tensor: &Tensor, format: Option<i32>) -> Result<Tensor> {
        let strides = strides(
            &tensor.sizes,
            format_name(format, "preserve_format"),
            Some(tensor),
        )?;
        self.or(tensor).strided(&tensor.sizes, strides)
    }

    pub(crate) fn full(self, sizes: &[i64], value: f64) -> Result<Tensor> {
        let tensor = self.empty(sizes, None)?;
        match value.to_bits() == 0 && tensor.device() == DeviceId::CPU {
            true => Ok(tensor),
            false => tensor.filled(value),
        }
    }
}

impl Tensor {
    /// Sets every element.
    pub(crate) fn filled(self, value: f64) -> Result<Self> {
        // Zero is the one value that types without arithmetic have too.
        let scalar = match value.to_bits() {
            0 => Self::empty(self.dtype, &[], DeviceId::CPU),
            _ => Self::from_numbers(self.dtype, &[], [Number::Float(value)]),
        };
        self.copy_from(&scalar?).map(|()| self)
    }

    /// Itself, unless it must be copied or differs from what is asked for.
    pub(crate) fn to(
        &self,
        placement: Placement,
        format: Option<i32>,
        must_copy: bool,
    ) -> Result<Self> {
        let is_in_place = placement.0.is_none_or(|dtype| dtype == self.dtype)
            && placement.1.is_none_or(|device| device == self.device());
        let has_format = || match format_name(format, "preserve_format") {
            "preserve_format" => true,
            name => strides(&self.sizes, name, None).is_ok_and(|it| self.has_strides(&it)),
        };
        if !must_copy && is_in_place && has_format() {
            return Ok(self.clone());
        }
        let copy = placement.like(self, format)?;
        copy.copy_from(self).map(|()| copy)
    }

    /// Serves as the `out` of an op whose result is `result`.
    pub(super) fn assigned(self, result: &Self) -> Result<Self> {
        if (self.dtype, &self.sizes) != (result.dtype, &result.sizes) {
            let [out, result] = [&self, result].map(|it| format!("{}{:?}", it.dtype, it.sizes));
            return Err(format!(
                "`out` is {out}, but the result is {result}, and the shim resizes no tensor"
            )
            .into());
        }
        self.copy_from(result).map(|()| self)
    }
}

/// The first `len` elements of a file. They are read, and not mapped.
pub(super) fn from_file(
    path: &Path,
    shared: Option<bool>,
    len: Option<i64>,
    at: Placement,
) -> Result<Tensor> {
    if shared == Some(true) {
        return Err("the shim's from_file cannot share its memory with the file".into());
    }
    let shape = [len.unwrap_or(0).try_into()?];
    let mut tensor = opdock_tensor::Tensor::zeros(at.0.unwrap_or(DType::F32), &shape)?;
    let bytes = tensor.as_bytes_mut()?;
    (File::open(path).and_then(|mut file| file.read_exact(bytes)))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Tensor::of(tensor)
}
