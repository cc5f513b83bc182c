//! Reserving names, and then committing or abandoning them.

use std::sync::{Arc, LazyLock};

use opdock_once::{Reservations, Reserved};

/// A name and its owner.
type Item = (&'static str, &'static str);

/// Fails with the owner of the first rival.
fn reserve(names: &Reservations<Item>, items: &[Item]) -> Result<Reserved<Item>, &'static str> {
    let check = |_: &Item, rivals: &[Arc<Item>]| rivals.first().map_or(Ok(()), |it| Err(it.1));
    names.reserve(items.to_vec(), |item| item.0, check)
}

#[test]
fn a_refused_batch_frees_its_own_names_and_not_its_rivals() {
    let names = Reservations::default();
    let _first = reserve(&names, &[("b", "first")]).unwrap();
    let second = reserve(&names, &[("a", "second"), ("b", "second")]);
    assert_eq!(second.unwrap_err(), "first");
    assert!(reserve(&names, &[("a", "third")]).is_ok());
    assert_eq!(reserve(&names, &[("b", "third")]).unwrap_err(), "first");
}

#[test]
fn an_earlier_item_of_the_same_batch_is_a_rival() {
    let twins = reserve(&Reservations::default(), &[("a", "one"), ("a", "two")]);
    assert_eq!(twins.unwrap_err(), "one");
}

#[test]
fn a_commit_publishes_the_items_in_order_and_frees_their_names() {
    let (names, items) = (Reservations::default(), [("b", "x"), ("a", "x")]);
    let reserved = reserve(&names, &items).unwrap();
    let published: Vec<_> = reserved.commit(|items| items.iter().map(|item| **item).collect());
    assert_eq!(published, items);
    assert!(reserve(&names, &items).is_ok());
}

#[test]
fn items_are_dropped_with_no_lock_held() {
    static NAMES: LazyLock<Reservations<Reserving>> = LazyLock::new(Reservations::default);
    struct Reserving;
    impl Drop for Reserving {
        fn drop(&mut self) {
            drop(reserve(Vec::new(), Ok(())));
        }
    }
    fn reserve(items: Vec<Reserving>, verdict: Result<(), ()>) -> Option<Reserved<Reserving>> {
        NAMES.reserve(items, |_| "a", |_, _| verdict).ok()
    }

    assert!(reserve(vec![Reserving], Err(())).is_none());
    drop(reserve(vec![Reserving], Ok(())).unwrap());
    reserve(vec![Reserving], Ok(())).unwrap().commit(|_| ());
}
