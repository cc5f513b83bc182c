//! One execution provider of one engine: loading it, and giving it to a session.
#![allow(unsafe_code, reason = "loads libraries and calls the C API")]

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CString, c_int};
use std::path::{Path, PathBuf};
use std::ptr;

use opdock_dynlib::Library;
use opdock_onnx::unsupported;
use opdock_plugin::once::fork;
use opdock_plugin::{DeviceKind, Error, Result};

use crate::cells::Cells;
use crate::engine::Engine;
use crate::extension::Device;
use crate::settings::PluginOptions;
use crate::sys::{Fault, Owned, SessionOptions, c_string};
use crate::trial::{self, Job};
use crate::{dependencies, exit, turns};

/// The providers that are always a library of their own, beside the engine's.
pub(crate) const SEPARATE: [&str; 6] = ["cuda", "tensorrt", "rocm", "migraphx", "openvino", "dnnl"];

/// How engines before 1.22 spell the providers that they take by name.
const SPELLINGS: [&str; 9] = [
    "DML", "QNN", "SNPE", "XNNPACK", "WEBNN", "WebGPU", "AZURE", "JS", "CoreML",
];

pub(crate) struct Provider {
    pub(crate) engine: &'static Engine,
    /// Its [`short_name`].
    pub(crate) name: String,
    /// Its own library, unless it is part of the engine's.
    pub(crate) file: Option<PathBuf>,
    /// What a provider plugin can run on. The engine's own providers have none.
    pub(crate) devices: Vec<Device>,
}

/// The name in lower case, without `ExecutionProvider` or anything between its words.
pub(crate) fn short_name(name: &str) -> String {
    let name = name.trim().to_lowercase().replace(['-', '_', ' '], "");
    match name.strip_suffix("executionprovider").unwrap_or(&name) {
        "directml" => "dml",
        "trt" => "tensorrt",
        "onednn" => "dnnl",
        other => other,
    }
    .to_owned()
}

/// The kind of device that a provider's tensors are on. Most take and give them in host memory.
pub(crate) fn kind_of(name: &str) -> DeviceKind {
    match name {
        "cuda" | "cudaplugin" | "tensorrt" | "nvtensorrtrtx" => DeviceKind::CUDA,
        "rocm" | "migraphx" => DeviceKind::HIP,
        "webgpu" | "dml" => DeviceKind::named(name),
        _ => DeviceKind::CPU,
    }
}

/// Where the engine at `engine` looks for the library of its provider `name`.
pub(crate) fn file_of(engine: &Path, name: &str) -> PathBuf {
    let name = name.replace("nvtensorrtrtx", "nv_tensorrt_rtx");
    engine.with_file_name(format!(
        "{DLL_PREFIX}onnxruntime_providers_{name}{DLL_SUFFIX}"
    ))
}

/// Separate providers find their engine through one global symbol, so only one engine can have any.
pub(crate) fn claim_bridge(engine: &'static Engine) -> Result<()> {
    static OWNER: fork::Mutex<Option<&Engine>> = fork::Mutex::new(None);
    let owner = *OWNER.lock().get_or_insert(engine);
    if ptr::eq(owner, engine) {
        return Ok(());
    }
    let (owner, engine) = (owner.path.display(), engine.path.display());
    Err(unsupported(format_args!(
        "{owner} has loaded a provider, and a process cannot also load those of {engine}\n\
         help: name one build that has every provider that you need"
    )))
}

impl Provider {
    /// One that the engine was built with.
    pub(crate) fn of_engine(engine: &'static Engine, name: &str) -> Self {
        let file = file_of(&engine.path, name);
        Self {
            engine,
            name: name.to_owned(),
            file: (SEPARATE.contains(&name) || file.is_file()).then_some(file),
            devices: Vec::new(),
        }
    }

