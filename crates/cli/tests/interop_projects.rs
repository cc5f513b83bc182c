//! The projects of `opdock new --device`, with the real nvcc, hiprtc 6 and PoCL.
#![cfg(unix)]
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

#[allow(dead_code, reason = "shared with the other tests of the binary")]
#[path = "cli/driver.rs"]
mod driver;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use opdock::{DType, DeviceId, DeviceKind, Runtime, View};
use opdock_fixtures::{Folder, installed, output_dir};

use crate::driver::{Printed, Run};

struct Project {
    folder: Folder,
    name: &'static str,
    /// The commands that `opdock new` gave.
    report: serde_json::Value,
}

impl Project {
    fn new(name: &'static str, device: &str, language: &str) -> Self {
        let folder = Folder::new();
        let mut new = driver::opdock();
        new.args([
            "new", name, "--json", "--device", device, "--lang", language,
        ]);
        new.env_remove("CARGO_TARGET_DIR")
            .current_dir(folder.path());
        let report = new.succeeds().json();
        Self {
            folder,
            name,
            report,
        }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(self.name).join(file)
    }

    /// One of its commands, on a machine whose CUDA and HIP drivers are doubles.
    fn command(&self, step: &str) -> Command {
        self.shell(self.report[step].as_str().unwrap())
    }

    fn shell(&self, line: &str) -> Command {
        let programs = [
            env!("CARGO_BIN_EXE_opdock").into(),
            env!("CARGO").into(),
            installed("NVCC"),
        ];
        let folders = programs.map(|program| program.parent().unwrap().to_owned());
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths(folders.into_iter().chain(env::split_paths(&path)));
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(self.path(""));
        shell
            .env("PATH", path.unwrap())
            .env("CARGO_NET_OFFLINE", "true");
        for variable in [
            "NVCC",
            "CUDA_HOME",
            "CUDA_PATH",
            "CUDA_VISIBLE_DEVICES",
            "HIP_VISIBLE_DEVICES",
        ] {
            shell.env_remove(variable);
        }
        shell.env("OPDOCK_CUDA_LIBRARY", installed("CUDA_FOR_PROJECTS"));
        shell.env("OPDOCK_HIP_LIBRARY", installed("HIP_FOR_PROJECTS"));
        shell
    }

    /// Runs its `cargo build`, but without optimising, and in a folder that all projects share.
    fn build(&self) -> PathBuf {
        let (shared, file) = (
            output_dir().join("projects"),
            format!("lib{}.so", self.name),
        );
        let mut build = self.command("build");
        build
            .env("CARGO_TARGET_DIR", &shared)
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        let stderr = build.succeeds().stderr;
        assert!(!stderr.contains("warning"), "{stderr}");
        let library = self.path("target/release").join(&file);
        fs::create_dir_all(library.parent().unwrap()).unwrap();
        fs::copy(shared.join("release").join(file), &library).unwrap();
        library
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(file)).unwrap();
        assert!(text.contains(old), "{text}");
        fs::write(self.path(file), text.replace(old, new)).unwrap();
    }

    /// Runs its `selftest` and its call, and returns what the first prints.
    fn passes(&self, variables: &[(&str, &Path)]) -> Printed {
        let run = |step| {
            self.command(step)
                .envs(variables.iter().copied())
                .succeeds()
        };
        assert_eq!(run("call").stdout, "y: f32[3]\n[10. 20. 30.]\n");
        let printed = run("test");
        assert_contains(&printed.stdout, "::scale: 12 cases match the CPU");
        printed
    }
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

/// Each call takes the result of the one before, which ran on the other stream.
fn chain_calls_on_two_streams(runtime: &Runtime, op: &str, id: DeviceId) -> anyhow::Result<()> {
    let (device, scale) = (runtime.devices().device(id)?, runtime.op(op)?);
    let streams = [device.create_stream()?, device.create_stream()?];
    let mut expected: Vec<f32> = (1..=1000u16).map(f32::from).collect();
    let first = View::new(&expected, &[1000])?;
    let (mut x, mut y) = (device.upload(&first)?, device.upload(&first)?);
    for step in 0..10_000u16 {
        let [stream, other] = [step, step + 1].map(|step| &streams[usize::from(step % 2)]);
        // Every factor changes the result, and rounding makes their order matter too.
        let by = [1.25, -0.8, 3.0, 1.0 / 3.0][usize::from(step % 4)] + f32::from(step % 7) * 1e-4;
        let mut call = scale.call();
        call.input(&x).output(&mut y).attr("by", f64::from(by));
        call.stream(stream.as_stream_ref()).run()?;
        drop(call);
        other.wait_for(&stream.record()?)?;
        (x, y) = (y, x);
        expected.iter_mut().for_each(|value| *value *= by);
    }
    assert!(expected.iter().all(|value| value.is_normal()));
    assert_eq!(streams[0].download(&x)?.as_slice::<f32>()?, expected);
    Ok(())
}

/// PoCL compiles the kernel again for the second grid, on a thread of its own, as the process exits.
fn exit_with_work_queued(library: PathBuf) -> anyhow::Result<()> {
    let runtime = Runtime::new()?;
    // SAFETY: it is our own project.
    unsafe { runtime.load(library) }?;
    let device = runtime.devices().device(DeviceKind::OPENCL)?;
    let inputs = [1, 1 << 20].map(|len| device.allocate_tensor(DType::F32, &[len]).unwrap());
    let scale = |x| runtime.call("on_opencl::scale")?.input(x).run_one();
    let _outputs = (scale(&inputs[0])?, scale(&inputs[1])?);
    std::process::exit(0)
}

