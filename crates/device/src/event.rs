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
    /// `stream` must be a live stream of this device.
    pub(crate) unsafe fn record(open: &Arc<Open>, stream: Handle) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        let raw = open.call("record an event", |context| unsafe {
            context.record_event(stream)
        })?;
        Ok(Self {
            open: open.clone(),
            raw,
        })
    }

    /// Makes a stream of `open` wait for it. For another context's, the calling thread waits.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    pub(crate) unsafe fn hold_back(&self, open: &Arc<Open>, stream: Handle) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.open, open) || self.raw.is_null() {
            return self.synchronize();
        }
        // SAFETY: the caller vouches for the stream, and this context made the event.
        open.call("wait for an event", |context| unsafe {
            context.wait_event(stream, self.raw)
        })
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
