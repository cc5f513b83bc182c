//! One build of ONNX Runtime. A process may load several, and unloads none.
#![allow(unsafe_code, reason = "loads a library and calls its C API")]

use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use opdock_dynlib::Library;
use opdock_plugin::once::{self, Once, fork};
use opdock_plugin::{Error, Result, Status, logging};

use crate::cells::{Cells, from_once};
use crate::provider::short_name;
use crate::settings::PluginOptions;
use crate::sys::code::memory::{OrtDeviceAllocator, OrtMemTypeDefault};
use crate::sys::{self, Api, ApiBase, MemoryInfo, OLDEST, Owned, SessionOptions, code};
use crate::trial::{self, Job};
use crate::{custom_op, exit};

const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

pub(crate) struct Engine {
    pub(crate) api: Api,
    pub(crate) version: String,
    pub(crate) path: PathBuf,
    pub(crate) library: Library,
    /// The execution providers that it was built with, by their full names.
    pub(crate) providers: Vec<String>,
    /// Describes plain host memory.
    pub(crate) host_memory: Owned<MemoryInfo>,
    /// The address of one of its functions.
    #[cfg(target_os = "linux")]
    entry: usize,
    environment: Once<Environment, Error>,
}

/// What the sessions of one engine share. It is never released, as statics of the library use it.
pub(crate) struct Environment {
    pub(crate) raw: *mut sys::Env,
    /// The fork generation that has the shared pool's threads. It is `None` if the program made the
    /// environment itself, without a pool.
    pool: Option<u64>,
}

// SAFETY: any thread may use an environment.
unsafe impl Send for Environment {}
// SAFETY: as for `Send`. `turns` keeps apart the changes that are not safe to overlap.
unsafe impl Sync for Environment {}

impl Engine {
    /// Loads and starts the library at `path`, unless that has been done.
    ///
    /// # Safety
    ///
    /// The caller must trust the file.
    pub(crate) unsafe fn open(path: &Path, options: &PluginOptions) -> Result<&'static Self> {
        static CELLS: Cells<Engine> = Cells::new();
        // SAFETY: the caller trusts the file.
        let this = CELLS.get(path, || unsafe {
            trial::run(options, path, (Job::Engine, ""), path)?;
            Self::load(path)
        })?;
        this.environment(options).map(|_| this)
    }

    /// # Safety
    ///
    /// The caller must trust the file.
    unsafe fn load(path: &Path) -> Result<Self> {
        exit::register_hook();
        let _inside = exit::enter()?;
        // SAFETY: the caller trusts the file.
        let library = unsafe { Library::open(path) };
        exit::register_hook();
        let library = library.map_err(|error| Error::new(Status::FAILED, error))?;
        let name = library.path().display();
        let not_it = || format!("{name} is not ONNX Runtime: it has no working `OrtGetApiBase`");
        // SAFETY: the header gives the entry this type. It returns a constant table, whose version is a
        // constant C string.
        let (entry, base, version) = unsafe {
            let entry =
                library.get::<unsafe extern "system" fn() -> *const ApiBase>("OrtGetApiBase");
            let entry = entry.map_err(|_| not_it())?;
            let base = entry().as_ref().ok_or_else(not_it)?;
            (
                entry,
                base,
                sys::text(base.GetVersionString.ok_or_else(not_it)?()),
            )
        };
        let minor = version
            .split('.')
            .nth(1)
            .and_then(|minor| minor.parse::<u32>().ok());
        let Some(minor @ OLDEST..) = minor else {
            return Err(Error::new(
                Status::TOO_OLD,
                format_args!(
                    "{name} is ONNX Runtime {version}, and 1.{OLDEST} or later is needed\n\
                     help: run `pip install --upgrade onnxruntime`"
                ),
            ));
        };
        #[cfg(target_os = "linux")]
        crate::imports::keep_statics(entry as usize);
        #[cfg(not(target_os = "linux"))]
        let _ = entry;
        // SAFETY: `GetApi` takes any version, and gives null or that version's table.
        let table = unsafe { base.GetApi.ok_or_else(not_it)?(minor) };
        if table.is_null() {
            return Err(not_it().into());
        }
        // SAFETY: it is the table of `minor`, and is not null.
        let api = unsafe { Api::new(table, minor) };
        logging::debug!("ONNX Runtime {version} is {name}");
        Ok(Self {
            api,
            version,
            path: library.path().to_owned(),
            providers: providers(api)?,
            host_memory: memory_info(api, c"Cpu", OrtDeviceAllocator, 0)?,
            #[cfg(target_os = "linux")]
            entry: entry as usize,
            environment: Once::new(),
            library,
        })
    }

    /// Whether it was built with the provider of this short name.
    pub(crate) fn has_provider(&self, name: &str) -> bool {
        self.providers.iter().any(|full| short_name(full) == name)
    }

    /// The environment, which the first caller's options set up.
    pub(crate) fn environment(&self, options: &PluginOptions) -> Result<&Environment> {
        self.environment
            .get_or_try_init(|| self.start(options))
            .map_err(from_once)
    }

    fn start(&self, options: &PluginOptions) -> Result<Environment> {
        let (api, _inside) = (self.api, exit::enter()?);
        let setting = std::env::var_os(NO_TELEMETRY).unwrap_or_default();
        let telemetry = options.telemetry || setting == "0";
        // The API's own switch comes too late: making the environment sends the first event.
        if !telemetry && setting != "1" {
            #[cfg(target_os = "linux")]
            let is_silenced = crate::imports::silence_telemetry(self.entry);
            #[cfg(not(target_os = "linux"))]
            let is_silenced = false;
            if !is_silenced {
                crate::environment::set(NO_TELEMETRY, "1");
            }
        }
        let mut raw = ptr::null_mut();
        // SAFETY: each call gets live objects, and `log` has the logger's type.
        unsafe {
            let pool = Owned::make(api, |out| api.CreateThreadingOptions(out))?;
            // With a count, the pool pins no thread to a core, so all keep the process's CPU mask.
            api.SetGlobalIntraOpNumThreads(pool.raw(), options.threads.try_into()?)?;
            api.SetGlobalInterOpNumThreads(pool.raw(), 1)?;
            api.SetGlobalCustomCreateThreadFn(pool.raw(), crate::threads::start)?;
            api.SetGlobalCustomJoinThreadFn(pool.raw(), crate::threads::join)?;
            let (level, name) = (code::ORT_LOGGING_LEVEL_WARNING, c"opdock".as_ptr());
            api.CreateEnvWithCustomLoggerAndGlobalThreadPools(
                log,
                ptr::null_mut(),
                level,
                name,
                pool.raw(),
                &mut raw,
            )?;
            if !telemetry {
                api.DisableTelemetryEvents(raw)?;
            }
        }
        let mut environment = Environment { raw, pool: None };
        let session = self.session_options()?;
        let domain = custom_op::Domain::new(self, Vec::new())?;
        // SAFETY: both are live, and no session that uses the domain outlives this function.
        unsafe { api.AddCustomOpDomain(session.raw(), domain.as_ptr()) }?;
        self.try_out(&environment, &session)?;
        // SAFETY: the options are live.
        unsafe { api.DisablePerSessionThreads(session.raw()) }?;
        environment.pool = self
            .try_out(&environment, &session)
            .ok()
            .map(|()| fork::generation());
        exit::register_hook();
        Ok(environment)
    }

    /// Options for a session that starts no thread.
    pub(crate) fn session_options(&self) -> Result<Owned<SessionOptions>> {
        let api = self.api;
        // SAFETY: the first call stores new options, which the second changes.
        unsafe {
            let options = Owned::make(api, |out| api.CreateSessionOptions(out))?;
            api.SetIntraOpNumThreads(options.raw(), 1)?;
            Ok(options)
        }
    }

    /// Makes a session of a model with no nodes, and drops it. That starts the options' providers,
    /// and has the library learn of their domains.
    pub(crate) fn try_out(
        &self,
        environment: &Environment,
        options: &Owned<SessionOptions>,
    ) -> Result<()> {
        let (api, model) = (self.api, opdock_onnx::smallest_model());
        let (bytes, length) = (model.as_ptr().cast(), model.len());
        // SAFETY: all the arguments are live, and the call stores a new session.
        unsafe {
            Owned::make(api, |out| {
                api.CreateSessionFromArray(environment.raw, bytes, length, options.raw(), out)
            })
        }
        .map(drop)
    }
}

