//! The cache on disk, with a backend in C. `interop_pjrt` and ONNX Runtime's tests have real engines.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use opdock_fixtures::{Folder, onnx, saving_backend};
use serde_json::{Value, json};

use crate::driver::{Run, opdock};

/// A folder with the backend, and a model that adds 123456.
struct Bench(Folder);

impl Bench {
    fn new() -> Self {
        let folder = Folder::new();
        folder.copy(saving_backend("1"), "backend.so");
        folder.write("m.offset", "123456");
        Self(folder)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = opdock();
        command
            .current_dir(self.0.path())
            .args(arguments.split_whitespace());
        command.args(["--json", "--no-trial", "--device", "cpu"]);
        command
    }

    fn run(&self, more: &str) -> Command {
        self.command(&format!("run m.offset --plugin backend.so -i x=[1] {more}"))
    }

    fn entries(&self) -> Vec<Value> {
        let listed = self.command("cache ls --cache c").succeeds().json();
        listed["entries"].as_array().unwrap().clone()
    }
}

/// What a run that gives the right sum found in the cache, and what it warned of.
#[track_caller]
fn outcome(command: &mut Command) -> (Value, String) {
    let printed = command.succeeds();
    assert_eq!(printed.json()["outputs"][0]["data"], json!([123457.0]));
    (printed.json()["cache"].take(), printed.stderr)
}

#[test]
fn it_is_off_unless_the_flag_or_the_variable_names_a_folder() {
    let bench = Bench::new();
    assert_eq!(outcome(&mut bench.run("")), (Value::Null, String::new()));
    assert_eq!(
        outcome(bench.run("").env("OPDOCK_CACHE", "")).0,
        Value::Null
    );
    bench.command("cache ls").exits(2);
    assert!(bench.entries().is_empty() && !bench.0.path().join("c").exists());

    assert_eq!(
        outcome(&mut bench.run("--cache c")),
        ("miss".into(), String::new())
    );
    assert_eq!(
        outcome(bench.run("").env("OPDOCK_CACHE", "c")),
        ("hit".into(), String::new())
    );
    assert_eq!(
        outcome(bench.run("--cache d").env("OPDOCK_CACHE", "c")).0,
        "miss"
    );
}

#[test]
fn a_miss_says_what_differed() {
    let bench = Bench::new();
    let reason = |more| bench.run(more).succeeds().json()["cache_miss"].to_string();
    assert!(reason("--cache c").contains("no entry for this model"));
    assert!(reason("--cache c --backend-option a=b").contains("differs in: options\""));
    bench.0.copy(saving_backend("2"), "backend.so");
    assert!(reason("--cache c").contains("differs in: engine\""));
    bench.0.write("m.offset", "7");
    assert!(reason("--cache c").contains("differs in: model\""));
    assert_eq!(reason("--cache c"), "null");
}

#[test]
fn entries_are_listed_bounded_and_cleared() {
    let bench = Bench::new();
    outcome(&mut bench.run("--cache c"));
    let entry = &bench.entries()[0];
    assert_eq!(
        [&entry["model"], &entry["backend"], &entry["device"]],
        ["m.offset", "offset", "cpu"]
    );

    let limit = entry["bytes"].as_u64().unwrap() + 100;
    outcome(&mut bench.run(&format!(
        "--cache c --cache-limit {limit} --backend-option a=b"
    )));
    assert!(matches!(&bench.entries()[..], [only] if only["path"] != entry["path"]));

    let own = bench.0.write("c/notes.txt", "");
    bench.command("cache clear --cache c").succeeds();
    assert!(bench.entries().is_empty() && own.exists());
}

#[test]
fn whatever_keeps_a_graph_out_of_the_cache_costs_only_a_warning() {
    let bench = Bench::new();
    let warning = |command: &mut Command| outcome(command).1;
    assert!(warning(&mut bench.run("--cache c --cache-limit 9")).contains("limit is 9"));
    assert!(warning(&mut bench.run("--cache m.offset")).contains("Not a directory"));
    // The first fails the backend's write, and the second that of the index.
    for (size, words) in [(2, "cannot be written"), (50, "File too large")] {
        let limit = libc::rlimit {
            rlim_cur: size,
            rlim_max: size,
        };
        let mut run = bench.run("--cache c");
        #[allow(unsafe_code, reason = "limits the child")]
        // SAFETY: `setrlimit` is a plain system call, which is safe after a fork.
        unsafe {
            run.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
                Ok(())
            })
        };
        assert!(warning(&mut run).contains(words));
    }
    bench.0.write("m.onnx", onnx::affine());
    let unsaved = bench
        .command("run m.onnx --backend rten -i x=[[1,2]] --cache c")
        .succeeds();
    assert!(unsaved.json()["cache"].is_null() && unsaved.stderr.contains("saves no graphs"));
    assert_eq!(
        fs::read_dir(bench.0.path().join("c/opdock-1"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_folder_that_others_can_write_is_not_used() {
    let bench = Bench::new();
    outcome(&mut bench.run("--cache c"));
    fs::set_permissions(bench.0.path().join("c"), Permissions::from_mode(0o777)).unwrap();
    let (cache, warning) = outcome(&mut bench.run("--cache c"));
    assert!(
        cache.is_null() && warning.contains("other users can write"),
        "{warning}"
    );
    bench.command("cache ls --cache c").fails();
}

#[test]
fn eight_processes_that_start_together_compile_once() {
    let bench = Bench::new();
    let outcomes = std::thread::scope(|scope| {
        let runs = [(); 8].map(|()| scope.spawn(|| outcome(&mut bench.run("--cache c"))));
        runs.map(|run| run.join().unwrap().0)
    });
    let count = |word| outcomes.iter().filter(|&it| it == word).count();
    assert_eq!((count("miss"), count("hit")), (1, 7));
}

#[test]
fn a_writer_that_is_killed_at_any_moment_leaves_no_wrong_entry_and_no_lock() {
    let (bench, start) = (Bench::new(), Instant::now());
    outcome(&mut bench.run("--cache c"));
    let (whole, mut random) = (start.elapsed(), 18u32);
    for _ in 0..200 {
        fs::remove_dir_all(bench.0.path().join("c")).unwrap();
        let mut writer = bench
            .run("--cache c")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        std::thread::sleep(whole.mul_f64(f64::from(random) / f64::from(u32::MAX)));
        writer.kill().unwrap();
        writer.wait().unwrap();

        let start = Instant::now();
        assert_eq!(outcome(&mut bench.run("--cache c")).1, "");
        assert!(
            start.elapsed() < Duration::from_secs(600),
            "it waited for the dead"
        );
    }
    assert_eq!(bench.entries().len(), 1);
}
