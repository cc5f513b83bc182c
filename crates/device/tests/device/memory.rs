#![allow(unsafe_code, reason = "lends handles as a framework would")]

use opdock_device::tensor::{DType, Tensor, View, ViewMut};
use opdock_device::{
    Buffer, Context, Device, DeviceId, DeviceInfo, DeviceKind, Devices, Driver, Error, Stream,
    Unavailable,
};

use crate::lazy_init::one_device;
use crate::queued_device::{CAPACITY, KIND, QueuedContext, Shared, queued_devices};

fn filled(device: &Device, bytes: &[u8]) -> Buffer {
    let mut buffer = device.allocate(bytes.len()).unwrap();
    let stream = device.default_stream().unwrap();
    stream.write(&mut buffer, 0, bytes).unwrap();
    buffer
}

fn contents(stream: &Stream, buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.len()];
    stream.read(&mut bytes, buffer, 0).unwrap();
    bytes
}

fn with_cpu() -> (Devices, [DeviceId; 3]) {
    let (devices, _) = queued_devices();
    devices.register(DeviceKind::CPU, one_device).unwrap();
    let ids = [DeviceId::CPU, KIND.into(), DeviceId::new(KIND, 1)];
    (devices, ids)
}

#[test]
fn bytes_are_copied_in_every_direction() {
    let (devices, ids) = with_cpu();
    for (from, to) in ids.into_iter().flat_map(|from| ids.map(|to| (from, to))) {
        let source = filled(&devices.device(from).unwrap(), b"abcdef");
        let device = devices.device(to).unwrap();
        let (mut target, stream) = (filled(&device, b"....."), device.create_stream().unwrap());
        stream.copy(&mut target, 1, &source, 2, 3).unwrap();
        assert_eq!(contents(&stream, &target), b".cde.", "{from} to {to}");
    }
}

#[test]
fn a_copy_between_devices_may_exceed_the_staging_memory() {
    let (devices, [cpu, gpu, _]) = with_cpu();
    let mut bytes = vec![1; (16 << 20) + 5];
    bytes[(16 << 20) - 2..].copy_from_slice(b"the end");
    let source = filled(&devices.device(cpu).unwrap(), &bytes);
    let gpu = devices.device(gpu).unwrap();
    let mut target = gpu.allocate(bytes.len() - 1).unwrap();
    let stream = gpu.default_stream().unwrap();
    let size = target.len();
    stream.copy(&mut target, 0, &source, 1, size).unwrap();
    assert!(contents(&stream, &target) == bytes[1..]);
}

#[test]
fn tensors_are_copied_in_every_direction() {
    let (devices, ids) = with_cpu();
    let matrix = Tensor::new(vec![1i32, 2, 3, 4, 5, 6], &[2, 3]).unwrap();
    let empty = Tensor::zeros(DType::I32, &[3, 0]).unwrap();
    let transposed = View::strided(&matrix, 0, &[3, 2], &[1, 3]).unwrap();
    for original in [matrix.view(), empty.view(), transposed] {
        for (from, to) in ids.into_iter().flat_map(|from| ids.map(|to| (from, to))) {
            let source = devices.copy(&original, from).unwrap();
            let moved = devices.copy(&source, to).unwrap();
            assert_eq!((moved.device(), moved.shape()), (to, original.shape()));
            let back = devices.copy(&moved, DeviceId::CPU).unwrap();
            assert_eq!(back.to_vec::<i32>(), original.to_vec::<i32>());
        }
    }
}

#[test]
fn a_view_into_a_device_tensor_is_copied_from_its_offset_or_refused_if_it_has_gaps() {
    let (devices, _) = queued_devices();
    let host = Tensor::new(vec![1u8, 2, 3, 4], &[4]).unwrap();
    let tensor = devices.copy(&host, KIND).unwrap();
    let tail = View::strided(&tensor, 2, &[2], &[1]).unwrap();
    let back = devices.copy(&tail, DeviceId::CPU).unwrap();
    assert_eq!(back.as_slice::<u8>().unwrap(), [3, 4]);

    let gaps = View::strided(&tensor, 0, &[2], &[2]).unwrap();
    let error = devices.copy(&gaps, DeviceId::CPU).unwrap_err();
    assert!(matches!(error, Error::Strided { .. }));
}

