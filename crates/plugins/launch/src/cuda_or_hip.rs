//! Launching on CUDA and HIP, whose functions for modules differ only in name. The signatures and
//! numbers are those of `cuda.h` and `hip_runtime_api.h`.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use opdock_dynlib::Finder;
use opdock_plugin::device::Handle;
use opdock_plugin::once::Once;
use opdock_plugin::{DeviceKind, Error, Result, Status, StreamRef, exit, logging};
use smallvec::SmallVec;

use crate::argument::{Argument, Value, mismatch};
use crate::cache::{Cache, flatten};
use crate::library::{self, Driver, symbol};
use crate::module::{Code, no_such_kernel};
use crate::{Grid, hiprtc};

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const NOT_FOUND: c_int = 500;
/// `CU_STREAM_CAPTURE_MODE_RELAXED` and `hipStreamCaptureModeRelaxed`.
const RELAXED: c_int = 2;
/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`, and its value until it is set.
const MAX_SHARED_BYTES: (c_int, usize) = (8, 48 << 10);

/// The module of each device, by its ordinal.
pub(crate) struct Modules(Cache<u32, Loaded>);

struct Loaded {
    /// The handles are addresses, which any thread may use.
    module: usize,
    functions: Cache<String, Function>,
    /// HIP may keep pointing into the image for as long as its module lives.
    _image: Vec<u64>,
}

struct Function {
    handle: usize,
    /// The size of each parameter, or nothing if the driver does not say.
    sizes: Vec<usize>,
    /// The most shared memory that the driver has been told to allow it.
    shared_bytes: AtomicUsize,
}

impl Modules {
    pub const fn new() -> Self {
        Self(Cache::new())
    }

    /// # Safety
    ///
    /// As for [`Module::launch`](crate::Module::launch), and `code` must be for the stream's kind.
    pub unsafe fn launch(
        &self,
        code: Code,
        stream: StreamRef<'_>,
        name: &str,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let (api, ordinal) = (Api::of(stream.device().kind())?, stream.device().ordinal());
        // SAFETY: the caller vouches for the code.
        let load = || api.beside_captures(|| unsafe { api.load(code, ordinal) });
        let loaded = self.0.get(&ordinal, load)?;
        let find = || api.beside_captures(|| api.find(loaded.module, name));
        let function = loaded.functions.get(name, find)?;

        let mut values = SmallVec::<[Value<'_>; 12]>::new();
        for argument in arguments {
            values.push(argument.value()?);
        }
        let parts = values.iter().map(|value| match value {
            // On these devices a tensor's offset is part of its address.
            Value::Tensor(_, address, _) => (ptr::from_ref(address).cast(), size_of::<Handle>()),
            Value::Plain(_, bytes) => (bytes.as_ptr().cast::<c_void>(), bytes.len()),
        });
        let (sizes, expected) = (parts.clone().map(|part| part.1), &function.sizes);
        if !expected.is_empty() && !sizes.clone().eq(expected.iter().copied()) {
            let bytes = |size| format!("{size} bytes");
            let expected: Vec<_> = expected.iter().copied().map(bytes).collect();
            let given: Vec<_> = sizes.map(bytes).collect();
            return Err(mismatch(&expected.join(", "), &given.join(", ")));
        }
        let pointers: SmallVec<[_; 12]> = parts.map(|part| part.0).collect();
        // SAFETY: the caller vouches for the arguments, which live until the driver has copied them.
        unsafe { api.launch(function, grid, stream.as_raw(), &pointers) }
    }
}

type U = c_uint;
type Pointers = *const *const c_void;

/// A driver's function, with its name.
type Named<F> = (&'static str, F);

struct Api {
    driver: Driver,
    vendor: Vendor,
    load: Named<unsafe extern "C" fn(*mut usize, *const u64) -> c_int>,
    find: Named<unsafe extern "C" fn(*mut usize, usize, *const c_char) -> c_int>,
    launch:
        Named<unsafe extern "C" fn(usize, U, U, U, U, U, U, U, Handle, Pointers, Handle) -> c_int>,
    exchange_capture_mode: Option<unsafe extern "C" fn(*mut c_int) -> c_int>,
}

enum Vendor {
    Cuda {
        get_context: unsafe extern "C" fn(*mut usize) -> c_int,
        error_name: Option<unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int>,
        parameter: Option<unsafe extern "C" fn(usize, usize, *mut usize, *mut usize) -> c_int>,
        set_attribute: Option<unsafe extern "C" fn(usize, c_int, c_int) -> c_int>,
    },
    Hip {
        get_device: unsafe extern "C" fn(*mut c_int) -> c_int,
        error_name: unsafe extern "C" fn(c_int) -> *const c_char,
        take_last_error: unsafe extern "C" fn() -> c_int,
    },
}

impl Api {
    fn of(kind: DeviceKind) -> Result<&'static Self> {
        static BOUND: [Once<Api, Error>; 2] = [const { Once::new() }; 2];
        let bound = &BOUND[usize::from(kind == DeviceKind::HIP)];
        bound.get_or_try_init(|| Self::bind(kind)).map_err(flatten)
    }

    fn bind(kind: DeviceKind) -> Result<Self> {
        let is_hip = kind == DeviceKind::HIP;
        let [load, find, launch, exchange] = [
            ["cuModuleLoadData", "hipModuleLoadData"],
            ["cuModuleGetFunction", "hipModuleGetFunction"],
            // HIP 5.2's header calls `kernelParams` unimplemented, but AMD's runtime source reads it.
            ["cuLaunchKernel", "hipModuleLaunchKernel"],
            [
                "cuThreadExchangeStreamCaptureMode",
                "hipThreadExchangeStreamCaptureMode",
            ],
        ]
        .map(|names| names[usize::from(is_hip)]);
        let finder = match is_hip {
            true => Finder::new("amdhip64"),
            false => Finder::new(if cfg!(windows) { "nvcuda" } else { "cuda" }).versions(["1"]),
        };
        let driver = library::driver(kind, finder, launch)?;
        let library = &driver.library;
        // SAFETY: the fields have these functions' signatures.
        unsafe {
            Ok(Self {
                vendor: match is_hip {
                    true => Vendor::Hip {
                        get_device: symbol(library, "hipGetDevice")?,
                        error_name: symbol(library, "hipGetErrorName")?,
                        take_last_error: symbol(library, "hipGetLastError")?,
                    },
                    false => Vendor::Cuda {
                        get_context: symbol(library, "cuCtxGetCurrent")?,
                        error_name: optional(library, "cuGetErrorName"),
                        parameter: optional(library, "cuFuncGetParamInfo"),
                        set_attribute: optional(library, "cuFuncSetAttribute"),
                    },
                },
                load: (load, symbol(library, load)?),
                find: (find, symbol(library, find)?),
                launch: (launch, symbol(library, launch)?),
                exchange_capture_mode: optional(library, exchange),
                driver,
            })
        }
    }

    /// Keeps a module from being loaded where a host with ABI 1.0 has left the thread.
    fn expect_current(&self, ordinal: u32) -> Result<()> {
        let (mut context, mut device) = (0, 0);
        let is_current = match self.vendor {
            Vendor::Cuda { get_context, .. } => {
                // SAFETY: it writes one handle.
                self.check("cuCtxGetCurrent", unsafe { get_context(&mut context) })?;
                context != 0
            }
            Vendor::Hip { get_device, .. } => {
                // SAFETY: it writes one integer.
                self.check("hipGetDevice", unsafe { get_device(&mut device) })?;
                u32::try_from(device) == Ok(ordinal)
            }
        };
        let problem = "the device is not current; a host with ABI 1.1 makes it so";
        is_current.then_some(()).ok_or_else(|| problem.into())
    }

    /// # Safety
    ///
    /// For CUDA, `code` must be a whole image.
    unsafe fn load(&self, code: Code, ordinal: u32) -> Result<Loaded> {
        self.expect_current(ordinal)?;
        let compiled;
        let bytes = match self.vendor {
            Vendor::Cuda { .. } if code.options.is_empty() => code.bytes,
            Vendor::Cuda { .. } => {
                return Err("a CUDA module takes no options; give them to nvcc".into());
            }
            Vendor::Hip { .. } => {
                let check = |name: &str, status| self.check(name, status);
                compiled = hiprtc::compile_for_device(&self.driver, ordinal, code, check)?;
                &compiled
            }
        };
        // A fatbin must be aligned, and PTX must end in a NUL.
        let mut image = vec![0u64; bytes.len() / 8 + 1];
        let (mut module, (name, load)) = (0, self.load);
        // SAFETY: `image` has room for the bytes, and the caller or the compiler vouches for them.
        self.check(name, unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), image.as_mut_ptr().cast(), bytes.len());
            load(&mut module, image.as_ptr())
        })?;
        // The driver may have loaded a compiler, which adds exit handlers.
        exit::register_hook();
        Ok(Loaded {
            module,
            functions: Cache::new(),
            _image: image,
        })
    }

    fn find(&self, module: usize, name: &str) -> Result<Function> {
        let (mut handle, name, (function, find)) = (0, CString::new(name)?, self.find);
        // SAFETY: the module is never unloaded, and it writes one handle.
        let status = unsafe { find(&mut handle, module, name.as_ptr()) };
        self.check(function, status).map_err(|error| match status {
            NOT_FOUND => no_such_kernel("in C++, declare it `extern \"C\"`"),
            _ => error,
        })?;
        let mut sizes = Vec::new();
        while let Vendor::Cuda {
            parameter: Some(parameter),
            ..
        } = self.vendor
        {
            let mut size = 0;
            // SAFETY: the function is live, and it writes two sizes.
            match unsafe { parameter(handle, sizes.len(), &mut 0, &mut size) } {
                INVALID_VALUE => break,
                status => self.check("cuFuncGetParamInfo", status)?,
            }
            sizes.push(size);
        }
        Ok(Function {
            handle,
            sizes,
            shared_bytes: MAX_SHARED_BYTES.1.into(),
        })
    }

    /// # Safety
    ///
    /// `arguments` must point at the function's arguments, and the stream must be live.
    unsafe fn launch(
        &self,
        function: &Function,
        grid: Grid,
        stream: Handle,
        arguments: &[*const c_void],
    ) -> Result<()> {
        let ([x, y, z], [a, b, c], shared) =
            (grid.blocks, grid.threads, grid.shared_bytes.unwrap_or(0));
        let sizes = [x, y, z, a, b, c, shared];
        if sizes.iter().any(|&size| size > c_int::MAX as usize) {
            return Err(Error::new(
                Status::INVALID_ARGUMENT,
                format!("{grid:?} is too large"),
            ));
        }
        if let Vendor::Cuda {
            set_attribute: Some(set),
            ..
        } = self.vendor
            && shared > function.shared_bytes.load(SeqCst)
        {
            // SAFETY: the function is live.
            let allow = |bytes| unsafe { set(function.handle, MAX_SHARED_BYTES.0, bytes as c_int) };
            self.check("cuFuncSetAttribute", allow(shared))?;
            // Another thread may have allowed more in the meantime.
            let most = function.shared_bytes.fetch_max(shared, SeqCst);
            self.check("cuFuncSetAttribute", allow(most.max(shared)))?;
        }
        let ([x, y, z, a, b, c, shared], (name, launch)) =
            (sizes.map(|size| size as U), self.launch);
        let (arguments, extra) = (arguments.as_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise.
        self.check(name, unsafe {
            launch(
                function.handle,
                x,
                y,
                z,
                a,
                b,
                c,
                shared,
                stream,
                arguments,
                extra,
            )
        })
    }

    /// Runs `body`, which loads code. Otherwise the driver would refuse that while any thread
    /// captures a graph, and spoil the capture.
    fn beside_captures<R>(&self, body: impl FnOnce() -> R) -> R {
        let Some(exchange) = self.exchange_capture_mode else {
            return body();
        };
        let swap = |mode: &mut c_int| {
            // SAFETY: it reads and writes one mode.
            let mut attempt = || self.check("changing the capture mode", unsafe { exchange(mode) });
            attempt().or_else(|_| attempt())
        };
        let mut mode = RELAXED;
        let relaxed = swap(&mut mode);
        let result = body();
        if let Err(error) = relaxed.and_then(|()| swap(&mut mode)) {
            logging::error!("{error}");
        }
        result
    }

    #[inline]
    fn check(&self, function: &str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(self.failure(function, status)),
        }
    }

    #[cold]
    fn failure(&self, function: &str, status: c_int) -> Error {
        let mut name = ptr::null();
        // SAFETY: each takes any status. Clearing HIP's keeps a framework from taking it for its own.
        unsafe {
            match self.vendor {
                Vendor::Cuda { error_name, .. } => _ = error_name.map(|get| get(status, &mut name)),
                Vendor::Hip {
                    error_name,
                    take_last_error,
                    ..
                } => {
                    take_last_error();
                    name = error_name(status);
                }
            }
        }
        let mut message = format!("{function} failed with error {status}");
        if !name.is_null() {
            // SAFETY: the driver gave a static, NUL-terminated string.
            message += &format!(" ({})", unsafe { CStr::from_ptr(name) }.to_string_lossy());
        }
        if let Some(remedy) = remedy(status, matches!(self.vendor, Vendor::Cuda { .. })) {
            message += &format!("\nhelp: {remedy}");
        }
        match status {
            OUT_OF_MEMORY => Error::new(Status::OUT_OF_MEMORY, message),
            _ => Error::new(Status::FAILED, message),
        }
    }
}

