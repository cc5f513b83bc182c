//! A plugin in C that misuses what ABI 1.1 added.

use std::path::PathBuf;

use opdock::{Runtime, View};
use opdock_fixtures::Cc;

use crate::plugins::{bare, load};

fn library(macros: &[&str]) -> PathBuf {
    Cc::new("c/requests.c")
        .args(["-fvisibility=hidden"])
        .args(macros.iter().map(|definition| format!("-D{definition}")))
        .library("requests")
}

fn runtime(macros: &[&str]) -> Runtime {
    let runtime = bare();
    load(&runtime, library(macros)).unwrap();
    runtime
}

#[test]
fn a_wrong_request_for_an_output_is_an_error_in_check_and_in_run() {
    let runtime = runtime(&[]);
    let cases = [
        ("null request", "passed null"),
        ("null call", "passed null"),
        ("null shape", "passed null"),
        ("index", "there is no output 3"),
        ("item", "ys[1], which this call does not have"),
        ("fixed", "fixed"),
        ("unwanted", "unwanted, which is already allocated or is not"),
        ("rank", "ys[0] with shape [1]"),
        ("huge rank", "an output of rank 1000"),
        ("size", "ys[0] with shape [1, 3]"),
        ("negative", "an output of shape [-1, 2]"),
        ("strings", "ys[0] is f32"),
        ("again", "the kernel asked for ys[0]"),
        ("nothing", "did not allocate its output ys[0]"),
        ("null held", "does not come from `hold_op`"),
        ("null prepared", "nowhere to store the prepared op"),
    ];
    for early in [false, true] {
        let ask = |how: &str| {
            let mut call = runtime.call("requests::ask").unwrap();
            call.attr("how", how).attr("early", early).run()
        };
        for (how, expected) in cases {
            let error = ask(how).unwrap_err().to_string();
            assert!(error.contains(expected), "{how}, early {early}: {error}");
        }
        for how in ["rightly", "other nulls"] {
            assert_eq!(ask(how).unwrap()[0].shape(), [1, 2]);
        }
    }
}

#[test]
fn an_op_without_outputs_is_refused_one_at_every_stage() {
    let x = View::new(&[1.0f32], &[1]).unwrap();
    for macros in [&[][..], &["WITH_CHECK"], &["WITH_PREPARE"]] {
        let runtime = runtime(macros);
        let result = runtime.call("requests::plain").unwrap().input(&x).run();
        let error = result.unwrap_err().to_string();
        assert!(
            error.contains("none has a `?`") || error.contains("there is no output 0"),
            "{macros:?}: {error}"
        );
    }
}

#[test]
fn check_and_prepare_are_refused_under_abi_1_0() {
    load(&bare(), library(&[r#"ABI="1.0""#])).unwrap();
    for function in ["WITH_CHECK", "WITH_PREPARE"] {
        let error = load(&bare(), library(&[r#"ABI="1.0""#, function])).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains("the kernel requests::plain for cpu has a function of ABI 1.1")
                && error.contains("write `abi: 1.1`"),
            "{error}"
        );
    }
}

#[test]
fn a_const_input_without_prepare_is_refused_before_the_kernel_runs() {
    let runtime = runtime(&[r#"PLAIN_INPUT="const x: f32[n]""#]);
    let x = View::new(&[1.0f32], &[1]).unwrap();
    let mut call = runtime.call("requests::plain").unwrap();
    call.input(&x);
    for error in [call.run().unwrap_err(), call.prepare().unwrap_err()] {
        assert!(error.to_string().contains("has no `prepare`"), "{error}");
    }
}
