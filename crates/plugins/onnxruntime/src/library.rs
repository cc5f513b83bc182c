//! Finds and starts the process's one ONNX Runtime.
#![allow(unsafe_code, reason = "loads a library")]

use std::ffi::CStr;
use std::sync::Arc;

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::once::{self, Once};
use opdock_plugin::{Error, Result, Settings, Status, logging};
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::sys::OrtApiBase;

use crate::exit;

const LIBRARY: &str = "OPDOCK_ONNXRUNTIME_LIBRARY";
const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

/// It is never dropped: ONNX Runtime's own static destructors may have run by then.
static STARTED: Once<Started, Error> = Once::new();

pub(crate) struct Started {
    pub(crate) environment: Environment,
    pub(crate) version: String,
}

/// The plugin's `init`.
pub(crate) fn check_options(settings: &Settings) -> Result<()> {
    let is_known = |option: &_| matches!(option, ("library", _) | ("telemetry", "on" | "off"));
    match settings.options().find(|option| !is_known(option)) {
        Some((key, value)) => Err(Error::new(
            Status::INVALID_ARGUMENT,
            format_args!("{key}={value} is not one of its options: library=PATH, telemetry=on|off"),
        )),
        None => Ok(()),
    }
}

/// Loads the library, unless that has been done.
pub(crate) fn start(settings: &Settings) -> Result<&'static Started> {
    STARTED
        .get_or_try_init(|| load(settings))
        .map_err(|error| match error {
            once::Error::Failed(error) => error,
            once::Error::Forked => Error::new(Status::FORKED, error),
            _ => Error::new(Status::FAILED, error),
        })
}

/// The library that the backend's probe loaded.
pub(crate) fn started() -> Result<&'static Started> {
    STARTED
        .get()
        .ok_or_else(|| "ONNX Runtime is used before its probe".into())
}

fn load(settings: &Settings) -> Result<Started> {
    let _inside = exit::enter()?;
    let mut finder = Finder::new("onnxruntime").environment(settings.uses_environment());
    if let Some((path, _)) = settings.library(LIBRARY) {
        finder = finder.exact(path);
    }
    let mut search = finder.find();
    if search.candidates().is_empty() && settings.uses_environment() {
        let wheels = crate::wheels::folders().into_iter();
        search = wheels.fold(finder, Finder::dir).find();
    }

    let telemetry = settings.option("telemetry") == Some("on")
        || std::env::var_os(NO_TELEMETRY).is_some_and(|value| value == "0");
    if !telemetry
        && !search.candidates().is_empty()
        && std::env::var_os(NO_TELEMETRY).is_none_or(|value| value != "1")
    {
        // Nothing else stops the telemetry that starts with the library.
        crate::environment::set(NO_TELEMETRY, "1");
    }
    // SAFETY: it is the ONNX Runtime that is installed, or one that the host trusted by naming it.
    let library =
        unsafe { search.open(&LoadOptions::new()) }.map_err(|error| explain(error, settings))?;
    let version = version(&library)?;

    exit::register_hook();
    let builder = ort::init_from(library.path())?
        .with_name("opdock")
        .with_telemetry(telemetry);
    // Its errors are also returned, and its warnings are mostly about the optimiser's choices.
    let log =
        |_, _: &str, _: &str, place: &str, message: &str| logging::debug!("{place}: {message}");
    let environment = builder.with_logger(Arc::new(log)).build()?;
    environment.set_log_level(LogLevel::Warning);
    crate::custom_op::register_domain(&environment)?;
    exit::register_hook();
    logging::debug!("ONNX Runtime {version} is {}", library.path().display());
    Ok(Started {
        environment,
        version,
    })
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

/// Checks what `ort` would assert.
fn version(library: &Library) -> Result<String> {
    let path = library.path().display();
    // SAFETY: ONNX Runtime's header gives the entry this type. It returns a constant table, whose
    // version is a NUL-terminated constant.
    let version = unsafe {
        let entry = library
            .get::<unsafe extern "system" fn() -> *const OrtApiBase>("OrtGetApiBase")
            .ok();
        let text = entry
            .and_then(|entry| entry().as_ref())
            .map(|base| (base.GetVersionString)());
        text.filter(|text| !text.is_null())
            .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    let version = version
        .ok_or_else(|| format!("{path} is not ONNX Runtime: it has no working `OrtGetApiBase`"))?;
    let minor = version.split('.').nth(1);
    match minor.and_then(|minor| minor.parse::<u32>().ok()) {
        Some(ort::MINOR_VERSION..) => Ok(version),
        _ => Err(Error::new(
            Status::TOO_OLD,
            format_args!(
                "{path} is ONNX Runtime {version}, and 1.{} or later is needed\n\
                 help: run `pip install --upgrade onnxruntime`",
                ort::MINOR_VERSION
            ),
        )),
    }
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
