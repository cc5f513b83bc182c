//! The numbers by which the shim names element types, devices, layouts and memory formats.
//!
//! A library asks the shim for each. They are PyTorch's own, since a schema may give one as a default.

use opdock_tensor::{DType, DeviceId, DeviceKind};

use super::Result;

pub(super) const CPU: i32 = 0;
pub(super) const CUDA: i32 = 1;
pub(super) const STRIDED: i32 = 0;

/// Each element type with its code, and the function that gives a library the code.
pub(super) const DTYPES: [(DType, i32, &str); 19] = [
    (DType::F32, 6, "aoti_torch_dtype_float32"),
    (DType::I64, 4, "aoti_torch_dtype_int64"),
    (DType::U8, 0, "aoti_torch_dtype_uint8"),
    (DType::I8, 1, "aoti_torch_dtype_int8"),
    (DType::I16, 2, "aoti_torch_dtype_int16"),
    (DType::I32, 3, "aoti_torch_dtype_int32"),
    (DType::F16, 5, "aoti_torch_dtype_float16"),
    (DType::F64, 7, "aoti_torch_dtype_float64"),
    (DType::C64, 9, "aoti_torch_dtype_complex64"),
    (DType::C128, 10, "aoti_torch_dtype_complex128"),
    (DType::Bool, 11, "aoti_torch_dtype_bool"),
    (DType::Bf16, 15, "aoti_torch_dtype_bfloat16"),
    (DType::F8E5M2, 23, "aoti_torch_dtype_float8_e5m2"),
    (DType::F8E4M3Fn, 24, "aoti_torch_dtype_float8_e4m3fn"),
    (DType::U16, 27, "aoti_torch_dtype_uint16"),
    (DType::U32, 28, "aoti_torch_dtype_uint32"),
    (DType::U64, 29, "aoti_torch_dtype_uint64"),
    (DType::F8E8M0, 44, "aoti_torch_dtype_float8_e8m0fnu"),
    (DType::F8E8M0, 44, "torch_dtype_float8_e8m0fnu"),
];

/// The memory formats, each at the index that is its code.
pub(super) const FORMATS: [&str; 4] = [
    "contiguous_format",
    "preserve_format",
    "channels_last",
    "channels_last_3d",
];

pub(super) fn of_dtype(dtype: DType) -> Result<i32> {
    let found = DTYPES.iter().find(|known| known.0 == dtype);
    Ok(found
        .ok_or_else(|| format!("the shim has no tensors of {dtype}"))?
        .1)
}

pub(super) fn dtype(code: i32) -> Result<DType> {
    let found = DTYPES.iter().find(|known| known.1 == code);
    Ok(found
        .ok_or_else(|| format!("the shim has no tensors of the element type {code}"))?
        .0)
}

pub(super) fn check_layout(layout: Option<i32>) -> Result {
    match layout {
        None | Some(STRIDED) => Ok(()),
        Some(_) => Err("the shim has no layout but `strided`".into()),
    }
}

/// A device's type and its index, which is -1 for the CPU and for the current device.
#[derive(Clone, Copy)]
pub(super) struct Device(pub(super) i32, pub(super) i32);

impl Device {
    pub(super) fn of(device: DeviceId) -> Self {
        match device.kind() {
            DeviceKind::CPU => Self(CPU, -1),
            _ => Self(CUDA, device.ordinal() as i32),
        }
    }

    /// Reads `cpu`, `cuda` or `cuda:N`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (kind, index) = match text.split_once(':') {
            Some((kind, index)) => (kind, index.parse().ok().filter(|&index| index >= 0)),
            None => (text, Some(-1)),
        };
        match (kind, index) {
            ("cpu", Some(index)) => Ok(Self(CPU, index)),
            ("cuda", Some(index)) => Ok(Self(CUDA, index)),
            _ => Err(format!("{text:?} is not `cpu`, `cuda` or `cuda:N`").into()),
        }
    }

    pub(super) fn id(self) -> Result<DeviceId> {
        match self {
            Self(CPU, _) => Ok(DeviceId::CPU),
            Self(CUDA, index) => Ok(super::context::cuda_device(index)),
            Self(other, _) => Err(format!("the shim has no devices of the type {other}").into()),
        }
    }
}
