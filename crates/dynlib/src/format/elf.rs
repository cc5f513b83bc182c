//! ELF headers, segments and sections.

use std::borrow::Cow;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, Pod, elf};

use super::defect::malformed;
use super::platform::UNKNOWN;
use super::{Content, Defect, Format, Platform, Source};

pub(super) type Header32 = elf::FileHeader32<Endianness>;
pub(super) type Header64 = elf::FileHeader64<Endianness>;

/// An ELF file of either word size and byte order.
#[derive(Debug)]
pub(crate) struct Elf {
    pub source: Source,
    pub platform: Platform,
    pub(super) endian: Endianness,
    file_type: elf::FileType,
    has_entry: bool,
    segments: Vec<Segment>,
    section_table: SectionTable,
}

#[derive(Debug)]
pub(super) struct Segment {
    kind: elf::ProgramType,
    executable: bool,
    pub offset: u64,
    address: u64,
    pub file_size: u64,
    memory_size: u64,
}

#[derive(Debug)]
struct SectionTable {
    offset: u64,
    count: u64,
    entry_size: u64,
    names_index: usize,
}

pub(super) struct Section {
    name: u32,
    pub kind: elf::SectionType,
    offset: u64,
    pub size: u64,
}

/// Views bytes as whole records, ignoring a partial one at the end.
pub(super) fn records<T: Pod>(bytes: &[u8]) -> &[T] {
    object::pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>())
        .map_or(&[], |(records, _)| records)
}

impl Elf {
    /// The ELF file at `path`, for a caller that can do without one that it cannot read.
    pub fn open(path: &Path) -> Option<Self> {
        Self::parse(Source::open(path).ok()?).ok()
    }

    pub(super) fn parse(source: Source) -> Result<Self, Defect> {
        match source.head.get(4) {
            Some(1) => Self::parse_as::<Header32>(source),
            _ => Self::parse_as::<Header64>(source),
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(source: Source) -> Result<Self, Defect> {
        source.require(0, size_of::<H>() as u64)?;
        let header = H::parse(&*source.head).map_err(|_| malformed("its ELF header is invalid"))?;
        let endian = header
            .endian()
            .map_err(|_| malformed("its byte order is invalid"))?;
        let platform = Platform {
            format: Format::Elf,
            os: os_name(header.e_ident().os_abi),
            architecture: architecture(header.e_machine(endian))?,
            bits: if header.is_type_64() { 64 } else { 32 },
            big_endian: header.is_big_endian(),
        };
        let count = u64::from(header.e_phnum(endian));
        let entry_size = size_of::<H::ProgramHeader>();
        if count > 0 && usize::from(header.e_phentsize(endian)) != entry_size {
            return Err(malformed("its program headers have the wrong size"));
        }
        let table = source.read(header.e_phoff(endian).into(), count * entry_size as u64)?;
        let segments = records::<H::ProgramHeader>(&table)
            .iter()
            .map(|segment| Segment {
                kind: segment.p_type(endian),
                executable: segment.p_flags(endian).0 & elf::PF_X.0 != 0,
                offset: segment.p_offset(endian).into(),
                address: segment.p_vaddr(endian).into(),
                file_size: segment.p_filesz(endian).into(),
                memory_size: segment.p_memsz(endian).into(),
            })
            .collect();
        let section_table = SectionTable {
            offset: header.e_shoff(endian).into(),
            count: header.e_shnum(endian).into(),
            entry_size: size_of::<H::SectionHeader>() as u64,
            names_index: header.e_shstrndx(endian).0.into(),
        };
        let (file_type, has_entry) = (header.e_type(endian), header.e_entry(endian).into() != 0);
        Ok(Self {
            source,
            platform,
            endian,
            file_type,
            has_entry,
            segments,
            section_table,
        })
    }

    pub(super) fn validate(&self) -> Result<(), Defect> {
        let not_a_library = |content| Err(Defect::NotALibrary(content));
        match self.file_type {
            elf::ET_DYN => {}
            elf::ET_REL => return not_a_library(Content::Object),
            elf::ET_EXEC => return not_a_library(Content::Executable),
            elf::ET_CORE => return not_a_library(Content::CoreDump),
            _ => return Err(malformed("its ELF file type is unknown")),
        }
        match self.segment(elf::PT_DYNAMIC) {
            None => return Err(malformed("it has no dynamic section")),
            Some(dynamic) if dynamic.file_size == 0 => return not_a_library(Content::DebugInfo),
            Some(_) => {}
        }
        self.require_segments()?;
        // Only a file with an entry point can be a program, so the tags of others are not read
        // here.
        if self.has_entry && self.tags()?.has_flag(elf::DF_1_PIE) {
            return not_a_library(Content::Executable);
        }
        Ok(())
    }

    /// The loader maps the segments without checking the file's size, and then dies of SIGBUS.
    pub(super) fn require_segments(&self) -> Result<(), Defect> {
        let end = self
            .loads()
            .filter(|load| load.file_size > 0)
            .map(|load| load.offset.saturating_add(load.file_size))
            .max();
        self.source.require(
            0,
            end.ok_or_else(|| malformed("it has no loadable segment"))?,
        )
    }

    pub(super) fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        // If there are several segments of one kind, the loader uses the last.
        self.segments.iter().rfind(|segment| segment.kind == kind)
    }

    fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The file offset of an address, and how many bytes of its segment follow.
    pub(super) fn locate(&self, address: u64) -> Option<(u64, u64)> {
        self.loads().find_map(|load| {
            let within = address
                .checked_sub(load.address)
                .filter(|&within| within < load.file_size)?;
            Some((load.offset.checked_add(within)?, load.file_size - within))
        })
    }

    /// Reads up to `length` bytes at an address, stopping at the end of its segment.
    pub(super) fn read_mapped(&self, address: u64, length: u64) -> Result<Cow<'_, [u8]>, Defect> {
        let (offset, available) = self
            .locate(address)
            .ok_or_else(|| malformed("a table lies outside its segments"))?;
        self.source.read(offset, length.min(available))
    }