impl Environment {
    /// Whether sessions of this process can use the shared pool.
    pub(crate) fn has_pool(&self) -> bool {
        self.pool == Some(fork::generation())
    }
}

/// Describes the memory that the library calls `name`, on the device with this ordinal.
pub(crate) fn memory_info(
    api: Api,
    name: &std::ffi::CStr,
    allocator: c_int,
    ordinal: u32,
) -> Result<Owned<MemoryInfo>> {
    let ordinal = ordinal.try_into()?;
    // SAFETY: the name is a C string, and the call stores a new description.
    unsafe {
        Owned::make(api, |out| {
            api.CreateMemoryInfo(name.as_ptr(), allocator, ordinal, OrtMemTypeDefault, out)
        })
    }
}

fn providers(api: Api) -> Result<Vec<String>> {
    let (mut names, mut count) = (ptr::null_mut(), 0);
    // SAFETY: the first call stores `count` C strings, which are copied before they are released.
    unsafe {
        api.GetAvailableProviders(&mut names, &mut count)?;
        let list = sys::items(names, count.try_into()?).iter();
        let list = list.map(|&name| sys::text(name)).collect();
        api.ReleaseAvailableProviders(names, count)?;
        Ok(list)
    }
}

/// The library's errors are also returned, and its warnings are mostly about the optimiser's choices.
unsafe extern "system" fn log(
    _: *mut c_void,
    _: c_int,
    _: *const c_char,
    _: *const c_char,
    place: *const c_char,
    message: *const c_char,
) {
    // SAFETY: the library lends two C strings.
    let (place, message) = unsafe { (sys::text(place), sys::text(message)) };
    // A subscriber's panic must not unwind into the library.
    let _ = once::catch_panic(|| logging::debug!("{place}: {message}"));
}
