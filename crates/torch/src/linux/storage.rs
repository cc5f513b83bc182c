//! The memory that tensors share.
#![allow(
    unsafe_code,
    reason = "describes memory that a library reads and writes"
)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use opdock_tensor::{Allocator, DType, DeviceId, Tensor};

use super::{Result, context, cxx};

/// What PyTorch gives the tensors that it allocates, and so what a kernel may assume.
const ALIGNMENT: usize = 64;

// Invariant: `data` is null, or has `len` bytes on `device`, which on the CPU are initialised.
pub(super) struct Storage {
    data: AtomicPtr<u8>,
    pub(super) len: usize,
    pub(super) device: DeviceId,
    pub(super) owner: Owner,
}

pub(super) enum Owner {
    Heap(#[expect(dead_code, reason = "it is only dropped")] Heap),
    Host(Tensor),
    /// The library, which may have said how to release it.
    Library(#[expect(dead_code, reason = "it is kept for its drop")] Option<Deleter>),
    /// The caller, until the call ends. After that, a copy if the library still refers to it.
    Caller(OnceLock<Arc<Storage>>),
}

/// A block from `calloc`.
pub(super) struct Heap(usize);

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: `Storage::new` got it from `calloc`.
        unsafe { libc::free(ptr::with_exposed_provenance_mut(self.0)) }
    }
}

/// A function, and the data and the context to call it with.
pub(super) struct Deleter(pub(super) usize, pub(super) [u64; 2]);

impl Drop for Deleter {
    fn drop(&mut self) {
        // SAFETY: the library gave the function for these arguments, to be called once.
        if let Err(message) = unsafe { cxx::call(self.0, [self.1[0], self.1[1], 0]) } {
            tracing::warn!(
                "a tensor's deleter threw: {}",
                opdock_dynlib::escape(&message)
            );
        }
    }
}

impl Storage {
    /// Room for `count` elements. On the CPU they are zeros.
    pub(super) fn new(dtype: DType, count: usize, device: DeviceId) -> Result<Arc<Self>> {
        let len = dtype.byte_len(&[count])?;
        if device != DeviceId::CPU {
            let stream = context::stream(device)?;
            let tensor =
                context::devices()?.allocate_on(stream.as_stream_ref(), dtype, &[count])?;
            return Ok(Self::of(tensor));
        }
        // Zeros in a large block cost nothing until they are touched, but `calloc` is slow for a small one.
        // SAFETY: the block has `len` bytes after its first aligned address, and they are zeroed.
        unsafe {
            let (size, is_small) = (len + ALIGNMENT, len <= 1024);
            let block = if is_small {
                libc::malloc(size)
            } else {
                libc::calloc(size, 1)
            };
            if block.is_null() {
                return Err(format!("there is no memory for a tensor of {len} bytes").into());
            }
            let data = block.map_addr(|start| start.next_multiple_of(ALIGNMENT));
            if is_small {
                data.write_bytes(0, len);
            }
            Ok(Self::over(
                data,
                len,
                device,
                Owner::Heap(Heap(block.expose_provenance())),
            ))
        }
    }

    /// Takes over a contiguous tensor that may be written.
    pub(super) fn of(tensor: Tensor) -> Arc<Self> {
        let (data, len, device) = (tensor.raw_parts().data, tensor.byte_len(), tensor.device());
        // SAFETY: the tensor owns those bytes, which do not move with it.
        unsafe { Self::over(data, len, device, Owner::Host(tensor)) }
    }

    /// # Safety
    ///
    /// `data` must have `len` bytes on `device`, initialised if that is the CPU. They must last until
    /// `owner` is dropped or, if they are the caller's, until [`Self::move_to`].
    pub(super) unsafe fn over(
        data: *mut c_void,
        len: usize,
        device: DeviceId,
        owner: Owner,
    ) -> Arc<Self> {
        let data = AtomicPtr::new(data.cast());
        Arc::new(Self {
            data,
            len,
            device,
            owner,
        })
    }

    pub(super) fn data(&self) -> Result<*mut u8> {
        match self.data.load(Acquire) {
            data if data.is_null() && self.len != 0 => {
                Err("the tensor was an argument of an earlier call, which failed".into())
            }
            data => Ok(data),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.data.load(Acquire).addr());
        self.device == other.device && own < others + other.len && others < own + self.len
    }

    /// Stops using the caller's memory, in favour of a copy of it or of nothing.
    pub(super) fn move_to(&self, copy: Option<Arc<Self>>) {
        if let Owner::Caller(kept) = &self.owner {
            let copy = copy.filter(|copy| (copy.len, copy.device) == (self.len, self.device));
            let data = copy.map(|copy| kept.get_or_init(|| copy).data.load(Acquire));
            self.data.store(data.unwrap_or(ptr::null_mut()), Release);
        }
    }
}
