//! ONNX Runtime's C API, bound directly so that a host may use any release of the `ort` crate too.
//!
//! Each function is a method of [`Api`] with the name and the contract that the header gives it.
#![allow(unsafe_code, reason = "calls the C API")]
#![allow(
    non_snake_case,
    clippy::too_many_arguments,
    reason = "as in the header"
)]

mod table;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use opdock_plugin::{Error, Result, Status};
pub(crate) use table::*;

/// The oldest minor version that has all that the backend needs.
pub(crate) const OLDEST: u32 = 18;

/// The values of the header's enums. The header test reads these lines too.
pub(crate) mod code {
    use std::ffi::c_int;

    pub(crate) const ORT_FAIL: c_int = 1;
    pub(crate) const ORT_INVALID_ARGUMENT: c_int = 2;
    pub(crate) const ORT_INVALID_PROTOBUF: c_int = 7;
    pub(crate) const ORT_NOT_IMPLEMENTED: c_int = 9;
    pub(crate) const ORT_INVALID_GRAPH: c_int = 10;
    pub(crate) const ORT_LOGGING_LEVEL_WARNING: c_int = 2;
    pub(crate) const ORT_DISABLE_ALL: c_int = 0;
    pub(crate) const ORT_ENABLE_BASIC: c_int = 1;
    pub(crate) const ORT_ENABLE_EXTENDED: c_int = 2;
    pub(crate) const ORT_ENABLE_ALL: c_int = 99;
    pub(crate) const ONNX_TYPE_TENSOR: c_int = 1;
    pub(crate) const ONNX_TYPE_SEQUENCE: c_int = 2;
    pub(crate) const ONNX_TYPE_MAP: c_int = 3;
    pub(crate) const INPUT_OUTPUT_REQUIRED: c_int = 0;
    pub(crate) const INPUT_OUTPUT_OPTIONAL: c_int = 1;
    #[allow(non_upper_case_globals, reason = "as in the header")]
    pub(crate) mod memory {
        use std::ffi::c_int;

        pub(crate) const OrtDeviceAllocator: c_int = 0;
        pub(crate) const OrtArenaAllocator: c_int = 1;
        pub(crate) const OrtMemTypeDefault: c_int = 0;
        pub(crate) const OrtDeviceMemoryType_DEFAULT: c_int = 0;
    }
}

#[cfg(windows)]
pub(crate) type PathChar = u16;
#[cfg(not(windows))]
pub(crate) type PathChar = c_char;

/// Takes the caller's data, a level, a category, a logger's name, a place and a message.
pub(crate) type Logger = unsafe extern "system" fn(
    *mut c_void,
    c_int,
    *const c_char,
    *const c_char,
    *const c_char,
    *const c_char,
);

pub(crate) type Worker = unsafe extern "system" fn(*mut c_void);
pub(crate) type StartThread =
    unsafe extern "system" fn(*mut c_void, Worker, *mut c_void) -> *const CustomHandleType;
pub(crate) type JoinThread = unsafe extern "system" fn(*const CustomHandleType);

/// What `OrtGetApiBase` returns.
#[repr(C)]
pub(crate) struct ApiBase {
    pub(crate) GetApi: Option<unsafe extern "system" fn(u32) -> *const *const c_void>,
    pub(crate) GetVersionString: Option<unsafe extern "system" fn() -> *const c_char>,
}

type Getter<T> = Option<unsafe extern "system" fn(*const CustomOp) -> T>;
type GetterAt<T> = Option<unsafe extern "system" fn(*const CustomOp, usize) -> T>;
/// A function that the plugin leaves null.
type Unused = Option<unsafe extern "system" fn()>;

/// `OrtCustomOp`, as it is in version [`OLDEST`].
#[repr(C)]
#[derive(Default)]
pub(crate) struct CustomOp {
    pub(crate) version: u32,
    pub(crate) CreateKernel: Unused,
    pub(crate) GetName: Getter<*const c_char>,
    pub(crate) GetExecutionProviderType: Getter<*const c_char>,
    pub(crate) GetInputType: GetterAt<c_int>,
    pub(crate) GetInputTypeCount: Getter<usize>,
    pub(crate) GetOutputType: GetterAt<c_int>,
    pub(crate) GetOutputTypeCount: Getter<usize>,
    pub(crate) KernelCompute: Unused,
    pub(crate) KernelDestroy: Option<unsafe extern "system" fn(*mut c_void)>,
    pub(crate) GetInputCharacteristic: GetterAt<c_int>,
    pub(crate) GetOutputCharacteristic: GetterAt<c_int>,
    pub(crate) GetInputMemoryType: GetterAt<c_int>,
    pub(crate) GetVariadicInputMinArity: Getter<c_int>,
    pub(crate) GetVariadicInputHomogeneity: Getter<c_int>,
    pub(crate) GetVariadicOutputMinArity: Getter<c_int>,
    pub(crate) GetVariadicOutputHomogeneity: Getter<c_int>,
    pub(crate) CreateKernelV2: Option<
        unsafe extern "system" fn(
            *const CustomOp,
            *const c_void,
            *const KernelInfo,
            *mut *mut c_void,
        ) -> *mut Fault,
    >,
    pub(crate) KernelComputeV2:
        Option<unsafe extern "system" fn(*mut c_void, *mut KernelContext) -> *mut Fault>,
    pub(crate) InferOutputShapeFn:
        Option<unsafe extern "system" fn(*const CustomOp, *mut ShapeInferContext) -> *mut Fault>,
    pub(crate) GetStartVersion: Unused,
    pub(crate) GetEndVersion: Unused,
    pub(crate) GetMayInplace: Unused,
    pub(crate) ReleaseMayInplace: Unused,
    pub(crate) GetAliasMap: Unused,
    pub(crate) ReleaseAliasMap: Unused,
}

