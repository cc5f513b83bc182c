//! Binding inputs, and running on many threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex, OnceLock};
use std::thread;

use opdock_graph::tensor::{DType, DeviceId, Tensor, TensorRef, View};
use opdock_graph::{BackendInfo, CompiledGraph, Error, FailureKind, Outputs};

use crate::recorder::{Recorder, inputs, program};

fn compile(recorder: &Recorder, name: &str) -> CompiledGraph {
    recorder
        .register(name)
        .compile(&program(), DeviceId::CPU)
        .unwrap()
}

fn run(graph: &CompiledGraph) -> Result<Outputs, Error> {
    let (x, offset) = inputs();
    graph.run(&[("offset", &offset), ("x", &x)])
}

#[test]
fn inputs_bind_by_name_in_any_order() {
    let outputs = run(&compile(&Recorder::new(), "r")).unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [11.0, 12.0]);
}

#[test]
fn a_strided_input_is_read_in_its_logical_order() {
    let base = Tensor::new(vec![1.0f32, 2.0, 3.0, 4.0], &[4]).unwrap();
    let transposed = View::strided(&base, 0, &[2, 2], &[1, 2]).unwrap();
    let outputs = compile(&Recorder::new(), "r")
        .run(&[("x", &transposed), ("offset", &inputs().1)])
        .unwrap();
    assert_eq!(
        outputs[0].as_slice::<f32>().unwrap(),
        [11.0, 13.0, 12.0, 14.0]
    );
}

#[test]
fn wrong_inputs_are_named_beside_the_right_ones() {
    let (recorder, (x, offset)) = (Recorder::new(), inputs());
    let graph = compile(&recorder, "r");
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(dtype, shape).unwrap();
    let message = |inputs: &[(&str, &TensorRef)]| graph.run(inputs).unwrap_err().to_string();
    let listing = "\n  the model's inputs are:\n    x: f32[batch, 2]\n    offset: f32[]";

    assert_eq!(
        message(&[]),
        format!("missing inputs `x`, `offset`{listing}")
    );
    assert_eq!(
        message(&[("x", &x), ("ofset", &offset)]),
        format!("there is no input `ofset`{listing}")
    );
    assert_eq!(
        message(&[("x", &x), ("x", &x)]),
        "the input `x` is given twice"
    );
    for (tensor, text) in [
        (zeros(DType::F64, &[1, 2]), "f64[1, 2]"),
        (zeros(DType::F32, &[1, 3]), "f32[1, 3]"),
        (zeros(DType::F32, &[2]), "f32[2]"),
    ] {
        let expected = format!("the input `x` is {text}, but must be f32[batch, 2]{listing}");
        assert_eq!(message(&[("x", &tensor), ("offset", &offset)]), expected);
    }
    assert!(!recorder.events().contains(&"run"));
}

#[test]
fn an_output_of_another_type_than_declared_is_an_error() {
    let mut recorder = Recorder::new();
    recorder.declared_output = DType::F64;
    let error = run(&compile(&recorder, "r")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "r could not run the graph: it returned f32 for the output y: f64[..]"
    );
}

#[test]
fn a_panic_in_a_run_is_an_error() {
    let graph = compile(
        &Recorder::with_hook(|step| {
            if step == "run" {
                panic!("boom")
            } else {
                Ok(())
            }
        }),
        "r",
    );
    assert!(
        matches!(run(&graph), Err(Error::Run { failure, .. }) if failure.kind() == FailureKind::Panicked)
    );
}

#[test]
fn many_threads_are_inside_one_graph_at_once() {
    let all_inside = Barrier::new(8);
    let recorder = Recorder::with_hook(move |step| {
        if step == "run" {
            all_inside.wait();
        }
        Ok(())
    });
    let graph = compile(&recorder, "r");
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| run(&graph).unwrap()))));
}

fn serial(mut recorder: Recorder) -> Recorder {
    recorder.info = BackendInfo::new("1")
        .with_serial_builds(true)
        .with_serial_runs(true);
    recorder
}

#[test]
fn a_serial_backend_is_never_entered_twice_even_from_two_registries() {
    let (inside, overlaps) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&overlaps);
    let recorder = serial(Recorder::with_hook(move |step| {
        if step != "probe" {
            seen.fetch_add(inside.fetch_add(1, Ordering::SeqCst), Ordering::SeqCst);
            thread::yield_now();
            inside.fetch_sub(1, Ordering::SeqCst);
        }
        Ok(())
    }));
    let work = || (0..20).for_each(|_| drop(run(&compile(&recorder, "exclusive")).unwrap()));
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(overlaps.load(Ordering::SeqCst), 0);
}

#[test]
fn a_busy_serial_backend_holds_up_no_other() {
    let both_inside = Barrier::new(2);
    let recorder = serial(Recorder::with_hook(move |step| {
        if step == "run" {
            both_inside.wait();
        }
        Ok(())
    }));
    let (left, right) = (compile(&recorder, "left"), compile(&recorder, "right"));
    thread::scope(|scope| {
        scope.spawn(|| run(&left).unwrap());
        run(&right).unwrap();
    });
}

#[test]
fn re_entering_a_serial_backend_is_an_error() {
    static GRAPH: OnceLock<CompiledGraph> = OnceLock::new();
    let recorder = serial(Recorder::with_hook(|step| match step {
        "run" => match run(GRAPH.get().unwrap()) {
            Err(Error::Run { failure, .. }) => Err(failure),
            _ => Ok(()),
        },
        _ => Ok(()),
    }));
    let outer = run(GRAPH.get_or_init(|| compile(&recorder, "recursive")));
    assert!(
        matches!(outer, Err(Error::Run { failure, .. }) if failure.kind() == FailureKind::Reentered)
    );
}

#[test]
fn a_graph_dropped_within_a_serial_backend_is_released_after_that_call() {
    static SPARE: Mutex<Option<CompiledGraph>> = Mutex::new(None);
    let spare = serial(Recorder::new());
    *SPARE.lock().unwrap() = Some(compile(&spare, "dropping"));
    let watched = spare.clone();
    let runner = serial(Recorder::with_hook(move |step| {
        if step == "run" {
            drop(SPARE.lock().unwrap().take());
            assert_eq!(watched.events(), ["probe", "open", "compile"]);
        }
        Ok(())
    }));
    let graph = compile(&runner, "dropping");
    run(&graph).unwrap();
    assert_eq!(spare.events()[3..5], ["release graph", "release engine"]);
}
