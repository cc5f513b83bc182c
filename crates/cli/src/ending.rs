//! How a command ends: its error on stderr, its one JSON object on stdout, and its exit status.

use anyhow::Result;
use serde_json::{Value, json};

use crate::problem::{self, Problem};
use crate::report::Report;
use crate::{interrupt, location, options, terminal};

/// Ends a command with the `report` that it has filled in, which may be empty if it failed.
///
/// The exit status follows the report's `error`. That is the error of `outcome`, unless the command
/// has set its own.
pub fn conclude(mut report: Report, outcome: Result<()>, is_json: bool) -> u8 {
    interrupt::end_if_signalled();
    // Every report has this key, which is null on success.
    report.json["error"] = report.json["error"].take();
    if let Err(error) = &outcome {
        fail(&mut report.json, error);
    }
    // If a failure cannot be printed, it is still on stderr and in the exit status.
    if is_json
        && let Err(error) = terminal::print_json(&report)
        && outcome.is_ok()
    {
        fail(&mut report.json, &error);
    }
    match report.json["error"]["code"].as_str() {
        None => 0,
        Some(problem::USAGE) => 2,
        Some(_) => 1,
    }
}

/// Prints clap's help, version or complaint.
pub fn usage(error: &clap::Error) -> u8 {
    if !error.use_stderr() {
        return conclude(json!({}).into(), terminal::print(error.render()), false);
    }
    let text = location::hide_secrets(error.render().to_string());
    terminal::note(&text);
    if options::mentions_json() {
        // clap gives its complaint only as finished text, with the heading that we print ourselves.
        let message = text.trim_start_matches("error: ").trim_end();
        let _ = terminal::print_json(&json!({ "error": problem::usage(message) }));
    }
    2
}

fn fail(report: &mut Value, error: &anyhow::Error) {
    let problem = Problem::of(&**error);
    terminal::report(&problem);
    if report["error"].is_null() {
        report["error"] = json!(problem);
    }
}
