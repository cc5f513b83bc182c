//! Tells builds of a library apart.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::path::Path;
use std::time::UNIX_EPOCH;

/// A text that differs between builds of a library, and is quick to get however large that is. It is
/// the same for a copy that keeps its name and its time of change, as one in a container image does.
///
/// It covers the name, the size, that time in seconds, and the first 256 KiB, where linkers put the
/// headers and any build ID. Its form may change between releases.
pub fn build_stamp(path: impl AsRef<Path>) -> io::Result<String> {
    let path = path.as_ref().canonicalize()?;
    let (about, mut start) = (path.metadata()?, Vec::new());
    if about.is_file() {
        File::open(&path)?.take(256 << 10).read_to_end(&mut start)?;
    }
    let changed = about.modified()?.duration_since(UNIX_EPOCH);
    let (changed, mut hasher) = (changed.unwrap_or_default().as_secs(), DefaultHasher::new());
    hasher.write(&start);
    let (name, size) = (path.file_name().unwrap_or_default().display(), about.len());
    Ok(format!("{name} {size} {changed} {:016x}", hasher.finish()))
}
