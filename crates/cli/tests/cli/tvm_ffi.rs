//! TVM FFI functions as ops, against test doubles of the runtimes.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

use opdock_fixtures::{Folder, rust_library, tvm_ffi};

use crate::driver::{Run, opdock};

const ADD_ONE: &str = "ext::add_one(x: f32[..s]) -> (y: f32[..s])";
const REVERSE: &str = "ext::reverse(x: f32[n]) -> (y: f32[n])";
const VARIABLE: &str = "OPDOCK_TVM_FFI_LIBRARY";

/// `opdock call`, with no way yet to find the runtime.
fn call(library: &Path, signature: &str) -> Command {
    let mut command = opdock();
    command
        .env_remove("VIRTUAL_ENV")
        .env_remove("CONDA_PREFIX")
        .env_remove("LD_LIBRARY_PATH")
        .env("PATH", "");
    command
        .args(["call", "--tvm-ffi"])
        .arg(library)
        .args(["--signature", signature]);
    command.args([signature.split('(').next().unwrap(), "-i", "x=[1,2,3]"]);
    command
}

fn call_with_runtime(macros: &[&str], signature: &str) -> Command {
    let mut command = call(&tvm_ffi::kernels(macros), signature);
    command.env(VARIABLE, tvm_ffi::runtime(&[]));
    command
}

/// A Python environment with the wheels of these packages.
fn environment(packages: &[&str]) -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("bin")).unwrap();
    folder.write("bin/python3", "");
    for &package in packages {
        let lib = format!("lib/python3.12/site-packages/{package}/lib");
        fs::create_dir_all(folder.path().join(&lib)).unwrap();
        match package {
            "tvm" => folder.copy(tvm_ffi::tvm_runtime(), &format!("{lib}/libtvm_runtime.so")),
            _ => folder.copy(tvm_ffi::runtime(&[]), &format!("{lib}/libtvm_ffi.so")),
        };
    }
    folder
}

#[test]
fn a_function_with_a_signature_is_called_like_any_op() {
    assert_eq!(
        call_with_runtime(&[], ADD_ONE).succeeds().stdout,
        "y: f32[3]\n[2. 3. 4.]\n"
    );
    let failed = call_with_runtime(&[], "ext::fail(x: f32[n]) -> ()").fails();
    assert_eq!(
        failed.stderr,
        "error: ext::fail failed: ValueError: the answer is not 42\n"
    );
}

#[test]
fn a_map_names_the_function_and_orders_its_arguments() {
    let printed = call_with_runtime(
        &[],
        "ext::shift(mut x: f32[n], step?: f32[n], *, by: float) -> ()",
    )
    .args([
        "--tvm-ffi-map",
        "ext::shift=axpy(n, by, step, x)",
        "-a",
        "by=10",
    ])
    .succeeds();
    assert_eq!(printed.stdout, "x: f32[3]\n[11. 12. 13.]\n");
}

#[test]
fn a_function_serves_a_node_in_a_model() {
    let folder = Folder::new();
    let mut command = opdock();
    command
        .env(VARIABLE, tvm_ffi::runtime(&[]))
        .arg("run")
        .arg(folder.write("m.chain", "ext::add_one guide::leaky_relu ext::add_one"));
    command.arg("--plugin").arg(rust_library("fixture-guide"));
    command
        .args(["-i", "x=[-101,2,3]", "--signature", ADD_ONE, "--tvm-ffi"])
        .arg(tvm_ffi::kernels(&[]));
    assert_eq!(command.succeeds().stdout, "y: f32[3]\n[0. 4. 5.]\n");
}