    /// Does all that must come before the engine loads its library: the trial, its dependencies and
    /// the checks. An engine that did so unaided would crash, or fail with the loader's raw text.
    pub(crate) fn load(&self, options: &PluginOptions) -> Result<()> {
        static LOADED: Cells<()> = Cells::new();
        let Some(file) = self.file.as_ref().filter(|_| self.devices.is_empty()) else {
            return Ok(());
        };
        if self.name == "tensorrt" {
            // It takes its memory from the CUDA provider.
            Self::of_engine(self.engine, "cuda").load(options)?;
        }
        // SAFETY: it is part of an engine that is trusted.
        let load = || unsafe {
            trial::run(
                options,
                &self.engine.path,
                (Job::Provider, &self.name),
                file,
            )?;
            dependencies::load(file, &self.engine.path, options.environment)?;
            claim_bridge(self.engine)
        };
        LOADED.get(file, load).map(drop)
    }

    /// Checks that it loads and starts its device. With a trial, this process does neither.
    pub(crate) fn examine(&self, options: &PluginOptions) -> Result<()> {
        let Some(file) = &self.file else {
            return Ok(());
        };
        let job = match self.devices.is_empty() {
            true => (Job::Session, &*self.name),
            false => (Job::ExtensionSession, &*file.to_string_lossy()),
        };
        // SAFETY: it is part of an engine that is trusted, or is trusted itself.
        match unsafe { trial::run(options, &self.engine.path, job, file) }? {
            true => Ok(()),
            false => self
                .load(options)
                .and_then(|()| self.try_out(options, true)),
        }
    }

    /// Has the engine load it, and perhaps make a session with it.
    pub(crate) fn try_out(&self, options: &PluginOptions, with_session: bool) -> Result<()> {
        let (_inside, _turn) = (exit::enter()?, (turns::shared()?, turns::on(&self.name)?));
        let session = self.engine.session_options()?;
        self.append(options, &session, 0, &[])?;
        match with_session {
            true => self
                .engine
                .try_out(self.engine.environment(options)?, &session),
            false => Ok(()),
        }
    }

    /// The device of a provider plugin that has this ordinal.
    pub(crate) fn device(&self, ordinal: u32) -> Result<Option<Device>> {
        let (name, count) = (&self.name, self.devices.len());
        match self.devices.get(ordinal as usize) {
            None if count > 0 => Err(unsupported(format_args!(
                "the provider {name} has no device {ordinal}: it has {count}"
            ))),
            found => Ok(found.copied()),
        }
    }

