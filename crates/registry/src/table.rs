//! A map from names to values that readers search without writing to shared memory.
//!
//! It only grows. Replaced values and outgrown bucket arrays stay until the map is dropped, so a
//! reader needs no guard. Each value has the version of the `publish` that added it, and readers
//! ignore versions that are not complete, so they see all of a `publish` or none.
#![allow(
    unsafe_code,
    reason = "readers follow pointers to nodes that the map keeps"
)]

use std::hash::{BuildHasher, Hasher};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use opdock_once::fork::Mutex;

use crate::newer_std::cold_path;

pub(crate) struct Table<V> {
    hasher: foldhash::fast::RandomState,
    version: AtomicU64,
    buckets: AtomicPtr<Buckets<V>>,
    kept: Mutex<Kept<V>>,
    /// Readers get `&V` without the mutex, so `Sync` must require `V: Sync`.
    shared: std::marker::PhantomData<Arc<V>>,
}

/// Owns everything that the atomic pointers point at. Nothing is ever removed from it.
struct Kept<V> {
    nodes: Vec<Arc<Node<V>>>,
    arrays: Vec<Arc<Buckets<V>>>,
    names: usize,
}

/// Open addressing. The length is a power of two, and at least half of the slots are null.
struct Buckets<V>(Box<[AtomicPtr<Node<V>>]>);

struct Node<V> {
    hash: u64,
    version: u64,
    name: Box<str>,
    value: V,
    /// The node that this one replaced, or null.
    older: AtomicPtr<Node<V>>,
}

impl<V> Table<V> {
    pub(crate) fn new() -> Self {
        let buckets = Buckets::new(16);
        Self {
            hasher: Default::default(),
            version: AtomicU64::new(0),
            buckets: AtomicPtr::new(Arc::as_ptr(&buckets).cast_mut()),
            kept: Mutex::new(Kept {
                nodes: Vec::new(),
                arrays: vec![buckets],
                names: 0,
            }),
            shared: std::marker::PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, name: &str) -> Option<&V> {
        // The version first: the buckets are then at least as new.
        let version = self.version.load(Acquire);
        let (_, node) = self.probe(self.buckets(), self.hash(name), name);
        self.visible(node, version)
    }

    /// The values at one moment, in no order.
    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        let version = self.version.load(Acquire);
        self.buckets()
            .0
            .iter()
            .filter_map(move |slot| self.visible(self.node(slot), version))
    }

    /// Adds or replaces values, which become visible together.
    pub(crate) fn publish(&self, values: Vec<(Box<str>, V)>) {
        let mut kept = self.kept.lock();
        let version = self.version.load(Relaxed) + 1;
        let needed = (kept.names + values.len()) * 2;
        if needed > self.buckets().0.len() {
            let larger = Buckets::new(needed.next_power_of_two());
            for node in self.buckets().0.iter().filter_map(|slot| self.node(slot)) {
                let (slot, _) = self.probe(&larger, node.hash, &node.name);
                slot.store(ptr::from_ref(node).cast_mut(), Relaxed);
            }
            kept.arrays.push(Arc::clone(&larger));
            self.buckets.store(Arc::as_ptr(&larger).cast_mut(), Release);
        }
        for (name, value) in values {
            let hash = self.hash(&name);
            let (slot, older) = self.probe(self.buckets(), hash, &name);
            kept.names += usize::from(older.is_none());
            let older = AtomicPtr::new(slot.load(Relaxed));
            let node = Arc::new(Node {
                hash,
                version,
                name,
                value,
                older,
            });
            kept.nodes.push(Arc::clone(&node));
            slot.store(Arc::as_ptr(&node).cast_mut(), Release);
        }
        self.version.store(version, Release);
    }

    /// Without the terminator that `str` adds, which costs a second multiplication.
    #[inline(always)]
    fn hash(&self, name: &str) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name.as_bytes());
        hasher.finish()
    }

    /// The slot that holds `name`, or the empty one where it would go.
    #[inline(always)]
    fn probe<'a>(
        &'a self,
        buckets: &'a Buckets<V>,
        hash: u64,
        name: &str,
    ) -> (&'a AtomicPtr<Node<V>>, Option<&'a Node<V>>) {
        let (slots, mut index) = (&*buckets.0, hash as usize);
        loop {
            let slot = &slots[index & (slots.len() - 1)];
            match self.node(slot) {
                Some(node) if node.hash != hash || !same_text(&node.name, name) => {
                    cold_path();
                    index = index.wrapping_add(1);
                }
                node => return (slot, node),
            }
        }
    }

    #[inline]
    fn visible<'a>(&'a self, mut node: Option<&'a Node<V>>, version: u64) -> Option<&'a V> {
        while node?.version > version {
            cold_path();
            node = self.node(&node?.older);
        }
        Some(&node?.value)
    }

    #[inline]
    fn buckets(&self) -> &Buckets<V> {
        // SAFETY: only arrays in `kept` are stored, with `Release`, and they live as long as `self`.
        unsafe { &*self.buckets.load(Acquire) }
    }

    #[inline]
    fn node(&self, slot: &AtomicPtr<Node<V>>) -> Option<&Node<V>> {
        // SAFETY: every slot is this table's, and holds null or a node in `kept`, which was complete
        // before a `Release` store made it reachable and lives as long as `self`.
        unsafe { slot.load(Acquire).as_ref() }
    }
}

/// `==` calls `memcmp`, which costs more than the few words of a name.
#[inline(always)]
fn same_text(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    if a.len() != b.len() || a.len() < 8 {
        cold_path();
        return a == b;
    }
    let same_word = |at: usize| a[at..].first_chunk::<8>() == b[at..].first_chunk::<8>();
    let last = a.len() - 8;
    let mut at = 8;
    while at < last {
        if !same_word(at) {
            return false;
        }
        at += 8;
    }
    same_word(0) && same_word(last)
}

impl<V> Buckets<V> {
    fn new(len: usize) -> Arc<Self> {
        Arc::new(Self((0..len).map(|_| AtomicPtr::default()).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::same_text;

    // Only names with equal hashes are compared, so no lookup would notice a mistake.
    #[test]
    fn texts_are_the_same_only_when_every_byte_is() {
        for len in 0..40 {
            let text = "a".repeat(len);
            assert!(same_text(&text, &text.clone()));
            assert!(!same_text(&text, &"a".repeat(len + 1)));
            for at in 0..len {
                let mut other = text.clone();
                other.replace_range(at..=at, "b");
                assert!(!same_text(&text, &other), "{other}");
            }
        }
    }
}
