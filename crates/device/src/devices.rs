use std::sync::Arc;

use opdock_tensor::{
    Allocator, BoxError, DType, DeviceId, DeviceKind, StreamRef, Tensor, TensorRef,
};

use crate::claims::Claims;
use crate::lazy::{Kind, Slot};
use crate::pool::Pool;
use crate::{Batch, Buffer, Device, Driver, Error, Prepared, stream};

/// The drivers that a program knows, by kind. Clones share them.
///
/// Registering a driver and taking a [`Device`] handle do not start it. No lock is held while
/// a driver runs, so a slow driver holds up only those who need it.
#[derive(Clone, Default)]
pub struct Devices(Arc<Claims>);

impl Devices {
    /// No drivers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers one driver, owned by "the application".
    pub fn register(&self, kind: DeviceKind, driver: impl Driver) -> Result<(), Error> {
        let mut batch = Batch::new("the application");
        batch.driver(kind, driver);
        self.prepare(batch).map(Prepared::commit)
    }

    /// Reserves a batch's kinds, all or none, for [`Prepared::commit`].
    pub fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, Error> {
        self.0.prepare(batch)
    }

    /// The kinds that have a driver, in the order of registration.
    pub fn kinds(&self) -> Vec<DeviceKind> {
        self.0.kinds()
    }

    /// Who registered the kind's driver.
    pub fn owner(&self, kind: DeviceKind) -> Option<&str> {
        self.0.find(kind).map(|kind| kind.owner.as_str())
    }

    /// Whether the kind's driver has been started, here or in the parent of this forked process.
    /// If so, the child of a `fork` cannot use its devices.
    pub fn is_started(&self, kind: DeviceKind) -> bool {
        let found = self.0.find(kind);
        found.is_some_and(|kind| kind.backend.is_started())
    }

    /// A handle to a device, or to the first of a kind. Whether it exists is found on first use.
    pub fn device(&self, id: impl Into<DeviceId>) -> Result<Device, Error> {
        let id = id.into();
        Ok(Device::new(self.kind(id.kind())?.slot(id)?))
    }

    /// Starts the kind's driver, and lists its devices without initialising them. Never empty.
    pub fn list(&self, kind: DeviceKind) -> Result<Vec<Device>, Error> {
        let count = self.kind(kind)?.backend.list()?.len();
        let count = if kind == DeviceKind::CPU { 1 } else { count };
        (0..count as u32)
            .map(|ordinal| self.device(DeviceId::new(kind, ordinal)))
            .collect()
    }

    /// Starts every driver, and lists the devices of those that work. [`list`](Self::list) says why
    /// another does not.
    pub fn list_all(&self) -> Vec<Device> {
        let lists = self.kinds().into_iter().map(|kind| self.list(kind));
        lists.flat_map(Result::unwrap_or_default).collect()
    }

    /// Resets or presets the initialisation of a kind's devices.
    ///
    /// With `true`, their next use starts the driver and initialises them again; existing buffers and
    /// streams stay valid. With `false`, the application vouches that it has done so itself: they
    /// are ready, and the driver is called only if memory or a stream is asked of it. Neither makes
    /// a driver usable in a forked child.
    pub fn set_requires_init(&self, kind: DeviceKind, requires: bool) -> Result<(), Error> {
        self.kind(kind)?.set_requires_init(requires);
        Ok(())
    }

    /// A contiguous copy of a tensor on any device, made after all work on the source's device.
    pub fn copy(&self, from: &TensorRef, to: impl Into<DeviceId>) -> Result<Tensor, Error> {
        match (from.device(), to.into()) {
            (DeviceId::CPU, DeviceId::CPU) => Ok(from.to_contiguous()?),
            (source, DeviceId::CPU) => self.device(source)?.download(from),
            (source, to) if source == DeviceId::CPU || source == to => {
                self.device(to)?.upload(from)
            }
            (source, to) => {
                let to = self.device(to)?;
                let staged = self.device(source)?.download(from)?;
                to.upload(&staged)
            }
        }
    }

    /// Waits for the work on every device that this process has initialised, and starts no driver.
    ///
    /// It carries on after a failure, and returns the first.
    pub fn synchronize(&self) -> Result<(), Error> {
        let contexts = self.0.all().flat_map(Kind::contexts);
        contexts
            .filter(|pool| !pool.open.is_inherited())
            .map(|pool| pool.synchronize())
            .fold(Ok(()), Result::and)
    }

    fn kind(&self, kind: DeviceKind) -> Result<&Kind, Error> {
        self.0.find(kind).ok_or_else(|| Error::UnknownKind {
            kind,
            known: self.kinds(),
        })
    }

    #[inline]
    fn existing_slot(&self, id: DeviceId) -> Option<&Arc<Slot>> {
        self.0.find(id.kind())?.existing_slot(id.ordinal())
    }

    /// It is `None` for a device that is ready without its driver, which a call must not start.
    #[inline]
    fn existing_context(&self, id: DeviceId) -> Option<&Arc<Pool>> {
        self.existing_slot(id)?.existing_context()
    }

    #[cold]
    fn init(&self, id: DeviceId) -> Result<(), BoxError> {
        if id != DeviceId::CPU {
            self.kind(id.kind())?.slot(id)?.init()?;
        }
        Ok(())
    }
}

/// Errors downcast to [`Error`]. The CPU works whether or not it has a driver.
impl Allocator for Devices {
    #[inline]
    fn prepare(&self, device: DeviceId) -> Result<StreamRef<'_>, BoxError> {
        if !self
            .existing_slot(device)
            .is_some_and(|slot| slot.is_ready())
        {
            self.init(device)?;
        }
        let pool = self.existing_context(device);
        Ok(pool.map_or(StreamRef::null(device), |pool| {
            stream::default_of(&pool.open)
        }))
    }

    fn run_on(
        &self,
        stream: StreamRef<'_>,
        tensors: &mut dyn Iterator<Item = &TensorRef>,
        work: &mut dyn FnMut(),
    ) -> Result<(), BoxError> {
        match self.existing_context(stream.device()) {
            Some(pool) => stream::run_on(pool, stream, tensors, work)?,
            None => work(),
        }
        Ok(())
    }

    fn allocate(
        &self,
        device: DeviceId,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor, BoxError> {
        if device == DeviceId::CPU {
            return Ok(Tensor::zeros(dtype, shape).map_err(Error::Tensor)?);
        }
        Ok(self.device(device)?.allocate_tensor(dtype, shape)?)
    }

    fn allocate_on(
        &self,
        stream: StreamRef<'_>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor, BoxError> {
        let device = stream.device();
        if device == DeviceId::CPU {
            return self.allocate(device, dtype, shape);
        }
        let pool = self.kind(device.kind())?.slot(device)?.context()?;
        Ok(Buffer::allocate_tensor(pool, dtype, shape, Some(stream))?)
    }
}

impl std::fmt::Debug for Devices {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Devices").field(&self.kinds()).finish()
    }
}