#[test]
fn the_runtime_comes_from_the_active_python_environment() {
    let (kernels, python) = (tvm_ffi::kernels(&[]), environment(&["tvm_ffi"]));
    call(&kernels, ADD_ONE)
        .env("VIRTUAL_ENV", python.path())
        .succeeds();
    call(&kernels, ADD_ONE)
        .env("CONDA_PREFIX", python.path())
        .succeeds();
    call(&kernels, ADD_ONE)
        .env("PATH", python.path().join("bin"))
        .succeeds();

    let stderr = call(&kernels, ADD_ONE).fails().stderr;
    assert!(
        stderr.contains("runtime library is not installed") && stderr.contains(VARIABLE),
        "{stderr}"
    );
    // A variable that is wrong never falls back.
    let stderr = call(&kernels, ADD_ONE)
        .env("VIRTUAL_ENV", python.path())
        .env(VARIABLE, "/absent.so")
        .fails()
        .stderr;
    assert!(stderr.contains("/absent.so"), "{stderr}");
}

#[test]
fn a_runtime_with_another_abi_or_none_is_refused() {
    let kernels = tvm_ffi::kernels(&[]);
    let stderr = call(&kernels, ADD_ONE)
        .env(VARIABLE, tvm_ffi::runtime(&["MINOR=2"]))
        .fails()
        .stderr;
    assert!(stderr.contains("is TVM FFI 0.2"), "{stderr}");
    let stderr = call(&kernels, ADD_ONE)
        .env(VARIABLE, opdock_fixtures::c_sample())
        .fails()
        .stderr;
    assert!(stderr.contains("TVMFFIObjectDecRef"), "{stderr}");
}

#[test]
fn generated_code_gets_tvms_runtime_or_an_error_and_never_a_null_pointer() {
    let reverse = |slot: &str, packages: &[&str], status| {
        let (kernels, python) = (
            tvm_ffi::kernels(&[&format!("SLOT=__{slot}")]),
            environment(packages),
        );
        call(&kernels, REVERSE)
            .env("VIRTUAL_ENV", python.path())
            .exits(status)
    };
    assert_eq!(
        reverse("TVMBackendAllocWorkspace", &["tvm_ffi", "tvm"], 0).stdout,
        "y: f32[3]\n[3. 2. 1.]\n"
    );
    let stderr = reverse("TVMBackendAllocWorkspace", &["tvm_ffi"], 1).stderr;
    assert!(
        stderr.contains("needs TVMBackendAllocWorkspace from TVM's own runtime library"),
        "{stderr}"
    );
    let stderr = reverse("TVMBackendFromTheFuture", &["tvm_ffi", "tvm"], 1).stderr;
    assert!(
        stderr.contains("needs TVMBackendFromTheFuture, which the installed TVM runtime"),
        "{stderr}"
    );
}

#[test]
fn a_library_that_crashes_at_load_is_an_error() {
    let stderr = call_with_runtime(&["CRASHES"], ADD_ONE).fails().stderr;
    assert!(stderr.contains("SIGABRT"), "{stderr}");
}

#[test]
fn a_cpu_function_never_gets_another_devices_tensors() {
    call_with_runtime(&[], ADD_ONE)
        .args(["--device", "cuda"])
        .fails();
    let stderr = call_with_runtime(&[], ADD_ONE)
        .args(["--tvm-ffi-device", "cuda", "--device", "cpu"])
        .fails()
        .stderr;
    assert!(stderr.contains("no kernel for cpu"), "{stderr}");
}

#[test]
fn mistakes_in_the_options_are_named() {
    let kernels = tvm_ffi::kernels(&["CRASHES"]);
    let stderr = opdock()
        .args(["call", "ext::add_one", "--tvm-ffi"])
        .arg(&kernels)
        .exits(2)
        .stderr;
    assert!(
        stderr.contains("its functions: `add_one`, `address`"),
        "{stderr}"
    );
    opdock()
        .args(["call", "ext::add_one", "--signature", ADD_ONE])
        .exits(2);
    for (more, status, problem) in [
        (
            ["--signature", "ext::f(x: f32"],
            2,
            "cannot parse the signature: column",
        ),
        (
            ["--tvm-ffi-map", "ext::other=add_one"],
            2,
            "which no --signature declares",
        ),
        (
            ["--tvm-ffi-map", "ext::add_one=add_one(x"],
            2,
            "write it as OP=FUNCTION",
        ),
        (
            ["--tvm-ffi-map", "ext::add_one=add_ome"],
            1,
            "did you mean add_one?",
        ),
        (
            ["--tvm-ffi-map", "ext::add_one=add_one(x,,y)"],
            1,
            "named ``",
        ),
        (
            ["--tvm-ffi", kernels.to_str().unwrap()],
            1,
            "both have a function add_one",
        ),
    ] {
        let stderr = call(&kernels, ADD_ONE).args(more).exits(status).stderr;
        assert!(stderr.contains(problem), "{stderr}");
    }
}

