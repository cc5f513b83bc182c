//! No call reads or leaves a `bool` that is neither 0 nor 1.
#![allow(unsafe_code, reason = "writes as a kernel in C would")]

use opdock_registry::{Batch, DType, DeviceKind, Mismatch, Op, Registry, View, ViewMut};

use crate::{assert_refused, idle, only_op};

/// Stores 4 in its second element, and then ends as its attribute says.
fn careless() -> Op {
    let mut batch = Batch::new("test");
    let signature = "t::f(*, end: string) -> (y: bool[2])";
    let added = batch.kernel(signature, DeviceKind::CPU, |args| {
        // SAFETY: the only tensor is an output of two bytes.
        unsafe { (*args.raw_tensors()[0]).data.cast::<u8>().add(1).write(4) };
        match args.attr("end")? {
            "fail" => Err("halfway".into()),
            "panic" => panic!("halfway"),
            _ => Ok(()),
        }
    });
    added.unwrap();
    only_op(Registry::new(), batch)
}

#[test]
fn an_invalid_input_never_reaches_the_kernel() {
    let x = View::from_bytes(&[1, 2], DType::Bool, &[2]).unwrap();
    assert_refused(
        idle("t::f(x: bool[n]) -> ()").call().input(&x).run(),
        Mismatch::Type,
        "x is invalid: element 1 of a bool tensor is 2, which is neither 0 nor 1",
    );
}

#[test]
fn an_invalid_output_is_repaired_however_the_kernel_ends() {
    let op = careless();
    let blame = "it wrote 4 to element 1 of y, but a bool is 0 or 1";
    for (end, cause) in [("ok", blame), ("fail", "halfway"), ("panic", "halfway")] {
        for bound in [false, true] {
            let mut flags = [false; 2];
            let mut y = ViewMut::new(&mut flags, &[2]).unwrap();
            let mut call = op.call();
            call.output(&mut y).attr("end", end);
            let error = match bound {
                true => call.bind().unwrap().run().unwrap_err(),
                false => call.run().unwrap_err(),
            };
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(y.as_bytes().unwrap(), [0, 1]);
        }
    }
}

#[test]
fn an_output_that_the_kernel_sizes_is_checked_too() {
    let mut batch = Batch::new("test");
    let added = batch.kernel("t::f() -> (y: bool[?])", DeviceKind::CPU, |args| {
        let y = args.allocate("y", &[1])?;
        // SAFETY: it has one byte.
        unsafe { y.raw_parts().data.cast::<u8>().write(255) };
        Ok(())
    });
    added.unwrap();
    let error = only_op(Registry::new(), batch).call().run().unwrap_err();
    assert!(
        error.to_string().contains("it wrote 255 to element 0 of y"),
        "{error}"
    );
}

#[test]
fn a_broadcast_mask_is_checked_where_it_lies() {
    let op = idle("t::f(strided x: bool[n, m]) -> ()");
    for (bytes, is_valid) in [([1, 9, 0], true), ([1, 0, 9], false)] {
        let base = View::from_bytes(&bytes, DType::Bool, &[3]).unwrap();
        let mask = View::strided(&base, 0, &[1 << 50, 2], &[0, 2]).unwrap();
        assert_eq!(op.call().input(&mask).run().is_ok(), is_valid);
    }
}
