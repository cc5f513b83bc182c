//! Collections that only grow, so that they need no lock: readers get plain references, and a
//! forked child cannot inherit one of them locked.

use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::race::OnceBox;

const CHUNK: usize = 8;

/// A sparse array whose items are each set once.
pub(crate) struct AppendOnly<T> {
    items: [OnceBox<T>; CHUNK],
    next: OnceBox<Self>,
}

impl<T> AppendOnly<T> {
    #[inline]
    pub(crate) fn get(&self, mut index: usize) -> Option<&T> {
        let mut chunk = self;
        while index >= CHUNK {
            chunk = chunk.next.get()?;
            index -= CHUNK;
        }
        chunk.items[index].get()
    }

    /// Racing callers may each run `make`; all get the same item.
    pub(crate) fn get_or_insert_with(&self, mut index: usize, make: impl FnOnce() -> T) -> &T {
        let mut chunk = self;
        while index >= CHUNK {
            chunk = chunk.next.get_or_init(Box::default);
            index -= CHUNK;
        }
        chunk.items[index].get_or_init(|| Box::new(make()))
    }

    /// Puts `item` in the first free place.
    pub(crate) fn push(&self, item: T) {
        let (mut chunk, mut item) = (self, Box::new(item));
        loop {
            for place in &chunk.items {
                match place.set(item) {
                    Ok(()) => return,
                    Err(refused) => item = refused,
                }
            }
            chunk = chunk.next.get_or_init(Box::default);
        }
    }

    /// Searches the items that were [pushed](Self::push), several times as fast as `iter` would.
    #[inline]
    pub(crate) fn find_map<'a, R>(&'a self, test: impl Fn(&'a T) -> Option<R>) -> Option<R> {
        let mut chunk = self;
        loop {
            for place in &chunk.items {
                if let Some(found) = test(place.get()?) {
                    return Some(found);
                }
            }
            chunk = chunk.next.get()?;
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(Some(self), |chunk| chunk.next.get())
            .flat_map(|chunk| chunk.items.iter().filter_map(OnceBox::get))
    }
}

impl<T> Default for AppendOnly<T> {
    fn default() -> Self {
        Self {
            items: [const { OnceBox::new() }; CHUNK],
            next: OnceBox::new(),
        }
    }
}

/// A value that can be replaced by a fresh one. The old ones live on, as they may be borrowed.
pub(crate) struct Renewable<T> {
    current: AtomicUsize,
    values: AppendOnly<T>,
}

impl<T: Default> Renewable<T> {
    pub(crate) fn current(&self) -> &T {
        let index = self.current.load(Ordering::SeqCst);
        self.values.get_or_insert_with(index, T::default)
    }

    pub(crate) fn renew(&self) {
        let index = self.current.load(Ordering::SeqCst);
        // If the current value has not been made yet, there is nothing to replace.
        if self.values.get(index).is_some() {
            self.current.fetch_max(index + 1, Ordering::SeqCst);
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }
}

impl<T> Default for Renewable<T> {
    fn default() -> Self {
        Self {
            current: AtomicUsize::new(0),
            values: AppendOnly::default(),
        }
    }
}
