use std::fs;
use std::process::Command;

use opdock_fixtures::{Folder, c_variant, rust_probe, rust_sample};
use serde_json::json;

use crate::driver::{Run, echo, opdock};

/// `opdock call` with arguments that hold no spaces.
fn call(arguments: &str) -> Command {
    let mut command = opdock();
    command.arg("call").args(arguments.split(' '));
    command
}

#[test]
fn a_built_in_op_runs_on_literals_with_no_plugin_file() {
    let printed = call("base::add -i b=[[10,20],[30,40.5]] -i a=[[1,2],[3,4]]").succeeds();
    assert_eq!(
        printed.stdout,
        "y: f32[2, 2]\n[[11.  22. ]\n [33.  44.5]]\n"
    );
}

#[test]
fn a_plugins_op_takes_attributes_and_reports_as_json() {
    let mut command = call("demo::scale_rows -i x=[[1],[inf]] -i scale=[0.1,3] -a alpha=-1 --json");
    let outputs = json!([{ "name": "y", "dtype": "f32", "shape": [2, 1], "data": [-0.1, "-Infinity"], "location": null }]);
    assert_eq!(
        command.arg("--plugin").arg(rust_sample()).succeeds().json(),
        json!({ "op": "demo::scale_rows", "device": "cpu", "outputs": outputs, "latency": null, "prepare_ms": null, "error": null })
    );
}

#[test]
fn a_name_under_the_wrong_flag_points_to_the_right_one() {
    for (arguments, help) in [("-i eps=1", "-a eps=VALUE"), ("-a x=[1]", "-i x=FILE")] {
        let printed = call(&format!("base::rms_norm {arguments}")).fails();
        assert!(printed.stderr.contains(help), "{}", printed.stderr);
    }
}

#[test]
fn an_input_that_is_changed_in_place_is_an_output() {
    let mut command = call("probe::add_in_place -i x=[1,2] -i step=[5,5]");
    let printed = command.arg("--plugin").arg(rust_probe()).succeeds();
    assert_eq!(printed.stdout, "x: f32[2]\n[6. 7.]\n");
}

#[test]
fn a_literal_takes_the_type_of_the_file_beside_it() {
    let folder = Folder::new();
    let wrote = call("base::add -i a=f64:[1] -i b=[0.1] --out new/out")
        .current_dir(folder.path())
        .succeeds();
    assert_eq!(wrote.stdout, "y: f64[1] -> new/out/y.npy\n");
    let sum = call("base::add -i a=[2] -i b=new/out/y.npy")
        .current_dir(folder.path())
        .succeeds();
    assert_eq!(sum.stdout, "y: f64[1]\n[3.1]\n");
}

