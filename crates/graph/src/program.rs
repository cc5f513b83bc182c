use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use opdock_tensor::{TensorRef, View};

use crate::Error;

/// Everything that is compiled into a graph. It is borrowed only for the compilation.
///
/// Giving a weight, file or option again under the same name replaces it.
#[derive(Clone)]
pub struct Program<'a> {
    format: String,
    bytes: Cow<'a, [u8]>,
    weights: BTreeMap<String, View<'a>>,
    files: BTreeMap<String, Cow<'a, [u8]>>,
    paths: BTreeMap<String, PathBuf>,
    options: BTreeMap<String, String>,
    outputs: BTreeSet<String>,
}

impl<'a> Program<'a> {
    /// A program in a format such as `onnx`.
    pub fn new(format: impl Into<String>, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self {
            format: format.into(),
            bytes: bytes.into(),
            weights: BTreeMap::new(),
            files: BTreeMap::new(),
            paths: BTreeMap::new(),
            options: BTreeMap::new(),
            outputs: BTreeSet::new(),
        }
    }

    /// Supplies a weight, which must be contiguous and on the CPU.
    #[must_use]
    pub fn with_weight(mut self, name: impl Into<String>, tensor: &'a TensorRef) -> Self {
        self.weights.insert(name.into(), tensor.view());
        self
    }

    /// Attaches the content of a file that the program names, such as ONNX external data.
    #[must_use]
    pub fn with_file(mut self, name: impl Into<String>, content: impl Into<Cow<'a, [u8]>>) -> Self {
        let name = name.into();
        self.paths.remove(&name);
        self.files.insert(name, content.into());
        self
    }

    /// Attaches a file by its absolute path, for a backend that
    /// [opens files](crate::BackendInfo::opens_files). The backend may map it, so it must not be
    /// changed in place while the graph lives.
    #[must_use]
    pub fn with_file_at(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        let name = name.into();
        self.files.remove(&name);
        self.paths.insert(name, path.into());
        self
    }

    /// Sets an option of the backend.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Names an output that runs will want. The backend may then leave out every output that is not
    /// named, and the work that only those need.
    #[must_use]
    pub fn with_output(mut self, name: impl Into<String>) -> Self {
        self.outputs.insert(name.into());
        self
    }

    /// The outputs that are wanted, sorted. If there are none, all are.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.outputs.iter().map(String::as_str)
    }

    /// The format's tag.
    pub fn format(&self) -> &str {
        &self.format
    }

    /// The program itself.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The caller's weights, sorted by name.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &TensorRef)> {
        self.weights
            .iter()
            .map(|(name, view)| (name.as_str(), &**view))
    }

    /// The files that are attached by content, sorted by name.
    pub fn files(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.files
            .iter()
            .map(|(name, content)| (name.as_str(), &**content))
    }

    /// The files that are attached by path, sorted by name.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = (&str, &Path)> {
        self.paths.iter().map(|(name, path)| (&**name, &**path))
    }

    /// The options, sorted by key.
    pub fn options(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.options
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Refuses what no backend could compile. Compiling does this first.
    ///
    /// # Errors
    ///
    /// The program is empty, it or a file is a Git LFS pointer, or a weight is not plain CPU memory.
    pub fn check(&self) -> Result<(), Error> {
        if self.bytes.is_empty() {
            return Err(Error::EmptyProgram);
        }
        let files = self.files().map(|(name, content)| (Some(name), content));
        for (file, content) in [(None, self.bytes())].into_iter().chain(files) {
            if content.starts_with(b"version https://git-lfs.github.com/spec/") {
                return Err(Error::LfsPointer {
                    file: file.map(str::to_owned),
                });
            }
        }
        for (name, weight) in self.weights() {
            weight.as_bytes().map_err(|cause| Error::BadWeight {
                name: name.to_owned(),
                cause,
            })?;
        }
        Ok(())
    }

    pub(crate) fn size(&self) -> u64 {
        let weights = self.weights().map(|(_, weight)| weight.byte_len());
        let files = self.files().map(|(_, content)| content.len());
        weights
            .chain(files)
            .map(|size| size as u64)
            .chain(
                self.paths()
                    .filter_map(|(_, path)| Some(path.metadata().ok()?.len())),
            )
            .fold(self.bytes.len() as u64, u64::saturating_add)
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("format", &self.format)
            .field("bytes", &self.bytes.len())
            .field("weights", &self.weights.keys())
            .field("files", &self.files.keys())
            .field("paths", &self.paths)
            .field("options", &self.options)
            .finish()
    }
}
