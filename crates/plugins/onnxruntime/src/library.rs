//! Finds and starts the process's one ONNX Runtime.
#![allow(
    unsafe_code,
    reason = "loads a library, and sets a variable that it reads"
)]

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::once::fork::Mutex;
use opdock_plugin::once::{self, Once};
use opdock_plugin::{Error, Init, Result, Status, tracing};
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::sys::OrtApiBase;

use crate::exit;

const LIBRARY: &str = "OPDOCK_ONNXRUNTIME_LIBRARY";
const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

/// It is never dropped: ONNX Runtime's own static destructors may have run by then.
static STARTED: Once<Started, Error> = Once::new();
static SETTINGS: Mutex<Settings> = Mutex::new(Settings {
    library: None,
    telemetry: false,
    uses_environment: false,
});

pub(crate) struct Started {
    pub(crate) environment: Environment,
    pub(crate) version: String,
}

#[derive(Clone)]
struct Settings {
    library: Option<PathBuf>,
    telemetry: bool,
    uses_environment: bool,
}

/// The plugin's `init`.
pub(crate) fn configure(init: &Init<'_>) -> Result<()> {
    let mut settings = Settings {
        library: None,
        telemetry: false,
        uses_environment: init.uses_environment(),
    };
    for option in init.options() {
        match option {
            ("library", path) => settings.library = Some(path.into()),
            ("telemetry", value @ ("on" | "off")) => settings.telemetry = value == "on",
            (key, value) => {
                let message = format!(
                    "{key}={value} is not one of its options: library=PATH, telemetry=on|off"
                );
                return Err(Error::new(Status::INVALID_ARGUMENT, message));
            }
        }
    }
    if STARTED.get().is_none() {
        *SETTINGS.lock() = settings;
    }
    Ok(())
}

/// Loads the library, unless that has been done.
pub(crate) fn started() -> Result<&'static Started> {
    STARTED.get_or_try_init(start).map_err(|error| match error {
        once::Error::Failed(error) => error,
        once::Error::Forked => Error::new(Status::FORKED, error),
        _ => Error::new(Status::FAILED, error),
    })
}

/// Only a library that is absent, and that nobody named, gets a status that makes the backend
/// unavailable. The host passes over that one without a warning.
fn start() -> Result<Started> {
    let _inside = exit::enter()?;
    let settings = SETTINGS.lock().clone();
    let is_named = settings.library.is_some()
        || settings.uses_environment
            && std::env::var_os(LIBRARY).is_some_and(|path| !path.is_empty());
    let mut finder = Finder::new("onnxruntime").environment(settings.uses_environment);
    if settings.uses_environment {
        finder = finder.override_var(LIBRARY);
    }
    if let Some(path) = settings.library {
        finder = finder.exact(path);
    }
    let mut search = finder.find();
    if search.candidates().is_empty() && settings.uses_environment {
        search = crate::wheels::folders()
            .into_iter()
            .fold(finder, Finder::dir)
            .find();
    }

    let telemetry =
        settings.telemetry || std::env::var_os(NO_TELEMETRY).is_some_and(|value| value == "0");
    if !telemetry
        && !search.candidates().is_empty()
        && std::env::var_os(NO_TELEMETRY).is_none_or(|value| value != "1")
    {
        // SAFETY: Rust's own accesses take turns with this one. C code that reads the environment on
        // another thread at this instant does not, and nothing else stops telemetry that starts
        // with the library. The docs tell a host with such threads to set the variable itself.
        unsafe { std::env::set_var(NO_TELEMETRY, "1") };
    }
    // SAFETY: adding this plugin trusted the ONNX Runtime that is installed, or that the user names.
    let library = unsafe { search.open(&LoadOptions::new()) }.map_err(|error| {
        if is_named || !error.is_not_installed() {
            return Error::new(Status::FAILED, error);
        }
        let help = "help: run `pip install onnxruntime`, or name the library in OPDOCK_ONNXRUNTIME_LIBRARY";
        Error::new(Status::NOT_INSTALLED, format_args!("{}\n{help}", error.summary()))
    })?;
    let version = version(&library)?;

    exit::arm();
    let builder = ort::init_from(library.path())?
        .with_name("opdock")
        .with_telemetry(telemetry);
    // Its errors are also returned, and its warnings are mostly about the optimiser's choices.
    let log =
        |_, _: &str, _: &str, place: &str, message: &str| tracing::debug!("{place}: {message}");
    let environment = builder.with_logger(Arc::new(log)).build()?;
    environment.set_log_level(LogLevel::Warning);
    crate::custom_op::register_domain(&environment)?;
    exit::register_hook();
    tracing::debug!("ONNX Runtime {version} is {}", library.path().display());
    Ok(Started {
        environment,
        version,
    })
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
    match version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse::<u32>().ok())
    {
        Some(ort::MINOR_VERSION..) => Ok(version),
        _ => Err(Error::new(
            Status::UNSUPPORTED,
            format_args!(
                "{path} is ONNX Runtime {version}, and 1.{} or later is needed\n\
                 help: run `pip install --upgrade onnxruntime`",
                ort::MINOR_VERSION
            ),
        )),
    }
}
