//! Where musl's loader searches.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{LoaderPaths, SearchDir, loaded_paths};

/// Separates the folders of `LD_LIBRARY_PATH`, as a colon does.
pub(super) const SEPARATOR: u8 = b'\n';

pub(super) fn add_system_paths(paths: &mut LoaderPaths) {
    let list = path_file().and_then(|file| fs::read_to_string(file).ok());
    let list = list.as_deref().unwrap_or("/lib:/usr/local/lib:/usr/lib");
    let dirs = list.split([':', '\n']).filter(|dir| !dir.is_empty());
    paths.system = dirs.map(|dir| SearchDir::Known(dir.into())).collect();
}

/// `PREFIX/lib/ld-musl-ARCH.so.1` reads its folders from `PREFIX/etc/ld-musl-ARCH.path`.
fn path_file() -> Option<PathBuf> {
    let name_of = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
    let (loader, name) = loaded_paths().into_iter().find_map(|path| {
        let name = name_of(&path)?;
        let name = match name.strip_suffix(".so.1") {
            Some(stem) if stem.starts_with("ld-musl-") => format!("{stem}.path"),
            _ if name == "libc.so" => format!("ld-musl-{}.path", env::consts::ARCH),
            _ => return None,
        };
        Some((path, name))
    })?;
    Some(loader.parent()?.parent()?.join("etc").join(name))
}
