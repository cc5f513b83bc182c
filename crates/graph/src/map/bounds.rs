use std::fmt;
use std::sync::Arc;

/// How much a [`GraphMap`](crate::GraphMap) keeps.
///
/// Beyond its bounds, a map drops the least recently used entries that nobody holds. It exceeds them
/// for as long as held entries leave it no choice. A value that alone is over the byte limit is kept
/// only while it is held. It counts as an entry, but its bytes push nothing out.
pub struct Bounds<V> {
    pub(super) entries: usize,
    pub(super) bytes: u64,
    weigher: Option<Weigher<V>>,
}

type Weigher<V> = Arc<dyn Fn(&V) -> u64 + Send + Sync>;

impl<V> Bounds<V> {
    /// No limits.
    pub fn new() -> Self {
        Self {
            entries: usize::MAX,
            bytes: u64::MAX,
            weigher: None,
        }
    }

    /// At most this many entries.
    #[must_use]
    pub fn entries(mut self, limit: usize) -> Self {
        self.entries = limit;
        self
    }

    /// At most this many bytes. `weigh` is called once for each value, when it has been built.
    #[must_use]
    pub fn bytes(mut self, limit: u64, weigh: impl Fn(&V) -> u64 + Send + Sync + 'static) -> Self {
        self.bytes = limit;
        self.weigher = Some(Arc::new(weigh));
        self
    }

    pub(super) fn weigh(&self, value: &V) -> u64 {
        self.weigher.as_ref().map_or(0, |weigh| weigh(value))
    }
}

impl<V> Default for Bounds<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> Clone for Bounds<V> {
    fn clone(&self) -> Self {
        Self {
            entries: self.entries,
            bytes: self.bytes,
            weigher: self.weigher.clone(),
        }
    }
}

impl<V> fmt::Debug for Bounds<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bounds")
            .field("entries", &self.entries)
            .field("bytes", &self.bytes)
            .finish_non_exhaustive()
    }
}
