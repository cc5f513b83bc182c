#![allow(unsafe_code, reason = "passes checked handles to a context")]

use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, StreamRef, Tensor, TensorRef, Writable};

use crate::lazy::Open;
use crate::pool::{OwnedStream, Pool};
use crate::{Buffer, Error, Event, Handle, Place};

/// The most host memory that a copy between two devices takes.
const STAGING_BYTES: usize = 16 << 20;

/// A queue of work on one device.
///
/// Work on one stream runs in order. Work on different streams does not, unless one of them
/// [waits for](Self::wait_for) an [`Event`] of the other. A copy to or from the host has finished
/// with the host's memory when it returns, unless that memory is [`Pinned`](crate::Pinned).
pub struct Stream {
    pool: Arc<Pool>,
    pub(crate) raw: Handle,
    _owned: Option<Arc<OwnedStream>>,
}

// SAFETY: the handle is only passed to its `Context`, which is `Send` and `Sync`.
unsafe impl Send for Stream {}
// SAFETY: a `Context` is `Sync`, so it accepts one stream from several threads at once.
unsafe impl Sync for Stream {}

impl Stream {
    pub(crate) fn create(pool: &Arc<Pool>) -> Result<Self, Error> {
        let raw = pool
            .open
            .call("create a stream", |context| context.create_stream())?;
        Ok(Self {
            pool: pool.clone(),
            raw: pool.open.or_default(raw),
            // SAFETY: this context has just made the stream.
            _owned: (!raw.is_null()).then(|| unsafe { OwnedStream::new(pool, raw) }),
        })
    }

    pub(crate) fn null(pool: &Arc<Pool>) -> Self {
        // SAFETY: the null stream is the default one, which lives as long as the context.
        unsafe { Self::borrow(pool, std::ptr::null_mut()) }
    }

    /// # Safety
    ///
    /// `raw` must meet the conditions of [`Device::borrow_stream`](crate::Device::borrow_stream).
    pub(crate) unsafe fn borrow(pool: &Arc<Pool>, raw: Handle) -> Self {
        Self {
            pool: pool.clone(),
            raw: pool.open.or_default(raw),
            _owned: None,
        }
    }

    /// The device whose work it queues.
    pub fn device(&self) -> DeviceId {
        self.pool.open.id
    }

