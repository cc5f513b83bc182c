//! The only place where a model, or a file that it names, is read.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use opdock_fs::{FileSystems, Location, Reader};

use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress};

/// How much is read between two reports of progress.
const STEP: usize = 16 << 20;

/// A file up to this size is simply read. Of a larger model, this much is checked before the rest.
const SMALL: u64 = 64 << 10;

/// A file that a model names.
pub(super) enum Beside {
    Read(Vec<u8>),
    /// It is local, and is left for the backend to map.
    At(PathBuf),
}

/// Reads a model, unless `check_start` refuses its first bytes and its size.
pub(super) fn read_model(
    files: &FileSystems,
    path: &Path,
    spec: &ModelSpec<'_>,
    check_start: impl FnOnce(&[u8], u64) -> Result<(), ModelCause>,
) -> Result<Vec<u8>, ModelCause> {
    let failed = |error| ModelCause::Read {
        file: None,
        error: Arc::new(error),
    };
    let mut reader = open(files, &Location::new(path)).map_err(failed)?;
    let (size, mut start) = (reader.metadata().size(), Vec::new());
    if size > SMALL {
        start.resize(SMALL as usize, 0);
        (reader.read_at(0, &mut start).map_err(cause_alone)).map_err(failed)?;
        check_start(&start, size)?;
    }
    read_rest(reader, start, &spec.name(), spec).map_err(failed)
}

/// Finds a file that the model names, and reads it unless it can go `by_path`. The name is not trusted.
pub(super) fn beside_model(
    files: &FileSystems,
    name: &str,
    spec: &ModelSpec<'_>,
    by_path: bool,
) -> Result<Beside, ModelCause> {
    let file = name.to_owned();
    let Source::File(model) = &spec.source else {
        return Err(ModelCause::FileNotSupplied { file });
    };
    let outside = || ModelCause::OutsideFolder { file: file.clone() };
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if name.is_empty() || !Path::new(name).components().all(stays_inside) {
        return Err(outside());
    }

    let failed = |error| ModelCause::Read {
        file: Some(file.clone()),
        error: Arc::new(error),
    };
    let read = |reader| {
        read_rest(reader, Vec::new(), name, spec)
            .map(Beside::Read)
            .map_err(failed)
    };
    let model = Location::new(model);
    let Some(model) = model.as_path() else {
        let location = beside_uri(&model, name).ok_or_else(outside)?;
        return read(open(files, &location).map_err(failed)?);
    };
    let folder = model
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let folder = folder.canonicalize().map_err(failed)?;
    let path = folder.join(name).canonicalize().map_err(failed)?;
    // In Hugging Face's cache, a model and its data are both links into one other folder.
    let real_model = model.canonicalize().map_err(failed)?;
    if !path.starts_with(&folder) && path.parent() != real_model.parent() {
        return Err(outside());
    }
    let is_large = |about: std::fs::Metadata| about.is_file() && about.len() > SMALL;
    // Opening it here gives the usual error for a file that cannot be read.
    let reader = open(files, &Location::path(&path)).map_err(failed)?;
    match by_path && path.to_str().is_some() && path.metadata().is_ok_and(is_large) {
        true => Ok(Beside::At(path)),
        false => read(reader),
    }
}

fn open(files: &FileSystems, location: &Location) -> io::Result<Reader> {
    files.open(location).map_err(cause_alone)
}

/// A `ModelError` names the file already.
fn cause_alone(error: opdock_fs::Error) -> io::Error {
    io::Error::new(error.kind(), error.cause().to_string())
}

/// Reads what follows `bytes`, which are the file's first.
fn read_rest(
    mut reader: Reader,
    mut bytes: Vec<u8>,
    name: &str,
    spec: &ModelSpec<'_>,
) -> io::Result<Vec<u8>> {
    let total = reader.metadata().size();
    let size = usize::try_from(total).unwrap_or(usize::MAX);
    bytes.try_reserve_exact(size - bytes.len()).map_err(|_| {
        io::Error::new(
            io::ErrorKind::OutOfMemory,
            format!("its {total} bytes do not fit in memory"),
        )
    })?;
    while bytes.len() < size {
        let start = bytes.len();
        bytes.resize(start + STEP.min(size - start), 0);
        reader
            .read_at(start as u64, &mut bytes[start..])
            .map_err(cause_alone)?;
        spec.report(Progress::Reading {
            file: name,
            done: bytes.len() as u64,
            total,
        });
    }
    Ok(bytes)
}

/// The URI of the file `name` in the model's folder. `name` must have no `..` and no root. Servers
/// differ on what `.`, `//` and `\` mean, so none of those is sent.
fn beside_uri(model: &Location, name: &str) -> Option<Location> {
    let parts: Vec<_> = name
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let folder = model
        .parent()
        .filter(|_| !parts.is_empty() && !name.contains('\\'))?;
    Some(folder.join(parts.join("/")))
}
