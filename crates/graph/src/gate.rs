//! Turn-taking for backends that cannot do two things at once.

use std::convert::Infallible;
use std::sync::OnceLock;

use opdock_once::{Once, fork};

use crate::Failure;
use crate::release::Parts;

/// Lets one call through at a time. There is one for each backend name in the process, because two
/// registries may reach the same library.
pub(crate) struct Gate {
    name: String,
    /// A turn is a run that always fails, so that the next caller may try. Unlike a mutex, this
    /// reports re-entry, wait cycles and forks.
    turn: Once<Infallible, ()>,
    /// What was let go of from within the current turn, and is released at its end.
    deferred: fork::Mutex<Vec<Parts>>,
    next: OnceLock<Box<Gate>>,
}

impl Gate {
    pub(crate) fn named(name: &str) -> &'static Self {
        static FIRST: OnceLock<Box<Gate>> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            let gate = fork::get_or_store(link, || {
                Box::new(Self {
                    name: name.to_owned(),
                    turn: Once::new(),
                    deferred: fork::Mutex::default(),
                    next: OnceLock::new(),
                })
            });
            if gate.name == name {
                return gate;
            }
            link = &gate.next;
        }
    }

    /// Has the turn's owner drop `parts`. That owner is this thread, or is waiting for it.
    pub(crate) fn defer(&self, parts: Parts) {
        self.deferred.lock().push(parts);
    }

    fn take_deferred(&self) -> Option<Parts> {
        self.deferred.lock().pop()
    }

    /// Calls a backend's code, in turn if there is a gate, and catches its panic.
    #[inline]
    pub(crate) fn pass<T>(
        gate: Option<&Self>,
        call: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Some(gate) = gate else {
            return Failure::catch(call);
        };
        let mut call = Some(call);
        loop {
            let mut result = None;
            let Err(ended) = gate.turn.get_or_try_init(|| {
                result = call.take().map(Failure::catch);
                while let Some(parts) = gate.take_deferred() {
                    drop(parts);
                }
                Err(())
            }) else {
                continue;
            };
            match (result, ended) {
                (Some(result), _) => return result,
                (None, opdock_once::Error::Failed(())) => {}
                (None, opdock_once::Error::Forked) => {
                    return Err(Failure::from_once(opdock_once::Error::Forked));
                }
                (None, _) => return Err(Failure::from_once(opdock_once::Error::Reentered)),
            }
        }
    }
}
