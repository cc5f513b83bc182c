//! `--require-gpu`, with stand-ins for the GPU's driver.

use opdock_fixtures::{Folder, c_device, onnx};

use crate::driver::{Printed, Run, opdock};

const COMMANDS: [&str; 3] = [
    "call base::add -i a=[1.5] -i b=[2.5]",
    "run m.onnx -i x=[[1,2]]",
    "doctor",
];

/// Runs `command` with a CUDA driver that is built with `macros`, and no HIP device.
#[track_caller]
fn run(macros: &[&str], command: &str, status: i32) -> Printed {
    let folder = Folder::new();
    folder.write("m.onnx", onnx::affine());
    folder.copy(c_device("cuda", macros), "cuda.so");
    folder.copy(c_device("hip", &["DEVICES=0"]), "hip.so");
    opdock()
        .current_dir(folder.path())
        .args(["--json", "--override", "--plugin", "."])
        .args(command.split(' '))
        .exits(status)
}

#[test]
fn without_a_gpu_every_command_fails_with_the_drivers_reason() {
    for command in COMMANDS {
        run(&["FAILS=STUB"], command, 0);
        let report = run(&["FAILS=STUB"], &format!("{command} --require-gpu"), 1).json();
        assert_eq!(report["error"]["code"], "no_usable_device", "{report}");
        let message = report["error"]["message"].as_str().unwrap();
        assert!(
            message.contains("is a stub") && message.contains("a GPU is required"),
            "{message}"
        );
    }
}

#[test]
fn a_gpu_is_used_and_a_model_that_it_cannot_run_stays_off_the_cpu() {
    let [call, model, doctor] = COMMANDS.map(|command| format!("--require-gpu {command}"));
    assert_eq!(run(&[], &call, 0).json()["device"], "cuda:0");
    assert_eq!(run(&[], &doctor, 0).json()["selection"]["device"], "cuda:0");
    let report = run(&[], &format!("{model} --backend rten"), 1).json();
    assert_eq!(report["error"]["code"], "no_usable_backend");
}
