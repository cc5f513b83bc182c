//! What is particular to the HIP runtime. The signatures are those of `hip_runtime_api.h`.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_uint};

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::device::{DeviceInfo, Unavailable};
use opdock_plugin::{Error, Result, Settings};
use opdock_plugin_gpu::{Code, Names, Vendor, symbol, text};

use crate::compiler;

/// As `hipRuntimeGetVersion` encodes it.
const OLDEST_RUNTIME: c_int = 5 * MAJOR;
const MAJOR: c_int = 10_000_000;
const MINOR: c_int = 100_000;

type GetInteger = unsafe extern "C" fn(*mut c_int) -> Code;

/// `hipDeviceProp_t` of HIP 5, which has 792 bytes. Later runtimes give their new layout a new
/// symbol, and keep this one for the plain `hipGetDeviceProperties`.
#[repr(C)]
struct Properties {
    name: [u8; 256],
    total_memory: usize,
    _between: [u8; 132],
    architecture: [u8; 256],
    _rest: [u8; 4096],
}

pub(crate) struct Hip {
    error_name: unsafe extern "C" fn(Code) -> *const c_char,
    take_last_error: unsafe extern "C" fn() -> Code,
    get_device: GetInteger,
    set_device: unsafe extern "C" fn(c_int) -> Code,
    runtime: Library,
    /// Where hiprtc is, when it is not part of the runtime.
    compiler: Finder,
    architectures: Vec<String>,
}

