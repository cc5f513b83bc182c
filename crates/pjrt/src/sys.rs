//! The part of PJRT's C API that this crate calls, as of version 0.81.
//!
//! Each function takes one struct, which is declared here without its first two fields: [`Framed`]
//! adds those. An interop test compares each function's place and fields with the real header.
#![allow(non_camel_case_types, reason = "the names are the header's")]

use std::ffi::c_void;

/// The newest minor version whose structs are known here.
pub(crate) const MINOR: i32 = 81;

/// Any of the plugin's objects.
pub(crate) type Handle = *mut c_void;

/// The start of `PJRT_Api`, which its functions follow.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) size: usize,
    pub(crate) extensions: *const Extension,
    _version: [usize; 2],
    pub(crate) major: i32,
    pub(crate) minor: i32,
}

/// A link of a chain of extensions. XLA's FFI has the same layout for its own.
#[repr(C)]
pub(crate) struct Extension {
    pub(crate) size: usize,
    pub(crate) kind: i32,
    pub(crate) next: *const Extension,
}

/// A struct as it crosses the interface: its size, its extensions, its fields, and then zeros for the
/// fields that later versions have added.
#[repr(C)]
pub(crate) struct Framed<T> {
    size: usize,
    extensions: Handle,
    pub(crate) fields: T,
    later: [usize; 16],
}

impl<T> Framed<T> {
    /// Some newer plugins refuse a struct that is smaller than their own, so the zeros count
    /// `for_newer` ones.
    pub(crate) fn new(fields: T, for_newer: bool) -> Self {
        let known = std::mem::offset_of!(Self, later);
        Self {
            size: if for_newer { size_of::<Self>() } else { known },
            extensions: Handle::default(),
            fields,
            later: [0; 16],
        }
    }
}

/// The arguments of a function of the table.
pub(crate) trait Function {
    const PLACE: usize;
    const NAME: &str;
}

macro_rules! functions {
    ($($place:literal $name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        #[derive(Default)]
        pub(crate) struct $name { $(pub(crate) $field: $type),* }

        impl Function for $name {
            const PLACE: usize = $place;
            const NAME: &str = concat!("PJRT_", stringify!($name));
        }
    )*};
}

