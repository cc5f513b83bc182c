//! A loaded library.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use super::handle::Handle;
use super::{LoadFlags, LoadOptions, Verdict, history};
use crate::diagnose::{self, Action, Cause, Error, Warning};
use crate::resolve::{Deferred, Tree, system};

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
    /// on the system loader's path and beside the program, and never in the current directory.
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
        let scene = options.scene();
        let path = diagnose::locate(asked, &scene)?;
        let (mut warnings, mut trial_reply, mut tree) = (Vec::new(), None, None);
        // The loader answers a path that it has loaded without looking at the file, so the file
        // matters again only if a trial must run a task with it.
        let has_task = options.trial.is_some() && options.task.is_some();
        let earlier = history::stamp(&path).filter(|_| system::is_still_loaded(&path));
        let stamp = match earlier.clone() {
            Some(stamp) if !has_task => stamp,
            earlier => {
                let tree = tree.insert(diagnose::walk(asked, path.clone(), scene)?);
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
        let refused = |message: String| match &tree {
            Some(tree) => diagnose::refused(tree, &message),
            None => Error::new(Action::Load, asked, Cause::Refused).with_loader_message(&message),
        };
        // SAFETY: the caller trusts the library's dependencies.
        let first = (tree.as_ref()).map(|tree| unsafe { load_first(tree, options.flags) });
        // These handles keep the dependencies until the library holds them.
        let _first = first.transpose()?;
        // SAFETY: the caller trusts the library.
        let handle = unsafe { Handle::open(&path, options.flags) }.map_err(refused)?;
        warnings.extend(earlier.and_then(|loaded| history::change_since(&path, &loaded)));
        history::record(&path, stamp, options.flags);
        if let Some(tree) = &tree {
            // SAFETY: the caller trusts the library's dependencies.
            warnings.extend(unsafe { load_deferred(tree, options) });
        }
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
        Ok(Self::adopt(handle, Some(path)))
    }

    fn adopt(handle: Handle, path: Option<PathBuf>) -> Self {
        let is_program = || Handle::this_program().is_some_and(|it| it.as_raw() == handle.as_raw());
        let program = || is_program().then(std::env::current_exe)?.ok();
        Self(Arc::new(Loaded {
            path: (path.or_else(program).or_else(|| handle.path())).unwrap_or_default(),
            handle,
            warnings: Vec::new(),
            trial_reply: None,
        }))
    }

    /// The running program. On Unix its symbols include those of the libraries that it is linked
    /// against, and of those that were loaded globally.
    ///
    /// It fails only in a [static program](Cause::StaticProgram).
    pub fn this_program() -> Result<Self, Error> {
        let fail = || Error::new(Action::Load, "this program".as_ref(), Cause::StaticProgram);
        Ok(Self::adopt(Handle::this_program().ok_or_else(fail)?, None))
    }

    /// The library of this name or path, only if this process has loaded it. It then stays loaded.
    pub fn already_loaded(name: impl AsRef<Path>) -> Option<Self> {
        let name = name.as_ref();
        let path = match name.parent()?.as_os_str().is_empty() {
            // Only macOS's loader cannot be asked for a path.
            true => system::loaded_as(name.as_os_str())
                .or(cfg!(target_vendor = "apple").then(|| name.into()))?,
            false => std::path::absolute(name).ok()?,
        };
        // The loader may open the file to compare it, and would wait on a pipe.
        if path.metadata().is_ok_and(|file| !file.is_file()) {
            return None;
        }
        Some(Self::adopt(Handle::if_loaded(&path, true)?, Some(path)))
    }

    /// Takes over a handle from `dlopen` or `LoadLibrary`, and closes it when the last clone is
    /// dropped. Its symbols then need the same care as after [`UNLOAD`](LoadFlags::UNLOAD).
    ///
    /// # Safety
    /// The handle must be open, and the caller must not close the reference that it passes on.
    pub unsafe fn from_raw(handle: NonNull<c_void>) -> Self {
        // SAFETY: the caller passes on its reference.
        Self::adopt(unsafe { Handle::from_raw(handle) }, None)
    }

    /// The system's handle. It is open for as long as a clone of this lives, and must not be closed.
    pub fn as_raw(&self) -> NonNull<c_void> {
        self.0.handle.as_raw()
    }

    /// [`Warning::ChangedOnDisk`], if this process has loaded the file at `path` and the file has
    /// changed since. Opening it would then give the old code. macOS's loader cannot tell.
    pub fn changed_on_disk(path: impl AsRef<Path>) -> Option<Warning> {
        history::change_since_load(&std::path::absolute(path).ok()?)
    }

    /// The files of the libraries in this process, in the order of loading. macOS's loader cannot tell.
    pub fn loaded_paths() -> Vec<PathBuf> {
        system::loaded_paths()
    }

    /// The reply of the [task](LoadOptions::trial_task) that ran in its trial.
    pub fn trial_reply(&self) -> Option<&[u8]> {
        self.0.trial_reply.as_deref()
    }

    /// The absolute path that it was loaded by. On macOS it is empty for a handle that was taken over.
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
    /// A `T` of another size than a pointer does not compile. On Unix, `name@VERSION` asks for one
    /// version of a symbol, which loaders other than glibc's ignore. On Windows, `#7` is an ordinal.
    ///
    /// # Safety
    /// `T` must be the function's true type, or a pointer to the variable's. If the library
    /// was loaded with [`UNLOAD`](LoadFlags::UNLOAD), or was taken over from `libloading` or as a raw
    /// handle, the value must not outlive it.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<T, Error> {
        // SAFETY: the caller vouches for `T`.
        unsafe { self.find(&[name]) }
            .ok_or_else(|| diagnose::missing_exports(vec![name.into()], self.path()))
    }

    /// The first of these symbols that is exported, for one that is optional or has several names.
    ///
    /// Unlike [`get`](Self::get), it does not read the file to explain a miss.
    ///
    /// # Safety
    /// The caller must meet the contract of [`get`](Self::get) for each name.
    pub unsafe fn find<T: Copy>(&self, names: &[&str]) -> Option<T> {
        const {
            assert!(
                size_of::<T>() == size_of::<*mut c_void>(),
                "T must be a pointer"
            )
        };
        let address = names.iter().find_map(|name| self.0.handle.address(name))?;
        // SAFETY: the sizes are equal, the address is not null, and the caller vouches for `T`.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Loads the dependencies that the system loader would miss.
///
/// # Safety
/// The caller must meet the contract of [`Library::open_with`].
pub(super) unsafe fn load_first(tree: &Tree, flags: LoadFlags) -> Result<Vec<Handle>, Error> {
    // SAFETY: the caller trusts the library's dependencies.
    let open = |path| unsafe { Handle::open(path, flags - LoadFlags::GLOBAL) };
    let handles: Result<_, String> = tree.load_first().into_iter().map(open).collect();
    handles.map_err(|message| diagnose::refused(tree, &message))
}

/// Loads what a library would open at a later call, and would not find without help.
///
/// # Safety
/// The caller must trust the library's dependencies.
unsafe fn load_deferred(tree: &Tree, options: &LoadOptions) -> Vec<Warning> {
    let mut options = options.clone().flags(LoadFlags::empty());
    options.task = None;
    let failure = |deferred: &Deferred| {
        let (path, _) = deferred.found.as_ref().ok().filter(|(_, is_aid)| *is_aid)?;
        // SAFETY: the caller trusts it, and it is never unloaded.
        let error = unsafe { Library::open_with(path, &options) }.err()?;
        Some(Warning::MissingLater {
            path: tree.nodes[deferred.from].path.clone(),
            name: deferred.name.to_string_lossy().into_owned(),
            search: Box::new(diagnose::FailedSearch {
                passed_over: vec![(error.culprit().to_owned(), error.cause().clone())],
                ..Default::default()
            }),
        })
    };
    tree.deferred.iter().filter_map(failure).collect()
}

/// It is closed when the last clone is dropped, as `libloading` would have closed it.
impl From<libloading::Library> for Library {
    fn from(library: libloading::Library) -> Self {
        Self::adopt(
            Handle::from(super::handle::os::Library::from(library)),
            None,
        )
    }
}

/// It fails only if clones remain, and the system cannot find the library again by its path.
impl TryFrom<Library> for libloading::Library {
    type Error = Error;

    fn try_from(library: Library) -> Result<Self, Error> {
        let handle = match Arc::try_unwrap(library.0) {
            Ok(loaded) => loaded.handle,
            Err(shared) => {
                let again = [
                    Handle::this_program(),
                    Handle::if_loaded(&shared.path, false),
                ];
                let same = again
                    .into_iter()
                    .flatten()
                    .find(|it| it.as_raw() == shared.handle.as_raw());
                same.ok_or_else(|| Error::new(Action::Use, &shared.path, Cause::NotFound))?
            }
        };
        Ok(handle.into_library().into())
    }
}
