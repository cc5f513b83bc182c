#![allow(unsafe_code, reason = "owns a raw allocation")]

use std::sync::Arc;

use opdock_tensor::DeviceId;

use crate::lazy::Open;
use crate::{DriverError, Error, Handle, Place};

/// Bytes on a device. A [`Stream`](crate::Stream) reads, writes and copies them.
///
/// It keeps its device's driver alive. It may be dropped while work on it is queued, as the memory
/// is not freed before that work ends; the drop may wait for it.
pub struct Buffer {
    open: Arc<Open>,
    memory: Handle,
    len: usize,
    owned: bool,
}

// SAFETY: the handle is only passed to its `Context`, which is `Send` and `Sync`.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer is only read, as writing to it needs `&mut Buffer`.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn allocate(open: &Arc<Open>, len: usize) -> Result<Self, Error> {
        let allocated = open.call("allocate memory", |context| match len {
            0 => Ok(std::ptr::null_mut()),
            _ => context.allocate(len),
        });
        match allocated {
            Ok(memory) => Ok(Self {
                open: open.clone(),
                memory,
                len,
                owned: len > 0,
            }),
            Err(Error::Driver {
                cause: DriverError::OutOfMemory,
                ..
            }) => Err(Error::OutOfMemory {
                device: open.id,
                requested: len,
                usage: open
                    .call("measure memory", |context| context.memory_usage())
                    .unwrap_or_default(),
            }),
            Err(error) => Err(error),
        }
    }

    /// # Safety
    ///
    /// `memory` must meet the conditions of [`Device::borrow_memory`](crate::Device::borrow_memory).
    pub(crate) unsafe fn borrow(open: &Arc<Open>, memory: Handle, len: usize) -> Self {
        Self {
            open: open.clone(),
            memory,
            len,
            owned: false,
        }
    }

    /// Where it is.
    pub fn device(&self) -> DeviceId {
        self.open.id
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
    pub fn as_raw(&self) -> Handle {
        self.memory
    }

    pub(crate) fn context(&self) -> &Arc<Open> {
        &self.open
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
            // SAFETY: this context allocated the memory with this size, and this is its one owner.
            let free =
                |context: &dyn crate::Context| unsafe { context.free(self.memory, self.len) };
            self.open.release("free memory", free);
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Buffer")
            .field("device", &self.open.id)
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}