functions! {
    0 Error_Destroy { error: Handle }
    1 Error_Message { error: Handle, message: *const u8, message_size: usize }
    2 Error_GetCode { error: Handle, code: i32 }
    3 Plugin_Initialize { }
    4 Plugin_Attributes { attributes: *const NamedValue, num_attributes: usize }
    5 Event_Destroy { event: Handle }
    8 Event_Await { event: Handle }
    10 Client_Create { create_options: *const NamedValue, num_options: usize, kv_get_callback: Handle, kv_get_user_arg: Handle, kv_put_callback: Handle, kv_put_user_arg: Handle, client: Handle, kv_try_get_callback: Handle, kv_try_get_user_arg: Handle }
    11 Client_Destroy { client: Handle }
    12 Client_PlatformName { client: Handle, platform_name: *const u8, platform_name_size: usize }
    14 Client_PlatformVersion { client: Handle, platform_version: *const u8, platform_version_size: usize }
    16 Client_AddressableDevices { client: Handle, addressable_devices: *const Handle, num_addressable_devices: usize }
    20 Client_Compile { client: Handle, program: *const Framed<Program>, compile_options: *const u8, compile_options_size: usize, executable: Handle }
    22 Client_BufferFromHostBuffer { client: Handle, data: *const u8, r#type: i32, dims: *const usize, num_dims: usize, byte_strides: Handle, num_byte_strides: usize, host_buffer_semantics: i32, device: Handle, memory: Handle, device_layout: Handle, done_with_host_buffer: Handle, buffer: Handle }
    23 DeviceDescription_Id { device_description: Handle, id: i32 }
    25 DeviceDescription_Attributes { device_description: Handle, num_attributes: usize, attributes: *const NamedValue }
    26 DeviceDescription_Kind { device_description: Handle, device_kind: *const u8, device_kind_size: usize }
    29 Device_GetDescription { device: Handle, device_description: Handle }
    33 Device_DefaultMemory { device: Handle, memory: Handle }
    40 Executable_Destroy { executable: Handle }
    44 Executable_NumOutputs { executable: Handle, num_outputs: usize }
    48 Executable_OptimizedProgram { executable: Handle, program: *mut Framed<Program> }
    49 Executable_Serialize { executable: Handle, serialized_bytes: *const u8, serialized_bytes_size: usize, serialized_executable: Handle, serialized_executable_deleter: Deleter }
    50 LoadedExecutable_Destroy { executable: Handle }
    51 LoadedExecutable_GetExecutable { loaded_executable: Handle, executable: Handle }
    55 LoadedExecutable_Execute { executable: Handle, options: *mut Framed<ExecuteOptions>, argument_lists: *const *const Handle, num_devices: usize, num_args: usize, output_lists: *const *mut Handle, device_complete_events: *mut Handle, execute_device: Handle }
    56 Executable_DeserializeAndLoad { client: Handle, serialized_executable: *const u8, serialized_executable_size: usize, loaded_executable: Handle, overridden_serialized_compile_options: Handle, overridden_serialized_compile_options_size: usize }
    58 Buffer_Destroy { buffer: Handle }
    64 Buffer_OnDeviceSizeInBytes { buffer: Handle, on_device_size_in_bytes: usize }
    70 Buffer_ToHostBuffer { src: Handle, host_layout: *mut Framed<Layout>, dst: *mut u8, dst_size: usize, event: Handle }
    74 Buffer_IncreaseExternalReferenceCount { buffer: Handle }
    75 Buffer_DecreaseExternalReferenceCount { buffer: Handle }
    76 Buffer_OpaqueDeviceMemoryDataPointer { buffer: Handle, device_memory_ptr: Handle }
    93 Client_CreateViewOfDeviceBuffer { client: Handle, device_buffer_ptr: Handle, dims: *const usize, num_dims: usize, element_type: i32, layout: Handle, device: Handle, on_delete_callback: OnDelete, on_delete_callback_arg: Handle, stream: isize, buffer: Handle, memory: Handle }
    98 ExecuteContext_Create { context: Handle }
    99 ExecuteContext_Destroy { context: Handle }
}

pub(crate) type Deleter = Option<unsafe extern "C" fn(Handle)>;
pub(crate) type OnDelete = Option<extern "C" fn(Handle, Handle)>;

/// A value of `host_buffer_semantics`: the plugin copies the bytes, perhaps after it has returned.
pub(crate) const UNTIL_TRANSFER_COMPLETES: i32 = 1;
/// A value of `host_buffer_semantics`: the plugin may read the bytes for as long as the buffer lives.
pub(crate) const IMMUTABLE_ZERO_COPY: i32 = 2;

#[repr(C)]
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) code: *mut u8,
    pub(crate) code_size: usize,
    pub(crate) format: *const u8,
    pub(crate) format_size: usize,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct ExecuteOptions {
    pub(crate) callbacks: [usize; 4],
    /// An `int` and its padding, as are the other words here that stay zero.
    pub(crate) launch_id: usize,
    pub(crate) non_donatable_input_indices: *const i64,
    pub(crate) num_non_donatable_input_indices: usize,
    pub(crate) context: Handle,
    pub(crate) call_location_and_tasks: [usize; 4],
}

/// `PJRT_Buffer_MemoryLayout` in its tiled form, with no tiles.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) tiled_size: usize,
    pub(crate) tiled_extensions: Handle,
    pub(crate) minor_to_major: *const i64,
    pub(crate) minor_to_major_size: usize,
    pub(crate) tiles: [usize; 3],
    pub(crate) form: usize,
}

/// An option or an attribute. It is an item of arrays, so it cannot grow.
#[repr(C)]
pub(crate) struct NamedValue {
    pub(crate) size: usize,
    pub(crate) extensions: Handle,
    pub(crate) name: *const u8,
    pub(crate) name_size: usize,
    pub(crate) kind: i32,
    pub(crate) value: Payload,
    pub(crate) value_size: usize,
}

#[repr(C)]
pub(crate) union Payload {
    pub(crate) string: *const u8,
    pub(crate) int: i64,
    pub(crate) ints: *const i64,
    pub(crate) float: f32,
    pub(crate) boolean: u8,
}

/// The values of [`NamedValue::kind`].
pub(crate) mod named {
    pub(crate) const STRING: i32 = 0;
    pub(crate) const INT: i32 = 1;
    pub(crate) const INTS: i32 = 2;
    pub(crate) const FLOAT: i32 = 3;
    pub(crate) const BOOL: i32 = 4;
}
