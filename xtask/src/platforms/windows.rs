//! Windows: Rust's MSVC target, linked without Microsoft's SDK, and run under Wine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{LOADER_TESTS, Layer, Platform, set_rustflags};
use crate::interop::{Setup, python_peers, tools};
use crate::process::{quoted, run, write_script};
use crate::{cross_check, workspace};

pub(super) const WINDOWS: Platform = Platform {
    name: "windows",
    target: "x86_64-pc-windows-msvc",
    install,
    test: |run| {
        run.test(
            &[
                LOADER_TESTS,
                &["--package", "desktop", "--", "--include-ignored"],
            ]
            .concat(),
        )
    },
};

const CC: &str = "x86_64-w64-mingw32-gcc-win32";
const WINE: &str = "/usr/lib/wine/wine64";
const WINE_DLLS: &str = "usr/lib/x86_64-linux-gnu/wine/x86_64-windows";

fn install(setup: &mut Setup, layer: &mut Layer) -> Result<()> {
    let wine = setup.debian("wine", &["wine64"])?;
    let mingw = setup.debian("mingw", &["gcc-mingw-w64-x86-64-win32"])?;
    layer.add_packages(&wine)?;
    layer.add_packages(&mingw)?;
    // The package's install script makes this copy, with the mark of one of Wine's own DLLs.
    let mut zlib = fs::read(wine.join("usr/x86_64-w64-mingw32/lib/zlib1.dll"))?;
    zlib[64..96].copy_from_slice(b"Wine builtin DLL\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    fs::write(layer.path(&format!("{WINE_DLLS}/zlib1.dll"))?, zlib)?;
    layer.set("WINESERVER", "/usr/lib/wine/wineserver64");
    layer.set("WINEDEBUG", "-all");
    // Without these, Wine offers to download its .NET and its browser.
    layer.set("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=");
    layer.on_entry("unset DISPLAY WAYLAND_DISPLAY".to_owned());

    let tools = tools::rust_for(&cross_check::TARGETS)?;
    let lld = quoted(tools.join("../lib/rustlib/x86_64-unknown-linux-gnu/bin/rust-lld"));
    layer.add_program("lld-link", &format!(r#"exec {lld} -flavor link "$@""#))?;
    let gnu_lld = format!(r#"exec {lld} -flavor gnu "$@""#);
    write_script(&layer.path("usr/bin/x86_64-w64-mingw32-ld.lld")?, &gnu_lld)?;

    let parts = build_parts(setup, &layer.entrance()?, &mingw)?;
    let boot = format!("{WINE} winecfg -v win10 >&2 && $WINESERVER --wait");
    let prefix = setup.cached("wine-prefix", &[wine.as_os_str(), boot.as_ref()], |dir| {
        let mut command = Command::new(layer.entrance()?);
        run(command.args(["sh", "-c", &boot]).env("WINEPREFIX", dir))
    })?;
    let random = "bcryptprimitives.dll";
    fs::copy(
        parts.join(random),
        prefix.join("drive_c/windows/system32").join(random),
    )?;
    layer.set("WINEPREFIX", prefix);
    layer.set("OPDOCK_TEST_BRIDGE", parts.join("bridge.exe"));
    layer.set("CC", CC);
    layer.emulate_with(WINE);

    let libraries = format!("-Lnative={}", parts.display());
    set_rustflags(setup, Path::new("rust-lld"), &[&libraries]);
    // Some dependencies have C or assembly.
    let enter = quoted(layer.entrance()?);
    for (variable, name, command) in [
        ("CC_x86_64_pc_windows_msvc", CC, CC),
        ("TARGET_AR", "lib", "lld-link /lib"),
    ] {
        let script = format!(r#"exec {enter} {command} "$@""#);
        setup.set(variable, layer.write_tool(name, &script)?);
    }

    let wheel = setup.foreign_wheel("onnxruntime-windows", "win_amd64", "onnxruntime==1.32.0")?;
    setup.set(
        "OPDOCK_TEST_ORT_NEW",
        wheel.join("onnxruntime/capi/onnxruntime.dll"),
    );
    python_peers::python(setup)?;
    python_peers::minilm(setup)
}

/// Builds what is in `fixtures/wine`, and an import library for each of Wine's DLLs that Rust links.
fn build_parts(setup: &Setup, enter: &Path, mingw: &Path) -> Result<PathBuf> {
    let sources = workspace::root().join("fixtures/wine");
    let script = format!(
        r#"
{CC} -O -municode -o bridge.exe "$0/bridge.c"
{CC} -shared -nostdlib -Wl,-e,0 -o bcryptprimitives.dll "$0/bcryptprimitives.def"
for part in PROGRAM LIBRARY COMMON; do
    {CC} -O -mcmodel=small -c -D$part -o $part.o "$0/start.c"
done
x86_64-w64-mingw32-ar x "$({CC} -print-libgcc-file-name)" _chkstk_ms.o
for name in {SYSTEM_LIBRARIES}; do
    (echo LIBRARY $name.dll EXPORTS; x86_64-w64-mingw32-objdump -p /{WINE_DLLS}/$name.dll |
        sed -n '/Name Pointer. Table/,/^$/s/.*\[ *[0-9]*\] //p') > $name.def
    lld-link /lib /machine:x64 /def:$name.def /out:$name.lib
done
lld-link /lib /out:msvcrt.lib ucrtbase.lib *.o"#
    );
    let mut key = vec![mingw.display().to_string(), script.clone()];
    for name in ["bridge.c", "bcryptprimitives.def", "start.c"] {
        key.push(fs::read_to_string(sources.join(name))?);
    }
    setup.cached("wine-parts", &key, |dir| {
        let mut command = Command::new(enter);
        run(command
            .args(["sh", "-ec", &script])
            .arg(&sources)
            .current_dir(dir))
    })
}

/// Those that `std` and the workspace's dependencies link.
const SYSTEM_LIBRARIES: &str = "advapi32 bcrypt dbghelp kernel32 ntdll ucrtbase userenv ws2_32";
