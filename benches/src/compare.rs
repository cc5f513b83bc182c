//! `compare ROW` prints a row's ratios, and exits with 3 if one misses its target.
//!
//! `compare ROW WORK COUNT` does opdock's side of the pairs whose names contain WORK, COUNT times,
//! for a profiler.

use std::process::ExitCode;

use anyhow::{Result, bail};
use opdock_benches::{child, rows};

fn main() -> Result<ExitCode> {
    child::serve();
    let args: Vec<_> = std::env::args().skip(1).collect();
    let mut missed = false;
    match &args[..] {
        [row] => {
            for mut pair in rows::pairs(row)? {
                let comparison = pair.compare();
                println!("{comparison}");
                missed |= comparison.misses();
            }
        }
        [row, work, count] => {
            for mut pair in rows::pairs(row)? {
                if pair.work.contains(work) {
                    pair.ours.run(count.parse()?);
                }
            }
        }
        _ => bail!("usage: compare ROW [WORK COUNT]"),
    }
    Ok(ExitCode::from(if missed { 3 } else { 0 }))
}
