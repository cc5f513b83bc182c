//! The state of lazy initialisation: per kind, and per ordinal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use opdock_once::{Once, fork};
use opdock_tensor::{DeviceId, DeviceKind};

use crate::append_only::{AppendOnly, Renewable};
use crate::host_memory::HostMemory;
use crate::pool::Pool;
use crate::usage::Usage;
use crate::{Context, DeviceInfo, Driver, DriverError, Error, Handle, MAX_DEVICES, Unavailable};

/// A registered driver and its devices.
pub(crate) struct Kind {
    // Fields drop in order, and a device goes before its driver.
    slots: AppendOnly<Arc<Slot>>,
    pub(crate) backend: Arc<Backend>,
    pub(crate) owner: String,
}

impl Kind {
    pub(crate) fn new(kind: DeviceKind, driver: Box<dyn Driver>, owner: String) -> Self {
        let backend = Backend {
            kind,
            needs_init: kind != DeviceKind::CPU && driver.needs_init(),
            driver: Some(driver),
            listing: Renewable::default(),
            started_in: AtomicU64::new(NOT_STARTED),
            preset: AtomicBool::new(false),
            usage: Usage::default(),
        };
        Self {
            slots: AppendOnly::default(),
            backend: Arc::new(backend),
            owner,
        }
    }

    #[inline]
    pub(crate) fn existing_slot(&self, ordinal: u32) -> Option<&Arc<Slot>> {
        self.slots.get(ordinal as usize)
    }

    pub(crate) fn slot(&self, device: DeviceId) -> Result<&Arc<Slot>, Error> {
        let ordinal = device.ordinal() as usize;
        let is_cpu = self.backend.kind == DeviceKind::CPU;
        if ordinal >= if is_cpu { 1 } else { MAX_DEVICES } {
            let count = is_cpu.then_some(1);
            return Err(Error::NoSuchDevice { device, count });
        }
        Ok(self.slots.get_or_insert_with(ordinal, || {
            Arc::new(Slot {
                ready: fork::Flag::new(),
                id: device,
                opened: Renewable::default(),
                backend: self.backend.clone(),
            })
        }))
    }

    pub(crate) fn set_requires_init(&self, requires: bool) {
        self.backend.preset.store(!requires, Ordering::SeqCst);
        if !requires {
            return self.backend.mark_started();
        }
        self.backend.listing.renew();
        for slot in self.slots.iter() {
            slot.opened.renew();
            slot.ready.lower();
        }
    }

    /// Every context that was ever opened, as a reset leaves the old ones in use.
    pub(crate) fn contexts(&self) -> impl Iterator<Item = &Arc<Pool>> {
        let cells = self.slots.iter().flat_map(|slot| slot.opened.all());
        cells.filter_map(|cell| cell.get()?.as_ref())
    }
}

const NOT_STARTED: u64 = u64::MAX;

/// The part of a kind that its devices keep alive.
pub(crate) struct Backend {
    pub(crate) kind: DeviceKind,
    /// `None` only while dropping.
    driver: Option<Box<dyn Driver>>,
    needs_init: bool,
    listing: Renewable<Once<Vec<DeviceInfo>, Unavailable>>,
    /// The fork generation of the first start. A reset keeps it, as the driver's own state stays.
    started_in: AtomicU64,
    preset: AtomicBool,
    pub(crate) usage: Usage,
}

impl Backend {
    pub(crate) fn list(&self) -> Result<&[DeviceInfo], Error> {
        let listed = self.initialise(&self.listing, None, |driver| {
            let devices = driver.start()?;
            if devices.is_empty() {
                return Err(Unavailable::NoDevices);
            }
            self.mark_started();
            Ok(devices)
        })?;
        Ok(&listed[..listed.len().min(MAX_DEVICES)])
    }

    fn initialise<'a, T>(
        &self,
        cell: &'a Renewable<Once<T, Unavailable>>,
        ordinal: Option<u32>,
        init: impl Fn(&dyn Driver) -> Result<T, Unavailable>,
    ) -> Result<&'a T, Error> {
        self.check_fork()?;
        let driver = self.driver.as_deref().expect("taken only by drop");
        let mut outcome = cell.current().get_or_try_init(|| init(driver));
        if !self.needs_init && matches!(outcome, Err(opdock_once::Error::Forked)) {
            cell.renew();
            outcome = cell.current().get_or_try_init(|| init(driver));
        }
        outcome.map_err(|error| Error::Unavailable {
            kind: self.kind,
            ordinal,
            reason: match error {
                opdock_once::Error::Failed(reason) => reason,
                opdock_once::Error::Forked => Unavailable::Forked,
                opdock_once::Error::Reentered => Unavailable::Reentered,
                other => Unavailable::failed(other),
            },
        })
    }

    fn mark_started(&self) {
        let now = fork::generation();
        let order = Ordering::SeqCst;
        // The exchange fails if the driver was started before, and that generation must stay.
        let _ = self
            .started_in
            .compare_exchange(NOT_STARTED, now, order, order);
    }

    pub(crate) fn is_started(&self) -> bool {
        self.started_in.load(Ordering::SeqCst) != NOT_STARTED
    }

    fn is_inherited(&self) -> bool {
        let started_in = self.started_in.load(Ordering::SeqCst);
        self.needs_init && started_in != NOT_STARTED && started_in != fork::generation()
    }

    fn check_fork(&self) -> Result<(), Error> {
        if self.is_inherited() {
            return Err(Error::Unavailable {
                kind: self.kind,
                ordinal: None,
                reason: Unavailable::Forked,
            });
        }
        Ok(())
    }

    fn skips_init(&self) -> bool {
        !self.needs_init || self.preset.load(Ordering::SeqCst)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.driver.take());
        }
    }
}

