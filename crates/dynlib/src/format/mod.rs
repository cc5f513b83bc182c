//! Reads library files without running them.

mod dynamic;
mod elf;
mod foreign;
mod source;
mod symbols;

use std::path::Path;

pub(crate) use dynamic::Dynamic;
pub(crate) use elf::Elf;
pub(crate) use foreign::Linkage;
pub(crate) use source::{Source, why_unreadable};
pub(crate) use symbols::NAMES_LIMIT;

use crate::error::{Action, Error};
use crate::{Cause, Content, Platform};

/// A file whose headers have been recognised.
pub(crate) enum Binary {
    Elf(Elf),
    /// Mach-O or PE.
    Foreign(foreign::Foreign),
}

impl Binary {
    /// Opens a binary for any platform.
    pub fn open(path: &Path) -> Result<Self, Cause> {
        let source = Source::open(path)?;
        if source.head.starts_with(b"\x7fELF") {
            return Elf::parse(source).map(Self::Elf);
        }
        if !source.head.is_empty() && b"\x7fELF".starts_with(&source.head) {
            source.require(0, 64)?;
        }
        match foreign::identify(&source)? {
            Some(header) => Ok(Self::Foreign(foreign::Foreign { source, header })),
            None => Err(Cause::NotALibrary(Content::sniff(&source.head))),
        }
    }

    /// Opens a whole shared library for this platform.
    pub fn open_native(path: &Path) -> Result<Self, Cause> {
        let binary = Self::open(path)?;
        let found = binary.platform();
        if !found.is_host() {
            return Err(Cause::WrongPlatform {
                found,
                host: Platform::host(),
            });
        }
        binary.validate()?;
        Ok(binary)
    }

    /// Fails unless this is a whole shared library.
    pub fn validate(&self) -> Result<(), Cause> {
        match self {
            Self::Elf(elf) => elf.validate(),
            Self::Foreign(foreign) => foreign.validate(),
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

    pub fn section(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Cause> {
        let range = match self {
            Self::Elf(elf) => elf.section_range(name)?,
            Self::Foreign(foreign) => foreign.section_range(name)?,
        };
        range
            .map(|(offset, size)| {
                Ok(self
                    .source()
                    .read_limited(offset, size, limit, &format!("section {name}"))?
                    .into_owned())
            })
            .transpose()
    }
}

/// Reads a named section of a shared library, without running any of its code.
///
/// Gives `None` if there is no such section, and an error if it has more than `limit`
/// bytes. A file that is not a whole shared library for this machine gives the cause that
/// loading it would. Its dependencies are not looked at.
///
/// In a Mach-O file, the name `.x` also finds `__x`.
pub fn read_section(
    path: impl AsRef<Path>,
    name: &str,
    limit: u64,
) -> Result<Option<Vec<u8>>, Error> {
    let path = path.as_ref();
    Binary::open_native(path)
        .and_then(|binary| binary.section(name, limit))
        .map_err(|cause| Error::new(Action::Load, path, cause))
}

fn malformed(detail: impl Into<String>) -> Cause {
    Cause::Malformed {
        detail: detail.into(),
    }
}
