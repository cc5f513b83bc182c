//! Each scenario runs alone in a new process, so that no other test's thread holds a lock at a fork.

use std::process::Command;
use std::sync::{OnceLock, mpsc};

use opdock::device::Unavailable;
use opdock::{DeviceKind, Trial};
use opdock_fixtures::in_fork_with_exit_handlers;

use crate::{counts, cpu_only, on, values, with_rust_hip};

/// Runs the calling test again in a process of its own, in which this runs `scenario`.
fn alone(scenario: impl FnOnce()) {
    const MARK: &str = "OPDOCK_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return scenario();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", &test])
        .env(MARK, "1")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && stdout.contains("running 1 test"),
        "{output:?}"
    );
}

#[test]
fn a_server_chooses_in_a_child_and_then_forks_workers_that_use_the_device() {
    alone(|| {
        let (runtime, _, _folder) = with_rust_hip("");
        let selector = runtime
            .select_device()
            .probe_in_child(Trial::this_program());
        assert_eq!(selector.select().unwrap().id(), DeviceKind::HIP.into());
        assert_eq!(counts(&runtime), [0, 0, 0]);
        for _ in 0..2 {
            in_fork_with_exit_handlers(|| {
                assert_eq!(values::<u8>(&runtime, &on(&runtime, "hip", &[1u8])), [1])
            })
            .unwrap();
        }
    });
}

#[test]
fn a_fork_cannot_reach_its_parents_driver_by_any_way() {
    alone(|| {
        let (runtime, _, folder) = with_rust_hip("");
        let held = on(&runtime, "hip", &[1u8]);
        in_fork_with_exit_handlers(|| {
            drop(held);
            assert_eq!(counts(&runtime), [1, 1, 1]);
            let touched = runtime
                .call("standin::touch")
                .unwrap()
                .attr("ordinal", 0)
                .run();
            assert!(touched.unwrap_err().to_string().contains("forked"));

            let fresh = cpu_only();
            // SAFETY: it is our fixture.
            unsafe { fresh.add_dir(folder.path()) }.unwrap();
            for runtime in [&runtime, &fresh] {
                let error = runtime.devices().list(DeviceKind::HIP).unwrap_err();
                assert_eq!(error.unavailable(), Some(&Unavailable::Forked));
                assert!(!runtime.select_device().select().unwrap().has_gpu_support());
                runtime.devices().list(DeviceKind::CPU).unwrap();
            }
        })
        .unwrap();
    });
}

#[test]
fn exiting_is_clean_with_handles_leaked_in_statics_and_in_use() {
    static HELD: OnceLock<opdock::Tensor> = OnceLock::new();
    alone(|| {
        let (runtime, _, folder) = with_rust_hip("");
        HELD.get_or_init(|| on(&runtime, "hip", &[1u8]));
        std::mem::forget(on(&runtime, "hip", &[1u8]));
        drop(folder);
        let device = runtime.devices().device(DeviceKind::HIP).unwrap();
        let (busy, is_busy) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            loop {
                drop(device.allocate(8));
                let _ = busy.try_send(());
            }
        });
        is_busy.recv().unwrap();
        std::process::exit(0);
    });
}

#[test]
fn a_forked_childs_exit_waits_for_its_own_calls_and_not_its_parents() {
    use opdock_plugin::exit;
    alone(|| {
        let folder = opdock_fixtures::Folder::new();
        let finished = folder.path().join("finished");
        exit::register_hook();
        // The child exits without dropping it, as it would that of another thread.
        let _parents = exit::enter().unwrap();
        let start = std::time::Instant::now();
        in_fork_with_exit_handlers(|| {
            let (inside, finished) = (exit::enter().unwrap(), finished.clone());
            std::thread::spawn(move || {
                while exit::enter().is_ok() {
                    std::thread::yield_now();
                }
                std::fs::write(finished, "").unwrap();
                drop(inside);
            });
        })
        .unwrap();
        assert!(finished.exists());
        assert!(
            start.elapsed().as_secs() < 10,
            "the child used up the gate's patience"
        );
    });
}
