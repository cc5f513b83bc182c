//! The shared libraries that opdock's side loads.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use opdock::Runtime;
use opdock_fixtures::{Cc, Folder};

/// How the names of the plugins' ops start. Each copy puts in a namespace of the same length.
const PREFIXES: [&[u8]; 2] = [b"cdemo::", b"bench::"];

/// The shared library of a plugin that this package depends on, such as `bench_plugin`.
pub(crate) fn built(name: &str) -> Result<PathBuf> {
    // Cargo puts it in `deps`, which holds a benchmark and is beside a program.
    let program = std::env::current_exe()?;
    let file = format!("deps/{DLL_PREFIX}{name}{DLL_SUFFIX}");
    let mut places = program.ancestors().take(3).map(|dir| dir.join(&file));
    places
        .find(|place| place.exists())
        .with_context(|| format!("{file} is not near {}", program.display()))
}

/// A runtime that has loaded the library of [`built`]. It lives as long as the process.
pub(crate) fn runtime_with(name: &str) -> Result<&'static Runtime> {
    let runtime = Runtime::builder()
        .built_ins(false)
        .environment(true)
        .build()?;
    // SAFETY: the plugin is built from this repository.
    unsafe { runtime.load(built(name)?) }?;
    Ok(Box::leak(Box::new(runtime)))
}

/// The sample plugin in C, with the ops `clamp` and `positives`.
pub(crate) fn sample() -> PathBuf {
    Cc::new("c/sample.c").args(["-O2"]).library("sample")
}

/// A plugin in C with the ops `first_00` to `first_99`.
pub(crate) fn wide() -> PathBuf {
    Cc::new(source("plugin/wide.c"))
        .args(["-O2"])
        .library("wide")
}

/// A path under `benches/`.
pub(crate) fn source(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// The namespace of the ops in copy number `index`.
pub(crate) fn namespace(index: usize) -> String {
    format!("n{index:04}")
}

/// The file of copy number `index`.
pub(crate) fn copy_in(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{DLL_PREFIX}{}{DLL_SUFFIX}", namespace(index)))
}

/// A folder of different plugins: copies of one, each with its own [`namespace`].
pub(crate) fn copies(library: &Path, numbers: Range<usize>) -> Result<Folder> {
    let mut bytes = fs::read(library)?;
    let places: Vec<_> = (0..bytes.len())
        .filter(|&at| {
            PREFIXES
                .iter()
                .any(|prefix| bytes[at..].starts_with(prefix))
        })
        .collect();
    let folder = Folder::new();
    for index in numbers {
        let namespace = namespace(index);
        for &at in &places {
            bytes[at..][..namespace.len()].copy_from_slice(namespace.as_bytes());
        }
        fs::write(copy_in(folder.path(), index), &bytes)?;
    }
    Ok(folder)
}
