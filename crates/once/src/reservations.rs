use std::collections::HashMap;
use std::sync::Arc;

use crate::fork::Mutex;

type ByName<T> = Mutex<HashMap<String, Vec<Arc<T>>>>;

/// The items that are about to enter a registry, by name.
///
/// Registration has two steps, so that it can be all or nothing across several registries:
/// [`reserve`](Self::reserve) may fail, and [`Reserved::commit`] cannot. No lock is held between
/// them. The registry stores its items as it likes, but must add them only in a commit.
///
/// The closures of both steps run under a [`fork::Mutex`](Mutex), so they must not wait or run
/// foreign code.
#[derive(Debug)]
pub struct Reservations<T>(Arc<ByName<T>>);

/// A batch whose names are reserved. Dropping it frees them and registers nothing.
#[derive(Debug)]
#[must_use = "nothing is registered until `commit`"]
pub struct Reserved<T> {
    reserved: Arc<ByName<T>>,
    name: fn(&T) -> &str,
    items: Vec<Arc<T>>,
}

impl<T> Reservations<T> {
    /// Reserves all of `items`, or none.
    ///
    /// # Errors
    ///
    /// The first from `check`, which is asked whether each item may enter the registry. With the
    /// item it gets its rivals: those of the same `name` in other batches, or earlier in this one.
    pub fn reserve<E>(
        &self,
        items: impl IntoIterator<Item: Into<Arc<T>>>,
        name: fn(&T) -> &str,
        check: impl Fn(&T, &[Arc<T>]) -> Result<(), E>,
    ) -> Result<Reserved<T>, E> {
        // Made before the guard, so that a refusal unlocks first and then frees the names.
        let batch = Reserved {
            reserved: Arc::clone(&self.0),
            name,
            items: items.into_iter().map(Into::into).collect(),
        };
        let mut reserved = self.0.lock();
        for item in &batch.items {
            let rivals = reserved.entry(name(item).to_owned()).or_default();
            check(item, rivals)?;
            rivals.push(Arc::clone(item));
        }
        Ok(batch)
    }
}

impl<T> Reserved<T> {
    /// Has `publish` add the items to the registry, and frees their names in the same step.
    /// `publish` should return the items that they replace, to be dropped with no lock held.
    pub fn commit<R>(mut self, publish: impl FnOnce(&[Arc<T>]) -> R) -> R {
        self.end(publish)
    }

    fn end<R>(&mut self, publish: impl FnOnce(&[Arc<T>]) -> R) -> R {
        let items = std::mem::take(&mut self.items);
        let mut reserved = self.reserved.lock();
        let replaced = publish(&items);
        for item in &items {
            if let Some((name, mut rivals)) = reserved.remove_entry((self.name)(item)) {
                rivals.retain(|rival| !Arc::ptr_eq(rival, item));
                reserved.extend((!rivals.is_empty()).then_some((name, rivals)));
            }
        }
        replaced
    }
}

impl<T> Drop for Reserved<T> {
    fn drop(&mut self) {
        self.end(|_| ());
    }
}

impl<T> Default for Reservations<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}
