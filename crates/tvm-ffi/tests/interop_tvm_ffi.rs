//! The adapter against the real TVM FFI, its C++ headers and the TVM compiler.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "loads fixtures")]

mod calls;

use std::path::PathBuf;

use calls::{declare, load, options};
use opdock_fixtures::installed;
use opdock_registry::{DType, Error, Registry, Tensor, View};
use opdock_tvm_ffi::{Declaration, Library, Raised};

fn runtime() -> PathBuf {
    installed("TVM_FFI")
}

fn ops(file: &str, declarations: impl IntoIterator<Item = Declaration>) -> Registry {
    load(
        &installed("TVM_KERNELS").join(file),
        &options(),
        declarations,
    )
}

fn apply(ops: &Registry, op: &str, x: &[f32]) -> Result<Vec<f32>, Error> {
    let y = ops
        .call(op)?
        .input(&View::new(x, &[x.len()]).unwrap())
        .run_one()?;
    Ok(y.to_vec().unwrap())
}

calls::tests!(#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]);

#[test]
#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]
fn cpp_kernels_give_the_right_values() {
    let listed = Library::read(installed("TVM_KERNELS").join("cpp.so")).unwrap();
    assert_eq!(
        listed.functions(),
        ["add_one", "address", "pick", "positives", "root", "total"]
    );
    let ops = ops(
        "cpp.so",
        [
            "ext::add_one(x: f32[n]) -> (y: f32[n])",
            "ext::root(x: f32[n]) -> (y: f32[n])",
            "ext::positives(x: f32[n]) -> (y: f32[?])",
            "ext::pick(x: f32[n, m], bias?: f32[n], *, columns: int[], reduce: string = 'sum', negate: bool = false, scale: float = 1) -> (y: f32[n])",
        ]
        .map(declare),
    );
    assert_eq!(
        apply(&ops, "ext::add_one", &[1.0, 2.5]).unwrap(),
        [2.0, 3.5]
    );
    assert_eq!(apply(&ops, "ext::root", &[4.0, 9.0]).unwrap(), [2.0, 3.0]);
    assert_eq!(
        apply(&ops, "ext::positives", &[4.0, -1.0, 9.0]).unwrap(),
        [4.0, 9.0]
    );
    assert_eq!(apply(&ops, "ext::positives", &[]).unwrap(), []);

    let x = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]).unwrap();
    let bias = View::new(&[10.0f32, 20.0], &[2]).unwrap();
    let pick = ops.op("ext::pick").unwrap();
    let sums = pick
        .call()
        .input(&x)
        .attr("columns", &[0i64, 2])
        .run_one()
        .unwrap();
    assert_eq!(sums.as_slice::<f32>().unwrap(), [4.0, 10.0]);
    let mut call = pick.call();
    call.input(&x)
        .input(&bias)
        .attr("columns", &[0i64, 2])
        .attr("reduce", "arithmetic mean");
    let means = call
        .attr("negate", true)
        .attr("scale", 2.0)
        .run_one()
        .unwrap();
    assert_eq!(means.as_slice::<f32>().unwrap(), [-24.0, -50.0]);
}

#[test]
#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]
fn a_cpp_kernel_takes_lists_strides_scratch_and_optional_arguments() {
    let ops = ops(
        "cpp.so",
        [declare(
            "ext::total<O: f16 | f64>(strided xs: [f32[n]; k], *, cap?: float, key: bytes = 'abc', dtype: O = f16) \
         -> (y: f32[n], checksum?: f32[], scratch sums: f32[n])",
        )],
    );
    let base = View::new(&[1.0f32, 2.0, 30.0, 40.0], &[4]).unwrap();
    let odd = View::strided(&base, 1, &[2], &[2]).unwrap();
    let reversed = View::strided(&base, 1, &[2], &[-1]).unwrap();
    let total = ops.op("ext::total").unwrap();
    let y = total
        .call()
        .input_list([&*odd, &*reversed])
        .run_one()
        .unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [4.0, 41.0]);

    let mut call = total.call();
    call.input_list([&*odd]).want("checksum").attr("cap", 5.0);
    let outputs = call.attr("dtype", DType::F64).run().unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [2.0, 5.0]);
    assert_eq!(outputs[1].as_slice::<f32>().unwrap(), [364.0]);
}

