//! The folders in which vendors install their libraries.

use std::fs;
use std::path::{Path, PathBuf};

use crate::format::split_version;

/// The entries of a folder whose names start with `prefix`, newest version first.
pub(crate) fn entries(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| name.starts_with(prefix)).collect();
    names.sort_by_cached_key(|name| {
        (
            name != prefix,
            std::cmp::Reverse(split_version(name).1),
            name.clone(),
        )
    });
    names.into_iter().map(|name| dir.join(name)).collect()
}

/// The library folders under a toolkit's home. Its `stubs` folder is left out on purpose.
fn toolkit(home: &Path) -> Vec<PathBuf> {
    let mut dirs: Vec<PathBuf> = ["lib64", "lib", "hip/lib"]
        .iter()
        .map(|dir| home.join(dir))
        .collect();
    dirs.extend(
        entries(&home.join("targets"), "")
            .into_iter()
            .map(|target| target.join("lib")),
    );
    if cfg!(windows) {
        dirs.extend([home.join("bin"), home.join("Library/bin")]);
    }
    dirs.retain(|dir| dir.is_dir());
    if dirs.is_empty() {
        // Keep one folder that does not exist, so that the trace shows that this home was tried.
        dirs.push(home.join("lib"));
    }
    dirs
}

/// The folders in which the wheels of a Python environment keep libraries.
fn wheels(prefix: &Path) -> Vec<PathBuf> {
    let pythons = ["lib", "lib64", "local/lib"]
        .iter()
        .flat_map(|lib| entries(&prefix.join(lib), "python3"));
    let sites = pythons
        .flat_map(|python| [python.join("site-packages"), python.join("dist-packages")])
        .chain([prefix.join("Lib/site-packages")]);
    wheels_in(sites)
}

/// The folders of the wheels that are installed with a file, if it is part of one.
pub(crate) fn wheels_around(file: &Path) -> Vec<PathBuf> {
    let is_record = |entry: &PathBuf| entry.extension().is_some_and(|it| it == "dist-info");
    let is_site = |dir: &&Path| {
        dir.ends_with("site-packages")
            || dir.ends_with("dist-packages")
            || entries(dir, "").iter().any(is_record)
    };
    let site = file.ancestors().skip(1).take(5).find(is_site);
    wheels_in(site.map(Path::to_owned))
}

fn wheels_in(sites: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    for site in sites {
        let packages = entries(&site.join("nvidia"), "")
            .into_iter()
            .chain(entries(&site, ""));
        for package in packages.filter(|package| {
            package
                .extension()
                .is_none_or(|extension| extension != "dist-info")
        }) {
            dirs.extend(
                (["lib", "capi"]
                    .iter()
                    .chain(cfg!(windows).then_some(&"bin")))
                .map(|below| package.join(below))
                .filter(|dir| dir.is_dir()),
            );
            let name = package.file_name().unwrap_or_default().as_encoded_bytes();
            if name.ends_with(b"libs") || name == b"tvm" {
                dirs.push(package);
            }
        }
    }
    dirs
}

/// Where CUDA and ROCm are on a machine whose environment does not say.
pub(crate) fn usual_homes() -> Vec<PathBuf> {
    let homes = entries(Path::new("/usr/local"), "cuda")
        .into_iter()
        .chain(entries(Path::new("/opt"), "cuda"))
        .chain(entries(Path::new("/opt"), "rocm"));
    // The drivers of WSL, of GPU containers and of NixOS.
    let drivers = [
        "/usr/lib/wsl/lib",
        "/usr/local/nvidia/lib64",
        "/run/opengl-driver/lib",
    ]
    .map(PathBuf::from);
    homes
        .flat_map(|home| toolkit(&home))
        .chain(drivers)
        .filter(|dir| dir.is_dir())
        .collect()
}

/// The folders that the environment names, in order, each with the variable that leads to it.
pub(crate) fn from_environment() -> Vec<(&'static str, PathBuf)> {
    let mut places = Vec::new();
    for variable in [
        "CUDA_HOME",
        "CUDA_PATH",
        "ROCM_PATH",
        "ROCM_HOME",
        "HIP_PATH",
        "CONDA_PREFIX",
        "VIRTUAL_ENV",
    ] {
        // A relative value would depend on the current directory.
        let Some(home) = std::env::var_os(variable)
            .map(PathBuf::from)
            .filter(|home| home.is_absolute())
        else {
            continue;
        };
        let mut dirs = toolkit(&home);
        if matches!(variable, "CONDA_PREFIX" | "VIRTUAL_ENV") {
            dirs.extend(wheels(&home));
        }
        places.extend(dirs.into_iter().map(|dir| (variable, dir)));
    }
    places
}
