#![allow(unsafe_code, reason = "owns a raw allocation")]

use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, RawParts, StreamRef, Tensor};

use crate::pool::Pool;
use crate::{Error, Handle, Place};

/// Bytes on a device. A [`Stream`](crate::Stream) reads, writes and copies them.
///
/// It keeps its device's driver alive. It may be dropped while work on it is queued, as the memory
/// is not used again before that work ends. On a device without a pool, the drop may wait for it.
pub struct Buffer {
    pool: Arc<Pool>,
    memory: Handle,
    len: usize,
    owned: bool,
}

// SAFETY: the handle is only passed to its `Context`, which is `Send` and `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer is only read, as writing to it needs `&mut Buffer`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// For work on `stream`, or else on any stream.
    pub(crate) fn allocate(
        pool: &Arc<Pool>,
        len: usize,
        stream: Option<StreamRef<'_>>,
    ) -> Result<Self, Error> {
        let stream = stream.map(|stream| pool.open.or_default(stream.as_raw()));
        let memory = match len {
            0 => pool
                .open
                .call("allocate memory", |_| Ok(std::ptr::null_mut()))?,
            // SAFETY: a `StreamRef` is null or live, and the default stream is always live.
            _ => unsafe { pool.allocate(len, stream) }?,
        };
        Ok(Self {
            pool: pool.clone(),
            memory,
            len,
            owned: len > 0,
        })
    }

    /// A tensor with unspecified values on a device, or with zeros on the CPU.
    pub(crate) fn allocate_tensor(
        pool: &Arc<Pool>,
        dtype: DType,
        shape: &[usize],
        stream: Option<StreamRef<'_>>,
    ) -> Result<Tensor, Error> {
        let buffer = Self::allocate(pool, dtype.byte_len(shape)?, stream)?;
        let parts = RawParts::new(buffer.memory, dtype, pool.open.id, shape);
        // SAFETY: the tensor becomes the only owner of enough bytes on that device. The CPU's are
        // zeroed, and another device's are not freed before their queued work ends.
        let tensor = unsafe { Tensor::from_raw(parts, buffer) }?;
        Ok(tensor.on_export(Some(|tensor| {
            let (pools, memory) = (Pool::all_of(tensor.device()), tensor.as_dlpack().data);
            pools.iter().for_each(|pool| pool.lose_track(memory));
        })))
    }

    /// # Safety
    ///
    /// `memory` must meet the conditions of [`Device::borrow_memory`](crate::Device::borrow_memory).
    pub(crate) unsafe fn borrow(pool: &Arc<Pool>, memory: Handle, len: usize) -> Self {
        Self {
            pool: pool.clone(),
            memory,
            len,
            owned: false,
        }
    }

    /// Where it is.
    pub fn device(&self) -> DeviceId {
        self.pool.open.id
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The driver's handle: a device pointer for CUDA and HIP, a `cl_mem` for OpenCL.
    ///
    /// Work may then be queued on it anywhere, so the pool waits for the whole device before reusing it.
    pub fn as_raw(&self) -> Handle {
        if self.owned {
            self.pool.lose_track(self.memory);
        }
        self.memory
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// The start of `size` bytes at `offset`, if they are all inside.
    pub(crate) fn place(&self, offset: usize, size: usize) -> Result<Place, Error> {
        if offset.checked_add(size).is_none_or(|end| end > self.len) {
            return Err(Error::OutOfBounds {
                offset,
                size,
                available: self.len,
            });
        }
        Ok(Place {
            memory: self.memory,
            offset,
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this pool allocated the memory with this size, and this is its one owner.
            unsafe { self.pool.free(self.memory, self.len) };
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer")
            .field("device", &self.pool.open.id)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
