//! The `opdock` command line, which its own program and the Python package both run.
//!
//! Nothing here is a stable API.

mod checks;
mod commands;
mod ending;
mod interrupt;
mod invocation;
mod latency;
mod location;
mod logging;
mod manifest_json;
mod options;
mod problem;
mod report;
mod results;
mod runtime;
mod slow_load;
mod tensors;
mod terminal;
mod torch;
mod tvm_ffi;
mod wording;

use std::ffi::OsString;
use std::sync::OnceLock;

const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

/// The command's arguments, with the program's name first.
fn arguments() -> &'static [OsString] {
    ARGUMENTS.get().map_or(&[], Vec::as_slice)
}

/// Runs a command, or serves a trial, and gives the exit status. It takes over the process's stdout
/// and logging, so it is called once.
///
/// # Safety
///
/// No other thread may be using the environment.
#[allow(unsafe_code, reason = "sets a variable")]
pub unsafe fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    ARGUMENTS.get_or_init(|| arguments.into_iter().collect());
    // Setting it here also covers the ONNX Runtime that a plugin may bring with it.
    if std::env::var_os(NO_TELEMETRY).is_none_or(|setting| setting != "0") {
        // SAFETY: the caller's promise.
        unsafe { std::env::set_var(NO_TELEMETRY, "1") };
    }
    opdock::dynlib::trial_main_with(|task| {
        opdock::answer_trial(task).or_else(|| commands::check::answer_trial(task))
    });
    // A write beyond `ulimit -f` then fails as on a full disk, instead of ending the process.
    #[cfg(unix)]
    // SAFETY: no handler is installed.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
    results::reserve();
    let (command, shared) = match commands::parse() {
        Ok(parsed) => parsed,
        Err(error) => return ending::usage(&error),
    };
    let mut report = serde_json::json!({}).into();
    let outcome = logging::install().and_then(|()| command.run(&shared, &mut report));
    ending::conclude(report, outcome, shared.json)
}
