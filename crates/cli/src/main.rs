//! The `opdock` command line.

mod commands;
mod latency;
mod location;
mod logging;
mod options;
mod results;
mod runtime;
mod slow_load;
mod tensors;
mod terminal;
mod tvm_ffi;
mod wording;

use std::process::ExitCode;

use crate::options::UsageError;

fn main() -> ExitCode {
    opdock::dynlib::trial_main_with(|task| {
        opdock::answer_trial(task).or_else(|| commands::check::answer_trial(task))
    });
    results::reserve();
    let (command, shared) = match options::parse() {
        Ok(parsed) => parsed,
        Err(error) => return terminal::report_usage(&error),
    };
    match logging::install().and_then(|()| command.run(&shared)) {
        Ok(status) => status,
        Err(error) => {
            terminal::report(&error);
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}
