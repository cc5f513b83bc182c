//! Keeps a model that has just failed to load from being tried again by every request.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use opdock_graph::{Fingerprint, Program};
use opdock_once::fork::Mutex;

use super::spec::Source;
use super::{Model, ModelError, ModelSpec};

#[derive(Debug)]
pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: Mutex<HashMap<String, Failure>>,
}

#[derive(Debug)]
struct Failure {
    error: ModelError,
    at: Instant,
    pause: Duration,
}

impl Backoff {
    pub(super) fn new((first, longest): (Duration, Duration)) -> Self {
        Self {
            first,
            longest: longest.max(first),
            failures: Mutex::default(),
        }
    }

    /// Calls `load`, unless a load of the same spec failed too recently.
    pub(super) fn guard(
        &self,
        spec: &ModelSpec<'_>,
        load: impl FnOnce() -> Result<Model, ModelError>,
    ) -> Result<Model, ModelError> {
        let (name, start) = (name(spec), Instant::now());
        if let Some(failure) = self
            .failures
            .lock()
            .get(&name)
            .filter(|it| it.at.elapsed() < it.pause)
        {
            return Err(failure.told());
        }
        let (result, mut failures) = (load(), self.failures.lock());
        let error = match result {
            Ok(model) => {
                failures.remove(&name);
                return Ok(model);
            }
            Err(error) => error,
        };
        // A failure is forgotten once nobody has asked again for the longest pause.
        failures.retain(|_, it| it.at.elapsed().saturating_sub(it.pause) < self.longest);
        let pause = match failures.get(&name) {
            // Loads that failed together count as one.
            Some(earlier) if earlier.at >= start => earlier.pause,
            Some(earlier) => earlier.pause.saturating_mul(2).min(self.longest),
            None => self.first,
        };
        let at = Instant::now();
        let failure = failures
            .entry(name)
            .insert_entry(Failure { error, at, pause });
        Err(failure.get().told())
    }
}

impl Failure {
    fn told(&self) -> ModelError {
        (self.error.clone()).with_retry_after(self.pause.saturating_sub(self.at.elapsed()))
    }
}

/// Tells specs apart without reading a file.
fn name(spec: &ModelSpec<'_>) -> String {
    let (bytes, path) = match &spec.source {
        Source::File(path) => (&b"file"[..], Some(path)),
        Source::Bytes(bytes) => (&**bytes, None),
    };
    let supplied = Fingerprint::of(&spec.complete(Program::new("", bytes)));
    format!("{spec:?} {path:?} {:?}", supplied.ok())
}
