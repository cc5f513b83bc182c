//! glibc's `/etc/ld.so.cache`, which maps names to paths.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Before glibc 2.32, a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// The cache's bytes from its header on. It is empty if the file is absent or unknown.
#[derive(Debug)]
pub(crate) struct Cache(Vec<u8>);

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

impl Cache {
    pub fn read() -> Self {
        Self::parse(std::fs::read("/etc/ld.so.cache").unwrap_or_default())
    }

    fn parse(mut bytes: Vec<u8>) -> Self {
        if bytes.starts_with(OLD_MAGIC) {
            let end = word(&bytes, 12)
                .unwrap_or(0)
                .saturating_mul(12)
                .saturating_add(16)
                .min(bytes.len());
            bytes.drain(..end.next_multiple_of(align_of::<u64>()).min(bytes.len()));
        }
        Self(if bytes.starts_with(MAGIC) {
            bytes
        } else {
            Vec::new()
        })
    }

    fn text(&self, entry: &[u8], field: usize) -> Option<&OsStr> {
        Some(OsStr::from_bytes(
            CStr::from_bytes_until_nul(self.0.get(word(entry, field)?..)?)
                .ok()?
                .to_bytes(),
        ))
    }

    fn records(&self) -> impl Iterator<Item = &[u8]> {
        let count = word(&self.0, MAGIC.len()).unwrap_or(0);
        self.0
            .get(HEADER_SIZE..)
            .unwrap_or_default()
            .chunks_exact(ENTRY_SIZE)
            .take(count)
    }

    /// Every name and its path, for all architectures.
    pub fn entries(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
        self.records()
            .filter_map(|entry| Some((self.text(entry, 4)?, Path::new(self.text(entry, 8)?))))
    }

    /// The paths for a name, best first, without builds that this processor cannot run.
    pub fn lookup(&self, name: &OsStr) -> Vec<PathBuf> {
        let subfolders = &super::loader_paths().subfolders;
        let mut found = Vec::new();
        for entry in self
            .records()
            .filter(|entry| self.text(entry, 4) == Some(name))
        {
            let Some(path) = self.text(entry, 8).map(Path::new) else {
                continue;
            };
            let is_variant = entry[16..] != [0; 8];
            let preference = match path.parent() {
                Some(dir) if is_variant => subfolders
                    .iter()
                    .position(|subfolder| dir.ends_with(subfolder)),
                _ => Some(subfolders.len()),
            };
            found.extend(preference.map(|preference| (preference, path.to_owned())));
        }
        found.sort_by_key(|entry| entry.0);
        found.into_iter().map(|entry| entry.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_of_one() -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(1u32.to_ne_bytes());
        bytes.resize(HEADER_SIZE, 0);
        for field in [0x303u32, 77, 72, 0, 0, 0] {
            bytes.extend(field.to_ne_bytes());
        }
        bytes.extend(b"/opt/libx.so.1\0");
        bytes
    }

    #[test]
    fn a_table_after_one_in_the_old_format_is_read() {
        let mut bytes = b"ld.so-1.7.0\0".to_vec();
        bytes.extend(2u32.to_ne_bytes());
        bytes.resize(16 + 2 * 12, 0);
        bytes.extend(cache_of_one());
        assert_eq!(
            Cache::parse(bytes).lookup("libx.so.1".as_ref()),
            [Path::new("/opt/libx.so.1")]
        );
    }

    #[test]
    fn a_cut_cache_has_no_entries() {
        let bytes = cache_of_one();
        for end in 0..bytes.len() {
            assert_eq!(Cache::parse(bytes[..end].to_vec()).entries().count(), 0);
        }
    }
}