    pub(super) fn dynamic_address(&self) -> Option<u64> {
        self.segment(elf::PT_DYNAMIC).map(|segment| segment.address)
    }

    /// The address space that the segments span.
    pub fn memory_size(&self) -> u64 {
        let end = self
            .loads()
            .map(|load| load.address.saturating_add(load.memory_size))
            .max();
        end.unwrap_or(0) - self.loads().map(|load| load.address).min().unwrap_or(0)
    }

    pub fn tls_size(&self) -> u64 {
        self.segment(elf::PT_TLS)
            .map_or(0, |segment| segment.memory_size)
    }

    pub fn wants_executable_stack(&self) -> bool {
        self.segment(elf::PT_GNU_STACK)
            .is_some_and(|segment| segment.executable)
    }

    /// Where the section headers end. The loader does not read them.
    pub fn declared_size(&self) -> u64 {
        let table = &self.section_table;
        table.offset.saturating_add(table.count * table.entry_size)
    }

    /// The sections, and the table of their names.
    pub(super) fn sections(&self) -> Result<(Vec<Section>, Vec<u8>), Defect> {
        let table = &self.section_table;
        if table.offset == 0 || table.count == 0 {
            return Ok(Default::default());
        }
        // Linkers put the names just before the headers, so one read usually gets both.
        let lead = table.offset.min(1024);
        let start = table.offset - lead;
        let bytes = self
            .source
            .read(start, lead + table.count * table.entry_size)?;
        let headers = &bytes[lead as usize..];
        let sections = match self.platform.bits {
            32 => self.parse_sections::<Header32>(headers),
            _ => self.parse_sections::<Header64>(headers),
        };
        let names = sections
            .get(table.names_index)
            .ok_or_else(|| malformed("its section names are missing"))?;
        let names = match names.offset.checked_sub(start) {
            Some(at) if at.saturating_add(names.size) <= lead => {
                bytes[at as usize..][..names.size as usize].to_vec()
            }
            _ => self.source.read(names.offset, names.size)?.into_owned(),
        };
        Ok((sections, names))
    }

    fn parse_sections<H: FileHeader<Endian = Endianness>>(&self, headers: &[u8]) -> Vec<Section> {
        let section = |header: &H::SectionHeader| Section {
            name: header.sh_name(self.endian),
            kind: header.sh_type(self.endian),
            offset: header.sh_offset(self.endian).into(),
            size: header.sh_size(self.endian).into(),
        };
        records(headers).iter().map(section).collect()
    }

    pub(super) fn section_range(&self, name: &str) -> Result<Option<(u64, u64)>, Defect> {
        let (sections, names) = self.sections()?;
        if !sections.is_empty() && sections.iter().all(|section| section.kind == elf::SHT_NULL) {
            return Err(malformed(
                "its section headers are all zeros, as after an unfinished download",
            ));
        }
        let is_named = |section: &&Section| {
            let rest = names
                .get(section.name as usize..)
                .and_then(|rest| rest.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        let found = sections
            .iter()
            .filter(|section| section.kind != elf::SHT_NOBITS)
            .find(is_named);
        Ok(found.map(|section| (section.offset, section.size)))
    }
}

fn os_name(abi: elf::OsAbi) -> &'static str {
    let host = Platform::host();
    match abi {
        elf::ELFOSABI_FREEBSD => "FreeBSD",
        elf::ELFOSABI_NETBSD => "NetBSD",
        elf::ELFOSABI_OPENBSD => "OpenBSD",
        elf::ELFOSABI_SOLARIS => "Solaris",
        // Most files name no system. Count those and any rare value as ours, and let the loader
        // judge.
        _ if host.format == Format::Elf => host.os,
        _ => "Linux",
    }
}

fn architecture(machine: elf::Machine) -> Result<&'static str, Defect> {
    let gpu = |what| Err(Defect::NotALibrary(Content::GpuCode { what }));
    Ok(match machine {
        elf::EM_X86_64 => "x86-64",
        elf::EM_386 => "i386",
        elf::EM_AARCH64 => "aarch64",
        elf::EM_ARM => "arm",
        elf::EM_RISCV => "riscv",
        elf::EM_PPC => "powerpc",
        elf::EM_PPC64 => "powerpc64",
        elf::EM_S390 => "s390x",
        elf::EM_MIPS => "mips",
        elf::EM_LOONGARCH => "loongarch",
        elf::EM_SPARCV9 => "sparc64",
        elf::EM_CUDA => return gpu("CUDA device code (a cubin)"),
        elf::EM_AMDGPU => return gpu("AMD GPU device code (an hsaco)"),
        _ => UNKNOWN,
    })
}
