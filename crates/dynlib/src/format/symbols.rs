//! The dynamic symbols of an ELF file, and their versions.

use object::read::elf::{FileHeader, Sym};
use object::{Endianness, Pod, U16, U32, elf};

use super::defect::malformed;
use super::dynamic::{Tags, until_nul};
use super::elf::{Header32, Header64, records};
use super::{Defect, Elf};

/// The most bytes of version records that are read. Real tables have a few thousand.
const VERSIONS_LIMIT: u64 = 64 << 10;
/// The most versions that a file may have.
const VERSION_COUNT_LIMIT: usize = 4096;
/// The most bytes of symbol names, all together. Names may overlap in the file.
pub(crate) const NAMES_LIMIT: u64 = 128 << 20;

#[derive(Debug)]
pub(crate) struct Symbol {
    pub name: String,
    pub defined: bool,
    pub weak: bool,
    /// Matches [`Version::index`].
    pub version: u16,
}

#[derive(Debug)]
pub(crate) struct Version {
    pub name: String,
    pub index: u16,
    /// The dependency that must define it, or `None` if this file does.
    pub from: Option<String>,
    pub weak: bool,
}

fn record<T: Pod>(bytes: &[u8], at: usize) -> Result<&T, Defect> {
    bytes
        .get(at..)
        .and_then(|rest| records(rest).first())
        .ok_or_else(|| malformed("a version or hash table ends early"))
}

impl Elf {
    /// The symbol versions that the file defines and needs.
    pub fn versions(&self) -> Result<Vec<Version>, Defect> {
        let (tags, e) = (self.tags()?, self.endian);
        let name = |offset: u32| -> Result<String, Defect> {
            let bytes = self.read_mapped(
                tags.get(elf::DT_STRTAB)
                    .unwrap_or(0)
                    .saturating_add(offset.into()),
                256,
            )?;
            Ok(String::from_utf8_lossy(until_nul(&bytes).unwrap_or(&bytes)).into_owned())
        };
        let mut versions = Vec::new();
        let mut push = |version| {
            versions.push(version);
            if versions.len() > VERSION_COUNT_LIMIT {
                Err(malformed("it has too many symbol versions"))
            } else {
                Ok(())
            }
        };
        // Each record gives the distance to the next, or zero.
        let after = |at: usize, distance: u32| {
            (distance != 0).then(|| at.saturating_add(distance as usize))
        };
        if let Some(address) = tags.get(elf::DT_VERDEF) {
            let table = self.read_mapped(address, VERSIONS_LIMIT)?;
            let mut next = Some(0);
            while let Some(at) = next {
                let entry: &elf::Verdef<Endianness> = record(&table, at)?;
                let first: &elf::Verdaux<Endianness> =
                    record(&table, at.saturating_add(entry.vd_aux.get(e) as usize))?;
                push(Version {
                    name: name(first.vda_name.get(e))?,
                    index: entry.vd_ndx.get(e).0,
                    from: None,
                    weak: false,
                })?;
                next = after(at, entry.vd_next.get(e));
            }
        }
        if let Some(address) = tags.get(elf::DT_VERNEED) {
            let table = self.read_mapped(address, VERSIONS_LIMIT)?;
            let mut next_file = Some(0);
            while let Some(file_at) = next_file {
                let file: &elf::Verneed<Endianness> = record(&table, file_at)?;
                let from = name(file.vn_file.get(e))?;
                let mut next = Some(file_at.saturating_add(file.vn_aux.get(e) as usize));
                while let Some(at) = next {
                    let entry: &elf::Vernaux<Endianness> = record(&table, at)?;
                    push(Version {
                        name: name(entry.vna_name.get(e))?,
                        index: entry.vna_other.get(e).0 & 0x7fff,
                        from: Some(from.clone()),
                        weak: entry.vna_flags.get(e).0 & elf::VER_FLG_WEAK.0 != 0,
                    })?;
                    next = after(at, entry.vna_next.get(e));
                }
                next_file = after(file_at, file.vn_next.get(e));
            }
        }
        Ok(versions)
    }

