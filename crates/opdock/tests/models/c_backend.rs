//! A backend in C, for a format of its own.

use std::thread;

use opdock::{Model, ModelError, ModelSpec, Runtime, State};
use opdock_fixtures::{Cc, Folder};
use tracing::Level;

use crate::every_backend::steps::{apply, assert_says, vector};
use crate::log::logged;

fn runtime() -> Runtime {
    let runtime = crate::runtime();
    let plugin = Cc::new("c/backend.c")
        .args(["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"])
        .library("offset");
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(plugin) }.unwrap();
    runtime
}

fn load(runtime: &Runtime, program: &str) -> Result<Model, ModelError> {
    runtime.load_model_with(&ModelSpec::bytes("offset", program.as_bytes()))
}

/// What is logged on this thread during `work`, with a runtime that is dropped at its end.
fn steps(work: impl FnOnce(&Runtime)) -> String {
    logged(Level::INFO, || work(&runtime()))
        .lines()
        .map(|line| line.trim().trim_start_matches("offset: "))
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn a_plugin_adds_a_format_and_is_loaded_by_its_first_model() {
    let (runtime, folder) = (runtime(), Folder::new());
    assert_eq!(runtime.backends_in_order()[1].formats(), ["offset"]);
    assert!(matches!(runtime.modules()[1].state(), State::Discovered));

    let model = runtime
        .load_model(folder.write("plus.offset", "10"))
        .unwrap();
    assert_eq!(
        (model.inputs()[0].to_string().as_str(), model.memory()),
        ("x: f32[n]", 100)
    );
    assert_eq!(model.backend().probe().unwrap().version, "2.0.0");
    assert_eq!(apply::<f32>(&model, &vector(&[1.0f32, 2.0])), [11.0, 12.0]);
}

#[test]
fn an_output_outlives_its_graph_which_is_released_before_its_engine() {
    let seen = steps(|runtime| {
        let outputs = load(runtime, "1")
            .unwrap()
            .run(&[("x", &vector(&[1.0f32]))])
            .unwrap();
        runtime.models().clear();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0]);
    });
    assert_eq!(seen, "open, compile, run, release, close, delete");
}

#[test]
fn a_failed_release_is_logged_and_the_engine_is_still_closed() {
    let seen = steps(|runtime| drop(load(runtime, "stuck").unwrap()));
    assert_eq!(
        seen,
        "open, compile, release, offset failed to release a graph: the graph is stuck, close"
    );
}

#[test]
fn nothing_leaks_when_the_backend_fails_or_breaks_the_rules() {
    let fails = |program: &str, expected| {
        steps(|runtime| match load(runtime, program) {
            Ok(model) => assert_says(
                model.run(&[("x", &vector(&[1.0f32]))]).unwrap_err(),
                expected,
            ),
            Err(error) => assert_says(error, expected),
        })
    };
    assert_eq!(fails(&"9".repeat(40), "too long"), "open, compile, close");
    assert_eq!(
        fails("odd-type", "an element type that opdock does not have"),
        "open, compile, release, close"
    );
    assert_eq!(
        fails("no-output", "its output \"y\" is null"),
        "open, compile, run, release, close"
    );
    assert_eq!(
        fails("fails-late", "after making its output"),
        "open, compile, run, delete, release, close"
    );
}

#[test]
fn the_flags_in_its_table_make_the_host_take_turns() {
    let runtime = runtime();
    let info = runtime.backends_in_order()[1].probe().unwrap().clone();
    assert!(info.serial_builds && info.serial_runs);
    thread::scope(|scope| {
        for offset in 0..8u8 {
            let runtime = &runtime;
            scope.spawn(move || {
                let model = load(runtime, &offset.to_string()).unwrap();
                (0..100).for_each(|_| {
                    assert_eq!(
                        apply::<f32>(&model, &vector(&[0.0f32])),
                        [f32::from(offset)]
                    )
                });
            });
        }
    });
}

#[test]
fn the_host_writes_the_output_of_a_backend_that_ignores_a_runs_options() {
    let (model, mut y) = (load(&runtime(), "10").unwrap(), vector(&[0f32; 2]));
    let options = opdock::RunOptions::new().write_into("y", y.view_mut());
    let outputs = model.run_with(&[("x", &vector(&[1f32, 2.0]))], options);
    assert!(outputs.unwrap().is_empty());
    assert_eq!(y.to_vec::<f32>().unwrap(), [11.0, 12.0]);
}

#[test]
fn the_report_has_its_providers() {
    assert_says(
        runtime().report(),
        "provider adder: ready\n    provider abacus: it has no beads",
    );
}
