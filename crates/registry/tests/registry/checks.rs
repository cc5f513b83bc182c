//! What a call is refused for, and in which words.
#![allow(unsafe_code, reason = "only raw views can overlap")]

use opdock_registry::tensor::RawParts;
use opdock_registry::{DType, DeviceId, Mismatch, Tensor, View, ViewMut};

use crate::{assert_refused, idle, zeros};

const SCALE_ROWS: &str =
    "demo::scale_rows(x: f32[n, m], scale: f32[n], *, alpha: float = 1.0) -> (y: f32[n, m])";

#[test]
fn a_size_mismatch_names_the_letter_and_where_it_came_from() {
    let (op, x, scale) = (idle(SCALE_ROWS), zeros(&[3, 2]), zeros(&[3]));
    let error = op.call().input(&x).input(&zeros(&[4])).run().unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot call demo::scale_rows: scale has 4 elements, but n = 3 (from x, dimension 0)"
    );
    let result = op
        .call()
        .input(&x)
        .input(&scale)
        .output(&mut zeros(&[3, 5]))
        .run();
    assert_refused(
        result,
        Mismatch::Shape,
        "y has size 5 in dimension 1, but m = 2 (from x, dimension 1)",
    );
    let result = op.call().input(&scale).input(&scale).run();
    assert_refused(
        result,
        Mismatch::Shape,
        "x has shape [3], but must have 2 dimensions",
    );
}

#[test]
fn groups_and_type_variables_must_agree() {
    let op = idle("t::add<T: f32 | f64>(a: T[..s, 2], b: T[..s]) -> (y: T[2, ..s])");
    let a = zeros(&[4, 3, 2]);
    assert_eq!(
        op.call()
            .input(&a)
            .input(&zeros(&[4, 3]))
            .run_one()
            .unwrap()
            .shape(),
        [2, 4, 3]
    );
    let result = op.call().input(&a).input(&zeros(&[12])).run();
    assert_refused(
        result,
        Mismatch::Shape,
        "b has shape [12], but ..s = [4, 3] (from a)",
    );
    let result = op.call().input(&zeros(&[])).input(&a).run();
    assert_refused(
        result,
        Mismatch::Shape,
        "a has shape [], but must have at least 1 dimension",
    );
    let result = op
        .call()
        .input(&a)
        .input(&Tensor::zeros(DType::F64, &[4, 3]).unwrap())
        .run();
    assert_refused(result, Mismatch::Type, "b is f64, but T = f32 (from a)");
    let result = op
        .call()
        .input(&Tensor::zeros(DType::I32, &[2]).unwrap())
        .input(&a)
        .run();
    assert_refused(result, Mismatch::Type, "a is i32, but must be f32 or f64");
}

#[test]
fn missing_and_surplus_tensors_are_refused() {
    let (op, x) = (
        idle("t::f(x: f32[n], bias?: f32[n]) -> (y: f32[n])"),
        zeros(&[1]),
    );
    assert!(op.call().input(&x).run().is_ok());
    assert!(
        op.call()
            .output(&mut zeros(&[1]))
            .input(&x)
            .run()
            .unwrap()
            .is_empty()
    );
    assert_refused(op.call().run(), Mismatch::Missing, "input x is missing");
    assert_refused(
        op.call().optional_input(None).input(&x).run(),
        Mismatch::Missing,
        "input x is missing",
    );
    for count in [3, 32, 33, 100] {
        let mut call = op.call();
        (0..count).for_each(|_| _ = call.input(&x));
        assert_refused(
            call.run(),
            Mismatch::Count,
            &format!("too many inputs: {count} given, but it has 2 (x, bias)"),
        );
    }
}

#[test]
fn an_op_can_have_the_most_tensors_that_a_signature_allows() {
    let inputs: Vec<_> = (0..31).map(|index| format!("x{index}: f32[n]")).collect();
    let (op, x) = (
        idle(&format!("t::wide({}) -> (y: f32[n])", inputs.join(", "))),
        zeros(&[2]),
    );
    let (mut y, mut extra) = (zeros(&[2]), zeros(&[2]));
    let mut call = op.call();
    (0..31).for_each(|_| _ = call.input(&x));
    assert!(call.output(&mut y).run().unwrap().is_empty());
    assert!(call.output(&mut extra).run().is_err());
}

