//! A device's memory, kept when it is freed and used again in the order of its streams.
//!
//! Each block remembers the streams that work on it was queued on. A free calls no driver, and so is
//! safe while a graph is being captured. The next allocation for the same stream needs no wait, and
//! one for another stream makes that stream wait for events.
#![allow(unsafe_code, reason = "owns raw allocations, and orders raw streams")]

mod lane;
mod ledger;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

pub(crate) use lane::OwnedStream;
use lane::{Lane, Owner};
use ledger::{Block, Ledger};
use opdock_once::fork::Mutex;
use opdock_tensor::{DeviceId, DeviceKind};

use crate::lazy::Open;
use crate::{Context, DriverError, Error, Event, Handle};

/// What a device's pool holds and has done. Sizes are in bytes, as rounded up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// The memory of live tensors and buffers.
    pub in_use: u64,
    /// The most that has been in use at once.
    pub peak_in_use: u64,
    /// The memory that is kept for later allocations.
    pub idle: u64,
    /// The most that it may hold, in use and idle together.
    pub limit: Option<u64>,
    /// How many allocations the driver has served.
    pub driver_allocations: u64,
    /// How many allocations idle memory has served.
    pub reuses: u64,
}

/// How many bytes may be idle beyond twice the most that has been in use.
const IDLE_SLACK: u64 = 16 << 20;

/// Those that keep memory. A tensor of one `Devices` may be used on a stream of another.
static POOLS: Mutex<Vec<(DeviceId, Weak<Pool>)>> = Mutex::new(Vec::new());

/// An open device with its memory. Buffers and streams keep it alive.
pub(crate) struct Pool {
    ledger: Mutex<Ledger>,
    /// Counts frees, to tell whether an event was recorded after one.
    clock: AtomicU64,
    /// If not, it only counts, and each free goes to the driver.
    keeps_memory: bool,
    pub(crate) open: Arc<Open>,
}

fn handle(address: usize) -> Handle {
    std::ptr::with_exposed_provenance_mut(address)
}

/// One of four sizes between each power of two and the next, so that similar tensors share blocks.
fn round_up(len: usize) -> usize {
    let step = (1 << len.ilog2().saturating_sub(2)).max(512);
    len.checked_next_multiple_of(step).unwrap_or(len)
}

impl Pool {
    pub(crate) fn new(open: Open, keeps_memory: bool) -> Arc<Self> {
        let (ledger, clock) = Default::default();
        let pool = Arc::new(Self {
            ledger,
            clock,
            keeps_memory,
            open: Arc::new(open),
        });
        if keeps_memory {
            let mut pools = POOLS.lock();
            pools.retain(|(_, pool)| pool.strong_count() > 0);
            pools.push((pool.open.id, Arc::downgrade(&pool)));
        }
        pool
    }

