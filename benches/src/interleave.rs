//! Measures a pair in alternating turns, so that whatever else the machine does slows both sides.

use std::fmt;
use std::time::Instant;

use crate::{Pair, Side, Unit};

const LEAST_ROUNDS: usize = 5;

/// What [`Pair::compare`] found.
#[derive(Debug)]
pub struct Comparison {
    work: String,
    peer: String,
    unit: Unit,
    /// The median cost of doing the work once: ours, then theirs.
    costs: [f64; 2],
    /// The quartiles of ours over theirs, round by round.
    ratio: [f64; 3],
    target: Option<f64>,
}

impl Pair {
    /// Gives each side a turn in each round, and compares ours with the fastest of theirs.
    pub fn compare(&mut self) -> Comparison {
        let turn = self.turn.as_secs_f64();
        let mut sides: Vec<_> = std::iter::once(&mut self.ours)
            .chain(&mut self.theirs)
            .map(|side| (calibrate(side, turn), side, Vec::new()))
            .collect();
        let (start, len) = (Instant::now(), sides.len());
        for round in (0..).take_while(|&at| at < LEAST_ROUNDS || start.elapsed() < self.duration) {
            // Each goes first as often as the others.
            for place in 0..len {
                let (count, side, costs) = &mut sides[(round + place) % len];
                costs.push(side.run(*count) / *count as f64);
            }
        }

        let median = |costs: &[f64]| quartiles(costs.to_vec())[1];
        let ours = &sides[0].2;
        let (_, peer, theirs) = sides[1..]
            .iter()
            .min_by(|a, b| median(&a.2).total_cmp(&median(&b.2)))
            .expect("a pair has a peer");
        Comparison {
            work: self.work.clone(),
            peer: peer.name.clone(),
            unit: self.unit,
            costs: [median(ours), median(theirs)],
            ratio: quartiles(ours.iter().zip(theirs).map(|(a, b)| a / b).collect()),
            target: self.target,
        }
    }
}

/// Warms a side up, and finds how many times it does the work in one turn.
fn calibrate(side: &mut Side, turn: f64) -> u64 {
    side.run(1);
    let mut count = 1;
    // The quicker of two, so that one interruption does not end the search.
    while turn > 0.0 && side.run(count).min(side.run(count)) < turn {
        count *= 2;
    }
    count
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

impl Comparison {
    /// Whether the median ratio is above the target.
    pub fn misses(&self) -> bool {
        self.target
            .is_some_and(|target| self.ratio[1].is_nan() || self.ratio[1] > target)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [ours, theirs] = self.costs.map(|cost| quantity(cost, self.unit));
        let [low, ratio, high] = self.ratio;
        let Self { work, peer, .. } = self;
        write!(
            f,
            "{work:<44} {ours:>9} {theirs:>9}  {peer:<30} {ratio:>6.3}x ({low:.2}-{high:.2})"
        )?;
        match self.target {
            Some(target) if self.misses() => write!(f, "  MISSES {target}x"),
            Some(target) => write!(f, "  meets {target}x"),
            None => Ok(()),
        }
    }
}

fn quantity(cost: f64, unit: Unit) -> String {
    let (scale, symbol) = match unit {
        Unit::Bytes => (1e-6, "MB"),
        Unit::Seconds if cost < 1e-6 => (1e9, "ns"),
        Unit::Seconds if cost < 1e-3 => (1e6, "us"),
        Unit::Seconds => (1e3, "ms"),
    };
    format!("{:.2} {symbol}", cost * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costing(name: &str, each: f64) -> Side {
        Side::new(name, move |count| each * count as f64)
    }

    #[test]
    fn the_ratio_is_against_the_fastest_form_of_the_peer() {
        let compare = |target| {
            let theirs = [costing("slow", 8e-9), costing("quick", 2e-9)];
            let pair = Pair::new("work", costing("opdock", 3e-9), theirs);
            pair.at_most(target).paced(1, 0).compare()
        };
        let found = compare(1.4);
        assert_eq!(found.peer, "quick");
        assert!((found.ratio[1] - 1.5).abs() < 1e-9);
        assert!(found.misses());
        assert!(!compare(1.6).misses());
    }
}
