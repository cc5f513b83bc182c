//! The GPU code that nvcc and hipcc put in a library. Only its headers are read, as it may be huge.

use std::collections::BTreeSet;

use super::{Binary, Defect, Source};

/// The most headers that are read of one section.
const STEPS: usize = 1 << 20;

const FATBIN_MAGIC: u64 = 0xBA55_ED50;
const PTX: u64 = 1;
const MACHINE_CODE: u64 = 2;
/// Flags of code for one GPU alone, as in `sm_90a`, and for one family, as in `sm_100f`.
const SPECIFIC: u64 = 1 << 20;
const FAMILY: u64 = 1 << 21;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// It leaves out a section with a header that it does not know, such as a compressed HIP bundle's.
/// A part of the list would rule out GPUs that the rest has code for.
pub(crate) fn gpu_architectures(binary: &Binary) -> Result<BTreeSet<String>, Defect> {
    let mut all = BTreeSet::new();
    // A PE section's name has at most eight bytes.
    for name in [".nv_fatbin", ".nv_fatb", ".hip_fatbin", ".hip_fat"] {
        let Some((at, size)) = binary.section_range(name)? else {
            continue;
        };
        let source = binary.source();
        source.require(at, size)?;
        let mut section = Section {
            source,
            at,
            end: at + size,
            steps: 0,
        };
        let mut found = BTreeSet::new();
        while section.skip_padding().is_some()
            && section
                .fatbin(&mut found)
                .or_else(|| section.bundle(&mut found))
                .is_some()
        {}
        if section.at == section.end {
            all.append(&mut found);
        }
    }
    Ok(all)
}

struct Section<'a> {
    source: &'a Source,
    at: u64,
    end: u64,
    steps: usize,
}

fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Section<'_> {
    fn read(&mut self, at: u64, length: u64) -> Option<Vec<u8>> {
        self.steps += 1;
        (self.steps < STEPS && at.checked_add(length)? <= self.end).then_some(())?;
        Some(self.source.read(at, length).ok()?.into_owned())
    }

    fn skip_padding(&mut self) -> Option<()> {
        loop {
            let bytes = self.read(self.at, self.end.checked_sub(self.at)?.clamp(1, 4096))?;
            let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
            self.at += zeros as u64;
            if zeros < bytes.len() {
                return Some(());
            }
        }
    }

    /// Reads one of NVIDIA's containers, which has a header and then entries with headers of their own.
    fn fatbin(&mut self, found: &mut BTreeSet<String>) -> Option<()> {
        let header = self.read(self.at, 16)?;
        (number(&header[..4]) == FATBIN_MAGIC).then_some(())?;
        let mut at = self.at + number(&header[6..8]).max(16);
        let end = at.checked_add(number(&header[8..]))?;
        while at < end {
            let entry = self.read(at, 48)?;
            let suffix = match number(&entry[40..]) {
                flags if flags & SPECIFIC != 0 => "a",
                flags if flags & FAMILY != 0 => "f",
                _ => "",
            };
            let capability = number(&entry[28..32]);
            found.extend(match number(&entry[..2]) {
                PTX => Some(format!("compute_{capability}{suffix}")),
                MACHINE_CODE => Some(format!("sm_{capability}{suffix}")),
                _ => None,
            });
            at = (at + number(&entry[4..8]).max(48)).checked_add(number(&entry[8..16]))?;
        }
        self.at = end;
        Some(())
    }

    /// Reads one of Clang's bundles, whose entries have names like `hipv4-amdgcn-amd-amdhsa--gfx90a`.
    fn bundle(&mut self, found: &mut BTreeSet<String>) -> Option<()> {
        let header = self.read(self.at, 32)?;
        let count = number(header.strip_prefix(BUNDLE_MAGIC)?);
        let (mut at, mut end) = (self.at + 32, self.at);
        for _ in 0..count {
            let entry = self.read(at, 24)?;
            let [offset, size, length] = [0, 8, 16].map(|field| number(&entry[field..][..8]));
            let name = self.read(at + 24, Some(length).filter(|&length| length <= 256)?)?;
            let name = String::from_utf8_lossy(&name);
            let target = name
                .split_once("-amdhsa-")
                .map(|(_, target)| target.trim_start_matches('-'));
            found.extend(
                target
                    .filter(|target| !target.is_empty())
                    .map(str::to_owned),
            );
            end = end.max(self.at.checked_add(offset)?.checked_add(size)?);
            at += 24 + length;
        }
        self.at = end.max(at);
        Some(())
    }
}
