//! The functions of OpenCL 1.2 that a launch needs. The signatures and numbers are those of `cl.h`.

use std::ffi::{c_char, c_void};
use std::ptr;

use opdock_plugin::once::Once;
use opdock_plugin::{Error, Result, Status};

use crate::cache::flatten;
use crate::library::text;

/// The address of one of the driver's objects, which any thread may use.
pub type Object = usize;

pub const DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
pub const QUEUE_CONTEXT: u32 = 0x1090;
pub const QUEUE_DEVICE: u32 = 0x1091;
pub const PROGRAM_KERNEL_NAMES: u32 = 0x1168;
pub const PROGRAM_BUILD_LOG: u32 = 0x1183;
pub const KERNEL_NUM_ARGS: u32 = 0x1191;
pub const KERNEL_ARG_ADDRESS_QUALIFIER: u32 = 0x1196;
pub const KERNEL_ARG_TYPE_NAME: u32 = 0x1198;
pub const KERNEL_ARG_ADDRESS_LOCAL: u32 = 0x119C;
pub const KERNEL_ARG_ADDRESS_PRIVATE: u32 = 0x119E;
pub const KERNEL_WORK_GROUP_SIZE: u32 = 0x11B0;
pub const KERNEL_LOCAL_MEM_SIZE: u32 = 0x11B2;
pub const EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11D3;
pub const INVALID_KERNEL_NAME: i32 = -46;

/// The OpenCL plugin makes sure that this name leads to the library that it uses.
const NAME: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_os = "macos") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else {
    "libOpenCL.so.1"
};

macro_rules! functions {
    ($($name:ident($($arg:ty),*) -> $result:ty;)+) => {
        opdock_dynlib::symbols! {
            pub struct Api {
                $(pub $name: unsafe extern "system" fn($($arg),*) -> $result,)+
            }
        }
    };
}

functions! {
    clGetDeviceInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clGetCommandQueueInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clCreateProgramWithSource(Object, u32, *const *const u8, *const usize, *mut i32) -> Object;
    clBuildProgram(Object, u32, *const Object, *const c_char, *const c_void, *const c_void) -> i32;
    clGetProgramInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clGetProgramBuildInfo(Object, Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clReleaseProgram(Object) -> i32;
    clCreateKernel(Object, *const c_char, *mut i32) -> Object;
    clGetKernelInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clGetKernelArgInfo(Object, u32, u32, usize, *mut c_void, *mut usize) -> i32;
    clGetKernelWorkGroupInfo(Object, Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clSetKernelArg(Object, u32, usize, *const c_void) -> i32;
    clReleaseKernel(Object) -> i32;
    clEnqueueNDRangeKernel(Object, Object, u32, *const usize, *const usize, *const usize, u32, *const Object, *mut Object) -> i32;
    clGetEventInfo(Object, u32, usize, *mut c_void, *mut usize) -> i32;
    clWaitForEvents(u32, *const Object) -> i32;
    clReleaseEvent(Object) -> i32;
}

fn bind() -> Result<Api> {
    // SAFETY: the host has loaded the library, and the fields have its functions' signatures.
    unsafe { Ok(Api::bind(&libloading::Library::new(NAME)?.into())?) }
}

pub fn api() -> Result<&'static Api> {
    static BOUND: Once<Api, Error> = Once::new();
    BOUND.get_or_try_init(bind).map_err(flatten)
}

/// Calls a function that returns a status, and names it in the error.
macro_rules! call {
    ($api:expr, $name:ident($($arg:expr),*)) => {
        $crate::opencl::api::check(stringify!($name), ($api.$name)($($arg),*))
    };
}

/// Asks one of the `clGet..Info` functions for a number of this type.
macro_rules! ask {
    ($api:expr, $name:ident($($arg:expr),*) as $ty:ty) => {{
        let mut value: $ty = 0;
        let (room, size) = (std::ptr::from_mut(&mut value).cast(), size_of::<$ty>());
        call!($api, $name($($arg),*, size, room, std::ptr::null_mut())).map(|()| value)
    }};
}
pub(super) use {ask, call};

/// Asks for a text. `get` takes the last three arguments of a `clGet..Info` function.
pub fn ask_text(get: impl Fn(usize, *mut c_void, *mut usize) -> i32) -> Option<String> {
    let mut size = 0;
    let mut bytes = (get(0, ptr::null_mut(), &mut size) == 0).then(|| vec![0; size])?;
    (get(size, bytes.as_mut_ptr().cast(), ptr::null_mut()) == 0).then(|| text(&bytes))
}

pub fn check(function: &str, code: i32) -> Result<()> {
    let (status, name) = match code {
        0 => return Ok(()),
        -4 => (Status::OUT_OF_MEMORY, " (CL_MEM_OBJECT_ALLOCATION_FAILURE)"),
        -5 => (Status::FAILED, " (CL_OUT_OF_RESOURCES)"),
        -6 => (Status::OUT_OF_MEMORY, " (CL_OUT_OF_HOST_MEMORY)"),
        -11 => (Status::FAILED, " (CL_BUILD_PROGRAM_FAILURE)"),
        -51 => (Status::INVALID_ARGUMENT, " (CL_INVALID_ARG_SIZE)"),
        -54 => (Status::INVALID_ARGUMENT, " (CL_INVALID_WORK_GROUP_SIZE)"),
        -55 => (Status::INVALID_ARGUMENT, " (CL_INVALID_WORK_ITEM_SIZE)"),
        _ => (Status::FAILED, ""),
    };
    Err(Error::new(
        status,
        format_args!("{function} failed with error {code}{name}"),
    ))
}
