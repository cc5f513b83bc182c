//! Hot paths allocate nothing.
#![allow(unsafe_code, reason = "a counting allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use opdock::{DType, Runtime, Tensor};
use opdock_fixtures::c_sample;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of `work`, once it has run before.
fn allocations(mut work: impl FnMut()) -> usize {
    work();
    let before = COUNT.get();
    work();
    COUNT.get() - before
}

#[test]
fn a_call_with_its_outputs_supplied_allocates_nothing() {
    let runtime = Runtime::new().unwrap();
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(c_sample()) }.unwrap();
    let [x, mut y] = [0, 0].map(|_| Tensor::zeros(DType::F32, &[2, 8]).unwrap());
    let (clamp, add) = (
        runtime.op("cdemo::clamp").unwrap(),
        runtime.op("base::add").unwrap(),
    );

    assert_eq!(
        allocations(|| _ = clamp
            .call()
            .input(&x)
            .attr("high", 2)
            .output(&mut y)
            .run()
            .unwrap()),
        0
    );
    assert_eq!(
        allocations(|| _ = add.call().input(&x).input(&x).output(&mut y).run().unwrap()),
        0
    );
    // Out of order, so that the tensors must first be put at their places.
    assert_eq!(
        allocations(|| _ = add.call().output(&mut y).input(&x).input(&x).run().unwrap()),
        0
    );
    assert_eq!(
        allocations(|| _ = runtime
            .call("base::silu")
            .unwrap()
            .input(&x)
            .output(&mut y)
            .run()
            .unwrap()),
        0
    );
    assert_ne!(allocations(|| _ = clamp.call().input(&x).run().unwrap()), 0);
}
