//! `opdock call` with lists, optional and `const` arguments, and the narrow, complex and string types.

use std::fs;
use std::process::Command;

use opdock_fixtures::{Folder, c_device, rust_probe};
use serde_json::{Value, json};

use crate::driver::{Run, echo, opdock};

/// `opdock call` in `folder`, with arguments that hold no spaces.
fn call(folder: &Folder, arguments: &str) -> Command {
    let mut command = opdock();
    command.arg("call").args(arguments.split(' '));
    let plugin = match arguments.starts_with("echo::") {
        true => echo(),
        false => rust_probe(),
    };
    command.arg("--plugin").arg(plugin);
    command.current_dir(folder.path());
    command
}

/// The name, type and elements of each output.
fn outputs(command: &mut Command) -> Value {
    let report = command.arg("--json").succeeds().json();
    let outputs = report["outputs"].as_array().unwrap().iter();
    outputs
        .map(|output| json!([output["name"], output["dtype"], output["data"]]))
        .collect()
}

#[test]
fn each_tensor_of_a_list_has_its_own_flag_and_its_own_name() {
    let folder = Folder::new();
    let line = "probe::deal -i xs=[1,2] -i xs=f64:[3] -i xs=[4,5]";
    let mut expected = json!([
        ["hands.0", "f64", [1.0, 3.0, 5.0]],
        ["hands.1", "f64", [2.0, 4.0]],
        ["sizes.0", "i64", [2]],
        ["sizes.1", "i64", [1]],
        ["sizes.2", "i64", [2]],
    ]);
    assert_eq!(outputs(&mut call(&folder, line)), expected);
    (expected.as_array_mut().unwrap()).push(json!(["total", "i64", [5]]));
    assert_eq!(
        outputs(call(&folder, line).args(["--want", "total"])),
        expected
    );

    call(&folder, line).args(["--out", "."]).succeeds();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5);
    let printed = call(&folder, "probe::deal -i xs=hands.1.npy").succeeds();
    assert_eq!(
        printed.stdout,
        "hands.0: f64[1]\n[2.]\nhands.1: f64[1]\n[4.]\nsizes.0: i64[]\n2\n"
    );
}

