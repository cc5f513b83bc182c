//! Says what a model's load is doing, once it has taken long enough for someone to wonder.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use opdock::{Model, ModelError, ModelSpec, Runtime};

use crate::terminal;

const TICK: Duration = Duration::from_secs(1);
/// A step that lasts is mentioned again after this many ticks.
const REMINDER: u32 = 10;

/// Loads a model, with a line on stderr for each second in which the step has changed.
pub fn load(runtime: &Runtime, spec: ModelSpec<'_>) -> Result<Model, ModelError> {
    watch(TICK, terminal::note, |set_step| {
        runtime.load_model_with(&spec.progress(&|step| set_step(step.to_string())))
    })
}

/// Runs `work`, which is given a function for naming its current step.
fn watch<R>(
    tick: Duration,
    say: impl Fn(String) + Send,
    work: impl FnOnce(&(dyn Fn(String) + Sync)) -> R,
) -> R {
    let (start, current) = (Instant::now(), Mutex::new("loading the model".to_owned()));
    let step = || current.lock().unwrap_or_else(PoisonError::into_inner);
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        // If the thread cannot be started, the load goes on without these lines.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let (mut said, mut silence) = (String::new(), 0);
            while finished.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
                let now = step().clone();
                silence += 1;
                if now != said || silence == REMINDER {
                    say(format!("[{:3} s] {now}", start.elapsed().as_secs()));
                    (said, silence) = (now, 0);
                }
            }
        });
        work(&|name| *step() = name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_outlasts_a_tick_is_reported() {
        let (say, said) = mpsc::channel();
        let heard = watch(
            Duration::from_millis(1),
            |line| drop(say.send(line)),
            |set_step| {
                set_step("compiling".to_owned());
                said.iter().find(|line| line.ends_with("compiling"))
            },
        );
        assert!(heard.unwrap().ends_with(" s] compiling"));
    }

    #[test]
    fn a_quick_load_is_silent_and_does_not_wait_for_the_tick() {
        watch(
            Duration::from_secs(3600),
            |line| panic!("{line}"),
            |set_step| set_step("compiling".to_owned()),
        );
    }
}
