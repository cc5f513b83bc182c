//! The part of TVM FFI's C ABI, version 0.1, that this crate uses.
#![allow(unsafe_code, reason = "declares foreign functions")]

use std::ffi::{c_char, c_int, c_void};

use opdock_abi::{DLDataType, DLManagedTensorVersioned, DLTensor};

/// Values of [`Any::type_index`].
pub(crate) mod type_index {
    pub(crate) const NONE: i32 = 0;
    pub(crate) const INT: i32 = 1;
    pub(crate) const BOOL: i32 = 2;
    pub(crate) const FLOAT: i32 = 3;
    pub(crate) const DATA_TYPE: i32 = 5;
    /// This index and all higher ones are those of objects, which have a reference count.
    pub(crate) const FIRST_OBJECT: i32 = 64;
    pub(crate) const FUNCTION: i32 = 68;
    pub(crate) const TENSOR: i32 = 70;
}

/// A tagged value.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Any {
    pub(crate) type_index: i32,
    /// The length of a short string, and otherwise zero.
    pub(crate) small_len: u32,
    pub(crate) payload: Payload,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) union Payload {
    pub(crate) int: i64,
    pub(crate) float: f64,
    pub(crate) dtype: DLDataType,
    pub(crate) object: *mut Object,
}

/// The start of every object.
#[repr(C)]
pub(crate) struct Object {
    /// Strong references are counted in the low half.
    pub(crate) references: u64,
    type_index: i32,
    padding: u32,
    deleter: u64,
}

#[repr(C)]
pub(crate) struct TensorObject {
    header: Object,
    pub(crate) tensor: DLTensor,
}

/// The start of an error object. Later versions of TVM FFI add fields after these.
#[repr(C)]
pub(crate) struct ErrorObject {
    header: Object,
    pub(crate) kind: Bytes,
    pub(crate) message: Bytes,
    pub(crate) backtrace: Bytes,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Bytes {
    pub(crate) data: *const u8,
    pub(crate) size: usize,
}

impl Bytes {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self {
            data: bytes.as_ptr(),
            size: bytes.len(),
        }
    }
}

const _: () = assert!(size_of::<Any>() == 16 && size_of::<Object>() == 24);

/// An exported function, or `TVMFFIFunctionCall`: a handle, the arguments and the result.
pub(crate) type Function = unsafe extern "C" fn(*mut Object, *const Any, i32, *mut Any) -> c_int;

/// Fills in the major, minor and patch version.
pub(crate) type GetVersion = unsafe extern "C" fn(*mut [u32; 3]);

pub(crate) type SetError = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

/// DLPack's `DLPackManagedTensorAllocator`.
pub(crate) type Allocate = unsafe extern "C" fn(
    *const DLTensor,
    *mut *mut DLManagedTensorVersioned,
    *mut c_void,
    SetError,
) -> c_int;

opdock_dynlib::symbols! {
    /// The functions of the runtime library at version 0.1.
    pub(crate) struct Api {
        pub(crate) release: unsafe extern "C" fn(*mut Object) -> c_int = "TVMFFIObjectDecRef",
        pub(crate) take_error: unsafe extern "C" fn(*mut *mut Object) = "TVMFFIErrorMoveFromRaised",
        pub(crate) global: unsafe extern "C" fn(*const Bytes, *mut *mut Object) -> c_int
            = "TVMFFIFunctionGetGlobal",
        pub(crate) call: Function = "TVMFFIFunctionCall",
        pub(crate) string: unsafe extern "C" fn(*const Bytes, *mut Any) -> c_int
            = "TVMFFIStringFromByteArray",
        pub(crate) bytes: unsafe extern "C" fn(*const Bytes, *mut Any) -> c_int
            = "TVMFFIBytesFromByteArray",
        pub(crate) tensor: unsafe extern "C" fn(*mut DLManagedTensorVersioned, i32, i32, *mut *mut Object) -> c_int
            = "TVMFFITensorFromDLPackVersioned",
        pub(crate) set_stream: unsafe extern "C" fn(i32, i32, *mut c_void, *mut *mut c_void) -> c_int
            = "TVMFFIEnvSetStream",
        pub(crate) set_allocator: unsafe extern "C" fn(Option<Allocate>, c_int, *mut Option<Allocate>) -> c_int
            = "TVMFFIEnvSetDLPackManagedTensorAllocator",
    }
}
