//! Sizes with arithmetic, constraints and broadcasting: what they give, and the words of a refusal.

use opdock_registry::{Error, Mismatch, View};

use crate::{assert_refused, idle, zeros};

/// The shape of the one output, for inputs of these shapes and these `int` attributes.
fn shape(signature: &str, inputs: &[&[usize]], attrs: &[(&str, i64)]) -> Result<Vec<usize>, Error> {
    let (op, inputs) = (idle(signature), inputs.iter().map(|shape| zeros(shape)));
    let (inputs, mut call) = (inputs.collect::<Vec<_>>(), op.call());
    for input in &inputs {
        call.input(input);
    }
    for &(name, value) in attrs {
        call.attr(name, value);
    }
    Ok(call.shapes()?.remove(0).unwrap())
}

#[test]
fn a_letter_is_solved_from_whichever_input_gives_it() {
    let heads = "t::f(q: f32[b, h * g], starts: f32[b + 1], k: f32[h]) -> (y: f32[b, h, g])";
    assert_eq!(
        shape(heads, &[&[2, 12], &[3], &[4]], &[]).unwrap(),
        [2, 4, 3]
    );
    let chain = "t::f(a: f32[x * y + z], b: f32[2 * y - x], c: f32[x + 1]) -> (r: f32[x, y, z])";
    assert_eq!(shape(chain, &[&[13], &[8], &[3]], &[]).unwrap(), [2, 5, 3]);
}

#[test]
fn a_factor_of_zero_leaves_the_letter_to_another_input() {
    for inputs in [
        "a: f32[k * n], b: f32[n + 1]",
        "b: f32[n + 1], a: f32[k * n]",
    ] {
        let signature = format!("t::f({inputs}, *, k: int) -> (y: f32[n])");
        let mut shapes: [&[usize]; 2] = [&[0], &[4]];
        shapes.rotate_left(inputs.starts_with('b').into());
        assert_eq!(shape(&signature, &shapes, &[("k", 0)]).unwrap(), [3]);
    }
    let signature = "t::f(x: f32[a * t], w: f32[b * t], *, a: int, b: int) -> (y: f32[t])";
    let solved = |a, b, x, w| shape(signature, &[&[x], &[w]], &[("a", a), ("b", b)]).ok();
    assert_eq!(
        [solved(0, 2, 0, 4), solved(2, 0, 4, 0)],
        [Some(vec![2]), Some(vec![2])]
    );
    assert_eq!(
        [solved(0, 0, 0, 0), solved(0, 2, 1, 4), solved(2, 2, 2, 4)],
        [None, None, None]
    );
}

#[test]
fn division_rounds_down_and_cdiv_up_whatever_the_signs() {
    let signature = "t::f(*, a: int, b: int) -> (y: f32[9 + a / b, 9 + cdiv(a, b), 9 + a % b])";
    for (a, b, expected) in [
        (7, 2, [12, 13, 10]),
        (-7, 2, [5, 6, 10]),
        (7, -2, [5, 6, 8]),
        (-7, -2, [12, 13, 8]),
        (6, -2, [6, 6, 9]),
    ] {
        assert_eq!(
            shape(signature, &[], &[("a", a), ("b", b)]).unwrap(),
            expected
        );
    }
}

