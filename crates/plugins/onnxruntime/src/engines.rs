//! Finds the installed builds of ONNX Runtime, and loads each when it is first needed.
#![allow(unsafe_code, reason = "loads a library")]

use std::path::{Path, PathBuf};

use opdock_dynlib::{Finder, LoadOptions, Origin};
use opdock_plugin::once::Once;
use opdock_plugin::{DeviceKind, Error, Result, Settings, Status, logging};

use crate::cells::from_once;
use crate::engine::Engine;
use crate::settings::PluginOptions;

const LIBRARY: &str = "OPDOCK_ONNXRUNTIME_LIBRARY";

/// The kinds of device that have providers of their own, and the CPU.
pub(crate) const KINDS: [DeviceKind; 5] = [
    DeviceKind::CPU,
    DeviceKind::CUDA,
    DeviceKind::HIP,
    DeviceKind::named("webgpu"),
    DeviceKind::named("dml"),
];

static STARTED: Once<Engines, Error> = Once::new();

/// The builds that this process may use. The first host to probe the backend decides them.
pub(crate) struct Engines {
    pub(crate) options: PluginOptions,
    /// The first that loads.
    pub(crate) first: &'static Engine,
    /// That one's file, and then those that have not been tried.
    files: Vec<PathBuf>,
    /// The files that are named for one kind of device.
    named: Vec<(DeviceKind, PathBuf)>,
}

impl Engines {
    /// Loads the first build that works, unless that has been done.
    pub(crate) fn start(settings: &Settings) -> Result<&'static Self> {
        let this = (STARTED.get_or_try_init(|| Self::find(settings))).map_err(from_once)?;
        for (kind, file) in named(settings).iter().filter(|it| !this.named.contains(it)) {
            let file = file.display();
            logging::warn!("naming {file} for {kind} has no effect, as ONNX Runtime has started");
        }
        Ok(this)
    }

    pub(crate) fn started() -> Result<&'static Self> {
        (STARTED.get()).ok_or_else(|| "ONNX Runtime is used before its probe".into())
    }

    fn find(settings: &Settings) -> Result<Self> {
        let (options, named) = (PluginOptions::read(settings)?, named(settings));
        let finder = Finder::new("onnxruntime").environment(options.environment);
        let exact = settings.library(LIBRARY).map(|(path, _)| path);
        let mut search = match &exact {
            Some(path) => finder.clone().exact(path).find(),
            None => finder.find(),
        };
        let mut files = search.candidates().to_vec();
        // An application's own build comes before one that the environment leads to.
        let own = search
            .trace()
            .iter()
            .filter(|it| it.origin == Origin::Program);
        let own: Vec<_> = own.flat_map(|step| &step.found).collect();
        files.sort_by_key(|file| !own.contains(&file));
        if exact.is_none() {
            let wheels = options.environment.then(crate::wheels::folders);
            let wheels = wheels
                .into_iter()
                .flatten()
                .fold(finder, Finder::dir)
                .find();
            for file in (wheels.candidates().iter()).chain(named.iter().map(|(_, file)| file)) {
                files.extend((!files.contains(file)).then(|| file.clone()));
            }
        }

        let mut failures = Vec::new();
        for (index, file) in files.iter().enumerate() {
            // SAFETY: it is an ONNX Runtime that is installed, or one that the host trusted by name.
            match unsafe { Engine::open(file, &options) } {
                Err(error) => failures.push(error),
                Ok(first) => {
                    for error in failures {
                        logging::warn!(
                            "using {} instead of another build: {error}",
                            file.display()
                        );
                    }
                    let files = files[index..].to_vec();
                    return Ok(Self {
                        options,
                        first,
                        files,
                        named,
                    });
                }
            }
        }
        let joined = |all: Error, next| Error::new(all.status(), format_args!("{all}\n{next}"));
        Err(failures.into_iter().reduce(joined).unwrap_or_else(|| {
            // SAFETY: the search has no candidate, so this loads nothing and only says why.
            let absence = unsafe { search.open(&LoadOptions::new()) }.expect_err("it has no file");
            explain(absence, settings)
        }))
    }

    /// The files that may serve a kind of device, best first.
    pub(crate) fn files(&self, kind: DeviceKind) -> &[PathBuf] {
        self.named(kind).map_or(&self.files, std::slice::from_ref)
    }

    pub(crate) fn named(&self, kind: DeviceKind) -> Option<&PathBuf> {
        let found = self.named.iter().find(|(other, _)| *other == kind);
        found.map(|(_, file)| file)
    }

    /// The builds for a kind of device whose files pass `may_serve`. Each is loaded as it is reached.
    pub(crate) fn each(
        &self,
        kind: DeviceKind,
        may_serve: impl Fn(&Path) -> bool,
    ) -> impl Iterator<Item = Result<&'static Engine>> {
        // A file that was named is always tried, so that its own fault is the reason.
        let is_named = self.named(kind).is_some();
        let files = self.files(kind).iter();
        // SAFETY: each is an ONNX Runtime that is installed, or one that the host trusted by name.
        (files.filter(move |file| is_named || may_serve(file)))
            .map(|file| unsafe { Engine::open(file, &self.options) })
    }
}

/// The files of options such as `library[cuda]`, or else of `OPDOCK_ONNXRUNTIME_CUDA_LIBRARY`.
fn named(settings: &Settings) -> Vec<(DeviceKind, PathBuf)> {
    let file = |kind: DeviceKind| {
        let variable = format!("OPDOCK_ONNXRUNTIME_{}_LIBRARY", kind.name().to_uppercase());
        let from_variable = || std::env::var_os(variable).filter(|_| settings.uses_environment());
        let option = settings.option(&format!("library[{kind}]")).map(Into::into);
        Some((
            kind,
            std::path::absolute(option.or_else(from_variable)?).ok()?,
        ))
    };
    KINDS.into_iter().filter_map(file).collect()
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