    /// At least `len` bytes, which is not 0, for work on `stream` or else on any stream.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    pub(crate) unsafe fn allocate(
        &self,
        len: usize,
        stream: Option<Handle>,
    ) -> Result<Handle, Error> {
        if let Some(stream) = stream {
            // A replay would use the memory long after it was freed.
            // SAFETY: the caller's promise.
            unsafe { self.refuse_capture(stream, "allocate memory") }?;
        }
        let home = stream.map(Handle::expose_provenance);
        let size = if self.keeps_memory {
            round_up(len)
        } else {
            len
        };
        // SAFETY: the caller's promise.
        let reused = unsafe { self.reuse(len, size, home) }?;
        let is_reused = reused.is_some();
        let block = reused.map_or_else(|| self.allocate_anew(len, size), Ok)?;
        let memory = handle(block.memory);

        let mut ledger = self.ledger.lock();
        let stats = &mut ledger.stats;
        stats.peak_in_use = stats.peak_in_use.max(stats.in_use);
        stats.reuses += u64::from(is_reused);
        stats.driver_allocations += u64::from(!is_reused);
        if self.keeps_memory {
            ledger.make_live(Block { home, ..block });
        }
        drop(ledger);
        if let Some(stream) = stream {
            // SAFETY: the caller's promise.
            unsafe { self.note_uses(&[memory], stream) };
        }
        Ok(memory)
    }

    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn reuse(
        &self,
        len: usize,
        size: usize,
        stream: Option<usize>,
    ) -> Result<Option<Block>, Error> {
        let Some(mut block) = self.ledger.lock().take(len, size, stream) else {
            return Ok(None);
        };
        // SAFETY: the caller's promise.
        match unsafe { self.wait_for(&block, stream) } {
            Ok(true) => {
                block
                    .lanes
                    .retain(|lane| stream.is_some_and(|stream| lane.is(stream)));
                block.is_untracked = false;
                Ok(Some(block))
            }
            outcome => {
                self.ledger.lock().make_idle(block);
                outcome.map(|_| None)
            }
        }
    }

    /// Makes `stream`, or else this thread, wait for other streams' work on `block`, if it can.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn wait_for(&self, block: &Block, stream: Option<usize>) -> Result<bool, Error> {
        if block.is_untracked {
            return self.synchronize().map(|()| true);
        }
        for lane in block.others(stream) {
            let owned = match &lane.owner {
                Owner::Pool(owned) => owned.upgrade(),
                _ => None,
            };
            let is_live = owned.is_some() || matches!(lane.owner, Owner::Context);
            if is_live && lane.fence_after(block.freed_at).is_none() {
                // SAFETY: it is the default stream, or `owned` keeps it.
                unsafe { self.fence(lane, self.clock.load(SeqCst)) }?;
            }
            match (lane.fence_after(block.freed_at), stream) {
                (None, _) => return Ok(false),
                (Some(event), None) => event.synchronize()?,
                (Some(event), Some(stream)) => {
                    // SAFETY: the caller's promise.
                    unsafe { event.hold_back(&self.open, handle(stream)) }?
                }
            }
        }
        Ok(true)
    }

    /// Asks the driver. Short of memory, it gives back what is idle and asks for no more than `len`.
    fn allocate_anew(&self, len: usize, size: usize) -> Result<Block, Error> {
        let attempt = |size| {
            if !self.ledger.lock().reserve(size) {
                return Ok(None);
            }
            let allocated = self
                .open
                .call("allocate memory", |context| context.allocate(size));
            let memory =
                allocated.inspect_err(|_| self.ledger.lock().stats.in_use -= size as u64)?;
            Ok(Some(Block::new(memory.expose_provenance(), size)))
        };
        let is_full = |error: &Error| {
            matches!(
                error,
                Error::Driver {
                    cause: DriverError::OutOfMemory,
                    ..
                }
            )
        };
        // Sizes that keep changing, or streams that never come back, leave memory that nothing reuses.
        let PoolStats {
            idle, peak_in_use, ..
        } = self.stats();
        if idle > peak_in_use.saturating_mul(2).saturating_add(IDLE_SLACK) {
            self.release()?;
        }
        let mut outcome = attempt(size);
        if self.keeps_memory && outcome.as_ref().map_or_else(is_full, Option::is_none) {
            self.release()?;
            // The device is full, and not just this pool, so other runtimes' idle memory goes too.
            for pool in Self::all_of(self.open.id)
                .iter()
                .filter(|_| outcome.is_err())
            {
                if let Err(error) = pool.release() {
                    tracing::debug!("{error}");
                }
            }
            outcome = attempt(len);
        }
        let (device, requested) = (self.open.id, len);
        match outcome {
            Ok(Some(block)) => Ok(block),
            Err(error) if !is_full(&error) => Err(error),
            outcome => {
                if outcome.is_ok()
                    && let PoolStats {
                        in_use,
                        limit: Some(limit),
                        ..
                    } = self.stats()
                {
                    return Err(Error::OverLimit {
                        device,
                        requested,
                        in_use,
                        limit,
                    });
                }
                let usage = self
                    .open
                    .call("measure memory", |context| context.memory_usage());
                Err(Error::OutOfMemory {
                    device,
                    requested,
                    usage: usage.unwrap_or_default(),
                })
            }
        }
    }

    /// # Safety
    ///
    /// `memory` must come from [`Self::allocate`] with this `len`, and must not be used again.
    pub(crate) unsafe fn free(&self, memory: Handle, len: usize) {
        if self.keeps_memory {
            let time = self.clock.fetch_add(1, SeqCst);
            let unkept = self
                .ledger
                .lock()
                .free(memory.addr(), time, self.waits_for_all());
            if let Some(block) = unkept {
                // SAFETY: the context allocated it with this size, and the caller gives it up.
                self.open.release("free memory", |context| unsafe {
                    context.free(memory, block.size)
                });
            }
            return;
        }
        // SAFETY: the caller's promise, and without rounding `len` is the driver's size.
        self.open.release("free memory", |context| unsafe {
            context.free(memory, len)
        });
        self.ledger.lock().stats.in_use -= len as u64;
    }

    /// Gives the idle memory back to the driver. It carries on after a failure, and returns the first.
    pub(crate) fn release(&self) -> Result<(), Error> {
        let idle = self.ledger.lock().take_idle();
        let freed = idle.iter().map(|block| {
            // SAFETY: the context allocated it with this size, and nothing else has an idle block.
            self.open.call("free memory", |context| unsafe {
                context.free(handle(block.memory), block.size)
            })
        });
        freed.fold(Ok(()), Result::and)
    }

    /// Waits for the whole device, after which any stream may have the memory that was idle.
    pub(crate) fn synchronize(&self) -> Result<(), Error> {
        let time = self.clock.load(SeqCst);
        self.open.synchronize()?;
        let _dropped_unlocked = self.ledger.lock().finish(time, self.waits_for_all());
        Ok(())
    }

    /// Notes that work on each of `memory` that is pooled may be queued on `stream` until it is freed.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    pub(crate) unsafe fn note_uses(&self, memory: &[Handle], stream: Handle) {
        let note = |pool: &Self| {
            let address = |stream| pool.open.or_default(stream).expose_provenance();
            let (stream, default) = (address(stream), address(handle(0)));
            let (mut ledger, mut has_all, mut awaited) = (pool.ledger.lock(), true, None);
            for memory in memory.iter().filter(|memory| !memory.is_null()) {
                let noted = ledger.note_use(memory.addr(), stream, default);
                // Another pool's handle, which is no address, may seem to lie inside a block of ours.
                has_all &= noted.is_some_and(|(_, offset)| offset == 0);
                if let Some((lane, _)) = noted.filter(|(lane, _)| lane.is_awaited.load(SeqCst)) {
                    awaited.get_or_insert_with(|| lane.clone());
                }
            }
            drop(ledger);
            if let Some(lane) = awaited {
                // SAFETY: it is the lane of `stream`, for which the caller vouches.
                unsafe { pool.try_fence(&lane, pool.clock.load(SeqCst)) };
            }
            has_all
        };
        if self.keeps_memory && note(self) {
            return;
        }
        for pool in Self::all_of(self.open.id) {
            if !std::ptr::eq(&*pool, self) {
                note(&pool);
            }
        }
    }

    /// Every pool of the process that keeps memory of this device.
    pub(crate) fn all_of(device: DeviceId) -> Vec<Arc<Self>> {
        let pools = POOLS.lock();
        let ours = pools.iter().filter(|(id, _)| *id == device);
        ours.filter_map(|(_, pool)| pool.upgrade()).collect()
    }

    /// Whether a wait for the device covers a framework's streams. OpenCL cannot list its queues.
    fn waits_for_all(&self) -> bool {
        self.open.id.kind() != DeviceKind::OPENCL
    }

    /// Notes that work on `memory` may be queued anywhere.
    pub(crate) fn lose_track(&self, memory: Handle) {
        self.ledger.lock().lose_track(memory.addr());
    }

    /// # Safety
    ///
    /// `stream` must be live.
    pub(crate) unsafe fn refuse_capture(
        &self,
        stream: Handle,
        action: &'static str,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let ask = |context: &dyn Context| unsafe { context.is_capturing(stream) };
        match self.open.call(action, ask)? {
            true => Err(Error::Capturing {
                device: self.open.id,
                action,
            }),
            false => Ok(()),
        }
    }

    /// Records an event on the lane's stream, unless a graph would capture it.
    ///
    /// # Safety
    ///
    /// The stream must be live, and `time` no later than now unless it will get no more work.
    unsafe fn fence(&self, lane: &Lane, time: u64) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.refuse_capture(handle(lane.stream), "record an event") {
                Ok(()) => lane.set_fence(time, Event::record(&self.open, handle(lane.stream))?),
                Err(Error::Capturing { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A failure only leaves memory idle for longer.
    ///
    /// # Safety
    ///
    /// As for [`Self::fence`].
    unsafe fn try_fence(&self, lane: &Lane, time: u64) {
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.fence(lane, time) } {
            tracing::debug!("{error}");
        }
    }

    pub(crate) fn stats(&self) -> PoolStats {
        self.ledger.lock().stats
    }

    pub(crate) fn set_limit(&self, limit: Option<u64>) -> Result<(), Error> {
        self.ledger.lock().stats.limit = limit;
        match self.stats() {
            PoolStats { in_use, idle, .. } if limit.is_some_and(|limit| in_use + idle > limit) => {
                self.release()
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.open.is_inherited()
            && let Err(error) = self.release()
        {
            tracing::warn!("{error}");
        }
    }
}
