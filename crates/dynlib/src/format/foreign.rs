//! Mach-O and PE files.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;

use object::read::{ReadCache, ReadCacheRange};
use object::{Object, ObjectSection, ObjectSegment, ReadRef};

use super::defect::malformed;
use super::pe::Pe;
use super::platform::UNKNOWN;
use super::source::TABLE_LIMIT;
use super::{Content, Defect, Dynamic, Format, Linkage, Platform, Source, mach_o};

pub(crate) struct Foreign {
    pub(super) source: Source,
    pub(super) header: Header,
}

/// What the first bytes say. They are enough to name the platform of a damaged file.
pub(super) struct Header {
    pub platform: Platform,
    /// What it is, if not a library.
    content: Option<Content>,
    /// The offset and size of the image: the whole file, or a slice of a universal binary.
    image: (u64, u64),
    /// The platform of every slice of a universal binary.
    pub slices: Vec<Platform>,
}

/// Of a universal binary, this gives the slice for the `wanted` processor, or else the first.
pub(super) fn identify(source: &Source, wanted: Platform) -> Result<Option<Header>, Defect> {
    let head = &*source.head;
    match head {
        [b'M', b'Z', ..] => pe(source),
        // Java class files have the same magic, followed by a version of 45 or more.
        [
            0xca,
            0xfe,
            0xba,
            wide @ (0xbe | 0xbf),
            0,
            0,
            0,
            count @ 1..45,
            ..,
        ] => universal(source, *wide == 0xbf, *count, wanted),
        _ => mach_o(source, (0, source.size())),
    }
}

/// An unsigned integer as wide as `bytes`.
pub(super) fn integer(bytes: &[u8], big_endian: bool) -> u64 {
    let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    if big_endian {
        bytes.iter().fold(0, push)
    } else {
        bytes.iter().rev().fold(0, push)
    }
}

fn pe(source: &Source) -> Result<Option<Header>, Defect> {
    let offset = integer(&source.read(0x3c, 4)?, false);
    let Some(header) = source
        .read(offset, 24)
        .ok()
        .filter(|header| header.starts_with(b"PE\0\0"))
    else {
        return Ok(None);
    };
    let (architecture, bits) = match integer(&header[4..6], false) {
        0x8664 => ("x86-64", 64),
        0xaa64 => ("aarch64", 64),
        0x14c => ("i386", 32),
        0x1c4 => ("arm", 32),
        _ => (UNKNOWN, 64),
    };
    let is_dll = integer(&header[22..24], false) & 0x2000 != 0;
    Ok(Some(Header {
        platform: Platform {
            format: Format::Pe,
            os: "Windows",
            architecture,
            bits,
            big_endian: false,
        },
        content: (!is_dll).then_some(Content::Executable),
        image: (0, source.size()),
        slices: Vec::new(),
    }))
}

fn mach_o(source: &Source, image: (u64, u64)) -> Result<Option<Header>, Defect> {
    let (big_endian, wide) = match *source.read(image.0, image.1.min(4))? {
        [0xfe, 0xed, 0xfa, last @ (0xce | 0xcf)] => (true, last == 0xcf),
        [first @ (0xce | 0xcf), 0xfa, 0xed, 0xfe] => (false, first == 0xcf),
        _ => return Ok(None),
    };
    let header = source.read(image.0, 16)?;
    let architecture = match integer(&header[4..8], big_endian) {
        0x0100_0007 => "x86-64",
        0x0100_000c => "aarch64",
        7 => "i386",
        12 => "arm",
        18 => "powerpc",
        _ => UNKNOWN,
    };
    let content = match integer(&header[12..16], big_endian) {
        1 => Some(Content::Object),
        2 => Some(Content::Executable),
        4 => Some(Content::CoreDump),
        10 => Some(Content::DebugInfo),
        _ => None,
    };
    let bits = if wide { 64 } else { 32 };
    Ok(Some(Header {
        platform: Platform {
            format: Format::MachO,
            os: "macOS",
            architecture,
            bits,
            big_endian,
        },
        content,
        image,
        slices: Vec::new(),
    }))
}

fn universal(
    source: &Source,
    wide: bool,
    count: u8,
    wanted: Platform,
) -> Result<Option<Header>, Defect> {
    let (entry_size, word) = if wide { (32, 8) } else { (20, 4) };
    let table = source.read(8, u64::from(count) * entry_size)?;
    let mut slices = Vec::new();
    for entry in table.chunks_exact(entry_size as usize) {
        let image = (
            integer(&entry[8..][..word], true),
            integer(&entry[8 + word..][..word], true),
        );
        source.require(image.0, image.1)?;
        slices.extend(mach_o(source, image)?);
    }
    let all = slices.iter().map(|slice| slice.platform).collect();
    let best = (slices.into_iter()).min_by_key(|slice| !slice.platform.has_processor_of(wanted));
    Ok(best.map(|slice| Header {
        slices: all,
        ..slice
    }))
}

