//! The driver functions whose signatures the two vendors share.

use std::ffi::{CStr, c_int, c_uint, c_void};

use opdock_dynlib::Library;
use opdock_plugin::device::Handle;
use opdock_plugin::{Error, Result};

/// A `CUresult` or a `hipError_t`. The vendors give these codes the same numbers.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub c_int);

#[allow(missing_docs, reason = "named as in the vendors' headers")]
impl Code {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NO_DEVICE: Self = Self(100);
    pub const NOT_READY: Self = Self(600);
}

/// A function of `library`.
///
/// # Safety
///
/// `F` is the function's type.
pub unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get(name) }.map_err(|error| Error::from(error.summary()))
}

/// The text up to the first NUL of a buffer that a driver filled.
pub fn text(buffer: &[u8]) -> String {
    let bytes = CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes);
    String::from_utf8_lossy(bytes).trim().to_owned()
}

macro_rules! functions {
    ($($field:ident($($arg:ty),*);)+ @optional $($extra:ident($($extra_arg:ty),*);)+) => {
        /// A vendor's symbol for each shared function.
        #[derive(Debug, Clone, Copy)]
        #[allow(missing_docs, reason = "each field is the function's job")]
        pub struct Names {
            $(pub $field: &'static str,)+
            $(pub $extra: &'static str,)+
        }

        /// The shared functions of one driver. A `CUdeviceptr` is passed as a pointer is.
        #[derive(Debug)]
        pub struct Api {
            $(pub(crate) $field: unsafe extern "C" fn($($arg),*) -> Code,)+
            $(pub(crate) $extra: Option<unsafe extern "C" fn($($extra_arg),*) -> Code>,)+
        }

        impl Api {
            /// # Safety
            ///
            /// Each of `names` has the signature that is listed for it here.
            pub(crate) unsafe fn bind(library: &Library, names: &Names) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe {
                    Ok(Self {
                        $($field: symbol(library, names.$field)?,)+
                        $($extra: library.has_symbol(names.$extra).then(|| symbol(library, names.$extra)).transpose()?,)+
                    })
                }
            }
        }
    };
}

functions! {
    synchronize();
    memory_info(*mut usize, *mut usize);
    allocate(*mut Handle, usize);
    free(Handle);
    upload(Handle, *const c_void, usize, Handle);
    download(*mut c_void, Handle, usize, Handle);
    copy(Handle, Handle, usize, Handle);
    create_stream(*mut Handle, c_uint);
    destroy_stream(Handle);
    synchronize_stream(Handle);
    wait_event(Handle, Handle, c_uint);
    create_event(*mut Handle, c_uint);
    record_event(Handle, Handle);
    query_event(Handle);
    synchronize_event(Handle);
    destroy_event(Handle);
    @optional
    is_capturing(Handle, *mut c_int);
    exchange_capture_mode(*mut c_int);
    allocate_pinned(*mut Handle, usize, c_uint);
    free_pinned(Handle);
}