/// The table of one library, which is never unloaded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Api {
    table: *const *const c_void,
    minor: u32,
}

// SAFETY: the table is constant, and any thread may call its functions.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

/// A version that has the function at this place. It may be later than the first that does.
const fn since(place: usize) -> u32 {
    match place {
        ..=279 => OLDEST,
        280..=316 => 22,
        317..=389 => 23,
        _ => 24,
    }
}

impl Api {
    /// # Safety
    ///
    /// `table` must be what `GetApi(minor)` returned, and not null, and `minor` at least [`OLDEST`].
    pub(crate) unsafe fn new(table: *const *const c_void, minor: u32) -> Self {
        Self { table, minor }
    }

    /// The library's minor version. A caller checks it before it uses a function newer than [`OLDEST`].
    #[inline]
    pub(crate) fn minor(self) -> u32 {
        self.minor
    }

    /// # Safety
    ///
    /// `F` must be the type of the function at `PLACE`.
    #[inline]
    unsafe fn function<F: Copy, const PLACE: usize>(self) -> F {
        let needed = const { since(PLACE) };
        assert!(
            needed == OLDEST || self.minor >= needed,
            "it needs ONNX Runtime 1.{needed}"
        );
        // SAFETY: the table of this version reaches `PLACE`, and the caller vouches for the type.
        unsafe { self.table.add(PLACE).cast::<F>().read() }
    }

    /// # Safety
    ///
    /// `fault` must be what one of this table's functions has just returned, and not null.
    #[cold]
    unsafe fn failure(self, fault: *mut Fault) -> Error {
        // SAFETY: the status is ours, and its message is copied before it is released.
        let (code, message) = unsafe {
            let read = (self.GetErrorCode(fault), text(self.GetErrorMessage(fault)));
            self.ReleaseStatus(fault);
            read
        };
        let status = match code {
            code::ORT_INVALID_PROTOBUF | code::ORT_INVALID_GRAPH => Status::INVALID_DATA,
            code::ORT_INVALID_ARGUMENT => Status::INVALID_ARGUMENT,
            code::ORT_NOT_IMPLEMENTED => Status::UNSUPPORTED,
            _ => Status::FAILED,
        };
        // A GPU's error comes after a place in the engine's source and a long C++ signature.
        let vendors = ["CUDA", "CUBLAS", "CUDNN", "HIP"].into_iter();
        let start = vendors
            .filter_map(|it| message.find(&format!("{it} failure ")))
            .min();
        let start = start.filter(|_| message.starts_with('/')).unwrap_or(0);
        Error::new(status, message[start..].trim_end())
    }

    /// # Safety
    ///
    /// `fault` must be what one of the library's functions has just returned.
    #[inline]
    pub(crate) unsafe fn check(self, fault: *mut Fault) -> Result<()> {
        match fault.is_null() {
            true => Ok(()),
            // SAFETY: the caller's promise.
            false => Err(unsafe { self.failure(fault) }),
        }
    }

    /// The allocator of plain host memory, which is never released.
    pub(crate) fn allocator(self) -> Result<*mut Allocator> {
        let mut allocator = ptr::null_mut();
        // SAFETY: the call only stores a pointer.
        unsafe { self.GetAllocatorWithDefaultOptions(&mut allocator) }?;
        Ok(allocator)
    }

    /// Takes the text that `get` makes with the allocator that it is given.
    ///
    /// # Safety
    ///
    /// On success, `get` must have stored null or a C string from that allocator.
    pub(crate) unsafe fn allocated_text(
        self,
        get: impl FnOnce(*mut Allocator, &mut *mut c_char) -> Result<()>,
    ) -> Result<String> {
        let (allocator, mut raw) = (self.allocator()?, ptr::null_mut());
        get(allocator, &mut raw)?;
        // SAFETY: the caller's promise. The text is copied before it is freed.
        unsafe {
            let copy = text(raw);
            self.AllocatorFree(allocator, raw.cast())?;
            Ok(copy)
        }
    }
}

