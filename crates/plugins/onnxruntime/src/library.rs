//! Finds and starts the process's one ONNX Runtime.
#![allow(unsafe_code, reason = "loads a library")]

use opdock_dynlib::{Finder, LoadOptions};
use opdock_plugin::once::Once;
use opdock_plugin::{Error, Result, Settings, Status};

use crate::engine::{Engine, from_once};
use crate::options::PluginOptions;

const LIBRARY: &str = "OPDOCK_ONNXRUNTIME_LIBRARY";

static STARTED: Once<(&'static Engine, PluginOptions), Error> = Once::new();

/// Loads the library, unless that has been done.
pub(crate) fn start(settings: &Settings) -> Result<&'static Engine> {
    let load = || Ok((load(settings)?, PluginOptions::read(settings)?));
    Ok(STARTED.get_or_try_init(load).map_err(from_once)?.0)
}

/// The library that the backend's probe loaded.
pub(crate) fn started() -> Result<&'static (&'static Engine, PluginOptions)> {
    STARTED
        .get()
        .ok_or_else(|| "ONNX Runtime is used before its probe".into())
}

fn load(settings: &Settings) -> Result<&'static Engine> {
    let mut finder = Finder::new("onnxruntime").environment(settings.uses_environment());
    if let Some((path, _)) = settings.library(LIBRARY) {
        finder = finder.exact(path);
    }
    let mut search = finder.find();
    if search.candidates().is_empty() && settings.uses_environment() {
        let wheels = crate::wheels::folders().into_iter();
        search = wheels.fold(finder, Finder::dir).find();
    }
    // SAFETY: it is the ONNX Runtime that is installed, or one that the host trusted by naming it.
    unsafe {
        let library = search
            .open(&LoadOptions::new())
            .map_err(|error| explain(error, settings))?;
        Engine::open(library.path(), &LoadOptions::new())
    }
}

/// Only a library that is absent, and that nobody named, is `NOT_INSTALLED`. The host passes over
/// that one without a warning.
fn explain(error: opdock_dynlib::Error, settings: &Settings) -> Error {
    if settings.library(LIBRARY).is_some() || !error.is_not_installed() {
        return Error::new(Status::FAILED, error);
    }
    let help = match settings.uses_environment() {
        true => format!("run `pip install onnxruntime`, or name the library in {LIBRARY}"),
        false => "install ONNX Runtime, or name its library in the option `library`".to_owned(),
    };
    let message = format!("{}\nhelp: {help}", error.summary());
    Error::new(Status::NOT_INSTALLED, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_reads_no_variables_is_told_of_the_option() {
        let absent = opdock_dynlib::check("libopdock-absent.so").unwrap_err();
        let error = explain(absent, &Settings::default());
        assert_eq!(error.status(), Status::NOT_INSTALLED);
        let message = error.message();
        assert!(
            message.contains("the option `library`") && !message.contains("OPDOCK_"),
            "{message}"
        );
    }
}
