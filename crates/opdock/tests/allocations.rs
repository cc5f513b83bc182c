//! Hot paths allocate nothing.
#![allow(unsafe_code, reason = "a counting allocator")]

mod counting;

use counting::allocations;
use opdock::{DType, Runtime, Tensor};
use opdock_fixtures::c_sample;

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
