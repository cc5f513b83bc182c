//! Host memory that a device copies to and from while the host goes on.
#![allow(unsafe_code, reason = "lends host memory to queued work")]

use std::ptr;
use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, RawParts, Tensor, TensorRef, ViewMut, Writable};

use crate::pool::Pool;
use crate::stream::check_assignable;
use crate::{Context, DriverError, Error, Event, Handle, Stream};

/// A tensor in pinned host memory, for [`Stream::queue_upload`] and [`Stream::queue_download`].
///
/// Making and dropping one is slow and may wait for the whole device, so keep it for many copies. If
/// the driver has no pinned memory it is an ordinary tensor, and those copies end before they return.
pub struct Pinned {
    pending: Pending,
    tensor: Tensor,
    is_pinned: bool,
    pool: Arc<Pool>,
}

/// The copy that may still be using the memory.
enum Pending {
    Nothing,
    Until(Event),
    /// A driver call failed, so only a wait for the whole device is sure to outlast it.
    Unknown,
}

struct Owner(Arc<Pool>, usize);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.open.release("free pinned memory", |context| {
            // SAFETY: this context allocated it, and this is its one owner.
            unsafe { context.free_pinned(ptr::with_exposed_provenance_mut(self.1)) }
        });
    }
}

impl Pinned {
    pub(crate) fn new(pool: &Arc<Pool>, dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let len = dtype.byte_len(shape)?;
        let memory = pool
            .open
            .call("pin host memory", |context| match (len, dtype) {
                (0, _) | (_, DType::Str) => Ok(ptr::null_mut()),
                _ => context.allocate_pinned(len),
            })?;
        let tensor = if memory.is_null() {
            Tensor::zeros(dtype, shape)?
        } else {
            let owner = Owner(pool.clone(), memory.expose_provenance());
            // SAFETY: the driver gave `len` aligned bytes of the host's, which the tensor now owns.
            unsafe {
                memory.cast::<u8>().write_bytes(0, len);
                Tensor::from_raw(RawParts::new(memory, dtype, DeviceId::CPU, shape), owner)?
            }
        };
        Ok(Self {
            pending: Pending::Nothing,
            tensor,
            is_pinned: !memory.is_null(),
            pool: pool.clone(),
        })
    }

    /// Waits for the copies that use it, and lends it. It starts as zeros.
    pub fn wait(&mut self) -> Result<ViewMut<'_>, Error> {
        match &self.pending {
            // A forked child may not have the memory at all.
            Pending::Nothing => self.pool.open.call("use pinned memory", |_| Ok(()))?,
            Pending::Until(event) => event.synchronize()?,
            Pending::Unknown => self.pool.synchronize()?,
        }
        self.pending = Pending::Nothing;
        Ok(self.tensor.view_mut())
    }

    /// Whether its copies really are queued.
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// Queues `copy`, of its bytes, after the last one. `other` is the device's side of it.
    fn queue(
        &mut self,
        stream: &Stream,
        other: Handle,
        copy: impl FnOnce(&dyn Context, *mut [u8]) -> Result<(), DriverError>,
    ) -> Result<(), Error> {
        let action = "copy with pinned memory";
        stream.expect(self.pool.open.id)?;
        // SAFETY: the stream is borrowed.
        unsafe { self.pool.refuse_capture(stream.raw, action) }?;
        match &self.pending {
            Pending::Until(event) => stream.wait_for(event)?,
            _ => _ = self.wait()?,
        }
        self.pending = Pending::Unknown;
        stream.note_use(other);
        let bytes = ptr::slice_from_raw_parts_mut(
            self.tensor.raw_parts().data.cast(),
            self.tensor.byte_len(),
        );
        self.pool
            .open
            .call(action, |context| copy(context, bytes))?;
        self.pending = Pending::Until(stream.record()?);
        Ok(())
    }
}

impl Stream {
    /// Queues a copy into a contiguous tensor on this stream's device, of the same type and shape.
    pub fn queue_upload(&self, to: &mut impl Writable, from: &mut Pinned) -> Result<(), Error> {
        if !from.is_pinned {
            return self.assign(to, &from.tensor);
        }
        check_assignable(to, &from.tensor)?;
        let to = self.place_of(to)?;
        // SAFETY: the two are of one size, and `from` is lent to nothing until the copy has ended.
        from.queue(self, to.memory, |context, from| unsafe {
            context.queue_upload(self.raw, to, from)
        })
    }

    /// Queues a copy of a contiguous tensor on this stream's device, of the same type and shape.
    pub fn queue_download(&self, to: &mut Pinned, from: &TensorRef) -> Result<(), Error> {
        check_assignable(&to.tensor, from)?;
        let source = self.place_of(from)?;
        if !to.is_pinned {
            // SAFETY: `from` is borrowed, is on this device, and has as many bytes as `to`.
            return unsafe { self.read_raw(to.tensor.as_bytes_mut()?, source) };
        }
        // SAFETY: the two are of one size, and `to` is lent to nothing until the copy has ended.
        to.queue(self, source.memory, |context, to| unsafe {
            context.queue_download(self.raw, to, source)
        })
    }
}

impl std::fmt::Debug for Pinned {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pinned")
            .field("dtype", &self.tensor.dtype())
            .field("shape", &self.tensor.shape())
            .field("is_pinned", &self.is_pinned)
            .finish()
    }
}
