//! The part of XLA's FFI that a custom call's handler reads.

use std::ffi::c_char;

use crate::sys::{Extension, Handle};

/// The kind of PJRT's extension for the FFI, and the places of two of its functions.
pub(crate) const EXTENSION: i32 = 5;
pub(crate) const USER_DATA_ADD: usize = 1;
pub(crate) const REGISTER_HANDLER: usize = 2;

pub(crate) type Handler = unsafe extern "C" fn(*mut CallFrame) -> Handle;

/// `PJRT_FFI_Register_Handler_Args`. An early form has one more field, and refuses this by its size.
#[repr(C)]
pub(crate) struct Register {
    pub(crate) size: usize,
    pub(crate) name: Span,
    pub(crate) handler: Handler,
    pub(crate) platform: Span,
    pub(crate) traits: u32,
}

/// The fields of `PJRT_FFI_UserData_Add_Args`.
#[repr(C)]
pub(crate) struct UserData {
    pub(crate) context: Handle,
    pub(crate) type_id: i64,
    pub(crate) data: Handle,
    pub(crate) deleter: Handle,
}

#[repr(C)]
pub(crate) struct Span {
    pub(crate) first: *const u8,
    pub(crate) count: usize,
}

/// The kind of the extension by which XLA asks a handler for its version, instead of calling it.
pub(crate) const METADATA: i32 = 1;

#[repr(C)]
pub(crate) struct MetadataQuery {
    _base: Extension,
    pub(crate) answer: *mut Metadata,
}

#[repr(C)]
pub(crate) struct Metadata {
    _size: usize,
    _version: [usize; 2],
    pub(crate) major: i32,
    pub(crate) minor: i32,
    pub(crate) traits: u32,
}

#[repr(C)]
pub(crate) struct CallFrame {
    _size: usize,
    pub(crate) extensions: *const Extension,
    pub(crate) api: *const Api,
    pub(crate) context: Handle,
    _stage: i32,
    pub(crate) args: Buffers,
    pub(crate) rets: Buffers,
    pub(crate) attrs: Attrs,
}

#[repr(C)]
pub(crate) struct Buffers {
    _header: [usize; 2],
    pub(crate) count: usize,
    _kinds: *const i32,
    pub(crate) items: *const *const Buffer,
}

#[repr(C)]
pub(crate) struct Buffer {
    _header: [usize; 2],
    pub(crate) dtype: i32,
    pub(crate) data: Handle,
    pub(crate) rank: usize,
    pub(crate) dims: *const usize,
}

#[repr(C)]
pub(crate) struct Attrs {
    _header: [usize; 2],
    pub(crate) count: usize,
    pub(crate) kinds: *const i32,
    pub(crate) names: *const *const Span,
    pub(crate) values: *const Handle,
}

/// The kinds of attribute whose values are an [`Array`], a [`Scalar`] and a [`Span`].
pub(crate) const ARRAY: i32 = 1;
pub(crate) const SCALAR: i32 = 3;
pub(crate) const STRING: i32 = 4;

#[repr(C)]
pub(crate) struct Scalar {
    pub(crate) dtype: i32,
    pub(crate) value: Handle,
}

#[repr(C)]
pub(crate) struct Array {
    pub(crate) dtype: i32,
    pub(crate) count: usize,
    pub(crate) data: Handle,
}

/// The start of `XLA_FFI_Api`, which every version has.
#[repr(C)]
pub(crate) struct Api {
    _header_and_version: [usize; 6],
    pub(crate) create_error: crate::api::Entry,
    _errors_and_handlers: [usize; 3],
    pub(crate) get_stream: crate::api::Entry,
    _register_type: usize,
    pub(crate) get_user_data: crate::api::Entry,
}

#[repr(C)]
pub(crate) struct CreateError {
    pub(crate) message: *const c_char,
    pub(crate) code: i32,
}

#[repr(C)]
pub(crate) struct GetStream {
    pub(crate) context: Handle,
    pub(crate) stream: Handle,
}

#[repr(C)]
pub(crate) struct GetUserData {
    pub(crate) context: Handle,
    pub(crate) type_id: *const i64,
    pub(crate) data: Handle,
}
