//! Calls across the C boundary, into plugins written in Rust and in C.

use opdock::{AddOptions, Call, Runtime, Tensor, View};
use opdock_fixtures::{Folder, c_sample, rust_allocator, rust_probe, rust_sample};

use crate::plugins::{add, add_with, bare, logged};

fn runtime() -> Runtime {
    let runtime = bare();
    for plugin in [c_sample(), rust_sample(), rust_probe(), rust_allocator()] {
        add(&runtime, plugin).unwrap();
    }
    runtime
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new(values.to_vec(), &[values.len()]).unwrap()
}

fn values(call: &mut Call<'_>) -> Vec<f32> {
    call.run_one().unwrap().to_vec().unwrap()
}

fn text(call: &mut Call<'_>) -> String {
    String::from_utf8(call.run_one().unwrap().to_vec().unwrap()).unwrap()
}

fn error(call: &mut Call<'_>) -> String {
    call.run().unwrap_err().to_string()
}

#[test]
fn rust_and_c_ops_give_the_right_values() {
    let runtime = runtime();
    let (x, scale) = (floats(&[1.0, -2.0, 0.0, 4.0]), floats(&[10.0, 100.0]));
    let rows = x.reshaped(&[2, 2]).unwrap();
    let scaled = values(
        runtime
            .call("demo::scale_rows")
            .unwrap()
            .input(&rows)
            .input(&scale)
            .attr("alpha", 0.5),
    );
    assert_eq!(scaled, [5.0, -10.0, 0.0, 200.0]);
    let index = runtime
        .call("demo::nonzero")
        .unwrap()
        .input(&x)
        .run_one()
        .unwrap();
    assert_eq!(index.as_slice::<i64>().unwrap(), [0, 1, 3]);
    assert_eq!(
        values(runtime.call("cdemo::positives").unwrap().input(&x)),
        [1.0, 4.0]
    );
    assert_eq!(
        values(
            runtime
                .call("cdemo::positives")
                .unwrap()
                .input(&floats(&[]))
        ),
        [0f32; 0]
    );

    let (clamp, mut y) = (runtime.op("cdemo::clamp").unwrap(), floats(&[9.0; 4]));
    drop(runtime);
    clamp
        .call()
        .input(&x)
        .attr("low", -1.0)
        .output(&mut y)
        .run()
        .unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [1.0, -1.0, 0.0, 1.0]);
    assert_eq!(
        error(clamp.call().input(&x).attr("low", 5.0)),
        "cdemo::clamp failed: low is above high"
    );
}

#[test]
fn a_panicking_kernel_is_an_error_and_the_plugin_keeps_working() {
    let runtime = runtime();
    for _ in 0..2 {
        let message = error(runtime.call("probe::panic").unwrap().input(&floats(&[1.0])));
        assert_eq!(
            message,
            "probe::panic failed: the plugin panicked: the kernel gave up"
        );
    }
    assert_eq!(
        error(&mut runtime.call("probe::fail").unwrap()),
        "probe::fail failed: the disk is on fire"
    );
}

#[test]
fn init_gets_its_options_and_its_error_or_panic_comes_back() {
    let (runtime, folder) = (bare(), Folder::new());
    let probe = folder.copy(rust_probe(), "probe.so");
    let init = |mode: &str| {
        add_with(
            &runtime,
            &probe,
            &AddOptions::new().load_now(true).option("init", mode),
        )
    };
    assert!(
        init("fail")
            .unwrap_err()
            .to_string()
            .ends_with("its init failed: init was told to fail")
    );
    assert!(
        init("panic")
            .unwrap_err()
            .to_string()
            .ends_with("the plugin panicked: init was told to panic")
    );
    init("succeed").unwrap();
}

#[test]
fn optional_in_place_and_generic_arguments_arrive() {
    let runtime = runtime();
    let (mut x, op) = (
        floats(&[1.0, 2.0]),
        runtime.op("probe::add_in_place").unwrap(),
    );
    op.call().input_mut(&mut x).run().unwrap();
    op.call()
        .input_mut(&mut x)
        .input(&floats(&[10.0, 20.0]))
        .run()
        .unwrap();
    assert_eq!(x.as_slice::<f32>().unwrap(), [12.0, 23.0]);

    let pair = runtime.op("probe::pair").unwrap();
    let (ints, flags) = (
        View::new(&[i64::MAX], &[]).unwrap(),
        View::new(&[true, false], &[2]).unwrap(),
    );
    let bytes = View::new(&[200u8], &[1]).unwrap();
    for (a, b) in [
        (&*ints, &*flags),
        (&ints, &bytes),
        (&x, &flags),
        (&x, &bytes),
    ] {
        let outputs = pair.call().input(a).input(b).run().unwrap();
        assert_eq!(
            [outputs[0].as_bytes(), outputs[1].as_bytes()],
            [a.as_bytes(), b.as_bytes()]
        );
    }
    let invalid = View::from_bytes(&[2], opdock::DType::Bool, &[1]).unwrap();
    assert!(error(pair.call().input(&x).input(&invalid)).contains("neither 0 nor 1"));

    let block = Tensor::zeros(opdock::DType::U8, &[2, 3, 4, 5, 6]).unwrap();
    assert_eq!(
        text(runtime.call("probe::sizes").unwrap().input(&block)),
        "2 [3, 4] 5"
    );
}

