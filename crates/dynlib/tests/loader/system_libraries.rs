//! The checks agree with the real loader on every library that this machine has.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_dynlib::{FileId, Resolution, Trial, check, inspect, is_shared_library_name};

use crate::harness::{in_own_process, open};

/// Every file with a library's name in the folder of libc and below, each once.
fn system_libraries() -> Vec<PathBuf> {
    let mut libc = open("libc.so.6").unwrap().path().to_owned();
    if cfg!(target_env = "musl") {
        libc = libc.canonicalize().unwrap();
    }
    let mut dirs = vec![libc.parent().unwrap().to_owned()];
    let (mut libraries, mut seen) = (Vec::new(), HashSet::new());
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_type().unwrap().is_dir() {
                dirs.push(entry.path());
            } else if is_shared_library_name(entry.file_name())
                && seen.insert(FileId::of(entry.path()).ok())
            {
                libraries.push(entry.path());
            }
        }
    }
    assert!(libraries.len() > 5);
    libraries
}

/// The paths that `ldd` resolves, and the names that it does not.
fn ldd(path: &Path) -> BTreeSet<String> {
    let output = Command::new("ldd")
        .arg(path)
        .env("LC_ALL", "C")
        .output()
        .expect("ldd is needed");
    let entry = |line: &str| match line.trim().split_once(" => ") {
        Some((name, "not found")) => Some(name.to_owned()),
        // The kernel's own library has no path.
        Some((_, rest)) => {
            Some(rest.rsplit_once(" (0x")?.0.to_owned()).filter(|path| !path.is_empty())
        }
        None => {
            Some(line.trim().rsplit_once(" (0x")?.0.to_owned()).filter(|path| path.starts_with('/'))
        }
    };
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(entry)
        .filter(|path| !is_the_loader(path))
        .collect()
}

/// `ldd` lists the loader by the path that it was started as.
fn is_the_loader(path: &str) -> bool {
    ["/ld-linux", "/ld64.so", "/ld-lsb", "/ld-musl"]
        .iter()
        .any(|name| path.contains(name))
        || (cfg!(target_env = "musl") && path.starts_with("libc."))
}

fn sweep(libraries: &[PathBuf]) {
    let (mut refused, mut compared, mut paths, mut wrong) = (0, 0, 0, Vec::new());
    for path in libraries {
        let refusal = check(path).err();
        if let Some(error) = &refusal {
            refused += 1;
            if Trial::this_program()
                .run("plain dlopen", path.as_os_str().as_encoded_bytes())
                .is_ok()
            {
                wrong.push(format!("dlopen accepts what was refused: {error}"));
            }
        }
        if refusal.is_some_and(|error| {
            error.cause().code() == "wrong_platform" && error.chain().is_empty()
        }) {
            continue;
        }
        let Ok(inspection) = inspect(path) else {
            continue;
        };
        let resolved =
            inspection
                .dependencies
                .into_iter()
                .filter_map(|dependency| match dependency.resolution {
                    Resolution::Found(found) if found == *path => None,
                    Resolution::Found(found) => Some(found.display().to_string()),
                    _ => Some(dependency.name),
                });
        let (ours, theirs) = (
            resolved
                .filter(|path| !is_the_loader(path))
                .collect::<BTreeSet<_>>(),
            ldd(path),
        );
        (compared, paths) = (compared + 1, paths + theirs.len());
        if ours != theirs {
            wrong.push(format!(
                "{} differs from ldd in {:?}",
                path.display(),
                ours.symmetric_difference(&theirs)
            ));
        }
    }
    println!(
        "{} libraries: {refused} refused, {compared} compared with ldd over {paths} paths, {} wrong",
        libraries.len(),
        wrong.len()
    );
    assert!(paths > 0, "nothing was compared with ldd");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn nothing_that_dlopen_accepts_is_refused_and_dependencies_resolve_as_in_ldd() {
    // Other tests load libraries, which would satisfy dependencies here.
    in_own_process(&[], |_| (), |_| sweep(&system_libraries()));
}

#[test]
#[should_panic = "nothing was compared"]
fn a_sweep_that_can_inspect_no_library_fails() {
    sweep(&["/absent/libx.so".into()]);
}
