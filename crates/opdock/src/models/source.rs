//! The only place where a model, or a file that it names, is read.

use std::io;
use std::path::{Component, Path};
use std::sync::Arc;

use opdock_fs::{FileSystems, Location};

use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress};

/// How much is read between two reports of progress.
const STEP: usize = 16 << 20;

pub(super) fn read_model(
    files: &FileSystems,
    path: &Path,
    spec: &ModelSpec<'_>,
) -> Result<Vec<u8>, ModelCause> {
    read_whole(files, &Location::new(path), &spec.name(), spec).map_err(|error| ModelCause::Read {
        file: None,
        error: Arc::new(error),
    })
}

/// Reads a file that the model names. The name is not trusted.
pub(super) fn read_beside_model(
    files: &FileSystems,
    name: &str,
    spec: &ModelSpec<'_>,
) -> Result<Vec<u8>, ModelCause> {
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
    let model = Location::new(model);
    let Some(model) = model.as_path() else {
        let location = beside_uri(&model, name).ok_or_else(outside)?;
        return read_whole(files, &location, name, spec).map_err(failed);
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
    read_whole(files, &Location::path(path), name, spec).map_err(failed)
}

fn read_whole(
    files: &FileSystems,
    location: &Location,
    name: &str,
    spec: &ModelSpec<'_>,
) -> io::Result<Vec<u8>> {
    // A `ModelError` names the file already.
    let cause_alone =
        |error: opdock_fs::Error| io::Error::new(error.kind(), error.cause().to_string());
    let mut reader = files.open(location).map_err(cause_alone)?;
    let total = reader.metadata().size();
    let size = usize::try_from(total).unwrap_or(usize::MAX);
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).map_err(|_| {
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