#[test]
fn inspect_lists_the_functions_without_running_the_library() {
    let kernels = tvm_ffi::kernels(&["CRASHES"]);
    let stdout = opdock().arg("inspect").arg(&kernels).succeeds().stdout;
    assert!(
        stdout.contains("TVM FFI functions: 11\n  add_one\n  address\n"),
        "{stdout}"
    );
    let json = opdock()
        .args(["inspect", "--json"])
        .arg(&kernels)
        .succeeds()
        .json();
    assert_eq!(json["tvm_ffi_functions"][2], "axpy");
}

/// A command with the kernels given as `--plugin`.
fn with_plugin(macros: &[&str], arguments: &[&str]) -> Command {
    let mut command = opdock();
    command.env(VARIABLE, tvm_ffi::runtime(&[]));
    command.arg("--plugin").arg(tvm_ffi::kernels(macros));
    command.args(arguments);
    command
}

#[test]
fn the_plugin_option_takes_tvm_ffi_kernels_beside_a_plugin() {
    let call = ["call", "ext::add_one", "-i", "x=[1,2,3]"];
    let printed = with_plugin(&[], &call)
        .args(["--signature", ADD_ONE, "--plugin"])
        .arg(opdock_fixtures::c_sample())
        .succeeds();
    assert_eq!(printed.stdout, "y: f32[3]\n[2. 3. 4.]\n");

    let stderr = with_plugin(&[], &call).fails().stderr;
    assert!(
        stderr.contains("signature") && stderr.contains("add_one, address"),
        "{stderr}"
    );
}

#[test]
fn doctor_lists_tvm_ffi_kernels_whether_they_load_or_crash() {
    let stdout = with_plugin(&[], &["doctor"]).succeeds().stdout;
    assert!(stdout.contains("TVM FFI kernels"), "{stdout}");
    let report = with_plugin(&["CRASHES"], &["doctor", "--json"])
        .fails()
        .json();
    let message = report["failed"][0]["error"]["message"].as_str().unwrap();
    assert!(message.contains("SIGABRT"), "{report}");
}

#[test]
fn inspect_tells_the_kind_of_a_library() {
    for (file, kind, line) in [
        (
            tvm_ffi::kernels(&["CRASHES"]),
            Some("tvm-ffi"),
            "\nkind: TVM FFI kernels\n",
        ),
        (
            opdock_fixtures::c_sample(),
            Some("plugin"),
            "\nkind: opdock plugin\n",
        ),
        (tvm_ffi::runtime(&[]), None, "\nkind: none that opdock"),
    ] {
        let mut command = opdock();
        command.arg("inspect").arg(file);
        let stdout = command.succeeds().stdout;
        assert!(stdout.contains(line), "{stdout}");
        let report = command.arg("--json").succeeds().json();
        assert_eq!(report["library_kind"].as_str(), kind);
    }
}

#[test]
fn a_missing_library_and_a_repeated_signature_are_named() {
    let call = ["call", "ext::add_one", "--signature", ADD_ONE];
    let stderr = opdock()
        .args(call)
        .args(["--plugin", "./nope.so"])
        .fails()
        .stderr;
    assert!(stderr.contains("nope.so"), "{stderr}");
    let twice = with_plugin(&[], &call)
        .args(["--signature", ADD_ONE])
        .output();
    let stderr = String::from_utf8(twice.unwrap().stderr).unwrap();
    assert!(stderr.contains("--signature is given twice"), "{stderr}");
}