#[test]
fn a_size_that_cannot_be_is_refused_with_its_numbers() {
    let refusals: [(_, &[&[usize]], _, _); _] = [
        (
            "(x: f32[2 * d], *, k: int) -> (y: f32[d])",
            &[&[7]],
            0,
            "x has 7 elements, which is not 2 * d for any whole d >= 0",
        ),
        (
            "(x: f32[b + 1], *, k: int) -> (y: f32[b])",
            &[&[0]],
            0,
            "x has 0 elements, which is not b + 1 for any whole b >= 0",
        ),
        (
            "(x: f32[n], s: f32[cdiv(n, k)], *, k: int) -> (y: f32[])",
            &[&[7], &[3]],
            2,
            "s has 3 elements, but cdiv(n, k) = 4, with n = 7 and k = 2",
        ),
        (
            "(x: f32[n], *, k: int) -> (y: f32[n - k])",
            &[&[3]],
            5,
            "output y cannot be made, because a size is negative: n - k = -2, with n = 3 and k = 5",
        ),
        (
            "(x: f32[n], *, k: int) -> (y: f32[n / k])",
            &[&[3]],
            0,
            "the size n / k of y divides by zero, with n = 3 and k = 0",
        ),
        (
            "(x: f32[n * k], *, k: int) -> (y: f32[n])",
            &[&[0]],
            0,
            "x has 0 elements, but solving n * k for n divides by zero, with k = 0",
        ),
        (
            "(x: f32[n], *, k: int) -> (y: f32[n * k])",
            &[&[3]],
            i64::MAX,
            "the size n * k of y overflows, with n = 3 and k = 9223372036854775807",
        ),
        (
            "(x: f32[n], *, k: int) -> (y: f32[n + k])",
            &[&[3]],
            i64::MIN,
            "attribute k is -9223372036854775808, which overflows arithmetic on sizes",
        ),
        (
            "(x: f32[..s], *, k: int) -> (y: f32[s[1]])",
            &[&[3]],
            0,
            "the size s[1] of y asks for an axis that is not there",
        ),
    ];
    for (signature, inputs, k, message) in refusals {
        let result = shape(&format!("t::f{signature}"), inputs, &[("k", k)]);
        assert_refused(result, Mismatch::Shape, message);
    }
}

#[test]
fn a_constraint_is_refused_with_its_numbers() {
    let signature = "t::f(x: f32[d], *, step: int = 1, cap?: int) -> (y: f32[d / step]) \
                     where d % 8 == 0, step > 0, cap >= d";
    assert_eq!(shape(signature, &[&[16]], &[]).unwrap(), [16]);
    for (d, attrs, message) in [
        (12, [("step", 1)], "it needs d % 8 == 0, but d = 12"),
        (16, [("step", 0)], "it needs step > 0, but step = 0"),
        (
            16,
            [("cap", 8)],
            "it needs cap >= d, but cap = 8 and d = 16",
        ),
    ] {
        assert_refused(
            shape(signature, &[&[d]], &attrs),
            Mismatch::Constraint,
            message,
        );
    }
}

#[test]
fn a_constraint_can_ask_for_a_stride() {
    let op = idle("t::f(strided x: f32[n, m]) -> () where stride(x, -1) == 1");
    let data = zeros(&[16]);
    let run = |shape, strides| {
        let x = View::strided(&data, 0, shape, strides).unwrap();
        op.call().input(&x).run()
    };
    run(&[2, 3], &[8, 1]).unwrap();
    run(&[2, 1], &[8, 5]).unwrap();
    assert_refused(
        run(&[2, 3], &[1, 2]),
        Mismatch::Constraint,
        "it needs stride(x, -1) == 1, but stride(x, -1) = 2",
    );
}

#[test]
fn shapes_broadcast_to_the_widest_or_to_the_one_that_is_given() {
    let widest = "t::f(a: f32[..~s], b: f32[..~s]) -> (y: f32[..s])";
    assert_eq!(
        shape(widest, &[&[3, 1], &[2, 1, 4]], &[]).unwrap(),
        [2, 3, 4]
    );
    assert_eq!(shape(widest, &[&[0], &[1]], &[]).unwrap(), [0]);
    assert_refused(
        shape(widest, &[&[3], &[2, 4]], &[]),
        Mismatch::Shape,
        "the shapes do not broadcast: a has ..~s = [3], b has ..~s = [2, 4]",
    );
    let given = "t::f(a: f32[..s], b: f32[..~s]) -> (y: f32[..s])";
    assert_eq!(shape(given, &[&[2, 3], &[1]], &[]).unwrap(), [2, 3]);
    assert_refused(
        shape(given, &[&[], &[2]], &[]),
        Mismatch::Shape,
        "the shapes do not broadcast to ..s = []: a has ..s = [], b has ..~s = [2]",
    );
}

#[test]
fn a_constraint_holds_for_the_strides_of_an_output_that_is_made() {
    for size in ["n", "n + 0", "max(n, 1)"] {
        let signature =
            format!("t::f(x: f32[n]) -> (strided y: f32[2, {size}]) where stride(y, 0) % 4 == 0");
        assert_eq!(shape(&signature, &[&[8]], &[]).unwrap(), [2, 8]);
        let message = "it needs stride(y, 0) % 4 == 0, but stride(y, 0) = 3";
        assert_refused(
            shape(&signature, &[&[3]], &[]),
            Mismatch::Constraint,
            message,
        );
    }
}
