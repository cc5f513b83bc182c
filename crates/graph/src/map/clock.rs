//! The order of use. No time is given out twice, and a later use gets a later time on any thread.

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;

/// Small enough that a new lease every 10 ns would not wrap the clock in 90 years.
const LEASE_LENGTH: u64 = 64;

/// The latest time that has been given out or leased.
#[derive(Default)]
pub(super) struct Clock(CachePadded<AtomicU64>);

/// Times that one lane may give out without writing to the clock, until anybody else moves it.
#[derive(Default)]
pub(super) struct Lease {
    pub(super) latest: u64,
    end: u64,
}

impl Clock {
    #[inline]
    pub(super) fn tick(&self) -> u64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    #[inline]
    pub(super) fn tick_from(&self, lease: &mut Lease) -> u64 {
        if lease.latest == lease.end || self.0.load(Ordering::Relaxed) != lease.end {
            lease.latest = self.0.fetch_add(LEASE_LENGTH, Ordering::Relaxed);
            lease.end = lease.latest + LEASE_LENGTH;
        }
        lease.latest += 1;
        lease.latest
    }

    /// Makes `time` the latest, and writes nothing if it already is.
    #[inline]
    pub(super) fn renew(&self, time: &AtomicU64) {
        if time.load(Ordering::Relaxed) != self.0.load(Ordering::Relaxed) {
            time.fetch_max(self.tick(), Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_keeps_a_later_time_that_overtook_it() {
        // As if another lane took tick 2 and stored it while this one was taking tick 1.
        let time = AtomicU64::new(2);
        Clock::default().renew(&time);
        assert_eq!(time.into_inner(), 2);
    }
}
