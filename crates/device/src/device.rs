#![allow(unsafe_code, reason = "accepts foreign streams and memory")]

use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, Tensor, TensorRef};

use crate::lazy::Slot;
use crate::{Buffer, DeviceInfo, Error, Handle, MemoryUsage, Pinned, PoolStats, Stream};

/// A handle to one device, which is initialised by the first method that needs it.
///
/// It is cheap to clone, and keeps its driver alive after the [`Devices`](crate::Devices) is gone.
#[derive(Clone)]
pub struct Device {
    slot: Arc<Slot>,
}

impl Device {
    pub(crate) fn new(slot: &Arc<Slot>) -> Self {
        Self { slot: slot.clone() }
    }

    /// Its kind and ordinal.
    pub fn id(&self) -> DeviceId {
        self.slot.id
    }

    /// Whether work can be sent to it now. False in a forked child whose parent had started its driver.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.slot.is_ready()
    }

    /// Starts the driver and initialises this device, unless it [is ready](Self::is_ready).
    ///
    /// Threads that arrive meanwhile share the outcome. After a failure, the next call tries again.
    #[inline]
    pub fn init(&self) -> Result<(), Error> {
        self.slot.init()
    }

    /// Its name, memory and architecture. This starts the driver, but does not initialise the device.
    pub fn info(&self) -> Result<&DeviceInfo, Error> {
        self.slot.info()
    }

    /// How much of its memory is free, if the driver knows.
    pub fn memory_usage(&self) -> Result<Option<MemoryUsage>, Error> {
        let open = &self.slot.context()?.open;
        open.call("measure memory", |context| context.memory_usage())
    }

    /// `size` bytes, with unspecified values.
    pub fn allocate(&self, size: usize) -> Result<Buffer, Error> {
        Buffer::allocate(self.slot.context()?, size, None)
    }

    /// A contiguous tensor with unspecified values.
    pub fn allocate_tensor(&self, dtype: DType, shape: &[usize]) -> Result<Tensor, Error> {
        Buffer::allocate_tensor(self.slot.context()?, dtype, shape, None)
    }

    /// A tensor of zeros on the host, for copies that overlap with work.
    pub fn allocate_pinned(&self, dtype: DType, shape: &[usize]) -> Result<Pinned, Error> {
        Pinned::new(self.slot.context()?, dtype, shape)
    }

    /// What its pool of memory holds, and has done.
    pub fn pool_stats(&self) -> Result<PoolStats, Error> {
        Ok(self.slot.context()?.stats())
    }

    /// Sets the most bytes that its pool may hold, in use and idle together. There is no limit at first.
    ///
    /// An allocation that would pass it releases the idle memory, and fails if that is not enough.
    pub fn set_pool_limit(&self, bytes: Option<u64>) -> Result<(), Error> {
        self.slot.context()?.set_limit(bytes)
    }

    /// Gives its pool's idle memory back to the driver, which may wait for the whole device.
    pub fn release_pool(&self) -> Result<(), Error> {
        self.slot.context()?.release()
    }

    /// A copy on this device of a tensor on the CPU or on this device, complete for every stream.
    ///
    /// [`Stream::upload`] waits for less.
    pub fn upload(&self, from: &TensorRef) -> Result<Tensor, Error> {
        if from.device() != DeviceId::CPU {
            self.synchronize()?;
        }
        let stream = self.default_stream()?;
        let copy = stream.upload(from)?;
        stream.synchronize()?;
        Ok(copy)
    }

    /// A copy on the CPU of a tensor on this device, after the work on every stream.
    ///
    /// [`Stream::download`] waits for less.
    pub fn download(&self, from: &TensorRef) -> Result<Tensor, Error> {
        self.synchronize()?;
        self.default_stream()?.download(from)
    }

    /// The stream that a call uses unless it is given one. For CUDA and HIP, the null stream.
    pub fn default_stream(&self) -> Result<Stream, Error> {
        Ok(Stream::null(self.slot.context()?))
    }

    /// A new stream.
    pub fn create_stream(&self) -> Result<Stream, Error> {
        Stream::create(self.slot.context()?)
    }

    /// Waits for all work queued so far, on every stream.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.slot.context()?.synchronize()
    }

    /// Uses a stream that something else made and will destroy, such as a framework's `CUstream`.
    ///
    /// # Safety
    ///
    /// Until the result is dropped, `raw` must be null or a live stream of this device that any
    /// thread may use, and must not be captured into a graph. For CUDA, it must belong to the
    /// device's primary context.
    pub unsafe fn borrow_stream(&self, raw: Handle) -> Result<Stream, Error> {
        let open = self.slot.context()?;
        // SAFETY: the caller ensures that `raw` is a live stream of this device, which `open` serves.
        Ok(unsafe { Stream::borrow(open, raw) })
    }

    /// Uses memory that something else allocated and will free. To pass such memory to an op,
    /// describe it with [`View::from_raw`](opdock_tensor::View::from_raw) instead.
    ///
    /// # Safety
    ///
    /// `raw` must be `len` bytes of this device's memory until the result is dropped and the work
    /// queued on it has finished. No other [`Buffer`] may cover them. On the CPU they must be
    /// initialised, and nothing else may touch them meanwhile.
    pub unsafe fn borrow_memory(&self, raw: Handle, len: usize) -> Result<Buffer, Error> {
        let open = self.slot.context()?;
        // SAFETY: the caller ensures that `raw` is `len` bytes of this device, which `open` serves.
        Ok(unsafe { Buffer::borrow(open, raw, len) })
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Device")
            .field("id", &self.id())
            .field("ready", &self.is_ready())
            .finish()
    }
}
