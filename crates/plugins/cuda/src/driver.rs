//! What is particular to the CUDA driver. The signatures and numbers are those of `cuda.h`.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::Path;
use std::ptr;

use opdock_dynlib::{Finder, Library};
use opdock_launch::Module;
use opdock_plugin::device::{DeviceInfo, Unavailable};
use opdock_plugin::{Result, Settings};
use opdock_plugin_gpu::{Code, DeviceFiles, Names, NotStarted, Vendor, is_wsl, symbol, text};

/// Written by `cargo xtask ptx`.
const PTX: &str = include_str!("base.ptx");
/// The first driver that reads the PTX's `.version`, as `cuDriverGetVersion` encodes it.
const OLDEST_DRIVER: c_int = 11_080;
/// The PTX's `.target`.
const OLDEST_CAPABILITY: (c_int, c_int) = (5, 0);

const STUB_LIBRARY: Code = Code(34);
const SYSTEM_DRIVER_MISMATCH: Code = Code(803);
const COMPAT_NOT_SUPPORTED: Code = Code(804);
/// Where WSL puts the library that reaches the Windows driver.
const WSL_LIBRARIES: &str = "/usr/lib/wsl/lib";
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

type GetVersion = unsafe extern "C" fn(*mut c_int) -> Code;

/// A `CUcontext`, which this plugin only compares and hands back.
type Context = usize;

pub(crate) struct Cuda {
    error_name: Option<unsafe extern "C" fn(Code, *mut *const c_char) -> Code>,
    retain: unsafe extern "C" fn(*mut Context, c_int) -> Code,
    get_current: unsafe extern "C" fn(*mut Context) -> Code,
    set_current: unsafe extern "C" fn(Context) -> Code,
    devices: Vec<Found>,
}

struct Found {
    device: c_int,
    capability: (c_int, c_int),
}

// SAFETY: the names are `cuda.h`'s, with the suffixes that it gives them, and xtask checks that the
// PTX is a build of the source.
unsafe impl Vendor for Cuda {
    const KIND: &'static str = "cuda";
    const LIBRARY_VARIABLE: &'static str = "OPDOCK_CUDA_LIBRARY";
    const HIDING_VARIABLES: &'static [&'static str] = &["CUDA_VISIBLE_DEVICES"];
    const FILES: DeviceFiles = DeviceFiles {
        module: "nvidia",
        control: &["dev/nvidiactl", "dev/nvidia-uvm"],
        numbered: ("dev", "nvidia"),
        group: "video",
        docker: "--gpus all",
        create: "run `sudo nvidia-modprobe -u -c 0`, or reboot",
    };
    const NAMES: Names = Names {
        synchronize: "cuCtxSynchronize",
        memory_info: "cuMemGetInfo_v2",
        allocate: "cuMemAlloc_v2",
        free: "cuMemFree_v2",
        upload: "cuMemcpyHtoDAsync_v2",
        download: "cuMemcpyDtoHAsync_v2",
        copy: "cuMemcpyDtoDAsync_v2",
        create_stream: "cuStreamCreate",
        destroy_stream: "cuStreamDestroy_v2",
        synchronize_stream: "cuStreamSynchronize",
        wait_event: "cuStreamWaitEvent",
        create_event: "cuEventCreate",
        record_event: "cuEventRecord",
        query_event: "cuEventQuery",
        synchronize_event: "cuEventSynchronize",
        destroy_event: "cuEventDestroy_v2",
        is_capturing: "cuStreamIsCapturing",
        exchange_capture_mode: "cuThreadExchangeStreamCaptureMode",
        allocate_pinned: "cuMemHostAlloc",
        free_pinned: "cuMemFreeHost",
    };

    type Context = Context;

    fn finder() -> Finder {
        Finder::new(if cfg!(windows) { "nvcuda" } else { "cuda" }).versions(["1"])
    }

    fn start(library: &Library, _: &Settings) -> Result<(Self, Vec<DeviceInfo>), NotStarted> {
        let (mut version, path) = (0, library.path().display());
        // SAFETY: that is its signature, and it writes one integer.
        let asked = unsafe {
            symbol::<GetVersion>(library, "cuDriverGetVersion").map(|get| get(&mut version))
        };
        let asked = asked.map_err(|error| NotStarted::WrongLibrary(error.into()))?;
        let driver = format!("{} ({path})", release(version));
        // Before binding the rest, which an old driver may lack.
        let stub = || NotStarted::WrongLibrary(Unavailable::stub(library.path()));
        if asked == STUB_LIBRARY {
            return Err(stub());
        }
        if asked == Code::SUCCESS && version < OLDEST_DRIVER {
            let too_old = Unavailable::too_old(driver, release(OLDEST_DRIVER));
            return Err(NotStarted::WrongLibrary(too_old));
        }
        // SAFETY: the fields have these functions' signatures.
        let mut cuda = unsafe {
            Self {
                error_name: symbol(library, "cuGetErrorName").ok(),
                retain: symbol(library, "cuDevicePrimaryCtxRetain")?,
                get_current: symbol(library, "cuCtxGetCurrent")?,
                set_current: symbol(library, "cuCtxSetCurrent")?,
                devices: Vec::new(),
            }
        };
        cuda.check("cuDriverGetVersion", asked)?;

        // SAFETY: that is its signature, and 0 is its only flag.
        match unsafe { symbol::<unsafe extern "C" fn(c_uint) -> Code>(library, "cuInit")?(0) } {
            Code::NO_DEVICE if hides_wsls_driver(library.path()) => {
                let message = format!(
                    "{path} is a Linux driver, which finds no GPU under WSL\n\
                     help: remove the Linux driver's packages; WSL has its own in {WSL_LIBRARIES}"
                );
                return Err(NotStarted::WrongLibrary(message.into()));
            }
            Code::NO_DEVICE => return Ok((cuda, Vec::new())),
            STUB_LIBRARY => return Err(stub()),
            code @ (SYSTEM_DRIVER_MISMATCH | COMPAT_NOT_SUPPORTED) => {
                let named = |error| NotStarted::WrongLibrary(format!("{path}: {error}").into());
                cuda.check_start("cuInit", code).map_err(named)?;
            }
            code => cuda.check_start("cuInit", code)?,
        }
        let listed = cuda.list(library)?.into_iter();
        let listed = listed.map(|info| info.with_driver(&driver)).collect();
        Ok((cuda, listed))
    }

    fn describe(&self, code: Code) -> String {
        let mut name = ptr::null();
        // SAFETY: it writes one pointer.
        let asked = self.error_name.map(|get| unsafe { get(code, &mut name) });
        if asked != Some(Code::SUCCESS) || name.is_null() {
            return String::new();
        }
        // SAFETY: the driver gave a static, NUL-terminated string.
        format!(" ({})", unsafe { CStr::from_ptr(name) }.to_string_lossy())
    }

    fn remedy(code: Code, is_starting: bool) -> Option<&'static str> {
        crate::remedy::remedy(code, is_starting)
    }

    fn retain(&self, ordinal: u32) -> Result<Context, Unavailable> {
        let Found { device, capability } = self.devices[ordinal as usize];
        if capability < OLDEST_CAPABILITY {
            let name = |(major, minor)| format!("compute capability {major}.{minor}");
            return Err(Unavailable::too_old(
                name(capability),
                name(OLDEST_CAPABILITY),
            ));
        }
        let mut context = 0;
        // SAFETY: it writes one handle.
        let code = unsafe { (self.retain)(&mut context, device) };
        self.check_start("cuDevicePrimaryCtxRetain", code)?;
        Ok(context)
    }

    #[inline]
    fn current(&self) -> Result<Context> {
        let mut context = 0;
        // SAFETY: it writes one handle.
        self.check("cuCtxGetCurrent", unsafe {
            (self.get_current)(&mut context)
        })?;
        Ok(context)
    }

    #[inline]
    fn make_current(&self, context: Context) -> Result<()> {
        // SAFETY: the context is null, retained by us, or was this thread's a moment ago.
        self.check("cuCtxSetCurrent", unsafe { (self.set_current)(context) })
    }

    fn kernels() -> &'static Module {
        static KERNELS: Module = Module::cuda(PTX.as_bytes());
        &KERNELS
    }
}

