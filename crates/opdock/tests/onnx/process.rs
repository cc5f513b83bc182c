//! What the backend does to its whole process. Each test runs in a process of its own.

use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use opdock::{ModelSpec, Runtime, Tensor};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{ModelBuilder, Type, affine};

use super::{runtime, runtime_from};
use crate::backend_tests;
use crate::every_backend::steps::{affine_result, spec, vector};

/// Not one of the test harness's.
const PASSED: i32 = 42;

/// Runs `test` this many times, each in a new process, and gives it the number of its turn.
fn alone(turns: u64, test: impl FnOnce(u64)) {
    const TURN: &str = "OPDOCK_TEST_ALONE";
    if let Ok(turn) = std::env::var(TURN) {
        test(turn.parse().unwrap());
        std::process::exit(PASSED);
    }
    let name = thread::current().name().unwrap().to_owned();
    for turn in 0..turns {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--nocapture", "--exact", &name]);
        let output = command.env(TURN, turn.to_string()).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(PASSED),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// A number from `/proc/self/status`, where sizes are in KiB.
fn status(key: &str) -> u64 {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .unwrap();
    value.split_whitespace().nth(1).unwrap().parse().unwrap()
}

backend_tests!(
    fn exiting_is_clean_while_other_threads_load_and_run() {
        alone(20, |_| become_busy());
    }

    fn exiting_is_clean_during_the_first_load() {
        alone(80, |turn| {
            thread::spawn(|| {
                runtime()
                    .load_model_with(&spec(affine()))
                    .map(|it| it.run(&[("x", &Tensor::new(vec![0f32; 2], &[1, 2]).unwrap())]))
            });
            thread::sleep(Duration::from_micros(turn * turn * 25));
        });
    }

    fn three_hundred_models_share_one_pool() {
        alone(1, |_| {
            let (runtime, before) = (
                runtime_from(Runtime::builder().threads(3)),
                status("Threads"),
            );
            let load = |key: u32| {
                runtime
                    .load_model_with(&spec(affine()).key(key.to_string()))
                    .unwrap()
            };
            let models: Vec<_> = (0..300).map(load).collect();
            assert!(
                models
                    .iter()
                    .all(|model| affine_result(model) == [3.0, 7.0])
            );
            assert_eq!(status("Threads") - before, 2);
            let _own = runtime
                .load_model_with(&spec(affine()).option("threads", "4"))
                .unwrap();
            assert_eq!(status("Threads") - before, 2 + 3);
        });
    }

    fn a_forked_child_loads_runs_and_exits_without_its_parents_pool() {
        alone(1, |_| {
            let runtime = runtime_from(Runtime::builder().threads(3));
            let x = Tensor::new(vec![1f32; 1 << 20], &[1 << 19, 2]).unwrap();
            let run = || {
                runtime
                    .load_model_with(&spec(affine()))
                    .unwrap()
                    .run(&[("x", &x)])
                    .unwrap()
            };
            let mut inherited = Some(run());
            let child = || {
                assert_eq!(run()["y"].as_slice::<f32>().unwrap()[..2], [3.0, 4.0]);
                inherited = None;
            };
            opdock_fixtures::in_fork_with_exit_handlers(child).unwrap();
        });
    }

    fn memory_comes_back_after_a_large_batch_and_a_release() {
        alone(1, |_| {
            let model = runtime()
                .load_model(opdock_fixtures::installed("MINILM"))
                .unwrap();
            let run = |batch: usize, length: usize| {
                let ones = Tensor::new(vec![1i64; batch * length], &[batch, length]).unwrap();
                let names = model.inputs().iter().map(|input| (input.name(), &*ones));
                model.run(&names.collect::<Vec<_>>()).unwrap();
            };
            run(1, 16);
            let before = status("VmRSS");
            // The second batch follows the plan that the engine made during the first.
            for _ in 0..2 {
                run(8, 512);
                let peak = status("VmRSS");
                model.release_memory().unwrap();
                run(1, 16);
                let after = status("VmRSS");
                eprintln!("{before} KiB before, {peak} after the batch, {after} after the release");
                assert!(peak > before * 3 / 2 && after <= before + before / 10);
            }
        });
    }

    fn neither_outputs_nor_local_weights_are_copied() {
        const KIB: u64 = 128 << 10;
        alone(1, |_| {
            let folder = Folder::new();
            let data = std::fs::File::create(folder.path().join("data")).unwrap();
            data.set_len(KIB << 10).unwrap();
            let model = ModelBuilder::new()
                .input("x", Type::F32, &[1])
                .external("w", &[(KIB << 8) as i64], &[("location", "data")])
                .node("Add", &["w", "x"], &["y"], &[])
                .output("y", Type::F32);
            let (runtime, path) = (runtime(), folder.write("model.onnx", model.build()));
            runtime.load_model_with(&spec(affine())).unwrap();
            let before = status("VmHWM");
            let model = runtime.load_model_with(&ModelSpec::file(path)).unwrap();
            let outputs = model.run(&[("x", &vector(&[2f32]))]).unwrap();
            assert_eq!(outputs["y"].as_slice::<f32>().unwrap().last(), Some(&2.0));
            let growth = status("VmHWM") - before;
            assert!(
                (2 * KIB - 4096..2 * KIB + KIB / 5).contains(&growth),
                "{growth} KiB"
            );
        });
    }
);

fn become_busy() {
    let (busy, is_busy) = mpsc::channel();
    for reloads in [false, false, true, true] {
        let busy = busy.clone();
        thread::spawn(move || {
            let (runtime, mut busy) = (runtime(), Some(busy));
            let x = Tensor::new(vec![1.0f32; 2048], &[1024, 2]).unwrap();
            while let Ok(model) = runtime.load_model_with(&spec(affine())) {
                while model.run(&[("x", &x)]).is_ok() {
                    busy.take().inspect(|busy| busy.send(()).unwrap());
                    if reloads {
                        break;
                    }
                }
                drop(model);
                runtime.models().clear();
            }
        });
    }
    drop(busy);
    assert_eq!(is_busy.iter().count(), 4);
}