impl Foreign {
    pub(super) fn validate(&self) -> Result<(), Defect> {
        match &self.header.content {
            Some(content) => Err(Defect::NotALibrary(content.clone())),
            None => self.require_segments(),
        }
    }

    pub(super) fn require_segments(&self) -> Result<(), Defect> {
        self.with_file(|file| {
            let end = file
                .segments()
                .map(|segment| segment.file_range())
                .map(|(offset, size)| offset.saturating_add(size))
                .max();
            Ok(end.unwrap_or(0))
        })
        .and_then(|end| self.source.require(self.header.image.0, end))
    }

    pub(super) fn section_range(&self, name: &str) -> Result<Option<(u64, u64)>, Defect> {
        let range = self.with_file(|file| {
            Ok(file
                .section_by_name(name)
                .and_then(|section| section.file_range()))
        })?;
        Ok(range.map(|(offset, size)| (offset.saturating_add(self.header.image.0), size)))
    }

    fn pe(&self) -> Result<Option<Pe<'_>>, Defect> {
        let is_pe = self.header.platform.format == Format::Pe;
        is_pe.then(|| Pe::read(&self.source)).transpose()
    }

    /// Whether it is a .NET assembly.
    pub fn is_managed(&self) -> bool {
        matches!(self.pe(), Ok(Some(pe)) if pe.is_managed())
    }

    pub(super) fn dynamic(&self) -> Result<Dynamic, Defect> {
        if let Some(mut pe) = self.pe()? {
            return pe.dynamic();
        }
        self.with_file(|file| match file {
            object::File::MachO32(file) => mach_o::dynamic(file),
            object::File::MachO64(file) => mach_o::dynamic(file),
            _ => Err(malformed("its format is unknown")),
        })
    }

    pub fn linkage(&self) -> Result<Linkage, Defect> {
        match self.pe()? {
            Some(mut pe) => Ok(Linkage {
                imports: pe.imports()?,
                exports: pe.exports()?,
            }),
            None => self.with_file(|file| mach_o::linkage(file)),
        }
    }

    fn with_file<T>(
        &self,
        read: impl for<'a> FnOnce(&object::File<'a, Metered<'a>>) -> Result<T, Defect>,
    ) -> Result<T, Defect> {
        let cache = ReadCache::new(&self.source.file);
        let meter = Meter::default();
        let (offset, size) = self.header.image;
        let result = object::File::parse(Metered {
            data: cache.range(offset, size),
            meter: &meter,
        })
        .map_err(Defect::from)
        .and_then(|file| read(&file));
        Defect::limit("its tables", meter.used.get(), METER_LIMIT)?;
        match meter.wanted_end.get() {
            end if result.is_err() && end > size => Err(Defect::Truncated {
                size: self.source.size(),
                needed: end.saturating_add(offset),
            }),
            _ => result,
        }
    }
}

impl From<object::Error> for Defect {
    fn from(error: object::Error) -> Self {
        malformed(error.to_string())
    }
}

/// The most that is read of one file, all tables together.
const METER_LIMIT: u64 = 4 * TABLE_LIMIT;

#[derive(Default)]
struct Meter {
    ranges: RefCell<HashSet<(u64, u64)>>,
    used: Cell<u64>,
    wanted_end: Cell<u64>,
}

impl Meter {
    fn charge(&self, offset: u64, size: u64) -> Result<(), ()> {
        // The cache keeps each distinct range, so overlapping ones add up.
        if self.ranges.borrow_mut().insert((offset, size)) {
            self.used.set(self.used.get().saturating_add(size));
        }
        if self.used.get() > METER_LIMIT {
            Err(())
        } else {
            Ok(())
        }
    }
}

/// Reads on demand, up to [`METER_LIMIT`].
#[derive(Clone, Copy)]
struct Metered<'a> {
    data: ReadCacheRange<'a, &'a File>,
    meter: &'a Meter,
}

impl<'a> ReadRef<'a> for Metered<'a> {
    fn len(self) -> Result<u64, ()> {
        self.data.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        let end = offset.saturating_add(size);
        if size > 0 && end > self.data.len()? {
            self.meter.wanted_end.set(end);
            return Err(());
        }
        self.meter.charge(offset, size)?;
        self.data.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let start = range.start;
        let bytes = self.data.read_bytes_at_until(range, delimiter)?;
        self.meter.charge(start, bytes.len() as u64)?;
        Ok(bytes)
    }
}
