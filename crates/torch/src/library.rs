//! A library of PyTorch ops, from its file to a batch of kernels.
#![allow(unsafe_code, reason = "where a library becomes trusted")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use opdock_dynlib::{Inspection, Symbol, Task, demangle, inspect};
use opdock_registry::Batch;
use opdock_schema::Signature;
use opdock_tensor::DeviceKind;

use crate::{Error, Options, platform};

/// The trial's task, whose payload is the library's absolute path. Its name appears in messages.
pub(crate) const TASK: &str = "the registration of its PyTorch ops";

/// The interface of PyTorch that a library was built on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abi {
    /// The C shim, which this crate provides.
    Stable,
    /// The C++ classes of one release, which nothing but that release provides.
    Unstable,
}

impl Abi {
    /// The interface that a file imports, if it imports anything from PyTorch.
    pub fn of(file: &Inspection) -> Option<Self> {
        let is_of_shim = |symbol: &Symbol| bare(symbol).starts_with("aoti_torch_");
        match unstable_import(file) {
            Some(_) => Some(Self::Unstable),
            None => file.imports.iter().any(is_of_shim).then_some(Self::Stable),
        }
    }
}

/// Mach-O puts an underscore before each name, and the Itanium ABI before each C++ name.
fn bare(symbol: &Symbol) -> &str {
    symbol.name.trim_start_matches('_')
}

/// A function or variable in one of PyTorch's C++ namespaces.
fn unstable_import(file: &Inspection) -> Option<&Symbol> {
    file.imports.iter().find(|symbol| {
        let name = bare(symbol);
        let nested = name.strip_prefix("ZNK").or(name.strip_prefix("ZN"));
        ["c10", "at", "torch"].iter().any(|space| match nested {
            Some(nested) => nested.starts_with(&format!("{}{space}", space.len())),
            None => name.starts_with('?') && name.contains(&format!("@{space}@@")),
        })
    })
}

/// A library that was built on PyTorch's stable ABI.
#[derive(Debug, Clone)]
#[allow(
    dead_code,
    reason = "a platform without the shim reads few of the fields"
)]
pub struct Library {
    pub(crate) file: Inspection,
    /// The path to load, as the working directory may have changed by then.
    pub(crate) absolute: PathBuf,
}

/// What a loaded library provides.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ops {
    /// Its kernels, for a registry.
    pub batch: Batch,
    /// The signature and the kind of device of each kernel in the batch.
    pub kernels: Vec<(Signature, DeviceKind)>,
    /// The ops that the batch lacks.
    pub unavailable: Vec<Unavailable>,
}

/// An op that a library registers, but that cannot be called.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// Its name, escaped.
    pub op: String,
    /// Why, escaped and on one line.
    pub reason: String,
}

impl Library {
    /// Reads what the library imports. None of its code runs.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (file, path) = (inspect(path.as_ref())?, path.as_ref().to_owned());
        if let Some(symbol) = unstable_import(&file) {
            let symbol = demangle(&symbol.name).to_string();
            return Err(Error::UnstableAbi { path, symbol });
        }
        Abi::of(&file).ok_or_else(|| Error::NotForPyTorch { path: path.clone() })?;
        // `absolute` fails only without a working directory. The load then reports a missing file.
        let absolute = std::path::absolute(&path).unwrap_or_else(|_| Path::new(".").join(&path));
        Ok(Self { file, absolute })
    }

    /// The path, as it was given.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Checks and loads the library, which then stays loaded, and returns the ops that it registered.
    /// Loading it again gives the same ops, with the new options.
    ///
    /// # Safety
    ///
    /// The library and its dependencies must be sound to load, as must a CUDA library that it needs
    /// and that is installed beside it. Each op must be sound to call, from any thread, with the
    /// arguments that it will get: a schema says nothing of types, shapes or values, and many kernels
    /// trust an index. An op must write only to the arguments that its schema marks, and must not use a
    /// pointer into an argument after it returns, even if it keeps the tensor. Without a trial, an
    /// exception from a constructor aborts the process.
    pub unsafe fn load(&self, options: &Options) -> Result<Ops, Error> {
        platform::load(self, options)
    }
}

/// The child's half of a library's trial, for [`opdock_dynlib::trial_main_with`]. It returns `None`
/// for tasks that are not this crate's.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    (task.name() == TASK).then(|| {
        #[cfg(unix)]
        let path: &OsStr = std::os::unix::ffi::OsStrExt::from_bytes(task.payload());
        #[cfg(not(unix))]
        let path = OsStr::new("");
        // An error passes the trial, since the parent will get the same error safely, as data.
        // SAFETY: a parent sends this task only for a library that it trusts.
        drop(Library::read(path).and_then(|library| unsafe { library.load(&Options::new()) }));
        Ok(Vec::new())
    })
}
