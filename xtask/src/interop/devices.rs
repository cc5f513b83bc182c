//! The device plugins against the CUDA stub, HIP, PoCL, and doubles built on the vendors' headers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::{Group, Setup, ptx};
use crate::process::run;
use crate::workspace::root;

pub(super) const DEVICES: Group = Group {
    name: "devices",
    tests: &[
        "interop_devices",
        "interop_gpu",
        "interop_launch",
        "interop_own_kernels",
        "interop_projects",
    ],
    install,
};

fn install(setup: &mut Setup) -> Result<()> {
    let built = setup.root.join("devices-built");
    fs::create_dir_all(&built)?;

    let stub = setup.conda(
        "cuda-stub",
        &["--no-deps", "cuda-driver-dev_linux-64=13.2.75"],
    )?;
    let stub = stub.join("targets/x86_64-linux/lib/stubs/libcuda.so");
    setup.set("OPDOCK_TEST_CUDA_STUB", stub);

    let toolkit = toolkit(setup)?;
    setup.set("OPDOCK_TEST_NVCC", toolkit.join("bin/nvcc"));
    setup.set("OPDOCK_TEST_PTXAS", toolkit.join("bin/ptxas"));
    fs::write(built.join("base.ptx"), ptx::generate(setup)?)?;
    setup.set("OPDOCK_TEST_FRESH_PTX", built.join("base.ptx"));

    let hip_6 = setup.conda("hip-6", &["hip-runtime-amd=6.3.3"])?;
    setup.set("OPDOCK_TEST_HIP_6", hip_6);

    let packages = [
        "libamdhip64-5",
        "libamdhip64-dev",
        "libhiprtc-builtins5",
        "libpocl2",
        "libpocl2-common",
        "ocl-icd-libopencl1",
        "pocl-opencl-icd",
    ];
    let debian = setup.debian("hip-and-pocl", &packages)?;
    let libraries = debian.join("usr/lib/x86_64-linux-gnu");
    setup.set("OPDOCK_TEST_HIP", libraries.join("libamdhip64.so.5"));
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|dir| dir.is_absolute());
    let path = env::join_paths([libraries].into_iter().chain(inherited))?;
    setup.set("LD_LIBRARY_PATH", path);
    setup.set("OCL_ICD_VENDORS", debian.join("etc/OpenCL/vendors"));
    setup.set("POCL_CACHE_DIR", built.join("pocl-cache"));

    let (cuda_headers, shared) = (toolkit.join("include"), ["-shared".into(), "-fPIC".into()]);
    let cuda = cuda_double(setup)?;
    let hip_headers = debian.join("usr/include");
    let hip = compile(
        "hip.cpp",
        &hip_headers,
        &shared,
        built.join("libhip_double.so"),
    )?;
    let misuse = compile(
        "misuse.cpp",
        &cuda_headers,
        &[cuda.into()],
        built.join("misuse"),
    )?;
    for (name, headers) in [
        ("cuda_for_projects", &cuda_headers),
        ("hip_for_projects", &hip_headers),
    ] {
        let output = built.join(format!("lib{name}.so"));
        let double = compile(&format!("{name}.cpp"), headers, &shared, output)?;
        setup.set(&format!("OPDOCK_TEST_{}", name.to_uppercase()), double);
    }
    setup.set("OPDOCK_TEST_HIP_DOUBLE", hip);
    setup.set("OPDOCK_TEST_MISUSE", misuse);
    Ok(())
}

/// NVIDIA's compiler and headers.
fn toolkit(setup: &Setup) -> Result<PathBuf> {
    let wheels = [
        "--no-deps",
        "nvidia-cuda-crt==13.5.79",
        "nvidia-cuda-nvcc==13.5.37",
        "nvidia-cuda-runtime==13.5.37",
        "nvidia-nvvm==13.5.79",
    ];
    Ok(setup
        .pypi("cuda", &wheels)?
        .site_packages
        .join("nvidia/cu13"))
}

/// Builds the double of the CUDA driver, and names it in `OPDOCK_TEST_CUDA_DOUBLE`.
pub(super) fn cuda_double(setup: &mut Setup) -> Result<PathBuf> {
    let (built, headers) = (
        setup.root.join("devices-built"),
        toolkit(setup)?.join("include"),
    );
    fs::create_dir_all(&built)?;
    let shared = ["-shared".into(), "-fPIC".into()];
    let double = compile(
        "cuda.cpp",
        &headers,
        &shared,
        built.join("libcuda_double.so"),
    )?;
    setup.set("OPDOCK_TEST_CUDA_DOUBLE", &double);
    Ok(double)
}

fn compile(source: &str, headers: &Path, args: &[OsString], output: PathBuf) -> Result<PathBuf> {
    run(
        Command::new(env::var_os("CXX").unwrap_or_else(|| "c++".into()))
            .args(["-std=c++17", "-O1", "-Wall", "-Wextra", "-pthread", "-I"])
            .arg(root().join("crates/plugins/gpu/kernels"))
            .arg("-isystem")
            .arg(headers)
            .arg(root().join("fixtures/gpu/doubles").join(source))
            .args(args)
            .arg("-o")
            .arg(&output),
    )?;
    Ok(output)
}
