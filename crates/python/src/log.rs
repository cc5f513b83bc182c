//! Passes the logs of opdock and its plugins to Python's `logging`.
//!
//! A record may come from any thread, with any lock held. So it waits in a queue until a call returns.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use opdock_once::fork;
use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::callback;

/// The most records that one call keeps.
const LIMIT: usize = 10_000;

static QUEUE: fork::Mutex<Vec<(u8, String)>> = fork::Mutex::new(Vec::new());
static IS_WAITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn install() {
    let subscriber = tracing_subscriber::registry()
        .with(Queue)
        .with(LevelFilter::INFO);
    // It fails only when an earlier runtime has installed it.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Does `work` without the GIL, and then logs what it had to say.
#[inline]
pub(crate) fn detached<R: Send>(py: Python<'_>, work: impl FnOnce() -> R + Send) -> PyResult<R> {
    let result = py.detach(work);
    if IS_WAITING.load(Ordering::Relaxed) {
        flush(py)?;
    }
    Ok(result)
}

#[cold]
fn flush(py: Python<'_>) -> PyResult<()> {
    IS_WAITING.store(false, Ordering::Relaxed);
    let records = std::mem::take(&mut *QUEUE.lock());
    callback::call(&callback::find(py, "opdock._errors", "log")?, (records,)).map(drop)
}

struct Queue;

impl<S: Subscriber> Layer<S> for Queue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(
            &mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
                "message" => text.insert_str(0, &format!("{value:?}")),
                name => drop(write!(text, " {name}={value:?}")),
            },
        );
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        let mut queue = QUEUE.lock();
        match queue.len() {
            ..LIMIT => queue.push((level, text)),
            LIMIT => queue.push((30, "the rest of this call's log is dropped".to_owned())),
            _ => {}
        }
        IS_WAITING.store(true, Ordering::Relaxed);
    }
}
