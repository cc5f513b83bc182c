//! What is particular to the HIP runtime. The signatures are those of `hip_runtime_api.h`.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_uint};

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::device::{DeviceInfo, Unavailable};
use opdock_plugin::{Error, Result, Settings};
use opdock_plugin_gpu::{Code, DeviceFiles, Names, NotStarted, Vendor, is_wsl, symbol, text};

use crate::compiler;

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
    version: c_int,
    uses_environment: bool,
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
        load_module: "hipModuleLoadData",
        unload_module: "hipModuleUnload",
        find_function: "hipModuleGetFunction",
        // HIP 5.2's header calls `kernelParams` unimplemented, but AMD's runtime source reads it.
        launch: "hipModuleLaunchKernel",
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

    fn start(
        library: &Library,
        settings: &Settings,
    ) -> Result<(Self, Vec<DeviceInfo>), NotStarted> {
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
        let mut hip = unsafe {
            Self {
                error_name: symbol(library, "hipGetErrorName")?,
                take_last_error: symbol(library, "hipGetLastError")?,
                get_device: symbol(library, "hipGetDevice")?,
                set_device: symbol(library, "hipSetDevice")?,
                runtime: library.clone(),
                version,
                uses_environment: settings.uses_environment(),
                architectures: Vec::new(),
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
            let (info, architecture) = hip.properties(ordinal)?;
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

    fn remedy(Code(code): Code, is_starting: bool) -> Option<&'static str> {
        Some(match code {
            35 => "update the AMD driver, which is older than this HIP runtime",
            209 => {
                "the code is for another GPU; unset HSA_OVERRIDE_GFX_VERSION, or use a ROCm that supports this one"
            }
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

    fn image(&self, ordinal: u32) -> Result<Cow<'static, [u8]>> {
        let hiprtc = self.compiler()?;
        // SAFETY: the library is hiprtc, or a runtime that contains it.
        unsafe { compiler::compile(&hiprtc, &self.architectures[ordinal as usize]) }.map(Cow::Owned)
    }
}

impl Hip {
    /// A device's description, and its architecture.
    fn properties(&self, ordinal: c_int) -> Result<(DeviceInfo, String)> {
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
        let architecture = text(&bytes[architecture..][..NAME_SIZE]);
        let info = DeviceInfo::new(text(&bytes[..NAME_SIZE]))
            .with_memory(u64::from_ne_bytes(bytes[memory..][..8].try_into()?))
            .with_architecture(&architecture);
        Ok((info, architecture))
    }

    /// The library with hiprtc's functions. Some runtimes contain them.
    fn compiler(&self) -> Result<Library> {
        if self.runtime.has_symbol("hiprtcCreateProgram") {
            return Ok(self.runtime.clone());
        }
        let path = self.runtime.path();
        let homes = [path.to_owned(), path.canonicalize().unwrap_or_default()];
        let (major, mut failure) = (self.version / MAJOR, None);
        for stem in compiler_stems(self.version, cfg!(windows)) {
            let finder = Finder::new(stem).versions([major.to_string()]);
            let finder = homes
                .iter()
                .filter_map(|home| home.parent())
                .fold(finder, Finder::dir);
            let mut search = (finder
                .prefer_loaded(true)
                .environment(self.uses_environment))
            .find();
            // SAFETY: the search is for the runtime's own compiler.
            match unsafe { search.open(&LoadOptions::new()) } {
                Ok(hiprtc) => return Ok(hiprtc),
                Err(error) if error.is_not_installed() => _ = failure.get_or_insert(error),
                Err(error) => {
                    return Err(format!("{}\nhelp: {}", error.summary(), error.help()).into());
                }
            }
        }
        let name = failure
            .as_ref()
            .map_or(path, |error| error.path())
            .display();
        Err(format!(
            "HIP's compiler, {name}, was not found\nhelp: install the hiprtc of HIP {major}, beside {}",
            path.display()
        ).into())
    }
}

/// The names of hiprtc, best first. On Windows it has its version in its name, as in `hiprtc0602.dll`,
/// and comes with the SDK, whose minor version need not be that of the driver's runtime.
fn compiler_stems(version: c_int, is_windows: bool) -> Vec<String> {
    if !is_windows {
        return vec!["hiprtc".to_owned()];
    }
    let (major, own) = (version / MAJOR, version % MAJOR / MINOR);
    let minors = [own]
        .into_iter()
        .chain((0..20).rev().filter(|&minor| minor != own));
    minors
        .map(|minor| format!("hiprtc{major:02}{minor:02}"))
        .collect()
}

fn release(version: c_int) -> String {
    format!("HIP {}.{}", version / MAJOR, version % MAJOR / MINOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_windows_the_compiler_of_the_runtimes_own_version_comes_first() {
        let stems = compiler_stems(60_241_134, true);
        assert_eq!(stems[0], "hiprtc0602");
        assert!(stems.iter().any(|stem| stem == "hiprtc0604"));
        assert_eq!(compiler_stems(70_051_831, true)[0], "hiprtc0700");
    }
}
