use std::time::Duration;

/// A snapshot of a [`GraphMap`](crate::GraphMap)'s contents and counters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Built entries now in the map.
    pub entries: usize,
    /// Their total weight; zero unless the [`Bounds`](crate::Bounds) weigh values.
    pub bytes: u64,
    /// Requests that got a value without running a builder, including those that waited for one.
    pub hits: u64,
    /// Builders that returned a value.
    pub builds: u64,
    /// Builders that failed or panicked.
    pub failures: u64,
    /// Entries dropped to keep within the bounds. Removals by the caller do not count.
    pub evictions: u64,
    /// Time spent in builders, failed ones included.
    pub build_time: Duration,
}
