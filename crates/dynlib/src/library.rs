//! A loaded library.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Action, Error};
use crate::format::Binary;
use crate::system::Handle;
use crate::{Cause, LoadOptions, Warning};

/// A loaded shared library. Clones share one handle.
#[derive(Debug, Clone)]
pub struct Library(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    handle: Handle,
    path: PathBuf,
    warnings: Vec<Warning>,
}

impl Library {
    /// Checks a library and its dependencies, and loads it.
    ///
    /// Every symbol is bound at once, none is made global, and the library stays loaded
    /// until the process ends. A name without a folder, such as `libz.so.1`, is looked for
    /// on the system loader's path and never in the current directory.
    ///
    /// # Safety
    /// The constructors and destructors of the library and of its dependencies run with
    /// all the rights of the process. They must be sound.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        // SAFETY: the contract is the same.
        unsafe { Self::open_with(path, &LoadOptions::new()) }
    }

    /// As [`open`](Self::open), with flags or a trial.
    ///
    /// # Safety
    /// As for [`open`](Self::open). With [`UNLOAD`](crate::LoadFlags::UNLOAD), nothing may
    /// refer to the library's code or data once the last clone is dropped.
    pub unsafe fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let path = path.as_ref();
        let fail = |cause| Error::new(Action::Load, path, cause);
        Binary::open_native(path).map_err(fail)?;
        let absolute = std::path::absolute(path).map_err(|_| fail(Cause::NotFound))?;
        // SAFETY: the caller trusts the library.
        let handle = unsafe { Handle::open(&absolute, options.flags) }
            .map_err(|message| fail(Cause::Refused).with_loader_message(&message))?;
        Ok(Self(Arc::new(Loaded {
            handle,
            path: absolute,
            warnings: Vec::new(),
        })))
    }

    /// The absolute path that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// What was amiss at this load.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    /// Whether the library, or one of its dependencies, exports a symbol.
    pub fn has_symbol(&self, name: &str) -> bool {
        self.0.handle.address(name).is_some()
    }

    /// The address of an exported symbol, as a function pointer or a raw pointer to data.
    ///
    /// A `T` of another size than a pointer does not compile.
    ///
    /// # Safety
    /// `T` must be the function's true type, or a pointer to the variable's. If the library
    /// was loaded with [`UNLOAD`](crate::LoadFlags::UNLOAD), the value must not outlive it.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T, Error> {
        const {
            assert!(
                size_of::<T>() == size_of::<*mut c_void>(),
                "T must be a pointer"
            )
        };
        let address = self
            .0
            .handle
            .address(name)
            .ok_or_else(|| self.missing(name))?;
        // SAFETY: the sizes are equal, the address is not null, and the caller vouches for `T`.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    fn missing(&self, name: &str) -> Error {
        Error::new(
            Action::Use,
            self.path(),
            Cause::MissingSymbol {
                symbol: name.to_owned(),
                near: None,
            },
        )
    }
}
