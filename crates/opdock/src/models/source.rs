//! The only place where a model, or a file that it names, is read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};
use std::sync::Arc;

use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress};
use crate::Runtime;

/// How much is read between two reports of progress.
const STEP: u64 = 16 << 20;

impl Runtime {
    pub(super) fn read_model(
        &self,
        path: &Path,
        spec: &ModelSpec<'_>,
    ) -> Result<Vec<u8>, ModelCause> {
        read(path, &spec.name(), spec).map_err(|error| ModelCause::Read {
            file: None,
            error: Arc::new(error),
        })
    }

    /// Reads a file that the model names. The name is not trusted.
    pub(super) fn read_beside_model(
        &self,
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
        read(&path, name, spec).map_err(failed)
    }
}

fn read(path: &Path, name: &str, spec: &ModelSpec<'_>) -> io::Result<Vec<u8>> {
    // Before opening, which would wait forever on a pipe that nobody writes to.
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::Error::new(
            io::ErrorKind::IsADirectory,
            "it is a folder",
        ));
    }
    if !metadata.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is not a regular file",
        ));
    }

    let (file, total) = (File::open(path)?, metadata.len());
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(usize::try_from(total).unwrap_or(usize::MAX))
        .map_err(|_| {
            io::Error::new(
                io::ErrorKind::OutOfMemory,
                format!("its {total} bytes do not fit in memory"),
            )
        })?;
    while (&file).take(STEP).read_to_end(&mut bytes)? > 0 {
        spec.report(Progress::Reading {
            file: name,
            done: bytes.len() as u64,
            total,
        });
    }
    Ok(bytes)
}
