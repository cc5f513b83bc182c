//! `--repeat`: how long a run takes.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::json;

/// This many runs are enough for any percentile, and few enough to keep every sample.
pub const MAX_REPEATS: i64 = 10_000_000;

/// What `work` returns, and how long it took.
pub fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed()))
}

/// The times of one or more runs, shortest first.
pub struct Latency(Vec<Duration>);

impl Latency {
    /// Collects the times of this many calls of `run`, which is [`timed`], and of at least one.
    pub fn measure<T, E>(
        repeats: u32,
        mut run: impl FnMut() -> Result<(T, Duration), E>,
    ) -> Result<Self, E> {
        let mut times = (0..repeats.max(1))
            .map(|_| run().map(|(_, time)| time))
            .collect::<Result<Vec<_>, E>>()?;
        times.sort_unstable();
        Ok(Self(times))
    }

    /// The figures, in milliseconds.
    pub fn to_json(&self) -> serde_json::Value {
        let [min, median, p95, max] = self.figures();
        json!({ "runs": self.0.len(), "min_ms": min, "median_ms": median, "p95_ms": p95, "max_ms": max })
    }

    /// Percentiles by nearest rank.
    fn figures(&self) -> [f64; 4] {
        [0, 50, 95, 100].map(|percent| {
            self.0[(self.0.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1e3
        })
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([min, median, p95, max], runs) = (self.figures(), self.0.len());
        let noun = if runs == 1 { "run" } else { "runs" };
        // A small op takes less than a microsecond.
        let digits = if min < 0.1 { 6 } else { 3 };
        write!(
            f,
            "{runs} {noun} after the first: median {median:.digits$} ms, min {min:.digits$}, p95 {p95:.digits$}, max {max:.digits$}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let figures = |count| Latency((1..=count).map(Duration::from_secs).collect()).figures();
        assert_eq!(figures(1), [1e3; 4]);
        assert_eq!(figures(40), [1e3, 20e3, 38e3, 40e3]);
    }
}
