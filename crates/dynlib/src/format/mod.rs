//! Reads one file without running it, and without looking at any other.

mod build_stamp;
mod content;
mod defect;
mod demangle;
mod dynamic;
mod elf;
mod fatbin;
mod file_id;
mod foreign;
mod linkage;
mod mach_o;
mod names;
mod pe;
mod platform;
mod source;
mod symbols;

use std::path::Path;

pub use build_stamp::build_stamp;
pub use content::Content;
pub(crate) use defect::Defect;
pub(crate) use demangle::bare_name;
pub use demangle::demangle;
pub(crate) use dynamic::{Dynamic, os_string};
pub(crate) use elf::Elf;
pub(crate) use fatbin::gpu_architectures;
pub use file_id::FileId;
pub(crate) use file_id::Stamp;
pub(crate) use linkage::{Export, Linkage};
pub use names::is_shared_library_name;
pub(crate) use names::{family, is_library_name_of, libraries_in, split_version};
pub use platform::{Format, Platform};
use source::Source;
pub(crate) use symbols::NAMES_LIMIT;

/// A file whose headers have been recognised.
pub(crate) enum Binary {
    Elf(Elf),
    /// Mach-O or PE.
    Foreign(foreign::Foreign),
}

impl Binary {
    /// Opens a binary for any platform.
    pub fn open(path: &Path) -> Result<Self, Defect> {
        Self::open_slice(path, Platform::host())
    }

    /// As [`open`](Self::open). Of a universal binary, it prefers the slice for `wanted`.
    pub fn open_slice(path: &Path, wanted: Platform) -> Result<Self, Defect> {
        let source = Source::open(path)?;
        if source.head.starts_with(b"\x7fELF") {
            return Elf::parse(source).map(Self::Elf);
        }
        if !source.head.is_empty() && b"\x7fELF".starts_with(&source.head) {
            source.require(0, 64)?;
        }
        match foreign::identify(&source, wanted)? {
            Some(header) => Ok(Self::Foreign(foreign::Foreign { source, header })),
            None => Err(Defect::NotALibrary(Content::sniff(&source.head))),
        }
    }

    /// Opens a whole shared library for this platform.
    pub fn open_native(path: &Path) -> Result<Self, Defect> {
        Self::open_for(path, Platform::host())
    }

    /// Opens a whole shared library that a process of this platform could load.
    pub fn open_for(path: &Path, host: Platform) -> Result<Self, Defect> {
        let binary = Self::open_slice(path, host)?;
        let found = binary.platform();
        if !found.suits(host) {
            return Err(Defect::WrongPlatform { found, host });
        }
        binary.validate()?;
        Ok(binary)
    }

    /// Fails unless this is a whole shared library.
    pub fn validate(&self) -> Result<(), Defect> {
        match self {
            Self::Elf(elf) => elf.validate(),
            Self::Foreign(foreign) => foreign.validate(),
        }
    }

    /// Fails unless the file holds all that the loader maps. This suits a program too.
    pub fn require_segments(&self) -> Result<(), Defect> {
        match self {
            Self::Elf(elf) => elf.require_segments(),
            Self::Foreign(foreign) => foreign.require_segments(),
        }
    }

    pub fn dynamic(&self) -> Result<Dynamic, Defect> {
        match self {
            // Only a static program gets here without a dynamic section.
            Self::Elf(elf) if elf.dynamic_address().is_none() => Ok(Dynamic::default()),
            Self::Elf(elf) => elf.dynamic(),
            Self::Foreign(foreign) => foreign.dynamic(),
        }
    }

    /// The symbols of a Mach-O or PE file, for a caller that can do without those that it cannot read.
    pub fn linkage(path: &Path, wanted: Platform) -> Option<Linkage> {
        match Self::open_slice(path, wanted).ok()? {
            Self::Elf(_) => None,
            Self::Foreign(foreign) => foreign.linkage().ok(),
        }
    }

    /// Its platform, or that of each slice of a universal binary.
    pub fn platforms(&self) -> Vec<Platform> {
        match self {
            Self::Foreign(foreign) if !foreign.header.slices.is_empty() => {
                foreign.header.slices.clone()
            }
            _ => vec![self.platform()],
        }
    }

    pub fn platform(&self) -> Platform {
        match self {
            Self::Elf(elf) => elf.platform,
            Self::Foreign(foreign) => foreign.header.platform,
        }
    }

    pub fn source(&self) -> &Source {
        match self {
            Self::Elf(elf) => &elf.source,
            Self::Foreign(foreign) => &foreign.source,
        }
    }

    fn section_range(&self, name: &str) -> Result<Option<(u64, u64)>, Defect> {
        match self {
            Self::Elf(elf) => elf.section_range(name),
            Self::Foreign(foreign) => foreign.section_range(name),
        }
    }

    pub fn section(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Defect> {
        self.section_range(name)?
            .map(|(offset, size)| {
                Ok(self
                    .source()
                    .read_limited(offset, size, limit, &format!("section {name}"))?
                    .into_owned())
            })
            .transpose()
    }
}