    /// Puts it ahead of the CPU in a session's options. It must be [loaded](Self::load).
    pub(crate) fn append(
        &self,
        options: &PluginOptions,
        session: &Owned<SessionOptions>,
        ordinal: u32,
        settings: &[(String, String)],
    ) -> Result<()> {
        let (api, name, raw) = (self.engine.api, &*self.name, session.raw());
        let device = self.device(ordinal)?;
        let key = if name == "webgpu" {
            "deviceId"
        } else {
            "device_id"
        };
        let placed =
            (device.is_none() && ordinal > 0).then(|| (key.to_owned(), ordinal.to_string()));
        let texts = |part: fn(&(String, String)) -> &String| -> Result<Vec<_>> {
            (settings
                .iter()
                .chain(&placed)
                .map(|pair| c_string(part(pair))))
            .collect()
        };
        let pointers = |texts: &[CString]| texts.iter().map(|it| it.as_ptr()).collect::<Vec<_>>();
        let (keys, values) = (texts(|pair| &pair.0)?, texts(|pair| &pair.1)?);
        let (key_list, value_list) = (pointers(&keys), pointers(&values));
        let (keys, values, count) = (key_list.as_ptr(), value_list.as_ptr(), key_list.len());

        /// Appends a provider that has a type of its own for its options.
        macro_rules! typed {
            ($create:ident, $update:ident, $append:ident) => {
                Owned::make(api, |out| api.$create(out)).and_then(|own| {
                    api.$update(own.raw(), keys, values, count)?;
                    api.$append(raw, own.raw())
                })
            };
        }
        let environment = self.engine.environment(options)?.raw;
        // SAFETY: every object is live, and both arrays have `count` C strings, which are copied.
        let appended = unsafe {
            if name == "dml" {
                // DirectML's documentation requires it.
                api.DisableMemPattern(raw)?;
            }
            match (device, name) {
                (Some(device), _) => api.SessionOptionsAppendExecutionProvider_V2(
                    raw,
                    environment,
                    &device.0,
                    1,
                    keys,
                    values,
                    count,
                ),
                (_, "cpu") => Ok(()),
                (_, "cuda") => typed!(
                    CreateCUDAProviderOptions,
                    UpdateCUDAProviderOptions,
                    SessionOptionsAppendExecutionProvider_CUDA_V2
                ),
                (_, "tensorrt") => typed!(
                    CreateTensorRTProviderOptions,
                    UpdateTensorRTProviderOptions,
                    SessionOptionsAppendExecutionProvider_TensorRT_V2
                ),
                (_, "rocm") => typed!(
                    CreateROCMProviderOptions,
                    UpdateROCMProviderOptions,
                    SessionOptionsAppendExecutionProvider_ROCM
                ),
                (_, "dnnl") => typed!(
                    CreateDnnlProviderOptions,
                    UpdateDnnlProviderOptions,
                    SessionOptionsAppendExecutionProvider_Dnnl
                ),
                (_, "openvino") => {
                    api.SessionOptionsAppendExecutionProvider_OpenVINO_V2(raw, keys, values, count)
                }
                (_, "vitisai") => {
                    api.SessionOptionsAppendExecutionProvider_VitisAI(raw, keys, values, count)
                }
                _ => match self.own_function().filter(|_| settings.is_empty()) {
                    Some(append) => api.check(append(raw, ordinal.try_into()?)),
                    None => {
                        let name = c_string(self.spelling())?;
                        api.SessionOptionsAppendExecutionProvider(
                            raw,
                            name.as_ptr(),
                            keys,
                            values,
                            count,
                        )
                    }
                },
            }
        };
        exit::register_hook();
        appended.map_err(|error| self.explain(&error))
    }

    /// The engine gives one status for all of these causes, so only its words tell them apart.
    fn explain(&self, error: &Error) -> Error {
        let (name, says) = (&self.name, |text| error.message().contains(text));
        if says("provider option") {
            return crate::options::invalid(format_args!("the {name} provider refuses: {error}"));
        }
        let file = self
            .file
            .as_ref()
            .filter(|_| says("Failed to load library"));
        // SAFETY: the file is trusted, and the loader has just refused it, as it now does again.
        match file.map(|file| unsafe { Library::open(file) }) {
            Some(Err(diagnosis)) => diagnosis.to_string().into(),
            _ => format!("the {name} provider cannot start: {error}").into(),
        }
    }

    /// The exported function for a provider that older engines do not take by name. Its number is
    /// a device's ordinal or a set of flags, and 0 is the default of each.
    fn own_function(
        &self,
    ) -> Option<unsafe extern "system" fn(*mut SessionOptions, c_int) -> *mut Fault> {
        let mut names = ["MIGraphX", "CoreML", "Nnapi"].into_iter();
        let name = names.find(|name| name.eq_ignore_ascii_case(&self.name))?;
        let symbol = format!("OrtSessionOptionsAppendExecutionProvider_{name}");
        // SAFETY: the headers give all three this type.
        unsafe { self.engine.library.get(&symbol) }.ok()
    }

    fn spelling(&self) -> &str {
        let old = SPELLINGS.into_iter();
        let mut known = old.chain(self.engine.providers.iter().map(|full| &**full));
        (known.find(|name| short_name(name) == self.name)).unwrap_or(&self.name)
    }
}
