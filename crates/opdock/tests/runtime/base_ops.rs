//! The CPU plugin's ops, linked in and as a shared library.

use opdock::{DType, Runtime, Tensor};
use opdock_fixtures::rust_library;

use crate::plugins::{bare, load};

/// Calls `op` in f32 and f64, in both forms of the plugin, and compares with `expected`.
#[track_caller]
fn check(op: &str, inputs: &[(&[f64], &[usize])], eps: Option<f64>, expected: &[f64]) {
    let shared = bare();
    load(&shared, rust_library("opdock-plugin-cpu")).unwrap();
    for runtime in [Runtime::new().unwrap(), shared] {
        for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-14)] {
            let tensor = |&(values, shape): &(&[f64], &[usize])| match dtype {
                DType::F32 => {
                    Tensor::new(values.iter().map(|&value| value as f32).collect(), shape).unwrap()
                }
                _ => Tensor::new(values.to_vec(), shape).unwrap(),
            };
            let tensors: Vec<_> = inputs.iter().map(tensor).collect();
            let mut call = runtime.call(op).unwrap();
            tensors.iter().for_each(|tensor| _ = call.input(tensor));
            eps.inspect(|&eps| _ = call.attr("eps", eps));
            let y = call.run_one().unwrap();
            assert_eq!((y.dtype(), y.shape()), (dtype, inputs[0].1));
            let found = y.to_vec::<f64>().unwrap_or_else(|_| {
                y.to_vec::<f32>()
                    .unwrap()
                    .into_iter()
                    .map(f64::from)
                    .collect()
            });
            assert_eq!(found.len(), expected.len());
            for (&found, &expected) in found.iter().zip(expected) {
                let close = found == expected
                    || (found - expected).abs() <= tolerance * expected.abs().max(1e-30);
                assert!(
                    close || found.is_nan() && expected.is_nan(),
                    "{op} in {dtype}: {found} is not {expected}"
                );
            }
        }
    }
}

#[test]
fn add_adds() {
    check(
        "base::add",
        &[(&[1.0, 2.0], &[2, 1]), (&[0.5, -4.0], &[2, 1])],
        None,
        &[1.5, -2.0],
    );
    check("base::add", &[(&[1.0], &[]), (&[2.0], &[])], None, &[3.0]);
}

#[test]
fn silu_is_right_at_the_extremes() {
    let x = [0.0, 1.0, -1.0, 1000.0, -1000.0, f64::INFINITY, f64::NAN];
    let y = [
        0.0,
        0.731_058_578_630_004_9,
        -0.268_941_421_369_995_1,
        1000.0,
        0.0,
        f64::INFINITY,
        f64::NAN,
    ];
    check("base::silu", &[(&x, &[7])], None, &y);
}

#[test]
fn softmax_works_by_rows_without_overflow_and_keeps_nan() {
    let (low, high) = (0.268_941_421_369_995_1, 0.731_058_578_630_004_9);
    let x = [
        1.0,
        2.0,
        1001.0,
        1000.0,
        f64::NEG_INFINITY,
        0.0,
        f64::NAN,
        0.0,
    ];
    check(
        "base::softmax",
        &[(&x, &[2, 2, 2])],
        None,
        &[low, high, high, low, 0.0, 1.0, f64::NAN, f64::NAN],
    );
}

#[test]
fn softmax_sums_a_long_row_accurately() {
    let x: Vec<f64> = (0..200_003).map(|index| f64::from(index % 3)).collect();
    let sum = 66_668.0 * (1.0 + 1f64.exp()) + 66_667.0 * 2f64.exp();
    let runtime = Runtime::new().unwrap();
    let x = Tensor::new(x.iter().map(|&x| x as f32).collect(), &[x.len()]).unwrap();
    let y = runtime
        .call("base::softmax")
        .unwrap()
        .input(&x)
        .run_one()
        .unwrap();
    assert!((f64::from(y.as_slice::<f32>().unwrap()[0]) * sum - 1.0).abs() < 1e-6);
}

#[test]
fn rms_norm_uses_its_weight_and_eps() {
    let inputs = [
        (&[3.0, 4.0, 0.0, 0.0][..], &[2, 2][..]),
        (&[1.0, 2.0], &[2]),
    ];
    check("base::rms_norm", &inputs, Some(3.5), &[0.75, 2.0, 0.0, 0.0]);
    let root = (12.5f64 + 1e-6).sqrt();
    check(
        "base::rms_norm",
        &inputs,
        None,
        &[3.0 / root, 8.0 / root, 0.0, 0.0],
    );
}

#[test]
fn empty_tensors_give_empty_results() {
    for shape in [&[0usize, 3][..], &[3, 0]] {
        check("base::softmax", &[(&[], shape)], None, &[]);
        check(
            "base::rms_norm",
            &[(&[], shape), (&[1.0; 3][..shape[1]], &shape[1..])],
            None,
            &[],
        );
    }
}
