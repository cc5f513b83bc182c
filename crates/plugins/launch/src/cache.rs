//! A small map that only grows, and that is read without a lock.

use std::borrow::Borrow;
use std::convert::Infallible;

use opdock_plugin::once::{self, Once};
use opdock_plugin::{Error, Result};

pub(crate) struct Cache<K, V>(Once<Box<Node<K, V>>, Infallible>);

struct Node<K, V> {
    key: K,
    value: Once<V, Error>,
    next: Cache<K, V>,
}

impl<K, V> Cache<K, V> {
    pub const fn new() -> Self {
        Self(Once::new())
    }

    /// The value for `key`. One caller makes it while others wait, and a failure is not kept.
    #[inline]
    pub fn get<Q>(&self, key: &Q, make: impl FnOnce() -> Result<V>) -> Result<&V>
    where
        K: Borrow<Q>,
        Q: PartialEq + ToOwned<Owned = K> + ?Sized,
    {
        let new = || {
            Ok(Box::new(Node {
                key: key.to_owned(),
                value: Once::new(),
                next: Self::new(),
            }))
        };
        let mut node = self.0.get_or_try_init(new)?;
        while node.key.borrow() != key {
            node = node.next.0.get_or_try_init(new)?;
        }
        node.value.get_or_try_init(make).map_err(flatten)
    }
}

/// Keeps the status of a failure.
pub(crate) fn flatten(error: once::Error<Error>) -> Error {
    match error {
        once::Error::Failed(error) => error,
        other => other.to_string().into(),
    }
}