#[test]
fn every_type_of_attribute_arrives() {
    let op = runtime().op("probe::attrs").unwrap();
    assert_eq!(
        text(op.call().attr("count", 3)),
        r#"3 0.5 true plain [1, 2] [] [false] ["a"]"#
    );
    for count in [0, 2, 64, 65, 500] {
        let names: Vec<_> = (0..count).map(|index| format!("é{index}")).collect();
        let mut call = op.call();
        call.attr("names", &names[..])
            .attr("flags", &[true, true])
            .attr("reals", &[1.5])
            .attr("ints", &[i64::MIN]);
        call.attr("type", "a\0b")
            .attr("flag", false)
            .attr("real", -2)
            .attr("count", 0);
        assert_eq!(
            text(&mut call),
            format!(
                "0 -2 false a\0b [{}] [1.5] [true, true] {names:?}",
                i64::MIN
            )
        );
    }
    assert_eq!(
        error(op.call().attr("count", -1)),
        "probe::attrs failed: attribute count is out of range for usize"
    );
}

#[test]
fn a_kernel_must_allocate_the_shape_that_it_declares() {
    let op = runtime().op("probe::bad_output").unwrap();
    assert!(error(op.call().attr("rank", 0)).ends_with("the kernel did not allocate its output y"));
    assert!(error(op.call().attr("rank", 2)).ends_with("with shape [3, 3], but declares [?, 2]"));
    assert!(error(op.call().attr("rank", 40)).ends_with("an output of rank 40"));
}

#[test]
fn a_plugin_calls_another_plugins_op_through_the_host() {
    let (op, x) = (runtime().op("probe::forward").unwrap(), floats(&[1.0, 5.0]));
    assert_eq!(
        values(op.call().input(&x).attr("name", "cdemo::clamp")),
        [1.0, 2.0]
    );
    assert!(
        error(op.call().input(&x).attr("name", "cdemo::clamb"))
            .ends_with("did you mean cdemo::clamp?")
    );
    assert!(
        error(op.call().input(&x).attr("name", "cdemo::positives"))
            .contains("it has no attribute high")
    );
}

#[test]
fn a_plugin_with_its_own_allocator_exchanges_tensors_and_messages() {
    let (op, x) = (
        runtime().op("allocator::exchange").unwrap(),
        floats(&[3.0, -1.0, 2.0]),
    );
    assert_eq!(
        values(op.call().input(&x).attr("via", "cdemo::positives")),
        [3.0, 2.0]
    );
    assert!(error(op.call().input(&x).attr("via", "no::such")).contains("unknown op no::such"));
}

#[test]
fn a_shared_librarys_log_reaches_the_hosts_subscriber() {
    let runtime = runtime();
    let (_, log) = logged(|| {
        runtime
            .call("probe::log")
            .unwrap()
            .attr("text", "look\x1b[2J")
            .run()
            .unwrap()
    });
    assert!(
        log.contains("WARN") && log.contains("fixture_probe: look") && log.contains("answer=42"),
        "{log}"
    );
    assert!(!log.contains('\x1b'));
}

#[test]
fn a_bound_call_keeps_its_attributes_and_reports_errors() {
    let (op, x, mut y) = (
        runtime().op("cdemo::clamp").unwrap(),
        floats(&[-3.0, 3.0]),
        floats(&[0.0; 2]),
    );
    let mut bound = Box::new(
        op.call()
            .input(&x)
            .output(&mut y)
            .attr("high", 2)
            .bind()
            .unwrap(),
    );
    for _ in 0..2 {
        bound
            .tensor_mut("y")
            .unwrap()
            .as_mut_slice::<f32>()
            .unwrap()
            .fill(9.0);
        bound.run().unwrap();
        assert_eq!(
            bound.tensor("y").unwrap().as_slice::<f32>().unwrap(),
            [0.0, 2.0]
        );
    }
    let mut bound = op
        .call()
        .input(&x)
        .output(&mut y)
        .attr("low", 2)
        .bind()
        .unwrap();
    assert_eq!(
        bound.run().unwrap_err().to_string(),
        "cdemo::clamp failed: low is above high"
    );
}
