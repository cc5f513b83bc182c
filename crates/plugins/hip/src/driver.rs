//! What is particular to the HIP runtime. The signatures are those of `hip_runtime_api.h`.

use std::ffi::{CStr, c_char, c_int, c_uint};

use opdock_dynlib::{Finder, Library};
use opdock_launch::Module;
use opdock_plugin::device::{DeviceInfo, Unavailable};
use opdock_plugin::{Error, Result, Settings};
use opdock_plugin_gpu::{Code, DeviceFiles, Names, NotStarted, Vendor, is_wsl, symbol, text};

/// As `hipRuntimeGetVersion` encodes it.
const OLDEST_RUNTIME: c_int = 5 * MAJOR;
const MAJOR: c_int = 10_000_000;
const MINOR: c_int = 100_000;

type GetInteger = unsafe extern "C" fn(*mut c_int) -> Code;

/// A symbol that fills a `hipDeviceProp_t`, with that layout's offsets of `totalGlobalMem` and
/// `gcnArchName`. HIP 6 changed the layout and gave it a symbol of its own, which HIP 7 keeps.
const LAYOUTS: [(&str, usize, usize); 2] = [
    ("hipGetDevicePropertiesR0600", 288, 1160),
    ("hipGetDeviceProperties", 256, 396),
];
/// The size of `name`, which comes first, and of `gcnArchName`.
const NAME_SIZE: usize = 256;

/// Room for either layout. The larger has 1,472 bytes.
#[repr(C, align(8))]
struct Properties([u8; 4096]);

pub(crate) struct Hip {
    error_name: unsafe extern "C" fn(Code) -> *const c_char,
    take_last_error: unsafe extern "C" fn() -> Code,
    get_device: GetInteger,
    set_device: unsafe extern "C" fn(c_int) -> Code,
    runtime: Library,
}

// SAFETY: the names are `hip_runtime_api.h`'s, and `kernels` is the source.
unsafe impl Vendor for Hip {
    const KIND: &'static str = "hip";
    const LIBRARY_VARIABLE: &'static str = "OPDOCK_HIP_LIBRARY";
    const HIDING_VARIABLES: &'static [&'static str] = &[
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "GPU_DEVICE_ORDINAL",
    ];
    const FILES: DeviceFiles = DeviceFiles {
        module: "amdgpu",
        control: &["dev/kfd"],
        numbered: ("dev/dri", "renderD"),
        group: "render",
        docker: "--device /dev/kfd --device /dev/dri",
        create: "`dmesg` says why amdgpu does not offer this GPU for compute; ROCm may not support it",
    };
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
        is_capturing: "hipStreamIsCapturing",
        exchange_capture_mode: "hipThreadExchangeStreamCaptureMode",
        allocate_pinned: "hipHostMalloc",
        free_pinned: "hipHostFree",
    };

    /// The device's ordinal.
    type Context = c_int;

    fn finder() -> Finder {
        Finder::new("amdhip64")
    }

    fn start(library: &Library, _: &Settings) -> Result<(Self, Vec<DeviceInfo>), NotStarted> {
        let ask = |name| {
            let mut value = 0;
            // SAFETY: both functions that are named below write one integer.
            let code = unsafe { symbol::<GetInteger>(library, name)?(&mut value) };
            Ok::<_, Error>((code, value))
        };
        let (asked, version) = ask("hipRuntimeGetVersion")?;
        let driver = format!("{} ({})", release(version), library.path().display());
        if asked == Code::SUCCESS && version < OLDEST_RUNTIME {
            return Err(Unavailable::too_old(driver, release(OLDEST_RUNTIME)).into());
        }
        // SAFETY: the fields have these functions' signatures.
        let hip = unsafe {
            Self {
                error_name: symbol(library, "hipGetErrorName")?,
                take_last_error: symbol(library, "hipGetLastError")?,
                get_device: symbol(library, "hipGetDevice")?,
                set_device: symbol(library, "hipSetDevice")?,
                runtime: library.clone(),
            }
        };

        // Before `hipInit`, which calls a lack of devices "invalid device".
        let count = match ask("hipGetDeviceCount")? {
            (Code::NO_DEVICE, _) | (Code::SUCCESS, 0) => return Ok((hip, Vec::new())),
            (code, count) => hip.check_start("hipGetDeviceCount", code).map(|()| count)?,
        };
        hip.check("hipRuntimeGetVersion", asked)?;
        // SAFETY: that is its signature, and 0 is its only flag.
        let code =
            unsafe { symbol::<unsafe extern "C" fn(c_uint) -> Code>(library, "hipInit")?(0) };
        hip.check_start("hipInit", code)?;

        let mut listed = Vec::new();
        for ordinal in 0..count {
            listed.push(hip.properties(ordinal)?.with_driver(&driver));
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

    fn remedy(Code(code): Code, is_starting: bool) -> Option<&'static str> {
        Some(match code {
            35 => "update the AMD driver, which is older than this HIP runtime",
            _ if !is_starting => return None,
            2 => "end the processes that fill the GPU's memory",
            101 => {
                "list only GPUs that exist in HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES, and check that this ROCm supports them"
            }
            3 | 304 | 999 if cfg!(windows) => {
                "reboot, and reinstall the AMD driver if that does not help"
            }
            3 | 304 | 999 if is_wsl() => {
                "install AMD's Windows driver and its ROCm for WSL, and run `wsl --shutdown`"
            }
            3 | 304 | 999 => {
                "`rocminfo` and `dmesg` show the driver's fault; after a suspend or an upgrade, reboot"
            }
            _ => return None,
        })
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

    fn kernels() -> &'static Module {
        static KERNELS: Module = Module::hip(opdock_plugin_gpu::kernels::SOURCE);
        &KERNELS
    }
}

impl Hip {
    fn properties(&self, ordinal: c_int) -> Result<DeviceInfo> {
        type Get = unsafe extern "C" fn(*mut Properties, c_int) -> Code;
        let [new, old] = LAYOUTS;
        let (name, memory, architecture) = if self.runtime.has_symbol(new.0) {
            new
        } else {
            old
        };
        let mut properties = Properties([0; _]);
        // SAFETY: that is its signature, and `properties` is larger than what it writes.
        let code = unsafe { symbol::<Get>(&self.runtime, name)?(&mut properties, ordinal) };
        self.check(name, code)?;
        let Properties(bytes) = &properties;
        Ok(DeviceInfo::new(text(&bytes[..NAME_SIZE]))
            .with_memory(u64::from_ne_bytes(bytes[memory..][..8].try_into()?))
            .with_architecture(text(&bytes[architecture..][..NAME_SIZE])))
    }
}

fn release(version: c_int) -> String {
    format!("HIP {}.{}", version / MAJOR, version % MAJOR / MINOR)
}
