//! The `opdock` command line.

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
mod tvm_ffi;
mod wording;

use std::process::ExitCode;

const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

fn main() -> ExitCode {
    // Setting it here also covers the ONNX Runtime that a plugin may bring with it.
    if std::env::var_os(NO_TELEMETRY).is_none_or(|setting| setting != "0") {
        #[allow(unsafe_code, reason = "sets a variable")]
        // SAFETY: the process has no other thread yet.
        unsafe {
            std::env::set_var(NO_TELEMETRY, "1")
        };
    }
    opdock::dynlib::trial_main_with(|task| {
        opdock::answer_trial(task).or_else(|| commands::check::answer_trial(task))
    });
    results::reserve();
    let (command, shared) = match commands::parse() {
        Ok(parsed) => parsed,
        Err(error) => return ending::usage(&error),
    };
    let mut report = serde_json::json!({}).into();
    let outcome = logging::install().and_then(|()| command.run(&shared, &mut report));
    ending::conclude(report, outcome, shared.json)
}
