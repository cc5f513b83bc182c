//! The imports and exports of a PE file.
//!
//! They are read a page at a time, because they can lie in a section of hundreds of megabytes.

use std::collections::HashMap;

use super::defect::malformed;
use super::dynamic::until_nul;
use super::foreign::integer;
use super::linkage::{Budget, Export, Import};
use super::{Defect, Dynamic, Source};

const EXPORTS: usize = 0;
const IMPORTS: usize = 1;
const RELOCATIONS: usize = 5;
const DELAYED_IMPORTS: usize = 13;
const CLR_HEADER: usize = 14;
const PAGE: u64 = 4096;
/// The most bytes of section headers, which is 1,024 of them. Real files have a few dozen.
const SECTIONS_LIMIT: u64 = 40 << 10;

pub(super) struct Pe<'a> {
    source: &'a Source,
    /// The size of an entry in a list of imports.
    word: u64,
    /// The address and size of each table.
    directories: Vec<(u64, u64)>,
    /// The address, size in the file and offset in the file of each section.
    sections: Vec<(u64, u64, u64)>,
    window: (u64, Vec<u8>),
    budget: Budget,
}

/// One DLL that the file imports from.
struct Descriptor {
    library: String,
    names: u64,
    is_delayed: bool,
}

fn field(bytes: &[u8], at: usize, size: usize) -> u64 {
    integer(bytes.get(at..at + size).unwrap_or_default(), false)
}

impl<'a> Pe<'a> {
    pub fn read(source: &'a Source) -> Result<Self, Defect> {
        let start = field(&source.head, 0x3c, 4);
        let header = source.read(start, 24)?;
        let optional = source.read(start + 24, field(&header, 20, 2))?;
        let (word, first) = match field(&optional, 0, 2) {
            0x20b => (8, 112),
            _ => (4, 96),
        };
        let directories = optional.get(first..).unwrap_or_default().chunks_exact(8);
        let (at, size) = (
            start + 24 + optional.len() as u64,
            40 * field(&header, 6, 2),
        );
        let table = source.read_limited(at, size, SECTIONS_LIMIT, "its section headers")?;
        let section = |entry| {
            (
                field(entry, 12, 4),
                field(entry, 16, 4),
                field(entry, 20, 4),
            )
        };
        let headers = (0, field(&optional, 60, 4), 0);
        Ok(Self {
            source,
            word,
            directories: (directories.take(field(&optional, first - 4, 4) as usize))
                .map(|entry| (field(entry, 0, 4), field(entry, 4, 4)))
                .collect(),
            sections: table
                .chunks_exact(40)
                .map(section)
                .chain([headers])
                .collect(),
            window: (0, Vec::new()),
            budget: Budget::default(),
        })
    }

    fn directory(&self, index: usize) -> Option<(u64, u64)> {
        (self.directories.get(index).copied()).filter(|&(address, _)| address != 0)
    }

    /// Whether it is a .NET assembly, whose header may name a processor that it does not need.
    pub fn is_managed(&self) -> bool {
        self.directory(CLR_HEADER).is_some()
    }

    /// At least `length` bytes at an address, unless its section ends first.
    fn bytes(&mut self, address: u64, length: u64) -> Result<&[u8], Defect> {
        let at = address.wrapping_sub(self.window.0);
        if at.saturating_add(length) > self.window.1.len() as u64 {
            let place = self.sections.iter().find_map(|&(start, size, offset)| {
                let within = address.checked_sub(start).filter(|&within| within < size)?;
                Some((offset + within, size - within))
            });
            let (offset, available) =
                place.ok_or_else(|| malformed("a table lies outside its sections"))?;
            let bytes = self.source.read(offset, available.min(length.max(PAGE)))?;
            self.window = (address, bytes.into_owned());
        }
        Ok(&self.window.1[(address - self.window.0) as usize..])
    }

