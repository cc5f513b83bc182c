//! The peers that are called from C++. Each loop is compiled with the peer's own headers, and runs
//! in this process.

use std::ffi::{CString, c_char};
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

    /// Each way to hold a function.
    pub(crate) fn held(&self) -> Result<[Side; 3]> {
        type FromModule = unsafe extern "C" fn(u64, *const c_char) -> f32;
        // SAFETY: this is its type in `tvm_ffi.cpp`.
        let from_module = *unsafe { self.library.get::<FromModule>("peer_module") }?;
        let path = self.path.clone();
        Ok([
            plain("TVM FFI, from a global", self.library, "peer_global")?,
            plain("TVM FFI, FromExternC", self.library, "peer_extern_c")?,
            // SAFETY: the path is a C string that outlives the call.
            side("TVM FFI, from a module", move |count| unsafe {
                from_module(count, path.as_ptr())
            }),
        ])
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
    plain("PyTorch, typed handle", library, "peer_typed")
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

fn plain(name: &str, library: &'static Library, symbol: &str) -> Result<Side> {
    // SAFETY: callers name functions of this type.
    let repeat = *unsafe { library.get::<extern "C" fn(u64) -> f32>(symbol) }?;
    Ok(side(name, move |count| repeat(count)))
}

fn side(name: &str, repeat: impl Fn(u64) -> f32 + 'static) -> Side {
    Side::new(name, move |count| {
        time(1, || assert_eq!(repeat(count), 2.0))
    })
}