impl Cuda {
    fn list(&mut self, library: &Library) -> Result<Vec<DeviceInfo>> {
        macro_rules! call {
            ($name:literal($($arg:expr => $ty:ty),+)) => {
                // SAFETY: each use gives the function's signature, and places for it to write to.
                self.check($name, unsafe {
                    symbol::<unsafe extern "C" fn($($ty),+) -> Code>(library, $name)?($($arg),+)
                })?
            };
        }
        let (mut count, mut listed) = (0, Vec::new());
        call!("cuDeviceGetCount"(&mut count => *mut c_int));
        for ordinal in 0..count {
            let (mut device, mut name, mut memory) = (0, [0; 256], 0);
            call!("cuDeviceGet"(&mut device => *mut c_int, ordinal => c_int));
            call!("cuDeviceGetName"(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int));
            call!("cuDeviceTotalMem_v2"(&mut memory => *mut usize, device => c_int));
            let (mut major, mut minor) = (0, 0);
            for (value, key) in [
                (&mut major, COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, COMPUTE_CAPABILITY_MINOR),
            ] {
                call!("cuDeviceGetAttribute"(value => *mut c_int, key => c_int, device => c_int));
            }
            let capability = (major, minor);
            self.devices.push(Found { device, capability });
            let info = DeviceInfo::new(text(&name)).with_memory(memory as u64);
            listed.push(info.with_architecture(format!("sm_{major}{minor}")));
        }
        Ok(listed)
    }
}

fn hides_wsls_driver(library: &Path) -> bool {
    is_wsl() && Path::new(WSL_LIBRARIES).is_dir() && !library.starts_with("/usr/lib/wsl")
}

fn release(version: c_int) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_driver_and_gpu_are_those_that_the_ptx_needs() {
        // CUDA 11.8 introduced PTX 7.8.
        assert_eq!(release(OLDEST_DRIVER), "CUDA 11.8");
        assert!(PTX.lines().any(|line| line == ".version 7.8"));
        let (major, minor) = OLDEST_CAPABILITY;
        let target = format!(".target sm_{major}{minor}");
        assert!(PTX.lines().any(|line| line == target));
    }
}
