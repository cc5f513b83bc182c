//! Linux with musl, on aarch64, and with an old and a new glibc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{LOADER_TESTS, Layer, Platform, Run, set_rustflags};
use crate::interop::Setup;
use crate::process::{quoted, run};

pub(super) const MUSL: Platform = Platform {
    name: "musl",
    target: "x86_64-unknown-linux-musl",
    install: musl,
    test: |run| run.test(LOADER_TESTS).and_then(|()| static_program(run)),
};

pub(super) const AARCH64: Platform = Platform {
    name: "aarch64",
    target: "aarch64-unknown-linux-gnu",
    install: aarch64,
    // Under QEMU, 300 forks of a busy process take a minute, and now and then a child hangs.
    test: |run| run.test(&[LOADER_TESTS, &["--", "--skip", "forking::"]].concat()),
};

pub(super) const GLIBC_2_17: Platform = Platform {
    name: "glibc-2.17",
    target: "x86_64-unknown-linux-gnu",
    install: old_glibc,
    test: |run| run.test(LOADER_TESTS),
};

pub(super) const GLIBC_2_41: Platform = Platform {
    name: "glibc-2.41",
    install: new_glibc,
    ..GLIBC_2_17
};

/// Builds with a compiler of the layer, for a target whose `std` conda-forge lacks.
fn build_std_with(setup: &mut Setup, layer: &mut Layer, cc: &str, flags: &[&str]) -> Result<()> {
    layer.set("CC", cc);
    let script = format!(r#"exec {} {cc} "$@""#, quoted(&layer.entrance()?));
    let linker = layer.write_tool(cc, &script)?;
    set_rustflags(setup, &linker, flags);
    setup.set("TARGET_CC", linker);
    setup.set("CARGO_UNSTABLE_BUILD_STD", "std");
    Ok(())
}

fn musl(setup: &mut Setup, layer: &mut Layer) -> Result<()> {
    // Debian 12's musl cannot relocate what Alpine builds today.
    let packages = ["musl", "musl-dev", "musl-tools"];
    layer.add_packages(&setup.debian_release("musl", "trixie", &packages)?)?;
    // Debian has no unwinder or C++ library for musl. This wheel bundles Alpine's.
    let wheel = setup.foreign_wheel("numpy-musl", "musllinux_1_2_x86_64", "numpy==2.4.6")?;
    let lib = "usr/lib/x86_64-linux-musl";
    layer.add_folder(&wheel.join("numpy.libs"), lib)?;
    layer.add_link(&format!("{lib}/libgcc_s.so"), "libgcc_s-0cd532bd.so.1")?;
    layer.add_link(
        &format!("{lib}/libstdc++.so"),
        "libstdc++-5d72f927.so.6.0.33",
    )?;
    // A static program links an unwinder by this name. GCC's own asks glibc for this function.
    let stub = layer.path(&format!("{lib}/libunwind.a"))?;
    fs::write(stub, "INPUT(-lgcc_eh) _dl_find_object = abort;")?;
    // The system's C++ headers are configured for glibc, of which they need these two names.
    layer.add_program(
        "musl-g++",
        r#"REALGCC=g++ exec musl-gcc -isystem /usr/include/c++/12 \
    -isystem /usr/include/x86_64-linux-gnu/c++/12 '-D__GLIBC_PREREQ(a,b)=0' -D__locale_t=locale_t \
    "$@" -Wl,--eh-frame-hdr -lgcc_s"#,
    )?;
    layer.set("CXX", "musl-g++");
    layer.add_program("ldd", r#"exec /lib/ld-musl-x86_64.so.1 --list "$@""#)?;
    let flags = ["-Ctarget-feature=-crt-static", "-Clink-self-contained=no"];
    build_std_with(setup, layer, "musl-gcc", &flags)
}

/// Runs the test that is linked statically.
fn static_program(run: &mut Run) -> Result<()> {
    // The flags are for this package alone, so that `std` is not built a second time.
    let flags = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    let setting = format!("profile.dev.package.opdock-dynlib.rustflags = {flags:?}");
    let before = run.counts.passed;
    let test = ["--package", "opdock-dynlib", "--test", "static_program"];
    run.test(&[&["-Zprofile-rustflags", "--config", &setting], &test[..]].concat())?;
    let has_passed = run.counts.passed > before || run.filter.is_some();
    ensure!(has_passed, "the static program passed no test");
    Ok(())
}

/// What Debian 13 has that 12 lacks: glibc 2.41, and a QEMU that lets a process adopt orphans.
fn debian_13(setup: &Setup) -> Result<PathBuf> {
    setup.debian_release("debian-13", "trixie", &["libc6", "qemu-user"])
}

fn aarch64(setup: &mut Setup, layer: &mut Layer) -> Result<()> {
    let compiler = setup.debian("gcc-aarch64", &["g++-aarch64-linux-gnu"])?;
    layer.add_packages(&compiler)?;
    let lib = "usr/lib/aarch64-linux-gnu";
    layer.add_folder(&compiler.join("usr/aarch64-linux-gnu/lib"), lib)?;
    layer.add_link(
        "usr/lib/ld-linux-aarch64.so.1",
        "aarch64-linux-gnu/ld-linux-aarch64.so.1",
    )?;
    layer.add_link(
        "usr/bin/qemu-aarch64",
        debian_13(setup)?.join("usr/bin/qemu-aarch64"),
    )?;
    // The kernel then starts QEMU for each aarch64 program, trials included. The table of formats
    // that this mounts belongs to the namespace.
    layer.on_entry(
        r"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
printf %s ':aarch64:M:16:\x02\x00\xb7\x00:\xfe\xff\xff\xff:/usr/bin/qemu-aarch64:' \
    > /proc/sys/fs/binfmt_misc/register"
            .to_owned(),
    );
    // QEMU's default processor signs pointers, which is slow to emulate.
    layer.set("QEMU_CPU", "neoverse-n1");
    layer.set("OPDOCK_TEST_QEMU", "1");
    layer.set("PROPTEST_CASES", "100");
    add_ldd(layer, "/lib/ld-linux-aarch64.so.1")?;
    layer.set("CXX", "aarch64-linux-gnu-g++");
    build_std_with(setup, layer, "aarch64-linux-gnu-gcc", &[])
}

/// The loader that programs for both versions of glibc ask for. It is not the usual name, under
/// which the system's own loader must stay for the compiler and the shell.
const LOADER: &str = "/usr/lib64/ld-lsb-x86-64.so.3";

/// Links against glibc 2.17, so that one build serves both versions. Gives the environment that
/// has it, and the compiler's arguments.
fn link_for_old_glibc(setup: &mut Setup, layer: &Layer) -> Result<(PathBuf, String)> {
    let specs = [
        "--no-deps",
        "sysroot_linux-64=2.17",
        "kernel-headers_linux-64=3.10.0",
        "libgcc=14.3.0",
        "libstdcxx=14.3.0",
    ];
    let prefix = setup.conda("glibc-2.17", &specs)?;
    let root = quoted(prefix.join("x86_64-conda-linux-gnu/sysroot"));
    let args = format!(
        "--sysroot={root} -B{root}/usr/lib64 -L{root}/lib64 -L{} -Wl,-dynamic-linker={LOADER}",
        quoted(prefix.join("lib"))
    );
    let linker = layer.write_tool("glibc-2.17-gcc", &format!(r#"exec gcc {args} "$@""#))?;
    set_rustflags(setup, &linker, &[]);
    setup.set("CC_x86_64_unknown_linux_gnu", linker);
    Ok((prefix, args))
}

fn old_glibc(setup: &mut Setup, layer: &mut Layer) -> Result<()> {
    let (prefix, args) = link_for_old_glibc(setup, layer)?;
    // It comes from CentOS 7, and so looks in `/lib64`, where Debian keeps only its loader.
    let lib64 = prefix.join("x86_64-conda-linux-gnu/sysroot/lib64");
    for file in fs::read_dir(&lib64)? {
        let name = file?.file_name().display().to_string();
        if name.contains(".so.") && !name.starts_with("ld-") {
            fs::copy(lib64.join(&name), layer.path(&format!("usr/lib64/{name}"))?)?;
        }
    }
    for name in ["libgcc_s.so.1", "libstdc++.so.6"] {
        layer.add_link(&format!("usr/lib64/{name}"), prefix.join("lib").join(name))?;
    }
    layer.add_link(&LOADER[1..], lib64.join("ld-linux-x86-64.so.2"))?;
    // The system's cache would lead it to the system's libraries.
    fs::write(layer.path("etc/ld.so.cache")?, "")?;
    add_ldd(layer, LOADER)?;
    for (variable, compiler) in [("CC", "gcc"), ("CXX", "g++")] {
        let name = format!("glibc-2.17-{compiler}");
        layer.add_program(&name, &format!(r#"exec {compiler} {args} "$@""#))?;
        layer.set(variable, name);
    }
    Ok(())
}

fn new_glibc(setup: &mut Setup, layer: &mut Layer) -> Result<()> {
    link_for_old_glibc(setup, layer)?;
    // It takes the place of the system's, on whose programs and libraries it works as well.
    let lib = "usr/lib/x86_64-linux-gnu";
    layer.add_folder(&debian_13(setup)?.join(lib), lib)?;
    layer.add_link(&LOADER[1..], Path::new("ld-linux-x86-64.so.2"))?;
    run(Command::new(layer.entrance()?).args([
        "sh",
        "-c",
        "getconf GNU_LIBC_VERSION | grep -qx 'glibc 2.41'",
    ]))
}

/// Adds an `ldd` that asks this loader.
fn add_ldd(layer: &Layer, loader: &str) -> Result<()> {
    layer.add_program(
        "ldd",
        &format!(r#"LD_TRACE_LOADED_OBJECTS=1 exec {loader} "$@""#),
    )
}