#[test]
fn a_tensor_is_overwritten_only_by_valid_values_of_its_own_type_and_shape() {
    let (devices, [cpu, gpu, _]) = with_cpu();
    let stream = devices.device(gpu).unwrap().default_stream().unwrap();
    let new = Tensor::new(vec![1u8, 2], &[2]).unwrap();
    let mut target = stream
        .upload(&Tensor::zeros(DType::U8, &[2]).unwrap())
        .unwrap();
    let error = stream.assign(&mut target, &new.reshaped(&[1, 2]).unwrap());
    assert_eq!(
        error.unwrap_err().to_string(),
        "cannot copy u8[1, 2] on cpu into u8[2] on queued:0"
    );
    stream.assign(&mut target, &new).unwrap();
    assert_eq!(stream.download(&target).unwrap().to_vec(), Ok(vec![1u8, 2]));

    let stream = devices.device(cpu).unwrap().default_stream().unwrap();
    let invalid = Tensor::from_bytes(&[2], DType::Bool, &[1]).unwrap();
    let mut flags = [false];
    let mut view = ViewMut::new(&mut flags, &[1]).unwrap();
    assert!(stream.assign(&mut view, &invalid).is_err());
    assert_eq!(flags, [false]);
}

#[test]
fn a_device_wide_download_waits_for_every_stream() {
    let (devices, _) = queued_devices();
    let device = devices.device(KIND).unwrap();
    let first = device.upload(&Tensor::new(vec![7u8], &[1]).unwrap());
    let (first, stream) = (first.unwrap(), device.create_stream().unwrap());
    let queued = stream.upload(&first).unwrap();
    let back = device.download(&queued).unwrap();
    assert_eq!(back.as_slice::<u8>().unwrap(), [7]);
}

#[test]
fn an_event_orders_two_streams() {
    let (devices, _) = queued_devices();
    for other in [0, 1] {
        let device = devices.device(KIND).unwrap();
        let (source, mut target) = (filled(&device, b"new"), filled(&device, b"old"));
        let producer = device.create_stream().unwrap();
        let consumer = devices.device(DeviceId::new(KIND, other)).unwrap();
        let consumer = consumer.create_stream().unwrap();

        producer.copy(&mut target, 0, &source, 0, 3).unwrap();
        let event = producer.record().unwrap();
        assert!(!event.is_done().unwrap());
        consumer.wait_for(&event).unwrap();
        consumer.synchronize().unwrap();
        assert!(event.is_done().unwrap());
        assert_eq!(contents(&device.default_stream().unwrap(), &target), b"new");
    }
}

#[test]
fn a_buffer_outlives_its_queued_work_even_if_the_stream_is_forgotten() {
    let (devices, _) = queued_devices();
    let device = devices.device(KIND).unwrap();
    let (source, mut target) = (filled(&device, b"new"), filled(&device, b"old"));
    let stream = device.create_stream().unwrap();
    stream.copy(&mut target, 0, &source, 0, 3).unwrap();
    std::mem::forget(stream.record().unwrap());
    std::mem::forget(stream);
    drop(source);
    assert_eq!(contents(&device.default_stream().unwrap(), &target), b"new");
}

#[test]
fn handles_may_be_dropped_in_any_order() {
    for rotation in 0..5 {
        let (devices, shared) = queued_devices();
        let device = devices.device(KIND).unwrap();
        let stream = device.create_stream().unwrap();
        let (buffer, event) = (filled(&device, b"x"), stream.record().unwrap());
        let mut handles: Vec<Box<dyn Send>> = vec![
            Box::new(devices),
            Box::new(device),
            Box::new(stream),
            Box::new(buffer),
            Box::new(event),
        ];
        handles.rotate_left(rotation);
        while let Some(handle) = handles.pop() {
            assert!(shared.state().dropped.is_empty());
            drop(handle);
        }
        let state = shared.state();
        assert_eq!(state.dropped, ["context", "driver"]);
        assert_eq!((state.memory.len(), state.streams, state.events), (0, 0, 0));
    }
}

