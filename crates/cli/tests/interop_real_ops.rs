//! The kernels of the `real-ops` fixture, against NumPy and as a node of a model.
#![allow(unsafe_code, reason = "loads our own fixture")]

mod peers;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use opdock::{DType, Runtime, Tensor, ViewMut};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};
use opdock_fixtures::{Folder, installed, rust_library};
use peers::driver::{Run, opdock};
use peers::python;

/// The references compute in double precision. `assert_close` takes a tolerance from the type.
const PRELUDE: &str = "
rng = np.random.default_rng(1)
def save(**arrays):
    for name, array in arrays.items():
        np.save(name, array)
def load(*names):
    return [np.load(name + '.npy').astype('f8') for name in names]
def assert_close(found, expected, dtype):
    assert (found.dtype, found.shape) == (np.dtype(dtype), expected.shape), (found.dtype, found.shape)
    error = abs(found - expected).max() / abs(expected).max()
    assert error < {'f4': 2e-6, 'f2': 2e-3}[dtype], error
def silu_and_mul(x):
    gate, value = np.split(x, 2, -1)
    return gate / (1 + np.exp(-gate)) * value
def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * weight
def pack(codes, bits):
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))])
    return (codes.reshape(len(codes), -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype('u1')
def save_product(dtype, bits, given):
    'K is 100 and N is 300, with 7 blocks of 16.'
    a, scales, bias = (rng.normal(size=shape).astype(dtype) for shape in [(2, 3, 100), (300, 7), 300])
    codes, zeros = rng.integers(0, 2**bits, (300, 112)), rng.integers(0, 2**bits, (300, 7))
    g = rng.integers(0, 7, 100) if 'g' in given else np.arange(100) // 16
    save(a=a, b=pack(codes, bits).reshape(300, 7, -1), scales=scales, zeros=pack(zeros, bits), g=g.astype('i4'), bias=bias)
    if 'floats' in given:
        zeros = (zeros + 0.5).astype(dtype)
        save(zeros=zeros.ravel(), scales=scales.ravel())
    if 'zeros' not in given:
        zeros[:] = 2 ** (bits - 1)
    weights = (codes[:, :100] - zeros[:, g].astype('f8')) * scales[:, g]
    save(expected=a.astype('f8') @ weights.T + (bias if 'bias' in given else 0))
";

fn numpy(folder: &Folder, script: &str) {
    python(folder.path(), &format!("{PRELUDE}{script}"));
}

fn plugin() -> PathBuf {
    rust_library("fixture-real-ops")
}

/// A command that reads each input from the file of its name, and writes to the folder `out`.
fn command(folder: &Folder, words: [&str; 2], inputs: &[&str]) -> Command {
    let mut command = opdock();
    command.args(words).arg("--plugin").arg(plugin());
    command.args(inputs.iter().map(|name| format!("-i{name}={name}.npy")));
    command.args(["--out", "out"]).current_dir(folder.path());
    command
}

fn runtime() -> Runtime {
    let runtime = Runtime::new().unwrap();
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(plugin()) }.unwrap();
    runtime
}

/// Reads what NumPy's `tofile` wrote.
fn read(folder: &Folder, name: &str, dtype: DType, shape: &[usize]) -> Tensor {
    Tensor::from_bytes(&fs::read(folder.path().join(name)).unwrap(), dtype, shape).unwrap()
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn the_activations_and_the_norm_match_numpy() {
    let folder = Folder::new();
    for dtype in ["f4", "f2"] {
        // There are enough rows for several tasks.
        let inputs = "x=(4, 90, 250), residual=(4, 90, 250), bias=250, weight=250";
        numpy(
            &folder,
            &format!(
                "save(**{{name: rng.normal(0, 2, shape).astype('{dtype}') for name, shape in dict({inputs}).items()}})"
            ),
        );
        let check = |output: &str, expected: &str| {
            numpy(
                &folder,
                &format!(
                    "
x, residual, bias, weight = load('x', 'residual', 'bias', 'weight')
assert_close(np.load('out/{output}.npy'), {expected}, '{dtype}')"
                ),
            );
        };
        let call = |op, inputs| command(&folder, ["call", op], inputs);
        call("vllm::silu_and_mul", &["x"]).succeeds();
        check("y", "silu_and_mul(x)");
        call("com.microsoft::FastGelu", &["x"]).succeeds();
        check("y", "gelu(x)");
        call("com.microsoft::FastGelu", &["x", "bias"]).succeeds();
        check("y", "gelu(x + bias)");
        call("vllm::fused_add_rms_norm", &["x", "residual", "weight"])
            .arg("-aeps=0.25")
            .succeeds();
        check("residual", "x + residual");
        check("x", "rms_norm(x + residual, weight)");
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn the_norm_changes_a_strided_x_and_leaves_its_gaps() {
    let folder = Folder::new();
    numpy(
        &folder,
        "
for name, shape in dict(x=(3, 5, 40), residual=(5, 3, 24), weight=24).items():
    rng.normal(size=shape).astype('f4').tofile(name)",
    );
    let mut whole = read(&folder, "x", DType::F32, &[3, 5, 40]);
    let mut residual = read(&folder, "residual", DType::F32, &[5, 3, 24]);
    let weight = read(&folder, "weight", DType::F32, &[24]);
    let mut x = ViewMut::strided(&mut whole, 8, &[5, 3, 24], &[40, 200, 1]).unwrap();
    (runtime().call("vllm::fused_add_rms_norm").unwrap())
        .input_mut(&mut x)
        .input_mut(&mut residual)
        .input(&weight)
        .attr("eps", 0.25)
        .run()
        .unwrap();
    folder.write("changed", whole.as_bytes().unwrap());
    numpy(&folder, "
whole, residual, weight, changed = (np.fromfile(name, 'f4') for name in ['x', 'residual', 'weight', 'changed'])
x = whole.reshape(3, 5, 40).swapaxes(0, 1)[..., 8:32]
x[:] = rms_norm(x.astype('f8') + residual.reshape(x.shape), weight)
assert_close(changed, whole, 'f4')");
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn mat_mul_n_bits_matches_numpy_in_each_form() {
    let folder = Folder::new();
    for (dtype, bits, given) in [
        ("f4", 2, &["zeros"][..]),
        ("f4", 4, &[]),
        ("f4", 4, &["zeros", "g", "bias"]),
        ("f4", 8, &["zeros", "bias"]),
        ("f4", 4, &["zeros", "floats"]),
        ("f2", 2, &["zeros", "floats", "g"]),
        ("f2", 4, &["zeros", "bias"]),
        ("f2", 8, &[]),
    ] {
        numpy(
            &folder,
            &format!("save_product('{dtype}', {bits}, {given:?})"),
        );
        let mut inputs = [&["a", "b", "scales"], given].concat();
        inputs.retain(|&name| name != "floats");
        command(&folder, ["call", "com.microsoft::MatMulNBits"], &inputs)
            .args([
                "-aK=100",
                "-aN=300",
                "-ablock_size=16",
                &format!("-abits={bits}"),
            ])
            .succeeds();
        numpy(
            &folder,
            &format!("assert_close(np.load('out/y.npy'), *load('expected'), '{dtype}')"),
        );
    }
}

#[test]
#[ignore = "needs NumPy; run by cargo xtask test-interop"]
fn mat_mul_n_bits_serves_calls_after_its_weights_are_overwritten() {
    let folder = Folder::new();
    numpy(
        &folder,
        "
save_product('f4', 4, [])
for name in ['a', 'b', 'scales']:
    np.load(name + '.npy').tofile(name)",
    );
    let mut b = read(&folder, "b", DType::U8, &[300, 7, 8]);
    let prepared = (runtime().call("com.microsoft::MatMulNBits").unwrap())
        .input(&b)
        .attr("K", 100)
        .attr("N", 300)
        .attr("block_size", 16)
        .prepare()
        .unwrap();
    b.as_bytes_mut().unwrap().fill(0);
    let a = read(&folder, "a", DType::F32, &[2, 3, 100]);
    let scales = read(&folder, "scales", DType::F32, &[300, 7]);
    for _ in 0..2 {
        let y = prepared.call().input(&a).input(&scales).run_one().unwrap();
        folder.write("y", y.as_bytes().unwrap());
        numpy(
            &folder,
            "assert_close(np.fromfile('y', 'f4').reshape(2, 3, 300), *load('expected'), 'f4')",
        );
    }
}

/// Only the plugin has `silu_and_mul`. The `com.microsoft` domain is ONNX Runtime's, so the product
/// runs on its own kernel, which shows that the reference packs weights as it does.
#[test]
#[ignore = "needs two ONNX Runtimes; run by cargo xtask test-interop"]
fn silu_and_mul_runs_as_a_node_after_onnx_runtimes_own_product() {
    let folder = Folder::new();
    numpy(&folder, "save_product('f4', 4, ['zeros', 'bias'])");
    let attrs = [("K", 100), ("N", 300), ("block_size", 16), ("bits", 4)];
    let model = ModelBuilder::new()
        .input("a", Type::F32, &[2, 3, 100])
        .input("b", Type::U8, &[300, 7, 8])
        .input("scales", Type::F32, &[300, 7])
        .input("zeros", Type::U8, &[300, 4])
        .input("bias", Type::F32, &[300])
        .node(
            "com.microsoft::MatMulNBits",
            &["a", "b", "scales", "zeros", "", "bias"],
            &["x"],
            &attrs.map(|(name, value)| (name, Attr::Int(value))),
        )
        .node("vllm::silu_and_mul", &["x"], &["y"], &[])
        .output("y", Type::F32);
    folder.write("m.onnx", model.build());
    for library in ["ORT_OLD", "ORT_NEW"] {
        command(
            &folder,
            ["run", "m.onnx"],
            &["a", "b", "scales", "zeros", "bias"],
        )
        .args(["--backend", "onnxruntime"])
        .env("OPDOCK_ONNXRUNTIME_LIBRARY", installed(library))
        .succeeds();
        numpy(
            &folder,
            "assert_close(np.load('out/y.npy'), silu_and_mul(*load('expected')), 'f4')",
        );
    }
}
