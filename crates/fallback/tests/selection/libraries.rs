//! Selection among an application's own libraries.
#![allow(
    unsafe_code,
    reason = "the tests load libraries that they have built themselves"
)]

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::process::Command;

use opdock_fallback::dynlib::{self, Finder, Library, LoadOptions, Trial};
use opdock_fallback::{Candidate, Fallback, Ready, Reason};
use opdock_fixtures::extensions::Extension::{
    self, CrashesInInit, CrashesOnLoad, Devices, FailsInit, LacksItsDriver,
};
use tempfile::TempDir;

use crate::outcomes;

// The test harness owns `main`, so the hook runs just before it.
#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        dynlib::trial_main_with(|task| {
            Some(
                probe(task.library()?)
                    .map(|_| Vec::new())
                    .map_err(|reason| reason.to_string()),
            )
        });
    }
    hook
};

fn probe(library: &Library) -> Result<Ready<String>, Reason> {
    // SAFETY: these are the types in extension.c, and the kind is a static C string.
    unsafe {
        match library.get::<extern "C" fn() -> i32>("kernels_init")?() {
            0 => {}
            status => return Err(Reason::init_failed(format!("status {status}"))),
        }
        let kind = CStr::from_ptr(library
            .get::<extern "C" fn() -> *const c_char>("kernels_kind")?(
        ));
        let devices = library.get::<extern "C" fn() -> u32>("kernels_device_count")?();
        Ok(Ready::new(
            kind.to_string_lossy().into_owned(),
            devices as usize,
        ))
    }
}

fn installed(builds: &[(&str, Extension)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (kind, extension) in builds {
        extension.build(dir.path(), kind);
    }
    dir
}

fn extensions(dir: &Path, options: &LoadOptions) -> Fallback<'static, String> {
    // SAFETY: the stand-ins that crash are loaded only with a trial.
    unsafe { Fallback::extensions(dir, "kernels", options, probe) }
}

fn select(builds: &[(&str, Extension)], options: &LoadOptions) -> String {
    let selection = extensions(installed(builds).path(), options)
        .select()
        .unwrap();
    assert_eq!(selection.value(), selection.name());
    // The machine that runs the tests may hide its own GPUs.
    outcomes(selection.report()).replace("hidden", "no_devices")
}

#[test]
fn the_default_order_is_cuda_then_hip_then_the_cpu() {
    let options = LoadOptions::new();
    let (cuda, hip, cpu) = (
        ("cuda", Devices(2)),
        ("hip", Devices(1)),
        ("cpu", Devices(1)),
    );
    assert_eq!(
        select(&[cuda, hip, cpu], &options),
        "cuda=chosen hip=not_tried cpu=not_tried"
    );
    assert_eq!(
        select(&[hip, cpu], &options),
        "cuda=not_installed hip=chosen cpu=not_tried"
    );
    assert_eq!(
        select(&[cpu], &options),
        "cuda=not_installed hip=not_installed cpu=chosen"
    );
}

#[test]
fn a_gpu_build_with_no_devices_gives_way_to_the_next() {
    assert_eq!(
        select(
            &[("cuda", Devices(0)), ("hip", Devices(1))],
            &LoadOptions::new()
        ),
        "cuda=no_devices hip=chosen cpu=not_tried"
    );
}

#[test]
fn a_trial_turns_crashes_into_outcomes() {
    let options = LoadOptions::new()
        .trial(Trial::this_program())
        .trial_task("init", []);
    let cpu = ("cpu", Devices(1));
    assert_eq!(
        select(
            &[("cuda", CrashesOnLoad), ("hip", CrashesInInit), cpu],
            &options
        ),
        "cuda=crashed hip=crashed cpu=chosen"
    );
    assert_eq!(
        select(&[("cuda", FailsInit(3)), cpu], &options),
        "cuda=init_failed hip=not_installed cpu=chosen"
    );
}

#[test]
fn a_trial_that_cannot_run_is_not_a_crash() {
    let dir = installed(&[("cpu", Devices(1))]);
    let error = extensions(
        dir.path(),
        &LoadOptions::new().trial(Trial::program(dir.path().join("absent"))),
    )
    .select()
    .unwrap_err();
    assert!(outcomes(error.report()).ends_with("cpu=no_trial"));
}

#[test]
fn if_the_cpu_build_fails_too_the_error_names_each_cause() {
    let dir = installed(&[("cuda", LacksItsDriver), ("hip", FailsInit(101))]);
    std::fs::write(dir.path().join("libkernels_cpu.so"), "").unwrap();
    let error = extensions(dir.path(), &LoadOptions::new())
        .select()
        .unwrap_err();
    assert_eq!(
        outcomes(error.report()),
        "cuda=cannot_load hip=init_failed cpu=cannot_load"
    );
    for cause in ["needs libstand_in_driver.so.1", "status 101", "is empty"] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_library_that_is_installed_later_is_found_then() {
    let dir = installed(&[]);
    // SAFETY: only the stand-in has this stem.
    let candidate = unsafe {
        Candidate::found_by(
            "npu",
            Finder::new("kernels_npu").dir(dir.path()),
            LoadOptions::new(),
            probe,
        )
    };
    let fallback = Fallback::new().candidate(candidate);
    assert_eq!(
        outcomes(fallback.select().unwrap_err().report()),
        "npu=not_installed"
    );
    Devices(3).build(dir.path(), "npu");
    assert_eq!(fallback.select().unwrap().device_count(), 3);
}

#[test]
fn hidden_devices_are_told_from_absent_ones() {
    if let Some(dir) = std::env::var_os("OPDOCK_TEST_CHILD_DIR") {
        return println!(
            "{}",
            extensions(dir.as_ref(), &LoadOptions::new())
                .select()
                .unwrap_err()
        );
    }
    let dir = installed(&[("cuda", Devices(0))]);
    for (value, line) in [
        ("", "hidden by CUDA_VISIBLE_DEVICES=\"\"\n"),
        ("-1", "=\"-1\"\n"),
        ("0,1", "cuda: no devices\n"),
    ] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([
            "--nocapture",
            "--exact",
            std::thread::current().name().unwrap(),
        ]);
        let output = child
            .env("OPDOCK_TEST_CHILD_DIR", dir.path())
            .env("CUDA_VISIBLE_DEVICES", value)
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains(line),
            "{output:?}"
        );
    }
}
