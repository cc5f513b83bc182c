//! A driver that is missing, and one whose devices keep their memory on the heap.
#![allow(unsafe_code, reason = "implements a device's memory")]

use opdock_device::tensor::Tensor;
use opdock_device::{
    Context, DeviceId, DeviceInfo, DeviceKind, Devices, Driver, DriverError, Handle, Place,
    Unavailable,
};

const TOY: DeviceKind = DeviceKind::named("toy");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let devices = Devices::new();
    devices.register(DeviceKind::CUDA, || Err(Unavailable::NoDevices))?;
    devices.register(TOY, Toy)?;
    println!("registered {:?}; nothing has started", devices.kinds());

    if let Err(error) = devices.list(DeviceKind::CUDA) {
        println!("{error}");
    }

    let tensor = Tensor::new(vec![1.0f32, 2.0], &[2])?;
    let on_device = devices.copy(&tensor, DeviceId::new(TOY, 1))?;
    let back = devices.copy(&on_device, DeviceId::CPU)?;
    println!("{on_device:?} holds {:?}", back.as_slice::<f32>()?);

    for device in devices.list_all() {
        let state = if device.is_ready() { "ready" } else { "idle" };
        println!("{}: {}, {state}", device.id(), device.info()?);
    }
    Ok(())
}

struct Toy;

impl Driver for Toy {
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        println!("starting the toy driver");
        Ok(vec![DeviceInfo::new("Toy").with_memory(1 << 30); 2])
    }

    fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        println!("initialising toy:{ordinal}");
        Ok(Some(Box::new(Heap(DeviceId::new(TOY, ordinal)))))
    }
}

/// Memory handles are boxes. The lock keeps two streams from racing on the same bytes.
struct Heap(DeviceId);

type Memory = std::sync::Mutex<Vec<u8>>;

/// # Safety
///
/// `place` is live memory of a [`Heap`], and stays so during `'a`.
unsafe fn bytes<'a>(place: Place) -> std::sync::MutexGuard<'a, Vec<u8>> {
    // SAFETY: `allocate` made the handle from a box of this type.
    unsafe { &*place.memory.cast::<Memory>() }.lock().unwrap()
}

// SAFETY: each method ends its work before it returns, and any `Heap` can use another's handles.
unsafe impl Context for Heap {
    fn id(&self) -> DeviceId {
        self.0
    }

    fn allocate(&self, size: usize) -> Result<Handle, DriverError> {
        Ok(Box::into_raw(Box::new(Memory::new(vec![0; size]))).cast())
    }

    unsafe fn free(&self, memory: Handle, _: usize) -> Result<(), DriverError> {
        // SAFETY: `allocate` made the handle from a box of this type, and this is its last use.
        drop(unsafe { Box::from_raw(memory.cast::<Memory>()) });
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Place, from: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the caller says that `to` is live.
        let mut memory = unsafe { bytes(to) };
        memory[to.offset..][..from.len()].copy_from_slice(from);
        Ok(())
    }

    unsafe fn download(&self, _: Handle, to: &mut [u8], from: Place) -> Result<(), DriverError> {
        // SAFETY: the caller says that `from` is live.
        let memory = unsafe { bytes(from) };
        to.copy_from_slice(&memory[from.offset..][..to.len()]);
        Ok(())
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        to: Place,
        from: Place,
        size: usize,
    ) -> Result<(), DriverError> {
        let mut staging = vec![0; size];
        // SAFETY: the caller's promises are the ones that these two need.
        unsafe {
            self.download(stream, &mut staging, from)?;
            self.upload(stream, to, &staging)
        }
    }
}