    /// The stream in the form that a call to an op takes.
    pub fn as_stream_ref(&self) -> StreamRef<'_> {
        // SAFETY: the stream lives as long as `self`, which any thread may use.
        unsafe { StreamRef::from_raw(self.pool.open.id, self.raw) }
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.pool.open.call("wait for a stream", |context| {
            // SAFETY: the stream lives as long as `self`.
            unsafe { context.synchronize_stream(self.raw) }
        })
    }

    /// An event that happens when the work queued so far has finished.
    pub fn record(&self) -> Result<Event, Error> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { Event::record(&self.pool.open, self.raw) }
    }

    /// Holds back the work queued from now on until `event` has happened. For an event of another
    /// device, the calling thread does the waiting.
    pub fn wait_for(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { event.hold_back(&self.pool.open, self.raw) }
    }

    /// Says that the caller queues work of its own on this stream that uses `tensor`. Dropping the
    /// tensor then keeps its memory from other streams until that work has ended.
    ///
    /// Ops and this crate's copies need no such call.
    pub fn track(&self, tensor: &TensorRef) -> Result<(), Error> {
        self.expect(tensor.device())?;
        self.note_use(tensor.raw_parts().data);
        Ok(())
    }

    /// Copies `from` into a buffer, starting `offset` bytes in.
    pub fn write(&self, to: &mut Buffer, offset: usize, from: &[u8]) -> Result<(), Error> {
        self.expect(to.device())?;
        let to = to.place(offset, from.len())?;
        // SAFETY: the buffer is borrowed, is on this device, and has room.
        unsafe { self.write_raw(to, from) }
    }

    /// Fills `to` from a buffer, starting `offset` bytes in, after the work queued so far.
    pub fn read(&self, to: &mut [u8], from: &Buffer, offset: usize) -> Result<(), Error> {
        self.expect(from.device())?;
        let from = from.place(offset, to.len())?;
        // SAFETY: the buffer is borrowed, is on this device, and has enough bytes.
        unsafe { self.read_raw(to, from) }
    }

    /// Copies `size` bytes into a buffer on this stream's device, from a buffer on any device.
    ///
    /// Within a device the copy is queued. From another, it waits for all of that device's work
    /// and passes through the host.
    pub fn copy(
        &self,
        to: &mut Buffer,
        to_offset: usize,
        from: &Buffer,
        from_offset: usize,
        size: usize,
    ) -> Result<(), Error> {
        self.expect(to.device())?;
        let (target, source) = (to.place(to_offset, size)?, from.place(from_offset, size)?);
        if from.device() == self.device() {
            // SAFETY: both ranges are on this device and in bounds, and `&mut` rules out overlap.
            return unsafe { self.copy_raw(target, source, size) };
        }
        let other = Self::null(from.pool());
        other.pool.synchronize()?;
        let mut staging = vec![0; size.min(STAGING_BYTES)];
        for done in (0..size).step_by(STAGING_BYTES) {
            let part = &mut staging[..STAGING_BYTES.min(size - done)];
            other.read(part, from, from_offset + done)?;
            self.write(to, to_offset + done, part)?;
        }
        Ok(())
    }

    /// A copy on this stream's device of a tensor that is on the CPU or on the same device.
    pub fn upload(&self, from: &TensorRef) -> Result<Tensor, Error> {
        let mut copy = Buffer::allocate_tensor(
            &self.pool,
            from.dtype(),
            from.shape(),
            Some(self.as_stream_ref()),
        )?;
        self.assign(&mut copy, from)?;
        Ok(copy)
    }

    /// Overwrites a contiguous tensor on this stream's device with one of the same type and shape,
    /// which is on the CPU or on the same device.
    pub fn assign(&self, to: &mut impl Writable, from: &TensorRef) -> Result<(), Error> {
        check_assignable(to, from)?;
        let target = self.place_of(to)?;
        if from.device() != DeviceId::CPU {
            let source = self.place_of(from)?;
            // SAFETY: both tensors are on this device and of one size, and `&mut` rules out overlap.
            return unsafe { self.copy_raw(target, source, from.byte_len()) };
        }
        if !from.is_contiguous() {
            let packed = from.to_contiguous()?;
            return self.assign(to, &packed);
        }
        if from.dtype() == DType::Bool {
            // `to` may borrow a `[bool]`, which must never hold another byte than 0 or 1.
            from.as_slice::<bool>()?;
        }
        // SAFETY: `to` is borrowed exclusively, is on this device, and is as large as `from`.
        unsafe { self.write_raw(target, from.as_bytes()?) }
    }

    /// A copy on the CPU of a tensor on this stream's device, after the work queued so far.
    pub fn download(&self, from: &TensorRef) -> Result<Tensor, Error> {
        if from.device() == DeviceId::CPU {
            return Ok(from.to_contiguous()?);
        }
        let source = self.place_of(from)?;
        let mut copy = Tensor::zeros(from.dtype(), from.shape())?;
        // SAFETY: `from` is borrowed, contiguous and on this device, with as many bytes as `copy`.
        unsafe { self.read_raw(copy.as_bytes_mut()?, source) }?;
        Ok(copy)
    }

    pub(crate) fn note_use(&self, memory: Handle) {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.pool.note_uses(&[memory], self.raw) };
    }

    pub(crate) fn expect(&self, found: DeviceId) -> Result<(), Error> {
        let expected = self.device();
        if found != expected {
            return Err(Error::WrongDevice { expected, found });
        }
        Ok(())
    }

    /// The first byte of a contiguous tensor on this device.
    pub(crate) fn place_of(&self, tensor: &TensorRef) -> Result<Place, Error> {
        let device = tensor.device();
        self.expect(device)?;
        if !tensor.is_contiguous() {
            return Err(Error::Strided { device });
        }
        let parts = tensor.raw_parts();
        Ok(Place {
            memory: parts.data,
            offset: parts.byte_offset,
        })
    }

    /// # Safety
    ///
    /// `to` must be live memory of this device, with room for `from`.
    unsafe fn write_raw(&self, to: Place, from: &[u8]) -> Result<(), Error> {
        self.note_use(to.memory);
        self.pool
            .open
            .call("copy from the host", |context| match from {
                [] => Ok(()),
                // SAFETY: the stream lives as long as `self`; the caller ensures that `to` has room.
                _ => unsafe { context.upload(self.raw, to, from) },
            })
    }

    /// # Safety
    ///
    /// `from` must be live memory of this device, with enough bytes to fill `to`.
    pub(crate) unsafe fn read_raw(&self, to: &mut [u8], from: Place) -> Result<(), Error> {
        self.pool.open.call("copy to the host", |context| match to {
            [] => Ok(()),
            // SAFETY: the stream lives as long as `self`; the caller ensures that `from` fills `to`.
            _ => unsafe { context.download(self.raw, to, from) },
        })
    }

    /// # Safety
    ///
    /// `to` and `from` must each be `size` bytes of this device's live memory, and not overlap.
    unsafe fn copy_raw(&self, to: Place, from: Place, size: usize) -> Result<(), Error> {
        self.note_use(to.memory);
        self.note_use(from.memory);
        self.pool.open.call("copy memory", |context| match size {
            0 => Ok(()),
            // SAFETY: the stream lives as long as `self`; the caller ensures that both places fit.
            _ => unsafe { context.copy(self.raw, to, from, size) },
        })
    }
}

/// Runs `work`, which may queue uses of `tensors` on `stream`, with the pool's device current.
pub(crate) fn run_on(
    pool: &Pool,
    stream: StreamRef<'_>,
    tensors: &mut dyn Iterator<Item = &TensorRef>,
    work: &mut dyn FnMut(),
) -> Result<(), Error> {
    // Several at a time, as each visit to the pool takes its lock.
    let mut tensors = tensors
        .filter(|tensor| tensor.device() == stream.device())
        .peekable();
    while tensors.peek().is_some() {
        let mut memory = [std::ptr::null_mut(); 8];
        for (memory, tensor) in memory.iter_mut().zip(&mut tensors) {
            *memory = tensor.as_dlpack().data;
        }
        // SAFETY: a `StreamRef` is null or live.
        unsafe { pool.note_uses(&memory, stream.as_raw()) };
    }
    pool.open
        .call("run a kernel", |context| context.with_current(work))
}

/// The stream that a call uses unless it is given one.
#[inline]
pub(crate) fn default_of(open: &Open) -> StreamRef<'_> {
    // SAFETY: the default stream lives as long as its context, and any thread may use it.
    unsafe { StreamRef::from_raw(open.id, open.or_default(std::ptr::null_mut())) }
}

pub(crate) fn check_assignable(to: &TensorRef, from: &TensorRef) -> Result<(), Error> {
    if (to.dtype(), to.shape()) != (from.dtype(), from.shape()) {
        let (to, from) = (format!("{to:?}"), format!("{from:?}"));
        return Err(Error::Mismatch { to, from });
    }
    if to.is_read_only() {
        return Err(opdock_tensor::Error::ReadOnly.into());
    }
    Ok(())
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.pool.open.id)
            .field("raw", &self.raw)
            .finish()
    }
}
