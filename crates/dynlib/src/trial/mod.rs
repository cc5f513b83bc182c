//! Runs untested code in a child process first.
//!
//! The caller starts the trial program, whose worker runs the foreign code and reports each
//! step. How the worker is watched and ended is up to the platform's module.

mod caller;
mod tail;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;
mod wire;
mod worker;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[cfg(unix)]
use self::unix as os;
#[cfg(windows)]
use self::windows as os;
use crate::diagnose::{self, Cause, Error, TrialError, Warning};
use crate::load::{Library, LoadFlags, LoadOptions, Rehearsal, TaskRequest, Verdict, history};
use crate::resolve::{Target, Tree, search_dirs, system};

/// Whether this program has called the hook, and so can be its own trial program.
static HOOKED: AtomicBool = AtomicBool::new(false);
/// Whether this process is the worker of a trial.
static IS_WORKER: AtomicBool = AtomicBool::new(false);

/// The interpreter and the arguments that start a copy of this program, if it is a script.
static SCRIPT: OnceLock<(PathBuf, Vec<OsString>)> = OnceLock::new();

/// For a library inside an interpreter: makes [`Trial::this_program`] start `interpreter` with
/// `arguments`. The script that they name must make this same call, and then call [`trial_main`].
///
/// Only the first call counts. Another copy of this crate, such as a plugin's, cannot start that trial.
pub fn set_trial_script(
    interpreter: impl Into<PathBuf>,
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
) {
    SCRIPT.get_or_init(|| {
        (
            interpreter.into(),
            arguments.into_iter().map(Into::into).collect(),
        )
    });
    HOOKED.store(true, Ordering::Relaxed);
}

/// The command for a copy of this program, if it is a script.
fn script() -> Option<Command> {
    let (interpreter, arguments) = SCRIPT.get()?;
    let mut command = Command::new(interpreter);
    command.args(arguments);
    Some(command)
}

/// Lets this program serve as a trial program. Call it at the top of `main`.
///
/// It returns at once, unless a [`Trial`] started the process. Then it never returns.
///
/// A setuid, setgid or otherwise privileged program never serves, since a trial loads what its
/// parent names. Give such a program another [`Trial::program`].
pub fn trial_main() {
    trial_main_with(|_| None);
}

/// As [`trial_main`], with a handler for [tasks](Trial::run).
///
/// The handler returns its reply or its error, or `None` for a task that it does not know.
/// Loads within it skip their own trials.
pub fn trial_main_with(
    handler: impl FnOnce(&Task) -> Option<Result<Vec<u8>, String>> + Send + 'static,
) {
    HOOKED.store(true, Ordering::Relaxed);
    if std::env::var_os(wire::MARKER).is_some() && !system::is_privileged() {
        match first_argument() {
            #[cfg(unix)]
            Some(role) if role == wire::SUPERVISOR => os::supervisor::main(),
            Some(role) if role == wire::WORKER => {
                IS_WORKER.store(true, Ordering::Relaxed);
                worker::main(Box::new(handler))
            }
            _ => {}
        }
    }
}

fn first_argument() -> Option<OsString> {
    let place = 1 + SCRIPT.get().map_or(0, |(_, arguments)| arguments.len());
    // With musl, `std` knows the arguments only inside a `main` that is written in Rust.
    #[cfg(target_env = "musl")]
    if std::env::args_os().len() == 0 {
        let line = std::fs::read("/proc/self/cmdline").ok()?;
        let argument = line.split(|&byte| byte == 0).nth(place)?;
        return Some(os::path_from_bytes(argument).into());
    }
    std::env::args_os().nth(place)
}

/// Work for the handler of [`trial_main_with`].
#[derive(Debug)]
pub struct Task {
    name: String,
    payload: Vec<u8>,
    library: Option<Library>,
}

impl Task {
    /// The name that the caller gave.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that the caller gave.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The library that was loaded for it, unless it came from [`Trial::run`].
    pub fn library(&self) -> Option<&Library> {
        self.library.as_ref()
    }
}

/// Tries a load or a task in a child process, where a crash, an exit or a hang does no harm.
///
/// No result is remembered, and every process that the child starts is ended with it. A
/// payload and a reply may each have up to 16 MiB.
///
/// ```no_run
/// use opdock_dynlib::{Library, LoadOptions, Trial};
///
/// fn main() -> Result<(), opdock_dynlib::Error> {
///     opdock_dynlib::trial_main();
///     let options = LoadOptions::new().trial(Trial::this_program());
///     // SAFETY: the library is one of our own.
///     let library = unsafe { Library::open_with("plugins/libfused.so", &options) }?;
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Trial {
    program: Option<PathBuf>,
    timeout: Duration,
    destructors: bool,
}

/// What the worker is to do.
#[derive(Debug, Default)]
struct Request {
    /// Libraries that the caller has loaded. The worker loads them first, to resolve symbols alike.
    /// Those without [`LoadFlags::LAZY`] are dependencies of the library, and must load.
    preload: Vec<(PathBuf, LoadFlags)>,
    library: Option<(PathBuf, LoadFlags)>,
    task: Option<TaskRequest>,
    destructors: bool,
    /// The folders of [`add_search_dir`](crate::add_search_dir).
    search_dirs: Vec<PathBuf>,
}