#[test]
fn attributes_are_checked_by_name_and_type() {
    let op = idle("t::f(*, alpha: float = 1.0, axis: int) -> ()");
    assert!(op.call().attr("axis", 1).attr("alpha", 2).run().is_ok());
    assert_refused(
        op.call().run(),
        Mismatch::Missing,
        "attribute axis (int) is missing, and has no default",
    );
    assert_refused(
        op.call().attr("axes", 1).run(),
        Mismatch::UnknownAttr,
        "it has no attribute axes; did you mean axis?",
    );
    assert_refused(
        op.call().attr("axis", 1).attr("axis", 2).run(),
        Mismatch::Count,
        "attribute axis is given twice",
    );
    let message = "attribute axis has type int, but the value given has type float";
    assert_refused(op.call().attr("axis", 1.0).run(), Mismatch::Type, message);
    let message = "attribute alpha has type float, but the value given has type int";
    assert_refused(
        op.call().attr("axis", 1).attr("alpha", i64::MAX).run(),
        Mismatch::Type,
        message,
    );
}

#[test]
fn strided_and_misaligned_tensors_are_refused() {
    let (op, base, mut y) = (
        idle("t::f(x: f32[n]) -> (y: f32[n])"),
        zeros(&[8]),
        zeros(&[2]),
    );
    let strided = View::strided(&base, 0, &[2], &[3]).unwrap();
    let result = op.call().input(&strided).output(&mut y).run();
    assert_refused(
        result,
        Mismatch::NotContiguous,
        "x is not contiguous; pass a row-major copy",
    );
    let shifted = View::from_bytes(&base.as_bytes().unwrap()[2..10], DType::F32, &[2]).unwrap();
    let result = op.call().input(&shifted).output(&mut y).run();
    assert_refused(
        result,
        Mismatch::Misaligned,
        "x is not aligned to the 4 bytes of f32; pass a copy",
    );
}

#[test]
fn written_tensors_may_touch_but_not_overlap_other_arguments() {
    let op = idle("t::f(x: f32[n], mut state: f32[n]) -> (y: f32[n])");
    let mut memory = [0.0f32; 12];
    let base = memory.as_mut_ptr();
    let call = |x: usize, state: usize, y: usize| {
        let [x, mut state, mut y] = [x, state, y].map(|start| {
            let parts = RawParts::new(
                base.wrapping_add(start).cast(),
                DType::F32,
                DeviceId::CPU,
                &[4],
            );
            // SAFETY: each view lies inside `memory`, and the kernel touches none.
            unsafe { ViewMut::from_raw(parts) }.unwrap()
        });
        op.call()
            .input(&x)
            .input_mut(&mut state)
            .output(&mut y)
            .run()
    };
    assert!(call(0, 4, 8).is_ok() && call(8, 4, 0).is_ok());
    assert_refused(
        call(0, 8, 3),
        Mismatch::Overlap,
        "y is written, but shares memory with x",
    );
    assert_refused(
        call(0, 4, 7),
        Mismatch::Overlap,
        "state is written, but shares memory with y",
    );
    assert_refused(
        call(0, 0, 8),
        Mismatch::Overlap,
        "state is written, but shares memory with x",
    );
}

#[test]
fn a_tensor_that_is_changed_in_place_must_be_writable() {
    let op = idle("t::f(mut x: f32[n]) -> ()");
    let message = "x is changed in place, so it must be passed with `input_mut`";
    assert_refused(
        op.call().input(&zeros(&[1])).run(),
        Mismatch::ReadOnly,
        message,
    );
    let mut managed = zeros(&[1]).into_dlpack();
    // SAFETY: we own the tensor, and only mark it read-only.
    let mut frozen = unsafe {
        managed.as_mut().flags = 1;
        Tensor::from_dlpack(managed, None).unwrap()
    };
    assert_refused(
        op.call().input_mut(&mut frozen).run(),
        Mismatch::ReadOnly,
        "x is written, but the tensor is read-only",
    );
}

#[test]
fn an_output_whose_size_overflows_is_an_error() {
    let op = idle("t::outer(x: f32[n, _]) -> (y: f32[n, n])");
    let error = op.call().input(&zeros(&[1 << 40, 0])).run().unwrap_err();
    assert!(
        error.to_string().contains("larger than the address space"),
        "{error}"
    );
}

#[test]
fn shapes_are_compared_exactly_whatever_their_rank_and_sizes() {
    let op = idle("t::f(x: f32[..s]) -> (y: f32[..s])");
    let big = 1 << 21;
    let shapes: [&[usize]; 10] = [
        &[],
        &[0],
        &[0, 0],
        &[0, 1],
        &[1],
        &[0, 1, 0],
        &[0, 0, big],
        &[0, 0, big + 1],
        &[0, 0, 0],
        &[1; 32],
    ];
    for x in shapes {
        for y in shapes {
            assert_eq!(
                op.call()
                    .input(&zeros(x))
                    .output(&mut zeros(y))
                    .run()
                    .is_ok(),
                x == y,
                "{x:?} and {y:?}"
            );
        }
    }
}
