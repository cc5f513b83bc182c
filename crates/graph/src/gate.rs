//! Turn-taking for backends that cannot do two things at once.

use opdock_once::{Lock, fork};

use crate::Failure;
use crate::release::Parts;

/// Lets one call through at a time. There is one for each backend name in the process, because two
/// registries may reach the same library.
pub(crate) struct Gate {
    name: String,
    turn: Lock,
    /// Graphs that were dropped from within the current turn, and are released at its end.
    deferred: fork::Mutex<Vec<Parts>>,
}

impl Gate {
    pub(crate) fn named(name: &str) -> &'static Self {
        static GATES: fork::Mutex<Vec<&Gate>> = fork::Mutex::new(Vec::new());
        let mut gates = GATES.lock();
        if let Some(gate) = gates.iter().find(|gate| gate.name == name) {
            return gate;
        }
        let gate = Box::leak(Box::new(Self {
            name: name.to_owned(),
            turn: Lock::default(),
            deferred: fork::Mutex::default(),
        }));
        gates.push(gate);
        gate
    }

    /// Leaves `parts` to be dropped by the thread whose turn it is. That must be this thread, or
    /// one that is waiting for it.
    pub(crate) fn defer(&self, parts: Parts) {
        self.deferred.lock().push(parts);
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
        let _turn = gate.turn.lock().map_err(Failure::from_once)?;
        let result = Failure::catch(call);
        // Releasing one may defer another, so the list is unlocked before each is dropped.
        std::iter::from_fn(|| gate.deferred.lock().pop()).for_each(drop);
        result
    }
}