/// A function that older drivers lack.
///
/// # Safety
///
/// As for [`symbol`].
unsafe fn optional<F: Copy>(library: &opdock_dynlib::Library, name: &str) -> Option<F> {
    let library = Some(library).filter(|library| library.has_symbol(name))?;
    // SAFETY: the caller's promise.
    unsafe { symbol(library, name) }.ok()
}

fn remedy(status: c_int, is_cuda: bool) -> Option<&'static str> {
    Some(match (status, is_cuda) {
        (200 | 218, true) => {
            "the module is not PTX, a cubin or a fatbin that this GPU can use; build it for this GPU"
        }
        (209, true) => {
            "the module has no code for this GPU; build it with nvcc's -arch for it, or as PTX"
        }
        (209, false) => {
            "the code is for another GPU; unset HSA_OVERRIDE_GFX_VERSION, or use a ROCm that supports this one"
        }
        (221, true) if cfg!(windows) => {
            "the driver's PTX compiler is missing; reinstall the NVIDIA driver"
        }
        (221, true) => {
            "install libnvidia-ptxjitcompiler.so.1 of the driver's version; a container gets it with \
             `compute` in NVIDIA_DRIVER_CAPABILITIES"
        }
        (222, true) => {
            "update the NVIDIA driver, or build the module with a toolkit no newer than it"
        }
        (223, true) => "unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT",
        (701, _) => "use fewer threads in a block, or less shared memory",
        _ => return None,
    })
}
