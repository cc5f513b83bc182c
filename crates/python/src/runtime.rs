//! A runtime, and what can be said about a library without one.
#![allow(
    unsafe_code,
    reason = "passes on the program's decision to trust a library"
)]

use std::path::PathBuf;
use std::sync::Arc;

use opdock::tvm_ffi::Declaration;
use opdock::{
    AddError, AddOptions, DeviceId, DevicePolicy, LibraryKind, LoadFlags, ModelSpec, Origin,
    Problem, Trial, dynlib, host,
};
use pyo3::prelude::*;

use crate::errors::{self, Class, refuse};
use crate::exchange::Exchange;
use crate::log;
use crate::model::Model;
use crate::op::OpHandle;
use crate::tensor::Tensor;

#[pyclass(frozen, module = "opdock._native")]
pub(crate) struct Runtime(opdock::Runtime);

/// One library of a runtime.
#[pyclass(frozen, eq, module = "opdock._native")]
#[derive(PartialEq)]
pub(crate) struct Module(opdock::Module);

#[pymethods]
impl Module {
    /// Its name, its kind and its file.
    fn describe(&self) -> (&str, &str, Option<PathBuf>) {
        let file = match self.0.origin() {
            Origin::File(path) => Some(path),
            _ => None,
        };
        (self.0.name(), self.0.kind().name(), file)
    }

