//! Types with the layout of DLPack 1.x.
//!
//! The header calls them `OpdockDLTensor` and so on, and never defines a DLPack name. After
//! `dlpack.h` they are aliases of that header's types. Rust never sets `dlpack_h`: the condition is
//! there to become that `#if` in the header.

use core::ffi::c_void;

/// The DLPack major version of these layouts.
pub const OPDOCK_DLPACK_MAJOR: u32 = 1;
/// The DLPack minor version that opdock writes.
pub const OPDOCK_DLPACK_MINOR: u32 = 1;
/// A managed tensor's flag: its data must not be written.
pub const OPDOCK_DL_READ_ONLY: u64 = 1;
/// A managed tensor's flag: each element of less than 8 bits has a byte to itself. opdock refuses it.
pub const OPDOCK_DL_PADDED: u64 = 4;

/// The type code of signed integers.
pub const OPDOCK_DL_INT: u8 = 0;
/// The type code of unsigned integers.
pub const OPDOCK_DL_UINT: u8 = 1;
/// The type code of IEEE floats.
pub const OPDOCK_DL_FLOAT: u8 = 2;
/// The type code of `str`, which has 128 bits: each element is an `OpdockStr`.
pub const OPDOCK_DL_OPAQUE: u8 = 3;
/// The type code of bfloat16.
pub const OPDOCK_DL_BFLOAT: u8 = 4;
/// The type code of complex numbers. The width covers the real and then the imaginary part.
pub const OPDOCK_DL_COMPLEX: u8 = 5;
/// The type code of booleans, one to a byte.
pub const OPDOCK_DL_BOOL: u8 = 6;
/// The type code of `f8e4m3fn`.
pub const OPDOCK_DL_F8E4M3FN: u8 = 10;
/// The type code of `f8e5m2`.
pub const OPDOCK_DL_F8E5M2: u8 = 12;
/// The type code of `f8e8m0`.
pub const OPDOCK_DL_F8E8M0: u8 = 14;
/// The type code of `f4e2m1`. As with `i4` and `u4`, a byte holds two, the first in its low bits.
pub const OPDOCK_DL_F4E2M1: u8 = 17;

/// The device type of the kind `cpu`.
pub const OPDOCK_DL_CPU: i32 = 1;
/// The device type of the kind `cuda`.
pub const OPDOCK_DL_CUDA: i32 = 2;
/// The device type of the kind `opencl`.
pub const OPDOCK_DL_OPENCL: i32 = 4;
/// The device type of the kind `hip`.
pub const OPDOCK_DL_ROCM: i32 = 10;
/// The device type of every kind that DLPack has no code for.
pub const OPDOCK_DL_EXT_DEV: i32 = 12;

/// Where a tensor's data is.
#[cfg(not(dlpack_h))]
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDevice {
    /// A code such as `OPDOCK_DL_CPU`.
    pub device_type: i32,
    /// The ordinal among devices of that type.
    pub device_id: i32,
}

/// The type of a tensor's elements.
#[cfg(not(dlpack_h))]
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDataType {
    /// A code such as `OPDOCK_DL_FLOAT`.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// Always 1 in opdock.
    pub lanes: u16,
}

/// A borrowed tensor.
#[cfg(not(dlpack_h))]
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct DLTensor {
    /// An address, or on some devices an opaque handle.
    pub data: *mut c_void,
    /// Where the data is.
    pub device: DLDevice,
    /// The rank.
    pub ndim: i32,
    /// The element type.
    pub dtype: DLDataType,
    /// `ndim` sizes.
    pub shape: *mut i64,
    /// `ndim` steps counted in elements, or null for row-major order without gaps.
    pub strides: *mut i64,
    /// The distance from `data` to the first element.
    pub byte_offset: u64,
}

/// The DLPack version that a managed tensor follows.
#[cfg(not(dlpack_h))]
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLPackVersion {
    /// Changes when the layout does.
    pub major: u32,
    /// Changes when codes are added.
    pub minor: u32,
}

/// A tensor that its receiver owns, and releases by calling `deleter` once, from any thread.
#[cfg(not(dlpack_h))]
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// Under another major version, only `deleter` may be used.
    pub version: DLPackVersion,
    /// For the producer's use.
    pub manager_ctx: *mut c_void,
    /// Releases the data and this struct.
    pub deleter: Option<unsafe extern "C" fn(tensor: *mut DLManagedTensorVersioned)>,
    /// Bits such as `OPDOCK_DL_READ_ONLY`.
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}
