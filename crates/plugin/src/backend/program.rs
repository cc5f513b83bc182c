#![allow(unsafe_code, reason = "reads the host's arguments")]

use std::fmt;
use std::path::Path;

use opdock_abi::{OpdockOption, OpdockProgram, OpdockStr, borrow_slice, read_sized};
use opdock_tensor::{DeviceKind, RawParts, TensorRef, View};

use crate::Result;

/// Everything that is to be compiled into a graph, lent for the compilation.
pub struct Program<'a> {
    format: &'a str,
    bytes: &'a [u8],
    weights: Vec<(&'a str, View<'a>)>,
    files: Vec<(&'a str, &'a [u8])>,
    paths: Vec<(&'a str, &'a str)>,
    options: Vec<(&'a str, &'a str)>,
    outputs: Vec<&'a str>,
}

impl<'a> Program<'a> {
    /// # Safety
    ///
    /// `raw` is a valid program, and it and all that it points at are unchanged during `'a`.
    pub(super) unsafe fn read(raw: *const OpdockProgram) -> Result<Self> {
        // SAFETY: every pointer followed here is one that the caller vouches for.
        unsafe {
            let raw = read_sized(raw);
            let text = |text: OpdockStr| str::from_utf8(text.as_bytes());
            let weights = borrow_slice(raw.weights, raw.weight_count)
                .iter()
                .map(|weight| {
                    Ok((
                        text(weight.name)?,
                        View::from_raw(RawParts::from_dlpack(&*weight.tensor, None)?)?,
                    ))
                });
            let files = borrow_slice(raw.files, raw.file_count).iter();
            let files =
                files.map(|file| Ok((text(file.name)?, borrow_slice(file.bytes, file.byte_count))));
            let pairs = |first, count| {
                let pair = |pair: &OpdockOption| Ok((text(pair.key)?, text(pair.value)?));
                borrow_slice(first, count)
                    .iter()
                    .map(pair)
                    .collect::<Result<_>>()
            };
            Ok(Self {
                format: text(raw.format)?,
                bytes: borrow_slice(raw.bytes, raw.byte_count),
                weights: weights.collect::<Result<_>>()?,
                files: files.collect::<Result<_>>()?,
                paths: pairs(raw.paths, raw.path_count)?,
                options: pairs(raw.options, raw.option_count)?,
                outputs: (borrow_slice(raw.outputs, raw.output_count).iter())
                    .map(|&name| text(name))
                    .collect::<Result<_, _>>()?,
            })
        }
    }

    /// One of the backend's formats.
    pub fn format(&self) -> &'a str {
        self.format
    }

    /// The program itself.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The caller's weights: contiguous, on the CPU, and perhaps not aligned.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = (&str, &TensorRef)> {
        self.weights.iter().map(|(name, view)| (*name, &**view))
    }

    /// The content of a file in the program's [`Requirements`]. A backend never opens one by that name:
    /// the host decides what a program may read, and from where.
    pub fn file(&self, name: &str) -> Option<&'a [u8]> {
        self.files
            .iter()
            .find(|(other, _)| *other == name)
            .map(|&(_, content)| content)
    }

    /// Where a backend that [opens files](super::Backend::OPENS_FILES) finds one that
    /// [`file`](Self::file) lacks. The path is absolute, and has no links in it.
    pub fn path(&self, name: &str) -> Option<&'a Path> {
        let found = self.paths.iter().find(|(other, _)| *other == name);
        found.map(|&(_, path)| Path::new(path))
    }

    /// The only outputs that runs will want, if there are any. The backend may leave out the others,
    /// and ignores a name that it lacks.
    pub fn outputs(&self) -> &[&'a str] {
        &self.outputs
    }

    /// The caller's settings. Refuse one that you do not know.
    pub fn options(&self) -> impl ExactSizeIterator<Item = (&'a str, &'a str)> {
        self.options.iter().copied()
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("format", &self.format)
            .field("bytes", &self.bytes.len())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// What a program refers to beyond its own bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// Files for the host to read, relative to the program's folder.
    pub files: Vec<String>,
    /// Ops that the backend may ask the host for. Their plugins become part of the graph's key.
    pub ops: Vec<String>,
    /// The kind of device that the program's options call for, if they name a provider.
    pub device: Option<DeviceKind>,
}