    fn ops(&self, runtime: &Runtime) -> Vec<OpHandle> {
        let handle = |op| OpHandle(op, runtime.0.devices().clone());
        self.0.ops().into_iter().map(handle).collect()
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(
        py: Python<'_>,
        threads: usize,
        trial: bool,
        require_gpu: bool,
        onnxruntime: Option<PathBuf>,
    ) -> PyResult<Self> {
        log::install();
        let mut builder = (opdock::Runtime::builder()
            .environment(true)
            .threads(threads))
        .device_policy(DevicePolicy::new().require_gpu(require_gpu))
        // Python keeps the models that are in use, and the map need keep no others.
        .max_models(0);
        if trial {
            builder = builder.trial(Trial::this_program());
        }
        if let Some(library) = onnxruntime {
            // SAFETY: it is the library of the package that `import onnxruntime` would run.
            builder = unsafe { builder.library("onnxruntime", library) };
        }
        builder
            .build()
            .map(Self)
            .map_err(|error| Class::Load.of(py, &error))
    }

    /// Loads a library, or each plugin in a folder.
    fn load(
        &self,
        py: Python<'_>,
        path: PathBuf,
        overriding: bool,
        signatures: Vec<String>,
        runtime_library: Option<PathBuf>,
    ) -> PyResult<Vec<Module>> {
        let mut options = AddOptions::new().load_now(true).overriding(overriding);
        for text in &signatures {
            options = options.declare(Declaration::new(text).map_err(|error| {
                refuse(py, format_args!("{error}\n  in: {}", text.escape_debug()))
            })?);
        }
        if let Some(library) = runtime_library {
            // SAFETY: it is the library of the package that `import tvm_ffi` would run.
            options = unsafe { options.library(library) };
        }
        let results = log::detached(py, || {
            if !path.is_dir() {
                // SAFETY: the program named this library so that it would run, and gave its signatures.
                return vec![unsafe { self.0.add_with(&path, &options) }];
            }
            // SAFETY: the program named this folder so that its plugins would run.
            match unsafe { self.0.add_dir_with(&path, &options) } {
                Ok(outcomes) => outcomes.into_iter().map(|it| it.result).collect(),
                Err(error) => vec![Err(error)],
            }
        })?;
        let (mut modules, mut failures) = (Vec::new(), Vec::new());
        for result in results {
            match result.map(Module) {
                Ok(module) => modules.extend((!modules.contains(&module)).then_some(module)),
                Err(error) => failures.push(error),
            }
        }
        // A library with no manifest is most likely a dependency of the plugin that failed.
        let is_no_plugin = |error: &&AddError| matches!(error, AddError::Plugin(it) if matches!(it.cause(), host::Cause::NotAPlugin));
        let problem = match failures.iter().min_by_key(is_no_plugin) {
            _ if !modules.is_empty() => return Ok(modules),
            Some(error @ AddError::Conflict(_)) => {
                Problem::of(error).with_help("to override, pass override=True")
            }
            Some(error) => Problem::of(error),
            None => Problem::new(
                "not_found",
                format_args!(
                    "the folder {} has no shared libraries",
                    dynlib::escape(&path.to_string_lossy())
                ),
            ),
        };
        Err(Class::Load.raise(py, &problem))
    }

    fn op(&self, py: Python<'_>, name: &str) -> PyResult<OpHandle> {
        let op = self
            .0
            .op(name)
            .map_err(|error| errors::of_call(py, &error))?;
        Ok(OpHandle(op, self.0.devices().clone()))
    }

    /// `choices` has the backend, the device, the provider and the format.
    fn load_model(
        &self,
        py: Python<'_>,
        source: Source,
        choices: [Option<String>; 4],
        options: Vec<(String, String)>,
        provider_options: Vec<(String, String)>,
    ) -> PyResult<Model> {
        let [backend, device, provider, format] = choices;
        let mut spec = match source {
            Source::File(path) => ModelSpec::file(path),
            Source::Bytes(bytes) => ModelSpec::bytes("onnx", bytes.to_vec()),
        };
        spec = backend.into_iter().fold(spec, ModelSpec::backend);
        spec = provider.into_iter().fold(spec, ModelSpec::provider);
        spec = format.into_iter().fold(spec, ModelSpec::format);
        if let Some(device) = device {
            spec = spec.device(device_named(py, &device)?);
        }
        for (key, value) in options {
            spec = spec.option(key, value);
        }
        for (key, value) in provider_options {
            spec = spec.provider_option(key, value);
        }
        let model = log::detached(py, || self.0.load_model_with(&spec))?;
        Ok(Model {
            model: Arc::new(model.map_err(|error| Class::Load.of(py, &error))?),
            devices: self.0.devices().clone(),
        })
    }

    fn copy(&self, value: &Bound<'_, PyAny>, device: &str) -> PyResult<Tensor> {
        let (py, devices) = (value.py(), self.0.devices());
        let device = device_named(py, device)?;
        let lent = Exchange::new(py, devices, None).borrow(value, false, "the tensor to copy")?;
        let failed = |error| Class::Device.of(py, &error);
        let copy = log::detached(py, || devices.copy(lent.get(), device))?.map_err(failed)?;
        if device == DeviceId::CPU {
            return Ok(Tensor::on_cpu(copy));
        }
        let stream = devices.device(device).and_then(|it| it.default_stream());
        Tensor::on_device(py, copy, devices, &stream.map_err(failed)?)
    }

    /// The report as text and as JSON, and whether a device can be chosen.
    fn report(&self, py: Python<'_>) -> PyResult<(String, String, bool)> {
        let report = log::detached(py, || self.0.report())?;
        Ok((
            report.to_string(),
            serde_json::json!(report).to_string(),
            report.selection.is_ok(),
        ))
    }
}

#[derive(FromPyObject)]
enum Source {
    Bytes(pyo3::pybacked::PyBackedBytes),
    File(PathBuf),
}

fn device_named(py: Python<'_>, name: &str) -> PyResult<DeviceId> {
    name.parse().map_err(|error| refuse(py, error))
}

/// A library's kind and the names of its dependencies, or `None` if it cannot be read.
#[pyfunction]
pub(crate) fn describe(
    py: Python<'_>,
    path: PathBuf,
) -> Option<(Option<&'static str>, Vec<String>)> {
    let file = py.detach(|| dynlib::inspect(path).ok())?;
    let kind = LibraryKind::of(&file).map(|kind| kind.name());
    Some((
        kind,
        file.dependencies.into_iter().map(|it| it.name).collect(),
    ))
}

/// Loads a library in a child process only, for a caller that has another loader load it here.
#[pyfunction]
pub(crate) fn rehearse(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    // SAFETY: the program named this library so that it would run.
    let tried = py.detach(|| unsafe { Trial::this_program().load(path, LoadFlags::empty()) });
    tried.map(drop).map_err(|error| Class::Load.of(py, &error))
}

/// The exception that explains why the system loader said `message` of a library.
#[pyfunction]
pub(crate) fn explain(py: Python<'_>, path: PathBuf, message: String) -> PyErr {
    Class::Load.of(py, &py.detach(|| dynlib::explain(path, message)))
}