#[test]
fn running_out_of_memory_gives_the_sizes() {
    let (devices, [cpu, gpu, _]) = with_cpu();
    let device = devices.device(gpu).unwrap();
    let _held = device.allocate(1 << 20).unwrap();
    assert_eq!(
        device.allocate(CAPACITY).unwrap_err().to_string(),
        "queued:0 is out of memory: cannot allocate 64.0 MiB, with 63.0 MiB of 64.0 MiB free; \
         free some tensors, or use smaller ones"
    );
    let overflow = device.allocate_tensor(DType::F32, &[usize::MAX, 2]);
    assert!(matches!(overflow, Err(Error::Tensor(_))));
    for size in [usize::MAX, 1 << 60] {
        let error = devices.device(cpu).unwrap().allocate(size).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { requested, .. } if requested == size));
    }
}

#[test]
fn copies_out_of_bounds_or_on_the_wrong_device_are_refused() {
    let (devices, [_, first, second]) = with_cpu();
    let device = devices.device(first).unwrap();
    let (mut buffer, stream) = (filled(&device, b"abcd"), device.default_stream().unwrap());
    for offset in [3, 5, usize::MAX] {
        let error = stream.write(&mut buffer, offset, b"xy").unwrap_err();
        assert!(matches!(error, Error::OutOfBounds { available: 4, .. }));
        assert!(stream.read(&mut [0; 2], &buffer, offset).is_err());
    }
    let other = devices.device(second).unwrap().default_stream().unwrap();
    let error = other.write(&mut buffer, 0, b"xy").unwrap_err();
    assert!(matches!(error, Error::WrongDevice { .. }));
    assert_eq!(contents(&stream, &buffer), b"abcd");
}

#[test]
fn cpu_memory_starts_as_zeros() {
    let (devices, [cpu, ..]) = with_cpu();
    let cpu = devices.device(cpu).unwrap();
    drop(filled(&cpu, &[0xFF; 400]));
    let tensor = cpu.allocate_tensor(DType::F32, &[100]).unwrap();
    assert_eq!(tensor.as_slice::<f32>().unwrap(), [0.0; 100]);
}

#[test]
fn borrowed_streams_and_memory_are_used_but_not_destroyed() {
    let (devices, shared) = queued_devices();
    let device = devices.device(KIND).unwrap();
    let (memory, stream) = (filled(&device, b"old"), device.create_stream().unwrap());
    {
        // SAFETY: `stream` outlives this block.
        let lent_stream = unsafe { device.borrow_stream(stream.as_stream_ref().as_raw()) };
        // SAFETY: `memory` has three bytes, outlives this block, and is not used in it.
        let mut lent = unsafe { device.borrow_memory(memory.as_raw(), 3) }.unwrap();
        lent_stream.unwrap().write(&mut lent, 0, b"new").unwrap();
    }
    assert_eq!(shared.state().streams, 1);
    assert_eq!(contents(&stream, &memory), b"new");
}

#[test]
fn buffers_stay_valid_across_a_reset() {
    let (devices, _) = queued_devices();
    let device = devices.device(KIND).unwrap();
    let buffer = filled(&device, b"kept");
    devices.set_requires_init(KIND, true).unwrap();
    assert_eq!(contents(&device.create_stream().unwrap(), &buffer), b"kept");
}

#[test]
fn a_context_of_another_device_is_refused() {
    struct Confused;
    impl Driver for Confused {
        fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
            one_device()
        }
        fn open(&self, _: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
            let context = QueuedContext(KIND.into(), Shared::default());
            Ok(Some(Box::new(context)))
        }
    }
    let devices = Devices::new();
    devices.register(DeviceKind::CUDA, Confused).unwrap();
    let error = devices
        .device(DeviceKind::CUDA)
        .unwrap()
        .init()
        .unwrap_err();
    assert!(error.to_string().ends_with("a context of queued:0"));
}
