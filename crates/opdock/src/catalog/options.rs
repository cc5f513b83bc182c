//! How to add libraries.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

use std::any::Any;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opdock_dynlib::LoadFlags;
use opdock_host::Settings;
use opdock_tensor::DeviceKind;

/// Options for [`Runtime::add_with`](crate::Runtime::add_with) and its relatives.
#[derive(Clone, Default)]
#[must_use]
pub struct AddOptions {
    pub(crate) load_now: bool,
    pub(crate) overriding: bool,
    pub(crate) settings: Settings,
    /// The file that was trusted with [`Self::library`].
    pub(super) library: Option<PathBuf>,
    filter: Option<Arc<Filter>>,
    /// Options that only one kind of library has, each with the name of that kind.
    extras: Vec<(&'static str, Arc<dyn Any + Send + Sync>)>,
}

type Filter = dyn Fn(&str) -> bool + Send + Sync;

impl AddOptions {
    /// The defaults: load on first use, with local symbols, and refuse names that are taken.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads each plugin at once. One that fails to load is not registered.
    pub fn load_now(mut self, load_now: bool) -> Self {
        self.load_now = load_now;
        self
    }

    /// Lets the plugin take names that are taken, even from a plugin with the same manifest.
    /// Handles that exist keep using what they had.
    pub fn overriding(mut self, overriding: bool) -> Self {
        self.overriding = overriding;
        self
    }

    /// Sets global, lazy or deep binding for this load. A plugin is never unloaded.
    pub fn flags(mut self, flags: LoadFlags) -> Self {
        self.settings.flags = flags;
        self
    }

    /// Passes a setting to the plugin's `init`.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.options.push((key.into(), value.into()));
        self
    }

    /// Sets the option `library`: the exact file that the plugin loads, such as its driver. The
    /// path must be UTF-8. A plugin is refused if it gets that key from [`Self::option`].
    ///
    /// # Safety
    ///
    /// This is the decision to trust the file. It must be what the plugin takes it for, and its
    /// constructors, and those of its dependencies, must be sound to run.
    pub unsafe fn library(mut self, path: impl AsRef<Path>) -> Self {
        self.library = Some(path.as_ref().to_owned());
        // SAFETY: the caller trusts the file.
        unsafe { self.settings.set_library(path) };
        self
    }

    /// Sets an option such as `library[cuda]`: the file that the plugin loads for one kind of device.
    ///
    /// # Safety
    ///
    /// This is the decision to trust the file, as for [`Self::library`].
    pub unsafe fn library_for(mut self, kind: DeviceKind, path: impl AsRef<Path>) -> Self {
        // SAFETY: the caller trusts the file.
        unsafe { self.settings.set_library_for(kind, path) };
        self
    }

    /// In a folder, takes only libraries whose file name passes, such as
    /// `|name| name.starts_with("libtfkernel")`.
    pub fn filter(mut self, filter: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Some(Arc::new(filter));
        self
    }

    #[allow(dead_code, reason = "only adapters behind a feature use it")]
    pub(super) fn with_extra(mut self, kind: &'static str, extra: impl Any + Send + Sync) -> Self {
        self.extras.push((kind, Arc::new(extra)));
        self
    }

    #[allow(dead_code, reason = "only adapters behind a feature use it")]
    pub(super) fn extras<T: Any>(&self) -> impl Iterator<Item = &T> {
        (self.extras.iter()).filter_map(|(_, extra)| extra.downcast_ref())
    }

    /// Whether one of the options is for this kind of library alone.
    pub(super) fn are_for(&self, kind: &str) -> bool {
        self.extras.iter().any(|(name, _)| *name == kind)
    }

    pub(super) fn takes(&self, file_name: &OsStr) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter(&file_name.to_string_lossy()))
    }
}

impl fmt::Debug for AddOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddOptions")
            .field("load_now", &self.load_now)
            .field("overriding", &self.overriding)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