#[test]
#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]
fn a_cpp_kernel_gets_the_callers_memory_without_a_copy() {
    let ops = ops(
        "cpp.so",
        [declare("ext::address(x: f32[n]) -> (at: i64[])").arguments(["x"])],
    );
    calls::assert_passed_in_place(&ops, &[0.0f32; 3]);
}

#[test]
#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]
fn a_cpp_exception_arrives_with_its_message() {
    let ops = ops("cpp.so", [declare("ext::root(x: f32[n]) -> (y: f32[n])")]);
    let error = apply(&ops, "ext::root", &[4.0, -9.0]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "ext::root failed: ValueError: element 1 is negative"
    );
    let Error::Kernel { cause, .. } = error else {
        panic!("{error:?}")
    };
    assert!(
        cause
            .downcast_ref::<Raised>()
            .unwrap()
            .backtrace()
            .contains("kernels.cpp")
    );
}

#[test]
#[ignore = "needs TVM; run by cargo xtask test-interop"]
fn a_generated_kernel_gives_the_right_values_at_every_alignment() {
    let ops = ops(
        "plain.so",
        [declare("ext::add_one(x: f32[n]) -> (y: f32[n])")],
    );
    let data: Vec<f32> = (0..1000u16).map(f32::from).collect();
    for start in (0..16).chain([1000]) {
        let expected: Vec<_> = data[start..].iter().map(|x| x + 1.0).collect();
        assert_eq!(
            apply(&ops, "ext::add_one", &data[start..]).unwrap(),
            expected
        );
    }
}

#[test]
#[ignore = "needs TVM; run by cargo xtask test-interop"]
fn generated_kernels_get_scratch_memory_and_threads_from_tvm() {
    let ops = ops(
        "scheduled.so",
        [
            "ext::reverse_doubled(x: f32[n]) -> (y: f32[n])",
            "ext::matmul(a: f32[n, 16], b: f32[16, 8]) -> (c: f32[n, 8])",
        ]
        .map(declare),
    );
    assert_eq!(
        apply(&ops, "ext::reverse_doubled", &[1.0, 2.0, 3.0]).unwrap(),
        [6.0, 4.0, 2.0]
    );

    let ramp = |len: u16| {
        (0..len)
            .map(|index| f32::from(index % 13))
            .collect::<Vec<_>>()
    };
    let (a, b) = (ramp(50 * 16), ramp(16 * 8));
    let product = |at: usize| {
        (0..16)
            .map(|k| a[at / 8 * 16 + k] * b[k * 8 + at % 8])
            .sum()
    };
    let expected: Vec<f32> = (0..50 * 8).map(product).collect();
    let (a, b) = (
        Tensor::new(a, &[50, 16]).unwrap(),
        Tensor::new(b, &[16, 8]).unwrap(),
    );
    let c = ops
        .call("ext::matmul")
        .unwrap()
        .input(&a)
        .input(&b)
        .run_one()
        .unwrap();
    assert_eq!(c.as_slice::<f32>().unwrap(), expected);
}

#[test]
#[ignore = "needs TVM; run by cargo xtask test-interop"]
fn a_generated_kernels_own_check_arrives_with_its_message() {
    let ops = ops(
        "plain.so",
        [declare("ext::add_one(x: f32[n]) -> (y: f32[7])")],
    );
    let error = apply(&ops, "ext::add_one", &[1.0]).unwrap_err().to_string();
    assert!(
        error.starts_with("ext::add_one failed: ValueError: Mismatched y.shape[0]"),
        "{error}"
    );
}