#[test]
fn repeats_prepare_once_and_each_starts_from_the_given_inputs() {
    let line = "probe::count -i steps=[1,2] -i counters=10 -i counters=20 -a times=3 -a extra=100";
    let folder = Folder::new();
    let mut command = call(&folder, line);
    let printed = command.args(["--repeat", "4", "--json"]).succeeds();
    let stderr = &printed.stderr;
    assert_eq!(
        stderr.matches("counted to [[113], [126]]").count(),
        5,
        "{stderr}"
    );
    assert!(stderr.contains("probe::count on cpu, prepared in "));
    let report = printed.json();
    assert_eq!(report["latency"]["runs"], 4);
    assert!(report["prepare_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(report["outputs"][1]["name"], "counters.1");
    assert_eq!(report["outputs"][1]["data"], json!([126]));
}

#[test]
fn attributes_may_be_absent_choose_a_type_or_hold_bytes() {
    let folder = Folder::new();
    folder.write("model.bin", [0xff, 0, 7]);
    for (line, expected) in [
        (
            "probe::count -i steps=[1] -i counters=1",
            json!(["counters.0", "i64", [2]]),
        ),
        ("probe::fill -a n=2", json!(["y", "u8", [0, 0]])),
        ("probe::fill -a n=1 -i value=3", json!(["y", "i64", [3]])),
        (
            "probe::fill -a n=1 -i value=3 -a dtype=f32",
            json!(["y", "f32", [3.0]]),
        ),
        ("org.probe::spell -a data=ab", json!(["y", "u8", [97, 98]])),
        (
            "org.probe::spell -a data=@model.bin",
            json!(["y", "u8", [255, 0, 7]]),
        ),
        ("probe::threads --threads 3", json!(["y", "i64", [3]])),
    ] {
        assert_eq!(
            outputs(&mut call(&folder, line)),
            json!([expected]),
            "{line}"
        );
    }
}

#[test]
fn a_host_input_stays_on_the_cpu_when_the_others_move() {
    let folder = Folder::new();
    let line = "probe::measure -i xs=[1,2] -i packed=[-8,7] -i z=[1j,2] -i bias=40 --want y \
                --device npu:1 --repeat 2";
    let mut command = call(&folder, line);
    command.arg("--plugin").arg(c_device("npu", &[]));
    assert_eq!(outputs(&mut command), json!([["y", "i64", [43]]]));
}

#[test]
fn each_type_leaves_in_a_file_that_gives_it_back() {
    for (literal, file, printed, data) in [
        (
            "f8e4m3fn:[448,-0.1,nan]",
            "y.safetensors",
            "[ 4.480000e+02 -1.015625e-01           nan]",
            json!([448.0, -0.1015625, "NaN"]),
        ),
        (
            "f8e5m2:[-inf,3]",
            "y.safetensors",
            "[-inf   3.]",
            json!(["-Infinity", 3.0]),
        ),
        ("f8e8m0:0.25", "y.safetensors", "0.25", json!([0.25])),
        (
            "f4e2m1:[-6,0.5]",
            "y.safetensors",
            "[-6.   0.5]",
            json!([-6.0, 0.5]),
        ),
        ("0.1-2j", "y.npy", "(0.1-2j)", json!([[0.1, -2.0]])),
        (
            "c128:[1,2.5j]",
            "y.npy",
            "[1.+0.j  0.+2.5j]",
            json!([[1.0, 0.0], [0.0, 2.5]]),
        ),
        (
            r#"["é,]",'it\'s\u{1b}',""]"#,
            "y.npy",
            r#"['é,]' "it's\x1b" '']"#,
            json!(["é,]", "it's\x1b", ""]),
        ),
    ] {
        let folder = Folder::new();
        call(&folder, &format!("echo::copy -i x={literal} --out .")).succeeds();
        let mut command = call(&folder, &format!("echo::copy -i x={file}"));
        assert_eq!(command.succeeds().stdout.lines().nth(1), Some(printed));
        assert_eq!(outputs(&mut command)[0][2], data, "{literal}");
    }
}

#[test]
fn each_mistake_is_named_before_the_kernel_runs() {
    let folder = Folder::new();
    for (line, message) in [
        ("probe::deal", "is missing the input `xs`"),
        (
            "probe::deal -i xs=[1] -i xs=[true]",
            "input `xs.1`: true is a bool",
        ),
        ("probe::deal -i xs=f32:[1] -i xs=f64:[1]", "xs[1]"),
        ("probe::deal -i xs=[1] --want pile", "no output pile"),
        ("probe::fill -a n=1 -a dtype=f64", "f64"),
        (
            "probe::fill -a n=1 -a dtype=u8 -i value=256",
            "out of range for u8",
        ),
        (
            "org.probe::spell -a data=@absent",
            "attribute `data`: cannot read absent",
        ),
        ("probe::shout -i words=hello", r#"as '"hello"' is"#),
        ("probe::unwritable -a n=2", "the kernel ran"),
        (
            "probe::unwritable -a n=3",
            "cannot hold an odd number of f4e2m1",
        ),
        (
            "probe::unwritable -a n=2 --want ints",
            "`ints` can be printed, but not written",
        ),
    ] {
        let printed = call(&folder, line).args(["--out", "out"]).fails();
        assert!(
            printed.stderr.contains(message),
            "{line}: {}",
            printed.stderr
        );
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn a_string_that_a_file_would_change_is_not_written() {
    let folder = Folder::new();
    let printed = call(&folder, r#"probe::shout -i words=["a","b\u{0}"] --out ."#).fails();
    assert!(printed.stderr.contains("string 1 ends in a NUL"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
