//! Choosing among a vendor's libraries, and leaving only the right one in the process.

use std::path::Path;

use opdock_dynlib::{Library, LoadFlags, LoadOptions};
use opdock_plugin::device::{DeviceInfo, Unavailable};
use opdock_plugin::{Settings, logging};

use crate::Vendor;

/// Why a library did not start.
#[derive(Debug)]
pub enum NotStarted {
    /// It is not this machine's driver, though another file may be. It holds nothing of the driver's,
    /// and is unloaded, or everything that links its soname would get it.
    WrongLibrary(Unavailable),
    /// No other file would do better.
    Failed(Unavailable),
}

impl<E: Into<Unavailable>> From<E> for NotStarted {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Starts the first library that is this machine's driver. One that is loaded already comes first.
pub(crate) fn start<V: Vendor>(
    settings: &Settings,
) -> Result<(Library, V, Vec<DeviceInfo>), Unavailable> {
    let finder = V::finder().prefer_loaded(true);
    let mut finder = finder.environment(settings.uses_environment());
    let named = settings.library(V::LIBRARY_VARIABLE);
    if let Some((path, _)) = &named {
        finder = finder.exact(path);
    }
    let mut search = finder.find();
    let cannot_load = |error: opdock_dynlib::Error| {
        let path = error.path().display();
        match (&named, error.is_not_installed()) {
            (Some((_, by)), true) => format!("{by} names {path}, which does not exist").into(),
            (None, true) => Unavailable::not_installed(format_args!("{path} was not found")),
            (_, false) => format!("{}\nhelp: {}", error.summary(), error.help()).into(),
        }
    };

    let (stubs, candidates): (Vec<_>, Vec<_>) =
        search.candidates().iter().partition(|path| is_stub(path));
    let mut passed_over = Vec::new();
    for path in candidates {
        let unloadable = LoadOptions::new().flags(LoadFlags::UNLOAD);
        // SAFETY: `Vendor` promises that the search finds the vendor's driver. It is unloaded only
        // after `WrongLibrary`, which keeps nothing of it.
        let library = match unsafe { Library::open_with(path, &unloadable) } {
            Ok(library) => library,
            Err(error) => {
                passed_over.push((path, cannot_load(error)));
                continue;
            }
        };
        let started = match V::start(&library, settings) {
            Err(NotStarted::WrongLibrary(reason)) => {
                passed_over.push((path, reason));
                continue;
            }
            Err(NotStarted::Failed(reason)) => Err(reason),
            Ok(started) => Ok(started),
        };
        // The driver may have threads and exit handlers by now, so it stays loaded.
        std::mem::forget(library.clone());
        let (vendor, devices) = started?;
        let driver = path.display();
        let earlier = search
            .candidates()
            .iter()
            .take_while(|other| *other != path);
        for stub in earlier.filter(|other| stubs.contains(other)) {
            let stub = stub.display();
            logging::warn!(
                "passing over the stub {stub} for {driver}; keep stubs off the library path"
            );
        }
        for (other, reason) in passed_over {
            let (other, reason) = (other.display(), reason.to_string());
            let cause = reason.lines().next().unwrap_or_default();
            logging::warn!("passing over {other} for {driver}: {cause}");
        }
        return Ok((library, vendor, devices));
    }
    if let Some((_, reason)) = passed_over.into_iter().next() {
        return Err(reason);
    }
    if let Some(stub) = stubs.first() {
        return Err(Unavailable::stub(stub));
    }
    // SAFETY: there is no candidate, so this loads nothing, and only words the search's failure.
    let nothing = unsafe { search.open(&LoadOptions::new()) };
    Err(cannot_load(nothing.expect_err("there is no candidate")))
}

/// Whether the file itself shows that it exists only to be linked against: it lies in a toolkit's
/// `stubs` folder, or it calls nothing, and so could never reach a device.
fn is_stub(path: &Path) -> bool {
    let real = path.canonicalize();
    real.is_ok_and(|real| {
        real.parent()
            .is_some_and(|folder| folder.ends_with("stubs"))
    }) || opdock_dynlib::inspect(path)
        .is_ok_and(|file| file.imports.is_empty() && file.dependencies.is_empty())
}
