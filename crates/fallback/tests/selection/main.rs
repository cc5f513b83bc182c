//! Selection, among closures and among real libraries.

mod closures;
#[cfg(target_os = "linux")]
mod libraries;

use opdock_fallback::Report;

/// Each candidate's name and outcome, such as `cuda=stub cpu=chosen`.
fn outcomes(report: &Report) -> String {
    let outcome = |attempt: &opdock_fallback::Attempt| {
        format!(
            "{}={}",
            attempt.name(),
            attempt.reason().map_or("chosen", |reason| reason.code())
        )
    };
    report
        .attempts()
        .iter()
        .map(outcome)
        .collect::<Vec<_>>()
        .join(" ")
}