#[test]
fn a_literal_with_a_choice_takes_the_first_type_that_holds_it() {
    for (literal, dtype) in [
        ("1", "i64"),
        ("18446744073709551615", "u64"),
        ("1.0", "f32"),
        ("1e300", "f64"),
        ("true", "bool"),
        (r#""a""#, "str"),
    ] {
        let mut command = call(&format!("echo::copy -i x={literal} --json"));
        let report = command.arg("--plugin").arg(echo()).succeeds().json();
        assert_eq!(report["outputs"][0]["dtype"], dtype);
        assert_eq!(
            report["outputs"][0]["data"][0],
            literal.parse::<serde_json::Value>().unwrap()
        );
    }
}

#[test]
fn bf16_leaves_and_returns_as_safetensors() {
    let folder = Folder::new();
    let run = |arguments| {
        call(arguments)
            .arg("--plugin")
            .arg(echo())
            .current_dir(folder.path())
            .succeeds()
    };
    run("echo::copy -i x=bf16:[1.5,-2] --out .");
    for arguments in [
        "echo::copy -i x=y.safetensors",
        "echo::copy -i x=y.safetensors:y",
    ] {
        assert_eq!(run(arguments).stdout, "y: bf16[2]\n[ 1.5 -2. ]\n");
    }
}

#[test]
fn each_mistake_is_named_and_writes_nothing() {
    let folder = Folder::new();
    call("echo::copy -i x=[1,2] --out .")
        .arg("--plugin")
        .arg(echo())
        .current_dir(folder.path())
        .succeeds();
    let ints = fs::read(folder.path().join("y.npy")).unwrap();
    folder.write("cut.npy", &ints[..ints.len() - 1]);
    for (arguments, message) in [
        ("base::sofmax -i x=[1]", "did you mean base::softmax?"),
        ("base::softmax", "is missing the input `x`"),
        (
            "base::rms_norm -i x=[1] -i wieght=[1]",
            "no input `wieght`; did you mean `weight`?",
        ),
        (
            "base::softmax -i x=y.npy",
            "input `x`: it must be f32 or f64, but y.npy holds i64",
        ),
        (
            "base::softmax -i x=cut.npy",
            "input `x`: cannot read cut.npy: it is truncated",
        ),
        (
            "base::softmax -i x=absent.npy",
            "input `x`: cannot read absent.npy",
        ),
        ("base::softmax -i x=", "no file or literal"),
        ("base::softmax -i x=[true]", "true is a bool, not f32"),
        ("base::add -i a=f32:[1] -i b=f64:[1]", "f64"),
        ("base::rms_norm -i x=[1,2,3] -i weight=[1,2]", "n = 3"),
        (
            "base::rms_norm -i x=[1] -i weight=[1] -a esp=1",
            "did you mean `eps`?",
        ),
        (
            "base::rms_norm -i x=[1] -i weight=[1] -a eps=small",
            "attribute `eps`",
        ),
        ("base::softmax -i x=[1] --device tpu", "tpu"),
        ("base::softmax -i x=[1] --device cpu:1", "cpu"),
        ("base::softmax -i x=[1] --plugin absent.so", "absent.so"),
    ] {
        let printed = call(arguments)
            .args(["--out", "out"])
            .current_dir(folder.path())
            .fails();
        assert!(
            printed.stderr.contains(message),
            "{arguments}: {}",
            printed.stderr
        );
        assert_eq!(printed.stdout, "");
        assert!(!folder.path().join("out").exists());
    }
}

#[test]
fn a_kernel_that_panics_is_an_error() {
    let printed = call("probe::panic -i x=[1]")
        .arg("--plugin")
        .arg(rust_probe())
        .fails();
    assert!(
        printed.stderr.contains("error: probe::panic"),
        "{}",
        printed.stderr
    );
}

#[cfg(unix)]
#[test]
fn a_crashing_init_takes_the_process_down_only_without_a_trial() {
    let mut command = call("variant::state");
    command.arg("--plugin").arg(c_variant(&["INIT_CRASHES"]));
    assert!(command.fails().stderr.contains("SIGSEGV"));
    assert_eq!(
        command.arg("--no-trial").output().unwrap().status.code(),
        None
    );
}

#[cfg(unix)]
#[test]
fn an_output_replaces_a_link_and_does_not_follow_it() {
    let (outside, out) = (Folder::new(), Folder::new());
    let precious = outside.write("precious", "kept");
    std::os::unix::fs::symlink(&precious, out.path().join("y.npy")).unwrap();
    call("base::silu -i x=0 --out").arg(out.path()).succeeds();
    assert_eq!(fs::read(&precious).unwrap(), b"kept");
    let written = fs::symlink_metadata(out.path().join("y.npy")).unwrap();
    assert_eq!(
        written.permissions(),
        fs::metadata(precious).unwrap().permissions()
    );
}

#[cfg(unix)]
#[test]
fn an_input_may_be_a_pipe_or_have_a_name_that_is_not_utf8() {
    use std::io::Write;
    use std::os::unix::ffi::OsStrExt;

    let folder = Folder::new();
    let out = folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    call("base::add -i a=1 -i b=2 --out").arg(&out).succeeds();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer
        .write_all(&fs::read(out.join("y.npy")).unwrap())
        .unwrap();
    drop(writer);
    let mut b = std::ffi::OsString::from("b=");
    b.push(out.join("y.npy"));
    let printed = call("base::add -i a=/dev/stdin -i")
        .arg(b)
        .stdin(reader)
        .succeeds();
    assert_eq!(printed.stdout, "y: f32[]\n6.0\n");
}

#[test]
fn a_forgotten_plugin_and_forgotten_brackets_get_hints() {
    for (line, hint) in [
        ("nothing::like_it", "--plugin PATH"),
        ("base::silu -i x=1,2,3", "as [1,2,3] is"),
    ] {
        let stderr = call(line).fails().stderr;
        assert!(stderr.contains(hint), "{stderr}");
    }
}

#[test]
fn names_are_taken_as_people_spell_them_or_the_message_says_which_is_meant() {
    let call = |op: &str, device: &str| {
        let mut command = opdock();
        command.env("OPDOCK_LOG", "Warning");
        command.args(["call", op, "-i", "x=[0]", "--device", device]);
        command
    };
    for (op, device) in [
        ("Base::SiLU", "CPU"),
        ("torch.ops.base.silu", "/device:CPU:0"),
    ] {
        assert_eq!(call(op, device).succeeds().stdout, "y: f32[1]\n[0.]\n");
    }
    let ops = |device| opdock().args(["ops", "--device", device]).succeeds().stdout;
    assert!(ops("ROCm").contains("base::silu") && ops("ROCm") == ops("hip"));
    for (device, advice) in [
        ("AMD", "did you mean hip?"),
        ("cuda1", "did you mean cuda:1?"),
        ("auto", "name no device"),
        ("gpu", "such as cuda or hip"),
    ] {
        let printed = call("base::silu", device).fails().stderr;
        assert!(printed.contains(advice), "{printed}");
    }
}