/// A type of object that its owner releases.
pub(crate) trait Release {
    /// # Safety
    ///
    /// `raw` must be a live object of `api` that the caller owns, and uses no further.
    unsafe fn release(api: Api, raw: *mut Self);
}

/// An object, or null, that is released when dropped.
#[derive(Debug)]
pub(crate) struct Owned<T: Release>(Api, *mut T);

// SAFETY: no object of the C API belongs to a thread. Using one at all takes `unsafe` code.
unsafe impl<T: Release> Send for Owned<T> {}
// SAFETY: a shared reference gives only the raw pointer.
unsafe impl<T: Release> Sync for Owned<T> {}

impl<T: Release> Owned<T> {
    /// # Safety
    ///
    /// `raw` must be null, or an object of `api` that the caller owns.
    pub(crate) unsafe fn new(api: Api, raw: *mut T) -> Self {
        Self(api, raw)
    }

    /// Takes the object that `make` stores.
    ///
    /// # Safety
    ///
    /// On success, what `make` has stored must be fit for [`Self::new`].
    #[inline]
    pub(crate) unsafe fn make(
        api: Api,
        make: impl FnOnce(&mut *mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        make(&mut raw)?;
        Ok(Self(api, raw))
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut T {
        self.1
    }
}

impl<T: Release> Drop for Owned<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.1.is_null() {
            // SAFETY: it is ours, and this is its last use.
            unsafe { T::release(self.0, self.1) }
        }
    }
}

/// A copy of a C string.
///
/// # Safety
///
/// `raw` must be null or a C string.
pub(crate) unsafe fn text(raw: *const c_char) -> String {
    if raw.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(raw) }
        .to_string_lossy()
        .into_owned()
}

/// An array that the library lends.
///
/// # Safety
///
/// Unless `count` is 0, `first` must point at that many items, which last for `'a`.
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    match count {
        0 => &[],
        // SAFETY: the caller's promise.
        _ => unsafe { std::slice::from_raw_parts(first, count) },
    }
}

/// Text from a caller, which may hold a NUL, as a C string.
pub(crate) fn c_string(text: &str) -> Result<CString> {
    let has_nul = |_| {
        Error::new(
            Status::INVALID_ARGUMENT,
            format_args!("{text:?} has a NUL in it"),
        )
    };
    CString::new(text).map_err(has_nul)
}

/// A path with a NUL after it, in the platform's characters.
pub(crate) fn c_path(path: &Path) -> Vec<PathChar> {
    #[cfg(windows)]
    let units = std::os::windows::ffi::OsStrExt::encode_wide(path.as_os_str());
    #[cfg(not(windows))]
    let units = (path.as_os_str().as_encoded_bytes().iter()).map(|&byte| byte as PathChar);
    units.chain([0]).collect()
}

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[derive(Debug)]
        #[repr(C)]
        pub(crate) struct $name([u8; 0]);
    )*};
}

macro_rules! owned {
    ($($place:literal $function:ident($name:ident);)*) => {$(
        opaque!($name);

        impl Release for $name {
            #[inline]
            unsafe fn release(api: Api, raw: *mut Self) {
                // SAFETY: the header test checks the place and the type, and the caller owns `raw`.
                unsafe { api.function::<unsafe extern "system" fn(*mut Self), $place>()(raw) }
            }
        }
    )*};
}

/// Defines one method. It takes a type at a time, so that each parameter gets a name of its own.
macro_rules! method {
    ($head:tt [$($named:tt)*] $type:ty, $($rest:ty,)*) => {
        method!($head [$($named)* argument: $type,] $($rest,)*);
    };
    (($place:literal $name:ident -> $raw:ty => $result:ty, $finish:expr) [$($argument:ident: $type:ty,)*]) => {
        #[inline]
        pub(crate) unsafe fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: the header test checks the place and the type, and the caller keeps the
            // function's contract. A status is read as soon as it is returned.
            unsafe {
                let function = self.function::<unsafe extern "system" fn($($type),*) -> $raw, $place>();
                $finish(self, function($($argument),*))
            }
        }
    };
}

macro_rules! fallible {
    ($($place:literal $name:ident($($type:ty),*);)*) => {
        impl Api {$(
            method!(($place $name -> *mut Fault => Result<()>, Api::check) [] $($type,)*);
        )*}
    };
}

macro_rules! plain {
    ($($place:literal $name:ident($($type:ty),*) -> $result:ty;)*) => {
        impl Api {$(
            method!(($place $name -> $result => $result, |_, result| result) [] $($type,)*);
        )*}
    };
}

use {fallible, method, opaque, owned, plain};