// SAFETY: the names are `hip_runtime_api.h`'s, and `image` compiles the source.
unsafe impl Vendor for Hip {
    const KIND: &'static str = "hip";
    const LIBRARY_VARIABLE: &'static str = "OPDOCK_HIP_LIBRARY";
    const HIDING_VARIABLES: &'static [&'static str] = &[
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
    ];
    const NAMES: Names = Names {
        synchronize: "hipDeviceSynchronize",
        memory_info: "hipMemGetInfo",
        allocate: "hipMalloc",
        free: "hipFree",
        upload: "hipMemcpyHtoDAsync",
        download: "hipMemcpyDtoHAsync",
        copy: "hipMemcpyDtoDAsync",
        create_stream: "hipStreamCreateWithFlags",
        destroy_stream: "hipStreamDestroy",
        synchronize_stream: "hipStreamSynchronize",
        wait_event: "hipStreamWaitEvent",
        create_event: "hipEventCreateWithFlags",
        record_event: "hipEventRecord",
        query_event: "hipEventQuery",
        synchronize_event: "hipEventSynchronize",
        destroy_event: "hipEventDestroy",
        load_module: "hipModuleLoadData",
        unload_module: "hipModuleUnload",
        find_function: "hipModuleGetFunction",
        // HIP 5.2's header calls `kernelParams` unimplemented, but AMD's runtime source reads it.
        launch: "hipModuleLaunchKernel",
    };

    /// The device's ordinal.
    type Context = c_int;

    fn finder() -> Finder {
        Finder::new("amdhip64")
    }

    fn start(
        library: &Library,
        settings: &Settings,
    ) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
        let ask = |name| {
            let mut value = 0;
            // SAFETY: both functions that are named below write one integer.
            let code = unsafe { symbol::<GetInteger>(library, name)?(&mut value) };
            Ok::<_, Error>((code, value))
        };
        let (asked, version) = ask("hipRuntimeGetVersion")?;
        let driver = format!("{} ({})", release(version), library.path().display());
        if asked == Code::SUCCESS && version < OLDEST_RUNTIME {
            return Err(Unavailable::too_old(driver, release(OLDEST_RUNTIME)));
        }
        let mut compiler = Finder::new("hiprtc").versions([(version / MAJOR).to_string()]);
        if let Some(beside) = library.path().parent() {
            compiler = compiler.dir(beside);
        }
        // SAFETY: the fields have these functions' signatures.
        let mut hip = unsafe {
            Self {
                error_name: symbol(library, "hipGetErrorName")?,
                take_last_error: symbol(library, "hipGetLastError")?,
                get_device: symbol(library, "hipGetDevice")?,
                set_device: symbol(library, "hipSetDevice")?,
                runtime: library.clone(),
                compiler: compiler.environment(settings.uses_environment()),
                architectures: Vec::new(),
            }
        };

        // Before `hipInit`, which calls a lack of devices "invalid device".
        let count = match ask("hipGetDeviceCount")? {
            (Code::NO_DEVICE, _) | (Code::SUCCESS, 0) => return Ok((hip, Vec::new())),
            (code, count) => hip.check("hipGetDeviceCount", code).map(|()| count)?,
        };
        hip.check("hipRuntimeGetVersion", asked)?;
        // SAFETY: that is its signature, and 0 is its only flag.
        let code =
            unsafe { symbol::<unsafe extern "C" fn(c_uint) -> Code>(library, "hipInit")?(0) };
        hip.check("hipInit", code)?;

        let mut listed = Vec::new();
        for ordinal in 0..count {
            let properties = hip.properties(ordinal)?;
            let architecture = text(&properties.architecture);
            let info = DeviceInfo::new(text(&properties.name))
                .with_memory(properties.total_memory as u64)
                .with_architecture(&architecture);
            listed.push(info.with_driver(&driver));
            hip.architectures.push(architecture);
        }
        Ok((hip, listed))
    }

    fn describe(&self, code: Code) -> String {
        // SAFETY: it takes any code.
        let name = unsafe { (self.error_name)(code) };
        if name.is_null() {
            return String::new();
        }
        // SAFETY: the runtime gave a static, NUL-terminated string.
        format!(" ({})", unsafe { CStr::from_ptr(name) }.to_string_lossy())
    }

    fn forget_failure(&self) {
        // SAFETY: it has no arguments.
        unsafe { (self.take_last_error)() };
    }

    fn retain(&self, ordinal: u32) -> Result<c_int, Unavailable> {
        Ok(c_int::try_from(ordinal)?)
    }

    #[inline]
    fn current(&self) -> Result<c_int> {
        let mut ordinal = 0;
        // SAFETY: it writes one integer.
        self.check("hipGetDevice", unsafe { (self.get_device)(&mut ordinal) })?;
        Ok(ordinal)
    }

    #[inline]
    fn make_current(&self, ordinal: c_int) -> Result<()> {
        // SAFETY: it takes any integer.
        self.check("hipSetDevice", unsafe { (self.set_device)(ordinal) })
    }

    fn image(&self, ordinal: u32) -> Result<Cow<'static, [u8]>> {
        let hiprtc = if self.runtime.has_symbol("hiprtcCreateProgram") {
            self.runtime.clone()
        } else {
            // SAFETY: the search is for the runtime's own compiler.
            let found = unsafe { self.compiler.find().open(&LoadOptions::new()) };
            found.map_err(|error| format!("{}; {}", error.summary(), error.help()))?
        };
        // SAFETY: the library is hiprtc, or a runtime that contains it.
        unsafe { compiler::compile(&hiprtc, &self.architectures[ordinal as usize]) }.map(Cow::Owned)
    }
}

impl Hip {
    fn properties(&self, ordinal: c_int) -> Result<Properties> {
        type Get = unsafe extern "C" fn(*mut Properties, c_int) -> Code;
        // SAFETY: zeros are valid for bytes and an integer.
        let mut properties: Properties = unsafe { std::mem::zeroed() };
        let name = "hipGetDeviceProperties";
        // SAFETY: that is its signature, and `properties` is larger than what it writes.
        let code = unsafe { symbol::<Get>(&self.runtime, name)?(&mut properties, ordinal) };
        self.check(name, code).map(|()| properties)
    }
}

fn release(version: c_int) -> String {
    format!("HIP {}.{}", version / MAJOR, version % MAJOR / MINOR)
}