#[test]
#[ignore = "needs PoCL; run by cargo xtask test-interop"]
fn the_opencl_project_passes_on_pocl_and_keeps_the_order_of_its_streams() -> anyhow::Result<()> {
    if let Some(library) = env::var_os("EXIT_WITH") {
        return exit_with_work_queued(library.into());
    }
    let project = Project::new("on_opencl", "opencl", "rust");
    let library = project.folder.copy(project.build(), "right.so");
    project.passes(&[]);
    project.shell("cargo fmt --check").succeeds();

    let mut this_test = Command::new(env::current_exe()?);
    this_test
        .args(["--ignored", "the_opencl_project"])
        .env("POCL_KERNEL_CACHE", "0");
    this_test.env("EXIT_WITH", &library).succeeds();

    let runtime = Runtime::new()?;
    // SAFETY: it is our own project.
    unsafe { runtime.load(library) }?;
    chain_calls_on_two_streams(&runtime, "on_opencl::scale", DeviceKind::OPENCL.into())?;

    for (old, slip) in [("x[x_at + i]", "x[i]"), ("x[i]", "x[y_at + i]")] {
        project.edit("src/kernels.cl", old, slip);
        project.build();
        assert_contains(&project.command("test").fails().stdout, "poison");
    }
    project.edit("src/kernels.cl", "x[y_at + i]", "x[x_at + (1ul << 60)]");
    project.build();
    let crash = "on_opencl::scale crashed on opencl:0 with inputs (f32[])";
    assert_contains(&project.command("test").exits(1).stderr, crash);
    Ok(())
}

#[test]
#[ignore = "needs nvcc; run by cargo xtask test-interop"]
fn the_cuda_project_is_compiled_by_nvcc_and_passes_on_the_double() -> anyhow::Result<()> {
    let project = Project::new("on_cuda", "cuda:1", "rust");
    let library = project.folder.copy(project.build(), "right.so");
    let stderr = project.passes(&[]).stderr;
    assert_eq!(stderr.matches("a module is loaded on device 1").count(), 1);
    assert_contains(&stderr, "leaks=0");
    // The stub has the driver's soname and is loaded first, but the host does not use it.
    project.passes(&[("LD_PRELOAD", &installed("CUDA_STUB"))]);
    let mut on_an_old_gpu = project.command("call");
    let stderr = on_an_old_gpu.env("DOUBLE_CAPABILITY", "61").fails().stderr;
    assert!(
        stderr.contains("sm_90") && stderr.contains("sm_61"),
        "{stderr}"
    );
    project.shell("cargo fmt --check").succeeds();

    // SAFETY: they are our own double and project.
    let runtime = unsafe {
        let builder = Runtime::builder().library("cuda", installed("CUDA_FOR_PROJECTS"));
        let runtime = builder.build()?;
        runtime.load(library)?;
        runtime
    };
    for device in ["cuda:0", "cuda:1"] {
        chain_calls_on_two_streams(&runtime, "on_cuda::scale", device.parse()?)?;
    }

    let default = "opdock_plugin::StreamRef::null(call.device())";
    project.edit("src/gpu.rs", "call.stream()", default);
    project.build();
    assert_contains(
        &project.command("test").fails().stdout,
        "use the call's stream",
    );
    Ok(())
}

#[test]
#[ignore = "needs hiprtc 6; run by cargo xtask test-interop"]
fn the_hip_project_is_compiled_by_hiprtc_6_and_passes_on_the_double() {
    let project = Project::new("on_hip", "hip:1", "rust");
    project.build();
    let libraries = installed("HIP_6").join("lib");
    let variables = [
        ("LD_LIBRARY_PATH", &*libraries),
        ("DOUBLE_VERSION", "60342134".as_ref()),
    ];
    let stderr = project.passes(&variables).stderr;
    assert_eq!(stderr.matches("a module is loaded on device 1").count(), 1);

    project.edit("src/kernels.hip", "* by", "* misspelt");
    project.build();
    let stderr = project.command("call").envs(variables).fails().stderr;
    assert_contains(&stderr, "undeclared identifier 'misspelt'");
}

#[test]
#[ignore = "needs nvcc; run by cargo xtask test-interop"]
fn a_cu_file_uses_the_cuda_runtime_and_the_cpp_header() {
    let project = Project::new("in_cu", "cuda:1", "cpp");
    let build = project.report["build"].as_str().unwrap();
    assert_eq!(project.shell(build).succeeds().stderr, "");
    // With the real runtime inside, it still loads where there is no GPU.
    let on_cpu = "opdock call --device cpu --plugin libin_cu.so in_cu::scale -i 'x=[1]'";
    assert_eq!(project.shell(on_cpu).succeeds().stdout, "y: f32[1]\n[2.]\n");

    // The real runtime needs private tables of the driver, so the double stands in for both.
    let build = build.replace("-arch=all-major", "-cudart none -cudadevrt none");
    let build = format!("{build} \"$OPDOCK_CUDA_LIBRARY\"");
    project.shell(&build).succeeds();
    project.passes(&[]);
}
