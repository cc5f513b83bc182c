//! The dynamic section of an ELF file: what the loader reads to find dependencies.

use std::ffi::{OsStr, OsString};

use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, elf};

use super::defect::malformed;
use super::elf::{Header32, Header64, records};
use super::{Defect, Elf};

/// The most bytes of dynamic section that are read.
const SECTION_LIMIT: u64 = 1 << 20;
/// The most bytes of dependency names and search paths, all together.
const NAMES_LIMIT: u64 = 1 << 20;

/// What a library of any format tells the loader about its dependencies.
#[derive(Debug, Default)]
pub(crate) struct Dynamic {
    /// In a Mach-O file, this is the install name.
    pub soname: Option<OsString>,
    /// Dependencies, and the libraries that it is a filter for.
    pub needed: Vec<OsString>,
    /// Auxiliary or weak libraries, which are loaded as dependencies are but may be absent.
    pub optional: Vec<OsString>,
    /// The DLLs that are loaded at the first call to them.
    pub delayed: Vec<OsString>,
    /// `None` if there is a run path too, as the loader then ignores it.
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    /// The libraries that it needs symbol versions from.
    pub versioned: Vec<OsString>,
    /// The libraries in `versioned` that are not in `needed`.
    pub unlisted: Vec<OsString>,
    pub has_versions: bool,
    pub skips_system_folders: bool,
    pub forbids_dlopen: bool,
    /// The run path of a Mach-O file.
    pub dyld_paths: Vec<OsString>,
    /// Whether a Mach-O file offers all the symbols of one of its dependencies as its own.
    pub reexports: bool,
    pub oldest_macos: Option<(u32, u32)>,
}

pub(super) struct Tags(Vec<(elf::DynamicTag, u64)>);

impl Tags {
    pub fn get(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.0
            .iter()
            .rfind(|entry| entry.0 == tag)
            .map(|entry| entry.1)
    }

    pub fn has_flag(&self, flag: elf::DynamicFlags1) -> bool {
        self.get(elf::DT_FLAGS_1)
            .is_some_and(|flags| flags & flag.0 != 0)
    }
}

impl Elf {
    pub(super) fn tags(&self) -> Result<Tags, Defect> {
        let (Some(address), Some(segment)) =
            (self.dynamic_address(), self.segment(elf::PT_DYNAMIC))
        else {
            return Err(malformed("it has no dynamic section"));
        };
        let bytes = self.read_mapped(address, segment.file_size.min(SECTION_LIMIT))?;
        let tags = match self.platform.bits {
            32 => self.parse_tags::<Header32>(&bytes),
            _ => self.parse_tags::<Header64>(&bytes),
        };
        if tags.0.is_empty() {
            return Err(malformed(
                "its dynamic section is all zeros, as after an unfinished download",
            ));
        }
        Ok(tags)
    }

    fn parse_tags<H: FileHeader<Endian = Endianness>>(&self, bytes: &[u8]) -> Tags {
        let entries = records::<H::Dyn>(bytes)
            .iter()
            .map(|entry| (entry.d_tag(self.endian), entry.val(self.endian)));
        Tags(
            entries
                .take_while(|entry| entry.0 != elf::DT_NULL)
                .collect(),
        )
    }

    pub fn dynamic(&self) -> Result<Dynamic, Defect> {
        let tags = self.tags()?;
        let (Some(strings), Some(_)) = (tags.get(elf::DT_STRTAB), tags.get(elf::DT_SYMTAB)) else {
            return Err(malformed("its dynamic section names no symbol table"));
        };
        self.check_tables(&tags)?;
        let mut dynamic = Dynamic {
            skips_system_folders: tags.has_flag(elf::DF_1_NODEFLIB),
            forbids_dlopen: tags.has_flag(elf::DF_1_NOOPEN),
            has_versions: tags.get(elf::DT_VERSYM).is_some(),
            ..Dynamic::default()
        };
        let mut names = Names {
            elf: self,
            start: 0,
            window: Vec::new(),
            total: 0,
        };
        for &(tag, offset) in &tags.0 {
            let mut name = || names.at(strings.saturating_add(offset));
            match tag {
                elf::DT_NEEDED | elf::DT_FILTER => dynamic.needed.push(name()?),
                elf::DT_AUXILIARY => dynamic.optional.push(name()?),
                elf::DT_SONAME => dynamic.soname = Some(name()?),
                elf::DT_RPATH => dynamic.rpath = Some(name()?),
                elf::DT_RUNPATH => dynamic.runpath = Some(name()?),
                _ => {}
            }
        }
        for offset in self.versioned_names(&tags)? {
            let name = names.at(strings.saturating_add(offset.into()))?;
            if !dynamic.needed.contains(&name) {
                dynamic.unlisted.push(name.clone());
            }
            dynamic.versioned.push(name);
        }
        if dynamic.runpath.is_some() {
            dynamic.rpath = None;
        }
        Ok(dynamic)
    }