impl Trial {
    /// The deadline unless another is set.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Trials in a copy of this program, which must have called [`trial_main`].
    pub fn this_program() -> Self {
        Self {
            program: None,
            timeout: Self::DEFAULT_TIMEOUT,
            destructors: false,
        }
    }

    /// Trials in another program that calls [`trial_main`], such as the `opdock` binary.
    pub fn program(path: impl Into<PathBuf>) -> Self {
        Self {
            program: Some(path.into()),
            ..Self::this_program()
        }
    }

    /// Sets the deadline, for the load and the task together.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Has a child that has passed go on to exit as a program does, which runs the library's
    /// destructors. A crash, a hang or a failing status there then fails the trial.
    ///
    /// It is off by default, as such a library works until the process ends.
    pub fn destructors(mut self, run: bool) -> Self {
        self.destructors = run;
        self
    }

    /// The program and the deadline, for making the same trial in another copy of this crate, such
    /// as a plugin's. It fails if the program is this one, and has not called [`trial_main`].
    pub fn parts(&self) -> Result<(PathBuf, Duration), TrialError> {
        let own = || std::env::current_exe().unwrap_or_else(|_| "this program".into());
        let program = self.program.clone().unwrap_or_else(own);
        match self.program.is_some() || HOOKED.load(Ordering::Relaxed) {
            true => Ok((program, self.timeout)),
            false => Err(TrialError::NoHook { program }),
        }
    }

    /// Runs a task of the trial program's [handler](trial_main_with), and returns its reply.
    pub fn run(&self, task: &str, payload: &[u8]) -> Result<Vec<u8>, TrialError> {
        let request = Request {
            task: Some((task.to_owned(), payload.to_vec())),
            destructors: self.destructors,
            search_dirs: search_dirs(),
            ..Request::default()
        };
        match caller::send(self, &request)? {
            Verdict::Passed(reply) => Ok(reply),
            Verdict::Refused(message) => Err(TrialError::Unavailable { message }),
        }
    }

    /// Checks a library and loads it in the child only.
    ///
    /// # Safety
    /// The caller must meet the contract of [`Library::open`], because the child is no sandbox.
    #[expect(unsafe_code, reason = "loading a library runs foreign code")]
    pub unsafe fn load(
        &self,
        path: impl AsRef<Path>,
        flags: LoadFlags,
    ) -> Result<Vec<Warning>, Error> {
        self.load_only_there(path.as_ref(), &LoadOptions::new().flags(flags))
            .map(|(warnings, _)| warnings)
    }

    /// As [`load`](Self::load), and then runs a task with the library and returns its reply.
    ///
    /// # Safety
    /// The caller must meet the contract of [`load`](Self::load).
    #[expect(unsafe_code, reason = "loading a library runs foreign code")]
    pub unsafe fn load_and_run(
        &self,
        path: impl AsRef<Path>,
        flags: LoadFlags,
        task: &str,
        payload: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let options = LoadOptions::new().flags(flags).trial_task(task, payload);
        self.load_only_there(path.as_ref(), &options)
            .map(|(_, reply)| reply)
    }

    fn load_only_there(
        &self,
        asked: &Path,
        options: &LoadOptions,
    ) -> Result<(Vec<Warning>, Vec<u8>), Error> {
        let scene = options.scene();
        let tree = diagnose::walk(asked, diagnose::locate(asked, &scene)?, scene)?;
        match self.rehearse(&tree, options)? {
            Verdict::Passed(reply) => Ok((diagnose::warnings(&tree), reply)),
            Verdict::Refused(message) => Err(diagnose::refused(&tree, &message)),
        }
    }
}

impl LoadOptions {
    /// Loads the library in a child process first, and here only if it survives that.
    ///
    /// Its constructors then run twice, once in each process. The child first loads the
    /// libraries that were opened here with [`LoadFlags::GLOBAL`].
    #[must_use]
    pub fn trial(mut self, trial: Trial) -> Self {
        // A load inside a trial's worker is in a child process already, and needs no second one.
        if !IS_WORKER.load(Ordering::Relaxed) {
            self.trial = Some(Arc::new(trial));
        }
        self
    }
}

impl Rehearsal for Trial {
    fn rehearse(&self, tree: &Tree, options: &LoadOptions) -> Result<Verdict, Error> {
        let mut preload: Vec<_> = history::globals()
            .into_iter()
            .map(|path| (path, LoadFlags::GLOBAL | LoadFlags::LAZY))
            .collect();
        preload.extend(tree.edges.iter().filter_map(|edge| match &edge.target {
            Target::Loaded(path) => Some((path.clone(), LoadFlags::LAZY)),
            _ => None,
        }));
        let flags = options.flags - LoadFlags::GLOBAL;
        preload.extend(
            tree.load_first()
                .into_iter()
                .map(|path| (path.to_owned(), flags)),
        );
        let request = Request {
            preload,
            library: Some((tree.nodes[0].path.clone(), options.flags)),
            task: options.task.clone(),
            search_dirs: search_dirs(),
            destructors: self.destructors,
        };
        caller::send(self, &request).map_err(|error| tree.blame(0, Cause::Trial(error)))
    }
}
