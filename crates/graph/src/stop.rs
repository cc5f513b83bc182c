//! Stopping a run, on request or at its deadline.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use opdock_once::{catch_panic, fork};

use crate::{Failure, FailureKind};

/// Stops every run that is [given it](crate::RunOptions::cancel), from any thread. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<Signal>);

impl Cancel {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops its runs, and any that it is given to later. It does not wait for them.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.cause().is_some()
    }
}

/// Goes once from running to stopped.
#[derive(Default)]
pub(crate) struct Signal(fork::Mutex<State>);

#[derive(Default)]
struct State {
    cause: Option<Failure>,
    watchers: Vec<Watcher>,
    /// The signals of the runs that a [`Cancel`] was given to.
    runs: Vec<Weak<Signal>>,
}

type Watcher = Box<dyn FnOnce(&Failure) + Send>;

impl Signal {
    fn cause(&self) -> Option<Failure> {
        self.0.lock().cause.clone()
    }

    pub(crate) fn cancel(&self) {
        self.stop(&Failure::new(FailureKind::Cancelled, "it was cancelled"));
    }

    fn time_out(&self) {
        self.stop(&Failure::new(FailureKind::TimedOut, "it timed out"));
    }

    fn stop(&self, cause: &Failure) {
        let mut state = self.0.lock();
        state.cause.get_or_insert_with(|| cause.clone());
        let watchers = std::mem::take(&mut state.watchers);
        let runs = std::mem::take(&mut state.runs);
        drop(state);
        for watcher in watchers {
            // The panic hook has printed it, and the other watchers are still owed their call.
            let _ = catch_panic(|| watcher(cause));
        }
        (runs.iter().filter_map(Weak::upgrade)).for_each(|run| run.stop(cause));
    }

    pub(crate) fn on_stop(&self, watcher: Watcher) {
        let mut state = self.0.lock();
        let Some(cause) = state.cause.clone() else {
            return state.watchers.push(watcher);
        };
        drop(state);
        watcher(&cause);
    }

    fn adopt(&self, run: &Arc<Self>) {
        let mut state = self.0.lock();
        if let Some(cause) = state.cause.clone() {
            drop(state);
            return run.stop(&cause);
        }
        // One token may serve all of a server's runs, so those that have ended are forgotten.
        if state.runs.len() == state.runs.capacity() {
            state.runs.retain(|run| run.strong_count() > 0);
        }
        state.runs.push(Arc::downgrade(run));
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.cause()).finish()
    }
}

/// The signal of one run, tied to the run's token and deadline for as long as this lives.
#[derive(Debug)]
pub(crate) struct Watch {
    pub(crate) signal: Arc<Signal>,
    deadline: Option<Instant>,
}

impl Watch {
    pub(crate) fn start(
        cancel: Option<&Cancel>,
        deadline: Option<Instant>,
    ) -> Result<Self, Failure> {
        let signal = Arc::<Signal>::default();
        cancel.inspect(|cancel| cancel.0.adopt(&signal));
        let watch = Self { signal, deadline };
        if let Some(key) = watch.key() {
            set_alarm(key, &watch.signal)?;
        }
        Ok(watch)
    }

    pub(crate) fn check(&self) -> Result<(), Failure> {
        // The clock decides, as the timer's thread may be waiting for a CPU.
        if self.deadline.is_some_and(|end| end <= Instant::now()) {
            self.signal.time_out();
        }
        self.signal.cause().map_or(Ok(()), Err)
    }

    fn key(&self) -> Option<Key> {
        Some((self.deadline?, Arc::as_ptr(&self.signal).addr()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _alarm = self.key().map(|key| TIMER.lock().alarms.remove(&key));
        let _watchers = std::mem::take(&mut self.signal.0.lock().watchers);
    }
}

/// A deadline, and the address of its signal to tell equal ones apart.
type Key = (Instant, usize);

struct Timer {
    alarms: BTreeMap<Key, Weak<Signal>>,
    /// The one thread that serves all deadlines, and the fork generation that has it.
    thread: Option<(u64, Thread)>,
    /// When that thread will next look at the alarms, unless it is woken.
    wakes: Option<Instant>,
}

static TIMER: fork::Mutex<Timer> = fork::Mutex::new(Timer {
    alarms: BTreeMap::new(),
    thread: None,
    wakes: None,
});

fn set_alarm(key: Key, signal: &Arc<Signal>) -> Result<(), Failure> {
    let (generation, timer) = (fork::generation(), &mut *TIMER.lock());
    match &timer.thread {
        Some((of, thread)) if *of == generation => {
            if timer.wakes.is_none_or(|wakes| key.0 < wakes) {
                thread.unpark();
            }
        }
        _ => {
            let started = spawn("opdock-timer", keep_time)?;
            // In a forked child, these are of runs that only its parent has.
            timer.alarms.clear();
            timer.thread = Some((generation, started));
        }
    }
    timer.alarms.insert(key, Arc::downgrade(signal));
    Ok(())
}

fn keep_time() {
    loop {
        let (mut timer, now) = (TIMER.lock(), Instant::now());
        let next = timer.alarms.first_key_value().map(|(key, _)| key.0);
        timer.wakes = next;
        let due = next.filter(|&next| next <= now);
        let due = due.and_then(|_| timer.alarms.pop_first());
        drop(timer);
        match due {
            Some((_, signal)) => signal.upgrade().iter().for_each(|it| it.time_out()),
            None => thread::park_timeout(next.map_or(Duration::MAX, |next| next - now)),
        }
    }
}

/// Starts a thread that nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread, Failure> {
    match thread::Builder::new().name(name.to_owned()).spawn(work) {
        Ok(started) => Ok(started.thread().clone()),
        Err(error) => Err(Failure::new(
            FailureKind::Other,
            format!("a thread could not be started: {error}"),
        )),
    }
}
