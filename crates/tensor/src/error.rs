use std::fmt;

use crate::{DType, DeviceId, DeviceKind, MAX_RANK};

/// Why a tensor, an element type or a device id could not be made or used.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("shape {shape:?} has {needed} {unit}, but the data has {found}")]
    #[non_exhaustive]
    WrongLength {
        shape: Vec<usize>,
        needed: usize,
        found: usize,
        unit: &'static str,
    },
    #[error("a {dtype} tensor of shape {shape:?} is larger than the address space")]
    TooLarge { dtype: DType, shape: Vec<usize> },
    #[error("a tensor has at most {MAX_RANK} dimensions, but this one has {rank}")]
    #[non_exhaustive]
    TooManyDimensions { rank: usize },
    #[error("out of memory: cannot allocate {bytes} bytes on the CPU")]
    #[non_exhaustive]
    OutOfMemory { bytes: usize },
    #[error("strides {strides:?} do not keep shape {shape:?} inside the data")]
    #[non_exhaustive]
    BadStrides {
        shape: Vec<usize>,
        strides: Vec<i64>,
    },
    #[error("the tensor holds {found}, not {requested}")]
    WrongType { found: DType, requested: DType },
    #[error("the tensor is on {device}; copy it to the CPU to read or write it")]
    #[non_exhaustive]
    NotOnCpu { device: DeviceId },
    #[error("the tensor is not contiguous; `to_contiguous` makes a copy that is")]
    NotContiguous,
    #[error("the tensor's data is not aligned for {dtype}; `to_contiguous` makes a copy that is")]
    #[non_exhaustive]
    Misaligned { dtype: DType },
    #[error("the tensor is read-only")]
    ReadOnly,
    #[error("element {index} of a bool tensor is {byte}, which is neither 0 nor 1")]
    #[non_exhaustive]
    InvalidBool { index: usize, byte: u8 },
    #[error("a borrowed bool tensor cannot be written as bytes; use `as_mut_slice::<bool>`")]
    BoolAsBytes,
    #[error("a tensor of str is not plain bytes; use `Tensor::from_strings` and `strings`")]
    StringsAsBytes,
    #[error("element {index} of a str tensor is not UTF-8")]
    #[non_exhaustive]
    InvalidString { index: usize },
    #[error("a tensor of str is always on the CPU, and cannot be on {device}")]
    #[non_exhaustive]
    StringsOffCpu { device: DeviceId },
    #[error("a tensor of {dtype} is always contiguous, and cannot be a strided view")]
    #[non_exhaustive]
    NeverStrided { dtype: DType },
    #[error(
        "strides {strides:?} may reach an element of shape {shape:?} twice, so it cannot be written"
    )]
    #[non_exhaustive]
    RepeatedElements {
        shape: Vec<usize>,
        strides: Vec<i64>,
    },
    #[error("the tensor has elements, but its data pointer is null")]
    NullData,
    #[error("cannot use the DLPack tensor: {reason}")]
    #[non_exhaustive]
    DlPack { reason: String },
    #[error("unknown element type {name:?}; {}", DType::instead_of(name))]
    #[non_exhaustive]
    UnknownType { name: String },
    #[error(
        "{text:?} is not a device: write KIND or KIND:N, such as cpu or cuda:1, where KIND is a letter \
         and then letters, digits or _, at most {} in all",
        DeviceKind::MAX_LEN
    )]
    #[non_exhaustive]
    BadDevice { text: String },
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