    fn numbers(&mut self, address: u64, count: u64, size: usize) -> Result<Vec<u64>, Defect> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let entries = self.bytes(address, count * size as u64)?.chunks_exact(size);
        let number = |entry| integer(entry, false);
        Ok(entries.take(count as usize).map(number).collect())
    }

    fn text(&mut self, address: u64) -> Result<String, Defect> {
        for length in [1, PAGE, 16 * PAGE] {
            if let Some(text) = until_nul(self.bytes(address, length)?) {
                let text = String::from_utf8_lossy(text).into_owned();
                return self.budget.keep(text);
            }
        }
        Err(malformed("a name has no end"))
    }

    fn descriptors(&mut self) -> Result<Vec<Descriptor>, Defect> {
        let mut found = Vec::new();
        for (index, size) in [(IMPORTS, 20), (DELAYED_IMPORTS, 32)] {
            let Some((start, _)) = self.directory(index) else {
                continue;
            };
            let is_delayed = index == DELAYED_IMPORTS;
            for address in (start..).step_by(size) {
                let entry = self.bytes(address, size as u64)?;
                let (first, last) = (field(entry, 0, 4), field(entry, 16, 4));
                let (name, names) = match is_delayed {
                    // Without this flag the addresses are absolute, as they were before the year 2000.
                    true if first & 1 == 0 => break,
                    true => (field(entry, 4, 4), last),
                    false => (field(entry, 12, 4), if first == 0 { last } else { first }),
                };
                if name == 0 || last == 0 {
                    break;
                }
                found.push(Descriptor {
                    library: self.text(name)?,
                    names,
                    is_delayed,
                });
            }
        }
        Ok(found)
    }

    pub fn dynamic(&mut self) -> Result<Dynamic, Defect> {
        // A table that is this large has an entry, and not only the zeros that end it.
        for index in [EXPORTS, IMPORTS, RELOCATIONS] {
            let table = self.directory(index).filter(|&(_, size)| size >= 40);
            let start = table.and_then(|(address, _)| self.bytes(address, 40).ok()?.get(..40));
            if start.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0)) {
                return Err(malformed(
                    "one of its tables is all zeros, as after an unfinished download",
                ));
            }
        }
        let mut dynamic = Dynamic::default();
        for descriptor in self.descriptors()? {
            match descriptor.is_delayed {
                true => dynamic.delayed.push(descriptor.library.into()),
                false => dynamic.needed.push(descriptor.library.into()),
            }
        }
        Ok(dynamic)
    }

    pub fn imports(&mut self) -> Result<Vec<Import>, Defect> {
        let (word, mut imports) = (self.word, Vec::new());
        for descriptor in self.descriptors()? {
            let mut entries = Vec::new();
            for address in (descriptor.names..).step_by(word as usize) {
                match field(self.bytes(address, word)?, 0, word as usize) {
                    0 => break,
                    entry => entries.push((entry, self.budget.keep(descriptor.library.clone())?)),
                }
            }
            for (entry, library) in entries {
                // The top bit marks an ordinal. A name comes after a hint of two bytes.
                let name = match entry >> (8 * word - 1) {
                    1 => format!("#{}", entry as u16),
                    _ => self.text(entry + 2)?,
                };
                imports.push(Import {
                    library,
                    name,
                    is_required: !descriptor.is_delayed,
                });
            }
        }
        Ok(imports)
    }

    pub fn exports(&mut self) -> Result<HashMap<String, Export>, Defect> {
        let mut exports = HashMap::new();
        let Some((start, size)) = self.directory(EXPORTS) else {
            return Ok(exports);
        };
        let header = self.bytes(start, 40)?;
        let [base, count, named, addresses, names, indices] =
            [16, 20, 24, 28, 32, 36].map(|at| field(header, at, 4));
        let ordinal = |index: u64| format!("#{}", base + index);
        // An ordinal has 16 bits.
        for (index, address) in (0..).zip(self.numbers(addresses, count.min(1 << 16), 4)?) {
            // An address within the table itself is the text `DLL.name`.
            let text = (start..start + size)
                .contains(&address)
                .then(|| self.text(address));
            let forward = text.transpose()?.and_then(|text| {
                let (library, name) = text.rsplit_once('.')?;
                Some((library.to_owned(), name.to_owned()))
            });
            let export = Export {
                forward,
                is_alias: false,
            };
            exports.extend((address != 0).then(|| (ordinal(index), export)));
        }
        let names = self.numbers(names, named, 4)?;
        for (name, index) in names.into_iter().zip(self.numbers(indices, named, 2)?) {
            let Some(by_ordinal) = exports.get_mut(&ordinal(index)) else {
                continue;
            };
            by_ordinal.is_alias = true;
            let forward = match by_ordinal.forward.clone() {
                Some((library, name)) => {
                    Some((self.budget.keep(library)?, self.budget.keep(name)?))
                }
                None => None,
            };
            let is_alias = false;
            exports.insert(self.text(name)?, Export { forward, is_alias });
        }
        Ok(exports)
    }
}
