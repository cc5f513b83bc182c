//! A loaded library.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::handle::Handle;
use super::{LoadFlags, LoadOptions, Verdict, history};
use crate::diagnose::{self, Action, Cause, Error, Warning};
use crate::resolve::system;

/// A loaded shared library. Clones share one handle.
#[derive(Debug, Clone)]
pub struct Library(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    handle: Handle,
    path: PathBuf,
    warnings: Vec<Warning>,
    trial_reply: Option<Vec<u8>>,
}

impl Library {
    /// Checks a library and its dependencies, and loads it.
    ///
    /// Every symbol is bound at once, none is made global, and the library stays loaded
    /// until the process ends. A name without a folder, such as `libz.so.1`, is looked for
    /// on the system loader's path and never in the current directory.
    ///
    /// # Safety
    /// The constructors and destructors of the library and of its dependencies must be sound to
    /// run. They have all the rights of the process.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        // SAFETY: the caller trusts the library, and the default options never unload it.
        unsafe { Self::open_with(path, &LoadOptions::new()) }
    }

    /// As [`open`](Self::open), with flags or a trial.
    ///
    /// # Safety
    /// The caller must meet the contract of [`open`](Self::open). With
    /// [`UNLOAD`](LoadFlags::UNLOAD), it must also not use the library's code or data once the last
    /// clone is dropped.
    pub unsafe fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        let asked = path.as_ref();
        let path = diagnose::locate(asked)?;
        let (mut warnings, mut trial_reply, mut tree) = (Vec::new(), None, None);
        // The loader answers a path that it has loaded without looking at the file, so the file
        // matters again only if a trial must run a task with it.
        let has_task = options.trial.is_some() && options.task.is_some();
        let earlier = history::stamp(&path).filter(|_| system::is_still_loaded(&path));
        let stamp = match earlier.clone() {
            Some(stamp) if !has_task => stamp,
            earlier => {
                let tree = tree.insert(diagnose::walk(asked, path.clone())?);
                warnings = diagnose::warnings(tree);
                if let Some(trial) = &options.trial {
                    match trial.rehearse(tree, options)? {
                        Verdict::Passed(reply) => trial_reply = has_task.then_some(reply),
                        // This program may export symbols that the trial program does not.
                        Verdict::Refused(loader_message) => {
                            warnings.push(Warning::NotTried { loader_message })
                        }
                    }
                }
                earlier.unwrap_or_else(|| tree.nodes[0].stamp.clone())
            }
        };
        // SAFETY: the caller trusts the library.
        let handle =
            unsafe { Handle::open(&path, options.flags) }.map_err(|message| match &tree {
                Some(tree) => diagnose::explain(tree, &message),
                None => {
                    Error::new(Action::Load, asked, Cause::Refused).with_loader_message(&message)
                }
            })?;
        warnings.extend(earlier.and_then(|loaded| history::change_since(&path, &loaded)));
        history::record(&path, stamp, options.flags);
        Ok(Self(Arc::new(Loaded {
            handle,
            path,
            warnings,
            trial_reply,
        })))
    }

    /// Loads for a trial, whose caller has made the checks. The error is the loader's text.
    ///
    /// # Safety
    /// The caller must meet the contract of [`open`](Self::open).
    pub(crate) unsafe fn open_unchecked(path: PathBuf, flags: LoadFlags) -> Result<Self, String> {
        // SAFETY: the caller trusts the library.
        let handle = unsafe { Handle::open(&path, flags - LoadFlags::UNLOAD) }?;
        Ok(Self(Arc::new(Loaded {
            handle,
            path,
            warnings: Vec::new(),
            trial_reply: None,
        })))
    }

    /// [`Warning::ChangedOnDisk`], if this process has loaded the file at `path` and the file has
    /// changed since. Opening it would then give the old code. Only glibc's loader can tell.
    pub fn changed_on_disk(path: impl AsRef<Path>) -> Option<Warning> {
        history::change_since_load(&std::path::absolute(path).ok()?)
    }

    /// The files of the libraries in this process, in the order of loading. Only glibc's loader can tell.
    pub fn loaded_paths() -> Vec<PathBuf> {
        system::loaded_paths()
    }

    /// The reply of the [task](LoadOptions::trial_task) that ran in its trial.
    pub fn trial_reply(&self) -> Option<&[u8]> {
        self.0.trial_reply.as_deref()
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
    /// was loaded with [`UNLOAD`](LoadFlags::UNLOAD), the value must not outlive it.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T, Error> {
        const {
            assert!(
                size_of::<T>() == size_of::<*mut c_void>(),
                "T must be a pointer"
            )
        };
        let address = self.0.handle.address(name);
        let address = address.ok_or_else(|| diagnose::missing_export(name, self.path()))?;
        // SAFETY: the sizes are equal, the address is not null, and the caller vouches for `T`.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}
