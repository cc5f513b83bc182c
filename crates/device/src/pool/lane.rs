//! What the pool knows of one stream: how to wait for the work that is on it.
#![allow(unsafe_code, reason = "owns a raw stream")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use opdock_once::fork::Mutex;

use super::{Pool, handle};
use crate::Event;

/// A stream on which pooled memory has been used. It may outlive the stream.
pub(super) struct Lane {
    pub(super) stream: usize,
    pub(super) owner: Owner,
    /// The latest event, and the pool's time just before it was recorded.
    fence: Mutex<Option<(u64, Arc<Event>)>>,
    /// Whether memory is idle for want of a newer event, which the stream's next use then records.
    pub(super) is_awaited: AtomicBool,
}

/// Who destroys a stream, which decides when an event can be recorded on it.
pub(super) enum Owner {
    /// The default stream is always there.
    Context,
    Pool(Weak<OwnedStream>),
    /// A framework's stream is known to be live only while a call is using it.
    Foreign,
}

/// The time of a destroyed stream's last event, which follows all of its work.
const END: u64 = u64::MAX;

impl Lane {
    pub(super) fn new(stream: usize, owner: Owner) -> Arc<Self> {
        let (fence, is_awaited) = Default::default();
        Arc::new(Self {
            stream,
            owner,
            fence,
            is_awaited,
        })
    }

    /// Whether it stands for the live stream with this handle. A destroyed one's may be used again.
    pub(super) fn is(&self, stream: usize) -> bool {
        self.stream == stream && !self.is_destroyed()
    }

    pub(super) fn is_destroyed(&self) -> bool {
        matches!(&self.owner, Owner::Pool(owned) if owned.strong_count() == 0)
    }

    /// Whether there is, or can be, an event that follows the work queued by `time`.
    pub(super) fn can_fence(&self, time: u64) -> bool {
        let is_reachable = !matches!(self.owner, Owner::Foreign) && !self.is_destroyed();
        is_reachable
            || self
                .fence
                .lock()
                .as_ref()
                .is_some_and(|fence| fence.0 > time)
    }

    /// An event that follows the work queued by `time`.
    pub(super) fn fence_after(&self, time: u64) -> Option<Arc<Event>> {
        let fence = self.fence.lock();
        fence
            .as_ref()
            .filter(|fence| fence.0 > time)
            .map(|fence| fence.1.clone())
    }

    /// Keeps `event` unless a later one is there.
    pub(super) fn set_fence(&self, time: u64, event: Event) {
        self.is_awaited.store(false, SeqCst);
        let mut other = Some((time, Arc::new(event)));
        let mut fence = self.fence.lock();
        if fence.as_ref().is_none_or(|fence| fence.0 <= time) {
            std::mem::swap(&mut *fence, &mut other);
        }
        // The other event is destroyed afterwards, as that calls the driver.
        drop(fence);
    }
}

/// A stream that the pool's context made, and that is destroyed with the last reference to this.
pub(crate) struct OwnedStream {
    pool: Arc<Pool>,
    lane: Arc<Lane>,
}

impl OwnedStream {
    /// # Safety
    ///
    /// `stream` must be a non-null result of the context's `create_stream`, with no other owner.
    pub(crate) unsafe fn new(pool: &Arc<Pool>, stream: crate::Handle) -> Arc<Self> {
        let owned = Arc::new_cyclic(|this| Self {
            pool: pool.clone(),
            lane: Lane::new(stream.expose_provenance(), Owner::Pool(this.clone())),
        });
        pool.ledger.lock().add_lane(&owned.lane);
        owned
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        let Self { pool, lane } = self;
        // Any other reference is that of a block, which some other stream will want.
        if Arc::strong_count(lane) > 1 {
            // SAFETY: the stream is destroyed only below.
            unsafe { pool.try_fence(lane, END) };
        }
        pool.ledger.lock().remove_lane(lane);
        pool.open.release("destroy a stream", |context| {
            // SAFETY: this context made the stream, and this is its one owner.
            unsafe { context.destroy_stream(handle(lane.stream)) }
        });
    }
}
