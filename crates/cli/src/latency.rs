//! `--repeat`: how long a run takes.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::json;

/// Enough for any percentile, and small enough to keep every sample.
pub const MAX_REPEATS: i64 = 10_000_000;

/// The times of one or more runs, shortest first.
pub struct Latency(Vec<Duration>);

impl Latency {
    /// Times `run` this many times, and at least once.
    pub fn measure<T, E>(repeats: u32, mut run: impl FnMut() -> Result<T, E>) -> Result<Self, E> {
        let time = |_| {
            let start = Instant::now();
            run().map(|_outputs| start.elapsed())
        };
        let mut times = (0..repeats.max(1))
            .map(time)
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
        write!(
            f,
            "{runs} {noun} after the first: median {median:.3} ms, min {min:.3}, p95 {p95:.3}, max {max:.3}"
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
