//! The command line against the real TVM FFI and TVM.

use std::process::Command;

use opdock_fixtures::onnx::{ModelBuilder, Type};
use opdock_fixtures::{Folder, installed};

/// Stdout if it succeeds, and otherwise stderr.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    print!("{stdout}{stderr}");
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(stderr)
    }
}

/// The binary, in the Python environment that has TVM.
fn opdock() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_opdock"));
    command
        .env_remove("OPDOCK_TVM_FFI_LIBRARY")
        .env_remove("OPDOCK_DEVICE");
    command.env("VIRTUAL_ENV", installed("TVM_ENV"));
    command
}

/// Calls a function from `f32[n]` to `f32[n]`.
fn call(library: &str, function: &str, input: &str) -> Command {
    let mut command = opdock();
    command
        .args(["call", "--tvm-ffi"])
        .arg(installed("TVM_KERNELS").join(library));
    command.args([
        "--signature",
        &format!("ext::{function}(x: f32[n]) -> (y: f32[n])"),
    ]);
    command.args([&format!("ext::{function}"), "-i", &format!("x={input}")]);
    command
}

#[test]
#[ignore = "needs TVM; run by cargo xtask test-interop"]
fn cpp_and_generated_kernels_are_called_from_the_command_line() {
    let folder = Folder::new();
    outcome(
        call("cpp.so", "add_one", "[1,2,3]")
            .args(["--out", "out"])
            .current_dir(folder.path()),
    )
    .unwrap();
    let again = outcome(call("plain.so", "add_one", "out/y.npy").current_dir(folder.path()));
    assert_eq!(again.unwrap(), "y: f32[3]\n[3. 4. 5.]\n");

    let mut by_variable = call("scheduled.so", "reverse_doubled", "[1,2,3]");
    by_variable
        .env_remove("VIRTUAL_ENV")
        .env("OPDOCK_TVM_FFI_LIBRARY", installed("TVM_FFI"));
    assert_eq!(
        outcome(&mut by_variable).unwrap(),
        "y: f32[3]\n[6. 4. 2.]\n"
    );
}

#[test]
#[ignore = "needs TVM FFI; run by cargo xtask test-interop"]
fn an_error_in_a_kernel_is_printed_with_its_message() {
    let stderr = outcome(&mut call("cpp.so", "root", "[4,-9]")).unwrap_err();
    assert_eq!(
        stderr,
        "error: ext::root failed: ValueError: element 1 is negative\n"
    );
}

#[test]
#[ignore = "needs TVM and ONNX Runtime; run by cargo xtask test-interop"]
fn a_generated_kernel_serves_a_node_in_an_onnx_model() {
    let folder = Folder::new();
    let model = ModelBuilder::new()
        .input("x", Type::F32, &[3])
        .node("ext::add_one", &["x"], &["next"], &[])
        .node("Mul", &["next", "x"], &["y"], &[])
        .output("y", Type::F32);
    let mut command = opdock();
    command.env("OPDOCK_ONNXRUNTIME_LIBRARY", installed("TVM_ONNXRUNTIME"));
    command
        .arg("run")
        .arg(folder.write("m.onnx", model.build()))
        .args(["-i", "x=[1,2,3]"]);
    command
        .arg("--tvm-ffi")
        .arg(installed("TVM_KERNELS").join("plain.so"));
    command.args(["--signature", "ext::add_one(x: f32[n]) -> (y: f32[n])"]);
    assert_eq!(outcome(&mut command).unwrap(), "y: f32[3]\n[ 2.  6. 12.]\n");
}
