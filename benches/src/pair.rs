//! Two ways to do the same work.

use std::time::{Duration, Instant};

/// What a side's cost counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Time.
    Seconds,
    /// Memory.
    Bytes,
}

/// One way to do the work.
pub struct Side {
    /// Who does it, and how.
    pub name: String,
    run: Box<dyn FnMut(u64) -> f64>,
}

impl Side {
    /// `run` does the work a number of times, and returns the total cost without its own set-up.
    /// It panics if the work gives a wrong result.
    pub fn new(name: impl Into<String>, run: impl FnMut(u64) -> f64 + 'static) -> Self {
        Self {
            name: name.into(),
            run: Box::new(run),
        }
    }

    /// The total cost of doing the work `count` times.
    pub fn run(&mut self, count: u64) -> f64 {
        (self.run)(count)
    }
}

/// opdock's side, and the forms of a peer, of which the fastest counts.
pub struct Pair {
    /// What is done.
    pub work: String,
    /// opdock.
    pub ours: Side,
    /// At least one.
    pub theirs: Vec<Side>,
    /// The highest ratio that passes. A pair without one is only for information.
    pub target: Option<f64>,
    /// What the sides count.
    pub unit: Unit,
    /// The least time that opdock's side runs for before the other has its turn.
    pub(crate) turn: Duration,
    /// How long the turns go on.
    pub(crate) duration: Duration,
}

impl Pair {
    /// A pair that is timed, in turns of about a millisecond.
    pub fn new(
        work: impl Into<String>,
        ours: Side,
        theirs: impl IntoIterator<Item = Side>,
    ) -> Self {
        Self {
            work: work.into(),
            ours,
            theirs: theirs.into_iter().collect(),
            target: None,
            unit: Unit::Seconds,
            turn: Duration::from_millis(1),
            duration: Duration::from_millis(600),
        }
    }

    /// Sets the highest ratio that passes.
    pub fn at_most(mut self, ratio: impl Into<Option<f64>>) -> Self {
        self.target = ratio.into();
        self
    }

    /// Sets the length of a turn and of the whole comparison, in milliseconds. With a turn of
    /// zero, each does the work once.
    pub fn paced(mut self, turn: u64, duration: u64) -> Self {
        self.turn = Duration::from_millis(turn);
        self.duration = Duration::from_millis(duration);
        self
    }
}

/// The seconds that `count` calls of `work` take.
#[inline(always)]
pub(crate) fn time(count: u64, mut work: impl FnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..count {
        work();
    }
    start.elapsed().as_secs_f64()
}