/// One ordinal of a kind.
pub(crate) struct Slot {
    /// Caches a true answer of [`Slot::is_initialised`]. A forked child has to ask again.
    ready: fork::Flag,
    pub(crate) id: DeviceId,
    opened: Renewable<Once<Option<Arc<Pool>>, Unavailable>>,
    backend: Arc<Backend>,
}

impl Slot {
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.ready.is_raised() || self.refresh()
    }

    #[cold]
    fn refresh(&self) -> bool {
        if !self.is_initialised() {
            return false;
        }
        self.ready.raise();
        // A reset changes the state and then lowers the flag. If that raise undid it, this notices.
        if !self.is_initialised() {
            self.ready.lower();
        }
        true
    }

    fn is_initialised(&self) -> bool {
        !self.backend.is_inherited()
            && (self.backend.skips_init() || self.opened.current().get().is_some())
    }

    #[inline]
    pub(crate) fn init(&self) -> Result<(), Error> {
        if self.is_ready() {
            return Ok(());
        }
        self.open().map(drop)
    }

    pub(crate) fn info(&self) -> Result<&DeviceInfo, Error> {
        let listed = self.backend.list()?;
        listed
            .get(self.id.ordinal() as usize)
            .ok_or(Error::NoSuchDevice {
                device: self.id,
                count: Some(listed.len()),
            })
    }

    pub(crate) fn context(&self) -> Result<&Arc<Pool>, Error> {
        self.open()?.ok_or(Error::NoContext { device: self.id })
    }

    /// The context, if the device has been opened and has one.
    #[inline]
    pub(crate) fn existing_context(&self) -> Option<&Arc<Pool>> {
        self.opened.current().get()?.as_ref()
    }

    fn open(&self) -> Result<Option<&Arc<Pool>>, Error> {
        // The CPU's memory is not its driver's, so using it does not prevent an override.
        if self.id == DeviceId::CPU || self.opened.current().get().is_some() {
            return self.open_uncounted();
        }
        let counted = self.backend.usage.count(|| self.open_uncounted());
        counted.unwrap_or(Err(Error::Unavailable {
            kind: self.id.kind(),
            ordinal: None,
            reason: Unavailable::Overridden,
        }))
    }

    fn open_uncounted(&self) -> Result<Option<&Arc<Pool>>, Error> {
        let is_cpu = self.id == DeviceId::CPU;
        if !is_cpu {
            self.info()?;
        }
        let ordinal = self.id.ordinal();
        let opened = self
            .backend
            .initialise(&self.opened, Some(ordinal), |driver| {
                let context = if is_cpu {
                    Some(Box::new(HostMemory) as Box<dyn Context>)
                } else {
                    driver.open(ordinal)?
                };
                context.map(|context| self.adopt(context)).transpose()
            })?;
        Ok(opened.as_ref())
    }

    fn adopt(&self, context: Box<dyn Context>) -> Result<Arc<Pool>, Unavailable> {
        let claimed = context.id();
        if claimed != self.id {
            let message = format!("its driver returned a context of {claimed}");
            return Err(Unavailable::Failed { message });
        }
        let is_pooled = context.is_pooled();
        let open = Open {
            id: self.id,
            default_stream: context.default_stream().expose_provenance(),
            context: Some(context),
            backend: self.backend.clone(),
        };
        Ok(Pool::new(open, is_pooled))
    }
}

/// An initialised device's context, shared by its pool and its events.
pub(crate) struct Open {
    pub(crate) id: DeviceId,
    default_stream: usize,
    /// `None` only while dropping.
    context: Option<Box<dyn Context>>,
    backend: Arc<Backend>,
}

impl Open {
    /// `stream`, or the default one if it is null.
    #[inline]
    pub(crate) fn or_default(&self, stream: Handle) -> Handle {
        match stream.is_null() {
            true => std::ptr::with_exposed_provenance_mut(self.default_stream),
            false => stream,
        }
    }

    /// Every call of the context goes through here, so that a forked child never makes one.
    pub(crate) fn call<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&dyn Context) -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.backend.check_fork()?;
        call(self.context.as_deref().expect("taken only by drop")).map_err(|cause| Error::Driver {
            device: self.id,
            action,
            cause,
        })
    }

    pub(crate) fn synchronize(&self) -> Result<(), Error> {
        self.call("finish queued work", |context| context.synchronize())
    }

    /// Like [`call`](Self::call), for destructors: it logs an error instead of returning it.
    pub(crate) fn release(
        &self,
        action: &'static str,
        call: impl FnOnce(&dyn Context) -> Result<(), DriverError>,
    ) {
        if !self.is_inherited()
            && let Err(error) = self.call(action, call)
        {
            tracing::warn!("{error}");
        }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.backend.is_inherited()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.release("finish queued work", |context| context.synchronize());
        let context = self.context.take();
        if self.is_inherited() {
            std::mem::forget(context);
        }
    }
}
