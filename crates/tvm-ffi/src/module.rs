//! What a library from the TVM compiler needs before its first call.
//!
//! It reaches TVM's runtime (scratch memory, the thread pool) through exported pointers such as
//! `__TVMBackendAllocWorkspace`, which are null until TVM FFI's module loader fills them in.
#![allow(
    unsafe_code,
    reason = "loads TVM's runtime, and reads a library's variables"
)]

use std::ffi::c_void;
use std::path::Path;

use opdock_dynlib::{Finder, Library, LoadFlags};
use opdock_tensor::DeviceKind;

use crate::runtime::Runtime;
use crate::value::Owned;
use crate::{Error, Options};

/// The symbol of embedded device code.
const DEVICE_CODE: &str = "__tvm_ffi__library_bin";
/// The variable through which host code finds that device code.
const CONTEXT: &str = "__tvm_ffi__library_ctx";

#[derive(Debug, Clone)]
pub(crate) struct Needs {
    /// The exported pointers that must be filled in.
    slots: Vec<String>,
    /// A symbol that only TVM's own runtime provides.
    from_tvm: Option<String>,
    has_device_code: bool,
}

impl Needs {
    pub(crate) fn of(exports: &[&str], imports: &[&str]) -> Self {
        let is_slot = |name: &&&str| {
            name.starts_with("__TVMBackend") || name.starts_with("__TVMFFI") || **name == CONTEXT
        };
        let from_tvm = exports
            .iter()
            .filter(is_slot)
            .filter(|name| **name != CONTEXT);
        let mut from_tvm =
            from_tvm.chain(imports.iter().filter(|name| name.starts_with("TVMBackend")));
        Self {
            slots: exports
                .iter()
                .filter(is_slot)
                .map(|&name| name.to_owned())
                .collect(),
            from_tvm: from_tvm
                .next()
                .map(|name| name.trim_start_matches('_').to_owned()),
            has_device_code: exports.contains(&DEVICE_CODE),
        }
    }

    /// Loads the parts of TVM's own runtime that the library at `path` needs on `devices`.
    ///
    /// # Safety
    ///
    /// The caller must trust whichever libraries `options` leads to.
    pub(crate) unsafe fn load_tvm(
        &self,
        path: &Path,
        devices: &[DeviceKind],
        runtime: &Runtime,
        options: &Options,
    ) -> Result<(), Error> {
        let open = |stem: &str| {
            // In a Python environment, the two wheels are side by side.
            let folder = runtime.path.parent().unwrap_or(Path::new("/"));
            let wheel = folder
                .ancestors()
                .nth(2)
                .map(|site| [site.join("tvm/lib"), site.join("tvm")]);
            let finder = Finder::new(stem)
                .environment(options.environment)
                .dir(folder);
            let mut search = wheel
                .into_iter()
                .flatten()
                .filter(|dir| dir.is_dir())
                .fold(finder, Finder::dir)
                .find();
            // SAFETY: the caller trusts the libraries that `options` leads to.
            unsafe { search.open(&options.loading(LoadFlags::GLOBAL)) }
        };
        let mut optional = Vec::new();
        if let Some(symbol) = &self.from_tvm {
            open("tvm_runtime").map_err(|cause| match cause.is_not_installed() {
                true => Error::NoTvmRuntime {
                    path: path.to_owned(),
                    symbol: symbol.clone(),
                    cause,
                },
                false => Error::Library(cause),
            })?;
        } else if self.has_device_code {
            optional.push("tvm_runtime");
        }
        // These are optional, because some builds of TVM have them inside the main library. If one
        // is really missing, the module loader says so.
        for (kind, stem) in [
            (DeviceKind::CUDA, "tvm_runtime_cuda"),
            (DeviceKind::HIP, "tvm_runtime_rocm"),
            (DeviceKind::OPENCL, "tvm_runtime_opencl"),
        ] {
            optional.extend((self.has_device_code && devices.contains(&kind)).then_some(stem));
        }
        optional.into_iter().try_for_each(|stem| match open(stem) {
            Err(error) if !error.is_not_installed() => Err(error.into()),
            _ => Ok(()),
        })
    }

    /// Has the runtime fill in the pointers, unless an earlier load did.
    pub(crate) fn initialise(
        &self,
        library: &Library,
        runtime: &'static Runtime,
    ) -> Result<(), Error> {
        let unfilled = || {
            self.slots.iter().find(|name| {
                // SAFETY: by TVM's convention, a symbol with such a name is a pointer variable.
                unsafe {
                    library
                        .get::<*const *const c_void>(name)
                        .is_ok_and(|slot| slot.read_volatile().is_null())
                }
            })
        };
        if unfilled().is_none() {
            return Ok(());
        }
        let (api, path) = (&runtime.api, library.path().to_owned());
        let load = || {
            let arguments = [
                Owned::string(api, path.as_os_str().as_encoded_bytes())?,
                Owned::string(api, b"so")?,
            ];
            api.call_global("ffi.Module.load_from_file.so", &arguments)
        };
        match load() {
            // The library points at the module from now on, and is never unloaded.
            Ok(module) => std::mem::forget(module),
            Err(cause) => return Err(Error::Init { path, cause }),
        }
        match unfilled() {
            Some(name) => Err(Error::Unprovided {
                path,
                symbol: name.trim_start_matches('_').to_owned(),
            }),
            None => Ok(()),
        }
    }
}
