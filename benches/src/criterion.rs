//! Times each side of the row in `OPDOCK_BENCH_ROW` with criterion, which keeps the results and
//! reports the change since the last run.

use std::time::Duration;

use anyhow::{Context, Result};
use criterion::{Criterion, SamplingMode};
use opdock_benches::{Unit, child, rows};

fn main() -> Result<()> {
    child::serve();
    let row = std::env::var("OPDOCK_BENCH_ROW").context("run `cargo xtask bench --criterion`")?;
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    for pair in rows::pairs(&row)? {
        if pair.unit != Unit::Seconds {
            continue;
        }
        let mut group = criterion.benchmark_group(pair.work);
        group.sampling_mode(SamplingMode::Flat);
        for mut side in std::iter::once(pair.ours).chain(pair.theirs) {
            group.bench_function(side.name.clone(), |bencher| {
                bencher.iter_custom(|count| Duration::from_secs_f64(side.run(count)));
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
