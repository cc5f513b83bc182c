//! `opdock run` on an old and a new ONNX Runtime, against the same versions in Python.

#[allow(dead_code, reason = "this target has a Python for each version")]
mod peers;

use std::path::Path;
use std::process::Command;

use opdock_fixtures::{Folder, installed, onnx};
use peers::driver::{Run, opdock};

const VERSIONS: [(&str, &str); 2] = [("OLD", "1.20.1"), ("NEW", "1.32.0")];

fn python(age: &str, dir: &Path, script: &str) -> String {
    let mut command = Command::new(installed(&format!("ORT_{age}_PYTHON")));
    command
        .args(["-c", &format!("import numpy as np, onnxruntime\n{script}")])
        .current_dir(dir);
    command
        .env("ORT_DISABLE_TELEMETRY", "1")
        .env_remove("PYTHONOPTIMIZE")
        .succeeds()
        .stdout
}

#[test]
#[ignore = "needs MiniLM and two ONNX Runtimes; run by cargo xtask test-interop"]
fn minilm_float_and_quantised_matches_python_on_both_versions() {
    let folder = Folder::new();
    let prepare = "
ids = np.random.default_rng(5).integers(1000, 30000, (3, 24), np.int64)
ids[1, 9:] = 0
np.save('input_ids', ids)
np.save('attention_mask', (ids != 0).astype(np.int64))
np.save('token_type_ids', np.zeros_like(ids))";
    python("NEW", folder.path(), prepare);

    for (age, version) in VERSIONS {
        for model in ["MINILM", "MINILM_QUANTISED"] {
            let inputs = ["input_ids", "attention_mask", "token_type_ids"]
                .map(|name| format!("-i{name}={name}.npy"));
            let mut command = opdock();
            command.arg("run").arg(installed(model)).args(inputs).args([
                "--backend",
                "onnxruntime",
                "--out",
                "out",
            ]);
            command.env(
                "OPDOCK_ONNXRUNTIME_LIBRARY",
                installed(&format!("ORT_{age}")),
            );
            command.current_dir(folder.path()).succeeds();
            let compare = format!(
                "
import os
assert onnxruntime.__version__ == '{version}'
session = onnxruntime.InferenceSession(os.environ['OPDOCK_TEST_{model}'])
[expected] = session.run(None, {{port.name: np.load(port.name + '.npy') for port in session.get_inputs()}})
found = np.load('out/last_hidden_state.npy')
assert (found.dtype, found.shape) == (expected.dtype, (3, 24, 384))
error = abs(found - expected).max()
assert error < 1e-5, error
print(error)"
            );
            print!(
                "{model} on {version} differs by at most {}",
                python(age, folder.path(), &compare)
            );
        }
    }
}

#[test]
#[ignore = "needs two ONNX Runtimes; run by cargo xtask test-interop"]
fn the_wheel_is_found_through_the_python_on_the_path_or_an_active_environment() {
    let folder = Folder::new();
    let model = folder.write("affine.onnx", onnx::affine());
    for (age, version) in VERSIONS {
        let interpreter = installed(&format!("ORT_{age}_PYTHON"));
        let bin = interpreter.parent().unwrap();
        for (variable, value) in [("PATH", bin), ("VIRTUAL_ENV", bin.parent().unwrap())] {
            let bare = || {
                let mut command = opdock();
                command
                    .env_clear()
                    .env("HOME", folder.path())
                    .env("ORT_DISABLE_TELEMETRY", "1")
                    .env(variable, value);
                command
            };
            let report = bare()
                .arg("run")
                .arg(&model)
                .args(["-i", "x=[[1,2]]", "--json"])
                .succeeds()
                .json();
            assert_eq!(report["backend"], "onnxruntime");
            assert!(bare().arg("doctor").succeeds().stdout.contains(version));
        }
    }
}
