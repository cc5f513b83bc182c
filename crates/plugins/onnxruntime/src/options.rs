//! A model's options.

use opdock_plugin::backend::Program;
use opdock_plugin::{Error, Result, Status};
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

const MAX_THREADS: usize = 1024;

/// Entries with which a session would go on using memory that is lent only for the compilation.
const BORROWING: &str = "_directly";

pub(crate) fn apply(builder: SessionBuilder, program: &Program<'_>) -> Result<SessionBuilder> {
    program
        .options()
        .try_fold(builder, |builder, (key, value)| {
            let invalid = |reason: &str| {
                Error::new(
                    Status::INVALID_ARGUMENT,
                    format_args!("the option {key}={value} {reason}"),
                )
            };
            let applied = match key {
                "threads" => match value.parse() {
                    Ok(count @ 1..=MAX_THREADS) => builder.with_intra_threads(count),
                    _ => return Err(invalid(&format!("must be 1 to {MAX_THREADS}"))),
                },
                "optimization" => builder.with_optimization_level(match value {
                    "none" => GraphOptimizationLevel::Disable,
                    "basic" => GraphOptimizationLevel::Level1,
                    "extended" => GraphOptimizationLevel::Level2,
                    "all" => GraphOptimizationLevel::All,
                    _ => return Err(invalid("must be none, basic, extended or all")),
                }),
                _ if key.contains(BORROWING) => {
                    return Err(invalid(
                        "would keep memory that opdock frees after the load",
                    ));
                }
                _ if key.starts_with("session.") => builder.with_config_entry(key, value),
                _ => {
                    return Err(invalid(
                        "is unknown; its options are threads, optimization and session.*",
                    ));
                }
            };
            applied.map_err(|error| invalid(&format!("is refused: {}", error.message())))
        })
}