    /// The string offsets of the libraries in the first 128 records of the version needs.
    fn versioned_names(&self, tags: &Tags) -> Result<Vec<u32>, Defect> {
        let Some(address) = tags.get(elf::DT_VERNEED) else {
            return Ok(Vec::new());
        };
        // The relocations usually follow this table. Stopping there avoids a second read of the
        // file.
        let length = tags
            .get(elf::DT_RELA)
            .and_then(|next| next.checked_sub(address))
            .map_or(2048, |length| length.min(2048));
        let table = self.read_mapped(address, length)?;
        let (mut offsets, mut rest) = (Vec::new(), &*table);
        while let Some(entry) = records::<elf::Verneed<Endianness>>(rest).first() {
            offsets.push(entry.vn_file.get(self.endian));
            let step = entry.vn_next.get(self.endian) as usize;
            rest = rest
                .get(step..)
                .filter(|_| step >= size_of_val(entry))
                .unwrap_or_default();
        }
        Ok(offsets)
    }

    /// Checks the tables' addresses, because the loader follows them unchecked and would crash.
    fn check_tables(&self, tags: &Tags) -> Result<(), Defect> {
        let tables = [
            (elf::DT_SYMTAB, None, "symbol table"),
            (elf::DT_GNU_HASH, None, "hash table"),
            (elf::DT_VERNEED, None, "version table"),
            (elf::DT_INIT, None, "constructor"),
            (
                elf::DT_INIT_ARRAY,
                Some(elf::DT_INIT_ARRAYSZ),
                "constructor table",
            ),
            (elf::DT_RELA, Some(elf::DT_RELASZ), "relocation table"),
            (elf::DT_JMPREL, Some(elf::DT_PLTRELSZ), "relocation table"),
        ];
        for (tag, size_tag, what) in tables {
            let size = size_tag.map_or(1, |size_tag| tags.get(size_tag).unwrap_or(0));
            if size > 0
                && tags
                    .get(tag)
                    .is_some_and(|address| address != 0 && self.locate(address).is_none())
            {
                return Err(malformed(format!("its {what} lies outside its segments")));
            }
        }
        Ok(())
    }
}

/// Reads names from a string table that may be huge. It keeps the last bytes that it read, as the
/// names of dependencies are usually next to each other.
struct Names<'a> {
    elf: &'a Elf,
    start: u64,
    window: Vec<u8>,
    total: u64,
}

impl Names<'_> {
    fn at(&mut self, address: u64) -> Result<OsString, Defect> {
        for length in [0, 512, 16 << 10, NAMES_LIMIT] {
            if length > 0 {
                self.window = self.elf.read_mapped(address, length)?.into_owned();
                self.start = address;
            }
            let rest = address
                .checked_sub(self.start)
                .and_then(|at| self.window.get(usize::try_from(at).ok()?..));
            if let Some(name) = rest.and_then(until_nul) {
                self.total += name.len() as u64 + 1;
                Defect::limit("dependency names", self.total, NAMES_LIMIT)?;
                return Ok(os_string(name));
            }
        }
        Err(malformed("the name of a dependency has no end"))
    }
}

pub(super) fn until_nul(bytes: &[u8]) -> Option<&[u8]> {
    std::ffi::CStr::from_bytes_until_nul(bytes)
        .ok()
        .map(std::ffi::CStr::to_bytes)
}

#[cfg(unix)]
pub(crate) fn os_string(bytes: &[u8]) -> OsString {
    <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).to_owned()
}

#[cfg(not(unix))]
pub(crate) fn os_string(bytes: &[u8]) -> OsString {
    OsStr::new(&*String::from_utf8_lossy(bytes)).to_owned()
}
