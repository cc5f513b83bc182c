#![allow(unsafe_code, reason = "counts allocations")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use opdock_device::tensor::Allocator;
use opdock_device::{DeviceId, DeviceKind};

use crate::lazy_init::Logged;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn preparing_a_ready_device_allocates_nothing() {
    let devices = Logged::default().register(DeviceKind::CUDA);
    let id = DeviceId::new(DeviceKind::CUDA, 1);
    Allocator::prepare(&devices, id).unwrap();
    let before = ALLOCATIONS.get();
    assert_ne!(before, 0);
    for _ in 0..3 {
        assert_eq!(Allocator::prepare(&devices, id).unwrap().device(), id);
    }
    assert_eq!(ALLOCATIONS.get(), before);
}
