use std::fs;
use std::process::Command;

use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{ModelBuilder, Type, affine};

use crate::driver::{Run, opdock};

/// `opdock run` in `folder`, with arguments that hold no spaces.
fn run(folder: &Folder, arguments: &str) -> Command {
    let mut command = opdock();
    command
        .arg("run")
        .args(arguments.split(' '))
        .current_dir(folder.path());
    command
}

/// A model that gives its `i64` input `ids` back under each of these names.
fn fan_out(outputs: &[&str]) -> Vec<u8> {
    let model = ModelBuilder::new().input("ids", Type::I64, &[-1]);
    let add = |model: ModelBuilder, name: &&str| {
        model
            .node("Identity", &["ids"], &[name], &[])
            .output(name, Type::I64)
    };
    outputs.iter().fold(model, add).build()
}

#[test]
fn a_model_runs_on_literals_of_its_declared_types() {
    let folder = Folder::new();
    folder.write("affine.onnx", affine());
    folder.write("ids.bin", fan_out(&["y"]));
    let printed = run(&folder, "affine.onnx -i x=[[1,2],[3,4]]").succeeds();
    assert_eq!(printed.stdout, "y: f32[2, 2]\n[[ 3.  7.]\n [ 7. 13.]]\n");

    let report = run(
        &folder,
        "ids.bin --format onnx --backend rten -i ids=[5] --json",
    )
    .succeeds()
    .json();
    assert_eq!(
        [
            &report["backend"],
            &report["device"],
            &report["outputs"][0]["dtype"]
        ],
        ["rten", "cpu", "i64"]
    );
}

#[test]
fn outputs_stay_inside_the_folder_whatever_the_model_calls_them() {
    let folder = Folder::new();
    let names = ["../up", "a/b", "a_b", "\x1b[2J\n", &"n".repeat(1000)];
    folder.write("m.onnx", fan_out(&names));
    let printed = run(&folder, "m.onnx -i ids=[1] --out out").succeeds();
    assert_eq!(printed.stdout.lines().count(), names.len());
    assert!(
        printed.stdout.contains("a_b: i64[1] -> out/a_b.npy\n"),
        "{}",
        printed.stdout
    );
    assert_eq!(
        fs::read_dir(folder.path().join("out")).unwrap().count(),
        names.len()
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn each_mistake_is_named_and_writes_nothing() {
    let folder = Folder::new();
    folder.write("m.onnx", fan_out(&["y"]));
    folder.write("cut.onnx", &affine()[..40]);
    for (arguments, message) in [
        ("m.onnx", "is missing the input `ids`"),
        ("m.onnx -i idz=[1]", "did you mean `ids`?"),
        ("m.onnx -i ids=i32:[1]", "input `ids`: it must be i64"),
        ("m.onnx -i ids=[1.5]", "1.5 is a float, not i64"),
        ("m.onnx -i ids=[[1]]", "ids"),
        ("m.onnx -i ids=[1] --backend rtne", "rten"),
        ("m.onnx -i ids=[1] --device tpu", "tpu"),
        ("absent.onnx", "absent.onnx"),
        ("cut.onnx", "cut.onnx"),
    ] {
        let printed = run(&folder, arguments).args(["--out", "out"]).fails();
        assert!(
            printed.stderr.contains(message),
            "{arguments}: {}",
            printed.stderr
        );
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn repeat_reports_latency_and_an_option_reaches_the_backend() {
    let folder = Folder::new();
    folder.write("affine.onnx", affine());
    let printed = run(
        &folder,
        "affine.onnx -i x=[[1,2]] --repeat 3 --backend-option threads=1 --json",
    )
    .succeeds();
    assert!(
        printed.stderr.contains("3 runs after the first: median"),
        "{}",
        printed.stderr
    );
    let latency = &printed.json()["latency"];
    assert_eq!(latency["runs"], 3);
    assert!(latency["min_ms"].as_f64().unwrap() <= latency["max_ms"].as_f64().unwrap());

    assert!(
        run(
            &folder,
            "affine.onnx -i x=[[1,2]] --backend-option threads=0"
        )
        .fails()
        .stderr
        .contains("must be 1 to")
    );
    run(&folder, "affine.onnx -i x=[[1,2]] --repeat 0").exits(2);
}

#[test]
fn a_file_that_no_backend_reads_says_that_it_was_tried_as_onnx() {
    let folder = Folder::new();
    folder.write("model.chain", "base::silu");
    let stderr = run(&folder, "model.chain").fails().stderr;
    assert!(
        stderr.contains("no backend reads `.chain` files"),
        "{stderr}"
    );
}
