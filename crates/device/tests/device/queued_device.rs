//! A device that runs queued copies only when it must, and panics on any misuse of its handles.
#![allow(unsafe_code, reason = "implements a context")]

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use opdock_device::{
    Context, DeviceId, DeviceInfo, DeviceKind, Devices, Driver, DriverError, Handle, MemoryUsage,
    Place, Unavailable,
};

pub const KIND: DeviceKind = DeviceKind::named("queued");
pub const CAPACITY: usize = 64 << 20;

/// Two devices, and a view of their state.
pub fn queued_devices() -> (Devices, Shared) {
    let shared = Shared::default();
    (devices_of(KIND, &shared), shared)
}

/// Another way to the same two devices, which are of this kind.
pub fn devices_of(kind: DeviceKind, shared: &Shared) -> Devices {
    let devices = Devices::new();
    devices
        .register(kind, Queued(shared.clone(), kind))
        .unwrap();
    devices
}

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

type Position = (usize, usize);

enum Work {
    Copy(Position, Position, usize),
    Signal(usize),
    Wait(usize),
}

#[derive(Default)]
pub struct State {
    next: usize,
    pub memory: BTreeMap<usize, Vec<u8>>,
    queues: BTreeMap<usize, VecDeque<Work>>,
    pub streams: usize,
    /// The stream of each event that has not happened.
    pending: BTreeMap<usize, usize>,
    pub events: usize,
    pub dropped: Vec<&'static str>,
    pub is_pooled: bool,
    pub capturing: Option<usize>,
    /// How often all streams have been waited for, and how often one has waited for an event.
    pub device_waits: usize,
    pub event_waits: usize,
}

impl State {
    fn handle(&mut self) -> usize {
        self.next += 1;
        self.next
    }

    fn queue(&mut self, stream: Handle, work: Work) {
        let queue = self.queues.entry(stream.addr()).or_default();
        queue.push_back(work);
    }

    fn run(&mut self, stream: usize) {
        while self.step(stream).is_some() {}
    }

    fn step(&mut self, stream: usize) -> Option<()> {
        match self.queues.get_mut(&stream)?.pop_front()? {
            Work::Copy(to, from, size) => {
                let bytes = self.bytes(from, size).to_vec();
                self.bytes(to, size).copy_from_slice(&bytes);
            }
            Work::Signal(event) => drop(self.pending.remove(&event)),
            Work::Wait(event) => self.finish(event),
        }
        Some(())
    }

    /// Runs nothing after the event, as that work may itself wait for the stream that is waiting here.
    fn finish(&mut self, event: usize) {
        while let Some(&stream) = self.pending.get(&event) {
            self.step(stream).expect("the event's signal");
        }
    }

    fn run_all(&mut self) {
        self.device_waits += 1;
        for stream in self.queues.keys().copied().collect::<Vec<_>>() {
            self.run(stream);
        }
    }

    fn bytes(&mut self, (memory, offset): Position, size: usize) -> &mut [u8] {
        assert_ne!(size, 0);
        &mut self.memory.get_mut(&memory).expect("live memory")[offset..][..size]
    }

    fn used(&self) -> usize {
        self.memory.values().map(Vec::len).sum()
    }
}

fn position(place: Place) -> Position {
    (place.memory.addr(), place.offset)
}

struct Queued(Shared, DeviceKind);

impl Driver for Queued {
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        Ok(vec![DeviceInfo::new("Queued"); 2])
    }

    fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        let id = DeviceId::new(self.1, ordinal);
        Ok(Some(Box::new(QueuedContext(id, self.0.clone()))))
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.state().dropped.push("driver");
    }
}

pub struct QueuedContext(pub DeviceId, pub Shared);

impl Drop for QueuedContext {
    fn drop(&mut self) {
        self.1.state().dropped.push("context");
    }
}

// SAFETY: handles are keys of maps, so a wrong one panics.
unsafe impl Context for QueuedContext {
    fn id(&self) -> DeviceId {
        self.0
    }

    fn allocate(&self, size: usize) -> Result<Handle, DriverError> {
        let mut state = self.1.state();
        if size > CAPACITY - state.used() {
            return Err(DriverError::OutOfMemory);
        }
        let handle = state.handle();
        state.next += size;
        state.memory.insert(handle, vec![0xAA; size]);
        Ok(handle as Handle)
    }

    unsafe fn free(&self, memory: Handle, size: usize) -> Result<(), DriverError> {
        let mut state = self.1.state();
        state.run_all();
        assert_eq!(state.memory.remove(&memory.addr()).unwrap().len(), size);
        Ok(())
    }

    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<(), DriverError> {
        let mut state = self.1.state();
        state.run(stream.addr());
        state.bytes(position(to), from.len()).copy_from_slice(from);
        Ok(())
    }

    unsafe fn download(&self, on: Handle, to: &mut [u8], from: Place) -> Result<(), DriverError> {
        let mut state = self.1.state();
        state.run(on.addr());
        to.copy_from_slice(state.bytes(position(from), to.len()));
        Ok(())
    }

    unsafe fn copy(&self, on: Handle, to: Place, from: Place, n: usize) -> Result<(), DriverError> {
        let work = Work::Copy(position(to), position(from), n);
        self.1.state().queue(on, work);
        Ok(())
    }

    fn is_pooled(&self) -> bool {
        self.1.state().is_pooled
    }

    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool, DriverError> {
        Ok(self.1.state().capturing == Some(stream.addr()))
    }

    fn memory_usage(&self) -> Result<Option<MemoryUsage>, DriverError> {
        let free = CAPACITY - self.1.state().used();
        Ok(Some(MemoryUsage::new(free as u64, CAPACITY as u64)))
    }

    fn synchronize(&self) -> Result<(), DriverError> {
        self.1.state().run_all();
        Ok(())
    }

    fn create_stream(&self) -> Result<Handle, DriverError> {
        let mut state = self.1.state();
        state.streams += 1;
        Ok(state.handle() as Handle)
    }

    unsafe fn destroy_stream(&self, _: Handle) -> Result<(), DriverError> {
        self.1.state().streams -= 1;
        Ok(())
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<(), DriverError> {
        self.1.state().run(stream.addr());
        Ok(())
    }

    unsafe fn record_event(&self, stream: Handle) -> Result<Handle, DriverError> {
        let mut state = self.1.state();
        let event = state.handle();
        state.events += 1;
        state.pending.insert(event, stream.addr());
        state.queue(stream, Work::Signal(event));
        Ok(event as Handle)
    }

    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<(), DriverError> {
        let mut state = self.1.state();
        state.event_waits += 1;
        state.queue(stream, Work::Wait(event.addr()));
        Ok(())
    }

    unsafe fn query_event(&self, event: Handle) -> Result<bool, DriverError> {
        Ok(!self.1.state().pending.contains_key(&event.addr()))
    }

    unsafe fn synchronize_event(&self, event: Handle) -> Result<(), DriverError> {
        self.1.state().finish(event.addr());
        Ok(())
    }

    unsafe fn destroy_event(&self, _: Handle) -> Result<(), DriverError> {
        self.1.state().events -= 1;
        Ok(())
    }
}
