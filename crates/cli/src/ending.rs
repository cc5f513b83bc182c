//! How a command ends: its error on stderr, its one JSON object on stdout, and its exit status.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use crate::options::{self, Shared};
use crate::problem::{self, Problem};
use crate::{location, terminal};

/// Ends a command that has a report to give even if it failed.
pub fn conclude(report: Value, outcome: Result<()>, shared: &Shared) -> Result<ExitCode> {
    match outcome {
        Ok(()) if shared.json => terminal::print_json(&report)?,
        Ok(()) => {}
        Err(error) => return Ok(fail_with(report, &error, shared.json)),
    }
    Ok(ExitCode::SUCCESS)
}

/// Ends a command that failed before it had anything to report.
pub fn fail(error: &anyhow::Error, shared: &Shared) -> ExitCode {
    fail_with(json!({}), error, shared.json)
}

/// Prints clap's help, version or complaint.
pub fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        return match terminal::print(error.render()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => fail_with(Value::Null, &error, false),
        };
    }
    let text = location::hide_secrets(error.render().to_string());
    terminal::note(&text);
    if options::mentions_json() {
        // clap gives its complaint only as finished text, with the heading that we print ourselves.
        let message = text.trim_start_matches("error: ").trim_end();
        print_failure(json!({}), &problem::usage(message));
    }
    ExitCode::from(2)
}

fn fail_with(report: Value, error: &anyhow::Error, is_json: bool) -> ExitCode {
    let problem = Problem::of(&**error);
    terminal::report(&problem);
    if is_json {
        print_failure(report, &problem);
    }
    ExitCode::from(if problem.code() == problem::USAGE {
        2
    } else {
        1
    })
}

/// Prints the report with `problem` as its `error`, unless the command has set a fuller one.
fn print_failure(mut report: Value, problem: &Problem) {
    if report["error"].is_null() {
        report["error"] = json!(problem);
    }
    // If printing fails, the error is still on stderr and in the exit status.
    let _ = terminal::print_json(&report);
}
