//! What `cargo xtask test-interop` has installed.
#![allow(unsafe_code, reason = "loads trusted libraries")]

use std::path::{Path, PathBuf};

use opdock_fixtures::installed;
use opdock_registry::Registry;
use opdock_torch::{Library, Options};

/// The extension, for PyTorch 2.`minor` and later.
pub fn extension(minor: u64) -> PathBuf {
    opdock_fixtures::torch::ops(&installed("TORCH_PREFIX").join("include"), minor)
}

pub fn add(registry: &Registry, path: &Path, options: &Options) {
    // SAFETY: the tests give each op only arguments that it checks or is made for.
    let ops = unsafe { Library::read(path).unwrap().load(options) }.unwrap();
    registry.register(ops.batch).unwrap();
}
