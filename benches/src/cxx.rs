//! The peers that are called from C++. Each loop is compiled with the peer's own headers, and runs
//! in this process.

use std::ffi::{CString, c_char, c_int};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use libloading::Library;
use opdock_fixtures::Cc;

use crate::Side;
use crate::libraries::source;
use crate::pair::time;

/// The path in an environment variable that xtask sets.
pub(crate) fn installed(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set; run `cargo xtask bench`"))
}

/// TVM FFI, with `bench::first` under each of some names.
pub(crate) struct TvmFfi {
    library: &'static Library,
    path: CString,
}

#[repr(C)]
struct Name(*const u8, usize);

fn raw_names(names: &[&'static str]) -> Vec<Name> {
    let raw = |name: &&str| Name(name.as_ptr(), name.len());
    names.iter().map(raw).collect()
}

impl TvmFfi {
    pub(crate) fn with(names: &[&'static str]) -> Result<Self> {
        let root = installed("OPDOCK_BENCH_TVM_FFI")?;
        let path = compile("tvm_ffi", &root, &["-ltvm_ffi"]);
        let library = open(&path)?;
        let names = raw_names(names);
        // SAFETY: this is the function's type in `tvm_ffi.cpp`, and it copies the names.
        unsafe {
            let register = library.get::<unsafe extern "C" fn(*const Name, usize)>("peer_register");
            register?(names.as_ptr(), names.len());
        }
        let path = CString::new(path.into_os_string().into_encoded_bytes())?;
        Ok(Self { library, path })
    }

    /// A loop of `tvm_ffi.cpp`, such as `peer_norm`, with each way to hold its function.
    pub(crate) fn held(&self, symbol: &str) -> Result<[Side; 3]> {
        type Repeat = unsafe extern "C" fn(u64, c_int, *const c_char) -> f32;
        // SAFETY: callers name functions of this type.
        let repeat = *unsafe { self.library.get::<Repeat>(symbol) }?;
        Ok(
            [(0, "FromTyped"), (1, "FromExternC"), (2, "from a module")].map(|(way, name)| {
                let path = self.path.clone();
                // SAFETY: the path is a C string that outlives the call.
                side(&format!("TVM FFI, {name}"), move |count| unsafe {
                    repeat(count, way, path.as_ptr())
                })
            }),
        )
    }

    /// Calls each of `names` in turn.
    pub(crate) fn by_name(&self, names: &[&'static str]) -> Result<Side> {
        type ByName = unsafe extern "C" fn(u64, *const Name, usize) -> f32;
        // SAFETY: this is its type in `tvm_ffi.cpp`.
        let by_name = *unsafe { self.library.get::<ByName>("peer_by_name") }?;
        let names = raw_names(names);
        // SAFETY: the names outlive the call.
        Ok(side("TVM FFI by name", move |count| unsafe {
            by_name(count, names.as_ptr(), names.len())
        }))
    }
}

/// PyTorch's dispatcher, through a typed handle in inference mode.
pub(crate) fn torch() -> Result<Side> {
    let root = installed("OPDOCK_BENCH_LIBTORCH")?;
    // It needs a newer C++ library than the system may have, and the first one loaded is used.
    open(&root.join("lib/libstdc++.so.6"))?;
    let library = open(&compile("torch", &root, &["-ltorch_cpu", "-lc10"]))?;
    // SAFETY: this is its type in `torch.cpp`.
    let repeat = *unsafe { library.get::<extern "C" fn(u64) -> f32>("peer_typed") }?;
    Ok(side("PyTorch, typed handle", move |count| repeat(count)))
}

fn compile(name: &str, root: &Path, libraries: &[&str]) -> PathBuf {
    let root = root.display();
    Cc::new(source(&format!("peers/{name}.cpp")))
        .cxx()
        .args(["-std=c++20", "-O3", "-DNDEBUG"])
        // As quick as in a program: no call or variable of its own goes through the loader's tables.
        .args([
            "-fno-plt",
            "-fno-semantic-interposition",
            "-Wl,-Bsymbolic-functions",
        ])
        .args([
            format!("-isystem{root}/include"),
            format!("-L{root}/lib"),
            format!("-Wl,-rpath,{root}/lib"),
        ])
        .args(libraries)
        .library(name)
}

fn open(path: &Path) -> Result<&'static Library> {
    // SAFETY: it is a peer, or built from `peers/`. It is never unloaded.
    let library = unsafe { Library::new(path) }?;
    Ok(Box::leak(Box::new(library)))
}

fn side(name: &str, repeat: impl Fn(u64) -> f32 + 'static) -> Side {
    Side::new(name, move |count| {
        time(1, || assert_eq!(repeat(count), 2.0))
    })
}
