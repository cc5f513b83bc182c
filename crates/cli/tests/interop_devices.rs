//! The command line with the real CUDA stub, the real HIP runtime, PoCL, and the driver doubles.

#[allow(dead_code, reason = "shared with the other tests of the binary")]
#[path = "cli/driver.rs"]
mod driver;

use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_fixtures::{Cc, Folder, installed, rust_library};

use crate::driver::Run;

/// The binary, with these as its CUDA and HIP libraries.
fn opdock([cuda, hip]: [&str; 2], args: &str) -> Command {
    let mut command = driver::opdock();
    command.env("OPDOCK_CUDA_LIBRARY", installed(cuda));
    command.env("OPDOCK_HIP_LIBRARY", installed(hip));
    for vendor in ["CUDA", "HIP", "ROCR"] {
        command.env_remove(format!("{vendor}_VISIBLE_DEVICES"));
    }
    command.args(args.split(' '));
    command
}

const REAL: [&str; 2] = ["CUDA_STUB", "HIP"];
const DOUBLES: [&str; 2] = ["CUDA_DOUBLE", "HIP_DOUBLE"];
const SOFTMAX: &str = "call base::softmax -i x=[[0,0],[1000,0]] --json";

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

fn assert_softmax_runs_on(command: &mut Command, device: &str) {
    let result = command.succeeds().json();
    assert_eq!(result["device"], device);
    assert_contains(&result.to_string(), "[0.5,0.5,1.0,0.0]");
}

fn assert_selftest_passes(command: &mut Command) {
    let printed = command.succeeds().stdout;
    println!("{printed}");
    assert_eq!(printed.matches("14 cases match the CPU").count(), 4);
    assert_eq!(printed.matches("\n  passed ").count(), 8);
}

#[test]
#[ignore = "needs the CUDA stub and HIP; run by cargo xtask test-interop"]
fn the_real_stub_and_a_runtime_without_devices_are_told_apart() {
    let stub = format!("{} is a stub", installed("CUDA_STUB").display());
    let report = opdock(REAL, "doctor").succeeds().stdout;
    println!("{report}");
    assert_contains(&report, &stub);
    assert_contains(&report, "hip: no devices");
    assert_softmax_runs_on(&mut opdock(REAL, SOFTMAX), "cpu");
    for command in ["doctor", "selftest", SOFTMAX] {
        let printed = opdock(REAL, command).args(["--device", "cuda"]).fails();
        assert_contains(&printed.stderr, &stub);
    }
}

#[test]
#[ignore = "needs PoCL; run by cargo xtask test-interop"]
fn pocl_passes_with_the_plugin_linked_in_and_as_a_shared_library() {
    let folder = Folder::new();
    folder.copy(rust_library("opdock-plugin-cpu"), "libcpu.so");
    folder.copy(rust_library("opdock-plugin-opencl"), "libopencl.so");
    let shared = [
        "--no-built-ins",
        "--plugin",
        folder.path().to_str().unwrap(),
    ];
    for plugins in [&[][..], &shared] {
        let device = ["--device", "opencl"];
        assert_softmax_runs_on(opdock(REAL, SOFTMAX).args(device).args(plugins), "opencl:0");
        assert_selftest_passes(opdock(REAL, "selftest").args(device).args(plugins));
    }
}

#[test]
#[ignore = "needs PoCL; run by cargo xtask test-interop"]
fn the_opencl_library_can_be_named() {
    let folder = Folder::new();
    let loader = folder.copy(installed("HIP").with_file_name("libOpenCL.so.1"), "mine.so");
    let mut command = opdock(REAL, SOFTMAX);
    command
        .args(["--device", "opencl"])
        .env("OPDOCK_OPENCL_LIBRARY", loader);
    assert_softmax_runs_on(&mut command, "opencl:0");
}

