#![allow(unsafe_code, reason = "owns a raw event")]

use std::sync::Arc;

use crate::lazy::Open;
use crate::{Error, Handle};

/// A point in a stream's queue, made by [`Stream::record`](crate::Stream::record).
pub struct Event {
    open: Arc<Open>,
    /// Null if the work had already finished when the event was recorded.
    raw: Handle,
}

// SAFETY: the handle is only passed to its `Context`, which is `Send` and `Sync`.
unsafe impl Send for Event {}
// SAFETY: a `Context` is `Sync`, so it accepts one event from several threads at once.
unsafe impl Sync for Event {}

impl Event {
    /// # Safety
    ///
    /// `raw` must come from this context's `record_event`, and must have no other owner.
    pub(crate) unsafe fn own(open: &Arc<Open>, raw: Handle) -> Self {
        Self {
            open: open.clone(),
            raw,
        }
    }

    /// The handle, unless it is null or belongs to another context than `open`.
    pub(crate) fn pending_in(&self, open: &Arc<Open>) -> Option<Handle> {
        (Arc::ptr_eq(&self.open, open) && !self.raw.is_null()).then_some(self.raw)
    }

    /// Whether the work before it has finished.
    pub fn is_done(&self) -> Result<bool, Error> {
        self.open.call("query an event", |context| {
            if self.raw.is_null() {
                return Ok(true);
            }
            // SAFETY: this context made the event, which lives as long as `self`.
            unsafe { context.query_event(self.raw) }
        })
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.open.call("wait for an event", |context| {
            if self.raw.is_null() {
                return Ok(());
            }
            // SAFETY: this context made the event, which lives as long as `self`.
            unsafe { context.synchronize_event(self.raw) }
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            self.open.release("destroy an event", |context| {
                // SAFETY: this context made the event, and this is its one owner.
                unsafe { context.destroy_event(self.raw) }
            });
        }
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Event")
            .field("device", &self.open.id)
            .field("raw", &self.raw)
            .finish()
    }
}