    /// The symbols that the file exports and imports.
    pub fn symbols(&self) -> Result<Vec<Symbol>, Defect> {
        match self.platform.bits {
            32 => self.symbols_as::<Header32>(),
            _ => self.symbols_as::<Header64>(),
        }
    }

    fn symbols_as<H: FileHeader<Endian = Endianness>>(&self) -> Result<Vec<Symbol>, Defect> {
        let (tags, e) = (self.tags()?, self.endian);
        let tag = |tag| {
            tags.get(tag)
                .ok_or_else(|| malformed("its dynamic section names no symbol table"))
        };
        let entry_size = size_of::<H::Sym>() as u64;
        let count = self.symbol_count(&tags, entry_size)?;
        let table = self.read_mapped(tag(elf::DT_SYMTAB)?, count.saturating_mul(entry_size))?;
        let strings = self.read_mapped(tag(elf::DT_STRTAB)?, tag(elf::DT_STRSZ)?)?;
        let versions = tags
            .get(elf::DT_VERSYM)
            .map(|address| self.read_mapped(address, count.saturating_mul(2)))
            .transpose()?;
        let versions: &[U16<Endianness>] = records(versions.as_deref().unwrap_or_default());
        let mut total = 0;
        let mut symbols = Vec::new();
        for (index, symbol) in records::<H::Sym>(&table).iter().enumerate() {
            if symbol.st_bind() == elf::STB_LOCAL {
                continue;
            }
            let name = strings
                .get(symbol.st_name(e) as usize..)
                .and_then(until_nul);
            let name = String::from_utf8_lossy(
                name.ok_or_else(|| malformed("a symbol's name lies outside the string table"))?,
            );
            total += (name.len() + size_of::<Symbol>()) as u64;
            Defect::limit("symbol names", total, NAMES_LIMIT)?;
            symbols.push(Symbol {
                name: name.into_owned(),
                defined: !symbol.is_undefined(e),
                weak: symbol.st_bind() == elf::STB_WEAK,
                version: versions
                    .get(index)
                    .map_or(1, |version| version.get(e) & 0x7fff),
            });
        }
        Ok(symbols)
    }

    /// The number of dynamic symbols, which the dynamic section does not give. It is taken from the
    /// section headers or, if those are stripped, from a hash table.
    fn symbol_count(&self, tags: &Tags, entry_size: u64) -> Result<u64, Defect> {
        let (sections, _) = self.sections().unwrap_or_default();
        if let Some(section) = sections
            .iter()
            .find(|section| section.kind == elf::SHT_DYNSYM)
        {
            return Ok(section.size / entry_size);
        }
        let e = self.endian;
        if let Some(address) = tags.get(elf::DT_HASH) {
            return Ok(
                record::<elf::HashHeader<Endianness>>(&self.read_mapped(address, 8)?, 0)?
                    .chain_count
                    .get(e)
                    .into(),
            );
        }
        let Some(address) = tags.get(elf::DT_GNU_HASH) else {
            return Ok(0);
        };
        let header = *record::<elf::GnuHashHeader<Endianness>>(&self.read_mapped(address, 16)?, 0)?;
        let words = |address, count: u64| -> Result<Vec<u32>, Defect> {
            Ok(
                records::<U32<Endianness>>(&self.read_mapped(address, count * 4)?)
                    .iter()
                    .map(|word| word.get(e))
                    .collect(),
            )
        };
        let (base, bucket_count) = (
            u64::from(header.symbol_base.get(e)),
            u64::from(header.bucket_count.get(e)),
        );
        let buckets = address.saturating_add(
            16 + u64::from(header.bloom_count.get(e)) * u64::from(self.platform.bits / 8),
        );
        let last_chain = words(buckets, bucket_count)?
            .into_iter()
            .max()
            .map_or(0, u64::from);
        if last_chain < base {
            return Ok(base);
        }
        // The lowest bit marks the end of a chain.
        let chain = words(
            buckets.saturating_add((bucket_count + last_chain - base) * 4),
            1 << 16,
        )?;
        Ok(last_chain + chain.iter().take_while(|&&hash| hash & 1 == 0).count() as u64 + 1)
    }
}