#[test]
#[ignore = "needs PoCL; run by cargo xtask test-interop"]
fn opencl_says_what_is_missing() {
    let empty = Folder::new();
    for (variable, value, expected) in [
        (
            "OCL_ICD_VENDORS",
            empty.path().to_owned(),
            "finds no OpenCL platform",
        ),
        (
            "OPDOCK_OPENCL_LIBRARY",
            empty.path().join("absent.so"),
            "_LIBRARY names /",
        ),
        (
            "OPDOCK_OPENCL_LIBRARY",
            installed("CUDA_STUB"),
            "clGetPlatformIDs",
        ),
        (
            "OPENCL_DYLIB_PATH",
            installed("CUDA_STUB"),
            "OPENCL_DYLIB_PATH would replace",
        ),
    ] {
        let printed = opdock(REAL, "selftest --device opencl")
            .env(variable, value)
            .fails();
        assert_contains(&printed.stderr, expected);
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn the_shipped_kernel_source_passes_the_selftest_on_both_doubles() {
    for (device, described) in [
        ("cuda:1", "sm_90, 256.0 MiB"),
        ("hip:1", "gfx90a:sramecc+:xnack-, 256.0 MiB"),
    ] {
        assert_selftest_passes(opdock(DOUBLES, "selftest --device").arg(device));
        assert_contains(&opdock(DOUBLES, "doctor").succeeds().stdout, described);
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn the_cuda_and_hip_plugins_also_work_as_shared_libraries() {
    for kind in ["cuda", "hip"] {
        let mut command = opdock(DOUBLES, SOFTMAX);
        command.args(["--no-built-ins", "--plugin"]);
        command.arg(rust_library(&format!("opdock-plugin-{kind}")));
        assert_softmax_runs_on(&mut command, &format!("{kind}:0"));
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn each_way_for_a_driver_to_be_unusable_is_told_apart() {
    for (device, variable, value, expected) in [
        (
            "cuda",
            "OPDOCK_CUDA_LIBRARY",
            "/absent/libcuda.so.1",
            "_LIBRARY names /",
        ),
        ("cuda", "DOUBLE_INIT", "34", "is a stub"),
        (
            "cuda",
            "DOUBLE_VERSION",
            "11040",
            "too old: found CUDA 11.4 (",
        ),
        ("cuda", "DOUBLE_VERSION", "11040", "but CUDA 11.8 is needed"),
        (
            "cuda",
            "DOUBLE_CAPABILITY",
            "37",
            "found compute capability 3.7",
        ),
        ("cuda", "DOUBLE_DEVICES", "0", "cuda: no devices\n"),
        (
            "cuda",
            "CUDA_VISIBLE_DEVICES",
            "",
            "hidden by CUDA_VISIBLE_DEVICES=\"\"",
        ),
        (
            "cuda",
            "DOUBLE_INIT",
            "999",
            "cuInit failed with error 999 (CUDA_ERROR_UNKNOWN)",
        ),
        ("cuda", "DOUBLE_INIT", "803", "reboot"),
        ("cuda", "DOUBLE_CRASH", "cuInit", "SIGSEGV"),
        (
            "cuda",
            "DOUBLE_CRASH",
            "cuDevicePrimaryCtxRetain",
            "SIGSEGV",
        ),
        (
            "hip",
            "OPDOCK_HIP_LIBRARY",
            "/absent/libamdhip64.so",
            "_LIBRARY names /",
        ),
        (
            "hip",
            "DOUBLE_VERSION",
            "40521000",
            "too old: found HIP 4.5 (",
        ),
        ("hip", "DOUBLE_DEVICES", "0", "hip: no devices\n"),
        (
            "hip",
            "HIP_VISIBLE_DEVICES",
            "-1",
            "hidden by HIP_VISIBLE_DEVICES=\"-1\"",
        ),
        (
            "hip",
            "DOUBLE_INIT",
            "999",
            "failed with error 999 (hipErrorUnknown)",
        ),
        ("hip", "DOUBLE_CRASH", "hipInit", "SIGSEGV"),
    ] {
        let mut command = opdock(DOUBLES, SOFTMAX);
        let printed = command
            .args(["--device", device])
            .env(variable, value)
            .fails();
        assert_contains(&printed.stderr, expected);
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn the_default_is_cuda_then_hip_then_the_cpu_and_the_environment_can_name_a_device() {
    assert_softmax_runs_on(&mut opdock(DOUBLES, SOFTMAX), "cuda:0");
    assert_softmax_runs_on(
        opdock(DOUBLES, SOFTMAX).env("DOUBLE_CRASH", "cuInit"),
        "hip:0",
    );
    assert_softmax_runs_on(opdock(DOUBLES, SOFTMAX).env("DOUBLE_DEVICES", "0"), "cpu");
    assert_softmax_runs_on(
        opdock(DOUBLES, SOFTMAX).env("OPDOCK_DEVICE", "hip:1"),
        "hip:1",
    );
}

/// A folder in which a double has a real driver's file name and soname.
fn posing_as(double: &str, soname: &str) -> Folder {
    let front = Cc::new("broken/ballast.c")
        .args([format!("-Wl,-soname,{soname},--no-as-needed")])
        .args([installed(double)]);
    let folder = Folder::new();
    folder.copy(front.library("front"), soname);
    folder
}

fn wrong_driver(code: u32, name: &str) -> Folder {
    let library = Cc::new("gpu/doubles/wrong_driver.c")
        .args([&format!("-DCODE={code}"), "-Wl,-soname,libcuda.so.1"]);
    let folder = Folder::new();
    folder.copy(library.library("wrong"), name);
    folder
}

/// A third party's plugin, linked against the toolkit's stub as theirs are.
fn linked(macros: &[&str]) -> PathBuf {
    let macros = macros.iter().map(|definition| format!("-D{definition}"));
    let plugin = Cc::new("gpu/linked.c").args(macros);
    plugin.args([installed("CUDA_STUB")]).library("linked")
}

/// The binary, finding its drivers in these folders.
fn searching(folders: &[&Path], args: &str) -> Command {
    let mut command = opdock(DOUBLES, args);
    command
        .env_remove("OPDOCK_CUDA_LIBRARY")
        .env_remove("OPDOCK_HIP_LIBRARY");
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    command
}

const ANSWER: &str = "call linked::answer -i x=[0] --json";

#[test]
#[ignore = "needs the CUDA stub and the vendors' headers; run by cargo xtask test-interop"]
fn a_wrong_library_ahead_of_the_driver_is_passed_over_and_does_not_keep_its_soname() {
    let (driver, real_stub) = (posing_as("CUDA_DOUBLE", "libcuda.so.1"), Folder::new());
    real_stub.copy(installed("CUDA_STUB"), "libcuda.so.1");
    let compat = |code| wrong_driver(code, "libcuda.so.1");
    let no_driver = Cc::new("gpu/doubles/wrong_driver.c").args([
        "-DCODE=0",
        "-DcuDriverGetVersion=other",
        "-Wl,-soname,libcuda.so.1",
    ]);
    let impostor = Folder::new();
    impostor.copy(no_driver.library("impostor"), "libcuda.so.1");
    for (wrong, alone) in [
        (impostor, "cuDriverGetVersion"),
        (real_stub, "is a stub"),
        (wrong_driver(34, "libcuda.so"), "is a stub"),
        (
            compat(803),
            "help: for cuda, the library and the kernel module differ",
        ),
        (
            compat(804),
            "help: for cuda, a forward-compatibility library",
        ),
    ] {
        let (wrong, args) = (
            wrong.path(),
            ["--no-trial", "--device", "cuda:1", "--plugin"],
        );
        let mut command = searching(&[wrong, driver.path()], ANSWER);
        let printed = command.args(args).arg(linked(&[])).succeeds();
        assert_eq!(printed.json()["device"], "cuda:1");
        assert_contains(&printed.stderr, "passing over");

        let printed = searching(&[wrong], SOFTMAX)
            .args(["--device", "cuda"])
            .fails();
        assert_contains(&printed.stderr, wrong.to_str().unwrap());
        assert_contains(&printed.stderr, alone);
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn a_library_in_a_folder_of_stubs_is_never_loaded() {
    let (driver, toolkit) = (posing_as("CUDA_DOUBLE", "libcuda.so.1"), Folder::new());
    let (stub, stubs) = (wrong_driver(34, "libcuda.so"), toolkit.path().join("stubs"));
    std::fs::rename(stub.path(), &stubs).unwrap();
    let mut command = searching(&[&stubs, driver.path()], SOFTMAX);
    let stderr = command.arg("--no-trial").succeeds().stderr;
    assert!(
        stderr.contains("passing over the stub") && !stderr.contains("is loaded"),
        "{stderr}"
    );
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn a_runtime_that_the_process_has_loaded_is_preferred_to_one_on_the_path() {
    for (kind, double, soname, on_the_path) in [
        ("cuda", "CUDA_DOUBLE", "libcuda.so.1", "libcuda.so.1"),
        (
            "hip",
            "HIP_DOUBLE",
            "libamdhip64-0a1b2c3d.so.6",
            "libamdhip64.so.7",
        ),
    ] {
        let (loaded, other) = (posing_as(double, soname), wrong_driver(999, on_the_path));
        let mut command = searching(&[other.path()], SOFTMAX);
        command.env("LD_PRELOAD", loaded.path().join(soname));
        let printed = command.args(["--no-trial", "--device", kind]).succeeds();
        assert!(
            !printed.stderr.contains("wrong driver"),
            "{}",
            printed.stderr
        );
    }
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn each_fault_of_the_machine_has_its_remedy() {
    for (kind, code, expected) in [
        ("cuda", "2", "ulimit -v"),
        ("cuda", "3", "nvidia_uvm"),
        ("cuda", "46", "compute mode"),
        ("cuda", "101", "CUDA_VISIBLE_DEVICES"),
        ("cuda", "304", "seccomp"),
        ("cuda", "802", "nvidia-fabricmanager"),
        ("cuda", "805", "MPS"),
        ("cuda", "999", "after a suspend"),
        ("hip", "35", "update the AMD driver"),
        ("hip", "101", "ROCR_VISIBLE_DEVICES"),
        ("hip", "999", "rocminfo"),
    ] {
        let failing = |args| {
            let mut command = opdock(DOUBLES, args);
            command.env("DOUBLE_INIT", code);
            command
        };
        let printed = failing(SOFTMAX).args(["--device", kind]).fails();
        let help = printed
            .stderr
            .split_once("help: ")
            .expect(&printed.stderr)
            .1;
        assert_contains(help, expected);
        // The warning about the fallback has it too, and so does the report.
        assert_contains(&failing(SOFTMAX).succeeds().stderr, expected);
        assert_contains(&failing("doctor").succeeds().stdout, expected);
    }
    for (code, expected) in [
        ("221", "libnvidia-ptxjitcompiler"),
        ("223", "CUDA_DISABLE_PTX_JIT"),
    ] {
        let printed = opdock(DOUBLES, SOFTMAX).env("DOUBLE_LOAD", code).fails();
        assert_contains(printed.json()["error"]["help"].as_str().unwrap(), expected);
    }
    let mut command = opdock(DOUBLES, SOFTMAX);
    command.envs([("DOUBLE_DEVICES", "0"), ("GPU_DEVICE_ORDINAL", "3")]);
    let printed = command.args(["--device", "hip"]).fails();
    assert_contains(&printed.stderr, "hidden by GPU_DEVICE_ORDINAL=\"3\"");
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn a_later_hip_has_new_properties_and_its_compiler_beside_it() {
    let (home, hiprtc) = (Folder::new(), posing_as("HIP_DOUBLE", "libhiprtc.so.7"));
    let runtime =
        Cc::new("gpu/doubles/hip7.c").args([format!("-DDOUBLE={:?}", installed("HIP_DOUBLE"))]);
    let runtime = home.copy(runtime.args(["-ldl"]).library("hip7"), "libamdhip64.so.7");
    let on_hip7 = |args| {
        let mut command = opdock(DOUBLES, args);
        command
            .env("OPDOCK_HIP_LIBRARY", &runtime)
            .args(["--device", "hip"]);
        command
    };
    let report = on_hip7("doctor").succeeds().stdout;
    assert_contains(&report, "HIP 7 double, gfx90a:sramecc+:xnack-, 3.0 GiB");
    assert_contains(
        &on_hip7(SOFTMAX).fails().stderr,
        "help: install the hiprtc of HIP 7",
    );
    home.copy(hiprtc.path().join("libhiprtc.so.7"), "libhiprtc.so.7");
    assert_softmax_runs_on(&mut on_hip7(SOFTMAX), "hip:0");
}

#[test]
#[ignore = "needs the vendors' headers; run by cargo xtask test-interop"]
fn listing_ops_loads_no_driver() {
    // A double reports its calls whenever it has been loaded.
    let printed = opdock(DOUBLES, "ops").succeeds();
    assert_contains(&printed.stdout, "cuda");
    assert_eq!(printed.stderr, "");
}

/// A build of `linked` that gives this answer, and whose manifest names these architectures.
fn build_for(architectures: &str, answer: u32) -> PathBuf {
    linked(&[
        &format!("MORE=\"gpu: {architectures}\\n\""),
        &format!("ANSWER={answer}"),
    ])
}

#[test]
#[ignore = "needs the CUDA stub and the vendors' headers; run by cargo xtask test-interop"]
fn the_best_build_for_the_gpu_that_loads_is_used_and_the_others_are_reported() {
    let (driver, plugins) = (posing_as("CUDA_DOUBLE", "libcuda.so.1"), Folder::new());
    plugins.copy(build_for("compute_75", 75), "a.so");
    plugins.copy(build_for("sm_80", 80), "b.so");
    // Of two builds for sm_90, the first needs a library that is not installed.
    let absent = Cc::new("broken/ballast.c")
        .args(["-Wl,-soname,libabsent.so.12"])
        .library("absent");
    let broken = Cc::new("gpu/linked.c").args(["-DMORE=\"gpu: sm_90\\n\"", "-Wl,--no-as-needed"]);
    plugins.copy(
        broken
            .args([installed("CUDA_STUB"), absent])
            .library("linked"),
        "c12.so",
    );
    let working = plugins.copy(build_for("sm_90", 90), "c13.so");
    let on = |first, second, args| {
        let mut command = searching(&[driver.path()], args);
        command.envs([("DOUBLE_CAPABILITY", first), ("DOUBLE_SECOND", second)]);
        command.arg("--plugin").arg(plugins.path());
        command
    };
    let answer = |command: &mut Command| command.succeeds().json()["outputs"].to_string();
    for (capability, expected) in [("86", "[80]"), ("90", "[90]"), ("120", "[75]")] {
        assert_contains(&answer(&mut on(capability, capability, ANSWER)), expected);
    }
    // Only one build runs on both of these.
    assert_contains(&answer(&mut on("80", "90", ANSWER)), "[75]");

    let report = on("90", "90", "doctor --json").succeeds().json();
    let mut libraries = report["plugins"].as_array().unwrap().iter();
    let plugin = libraries.find(|plugin| plugin["name"] == "linked").unwrap();
    assert_eq!(plugin["path"], working.to_str().unwrap());
    assert_eq!(plugin["gpu_architectures"][0], "sm_90");
    let codes = plugin["passed_over"].as_array().unwrap().iter();
    let codes = Vec::from_iter(codes.map(|build| build["reason"]["code"].as_str().unwrap()));
    assert_eq!(codes, ["not_tried", "wrong_gpu", "missing_dependency"]);
    assert_eq!(report["shadowed"].to_string(), "[]");

    for name in ["a.so", "c13.so"] {
        std::fs::remove_file(plugins.path().join(name)).unwrap();
    }
    assert_contains(
        &answer(on("86", "75", ANSWER).args(["--device", "cuda:0"])),
        "[80]",
    );
    assert_eq!(on("75", "86", ANSWER).succeeds().json()["device"], "cuda:1");
    let refused = on("90", "90", ANSWER).fails().stderr;
    assert_contains(
        &refused,
        "linked::answer is built for sm_80, but cuda:0 is sm_90",
    );
}

#[test]
#[ignore = "needs NVIDIA's compilers and headers; run by cargo xtask test-interop"]
fn a_real_fatbin_is_listed_and_decides_for_a_plugin_that_names_no_architecture() {
    let (driver, work) = (posing_as("CUDA_DOUBLE", "libcuda.so.1"), Folder::new());
    work.write(
        "a.ptx",
        ".version 8.8\n.target sm_80\n.address_size 64\n.entry f() { ret; }\n",
    );
    work.write(
        "b.ptx",
        ".version 8.8\n.target sm_120\n.address_size 64\n.entry f() { ret; }\n",
    );
    let tool = |name| {
        let mut command = Command::new(installed("PTXAS").with_file_name(name));
        command.current_dir(work.path());
        command
    };
    let mut fatbinary = tool("fatbinary");
    for sm in ["80", "90a", "100f"] {
        tool("ptxas")
            .args(["a.ptx", "-o", sm, &format!("-arch=sm_{sm}")])
            .succeeds();
        fatbinary.arg(format!("--image3=kind=elf,sm={sm},file={sm}"));
    }
    fatbinary
        .args(["--create=all", "-64", "--image3=kind=ptx,sm=120,file=b.ptx"])
        .succeeds();
    let plugin = linked(&[&format!("FATBIN={:?}", work.path().join("all"))]);

    let built = "compute_120, sm_80, sm_90a, sm_100f";
    assert_contains(
        &opdock(DOUBLES, "inspect").arg(&plugin).succeeds().stdout,
        built,
    );
    let on = |capability| {
        let mut command = searching(&[driver.path()], ANSWER);
        command
            .env("DOUBLE_CAPABILITY", capability)
            .arg("--plugin")
            .arg(&plugin);
        command
    };
    on("103").succeeds();
    assert_contains(
        &on("75").fails().stderr,
        &format!("{built}, but cuda:0 is sm_75"),
    );
}
