//! Writing outputs into a folder: each file whole, and none outside it.

use std::collections::HashSet;
use std::fs;
use std::io::Write;

use anyhow::{Context, Result};
use opdock::fs::{FileSystems, Location, Writer};
use opdock::tensor::Tensor;

use super::{npy, safetensors};
use crate::interrupt;
use crate::terminal::escape;

/// The longest file stem. It leaves room for a number and an extension within the usual 255 bytes.
const MAX_STEM_BYTES: usize = 230;

/// Writes one file for each output, and returns where they are.
pub fn write_to(
    files: &FileSystems,
    dir: &Location,
    outputs: &[(String, Tensor)],
) -> Result<Vec<Location>> {
    interrupt::watch();
    if let Some(dir) = dir.as_path() {
        fs::create_dir_all(dir)
            .with_context(|| format!("cannot create the folder {}", dir.display()))?;
    }
    // Local files are all stored before any is committed, so that a full disk leaves no mix of two runs.
    let mut staged = Vec::new();
    for ((name, tensor), file_name) in outputs.iter().zip(file_names(outputs)) {
        let mut writer = files.create_without_following(dir.join(file_name))?;
        encode(&mut writer, name, tensor)?;
        writer.sync()?;
        staged.push(writer);
    }
    let locations = staged.iter().map(|it| it.location().clone()).collect();
    // Elsewhere a commit may be a whole upload, for which a signal cannot wait.
    let _whole = dir.as_path().map(|_| interrupt::defer());
    staged.into_iter().try_for_each(Writer::commit)?;
    Ok(locations)
}

fn encode(writer: &mut dyn Write, name: &str, tensor: &Tensor) -> Result<()> {
    if npy::can_hold(tensor.dtype()) {
        npy::write(writer, tensor)
    } else {
        safetensors::write(writer, name, tensor)
    }
}

fn file_names(outputs: &[(String, Tensor)]) -> Vec<String> {
    let names: Vec<_> = outputs.iter().map(|(name, _)| name.as_str()).collect();
    let mut files = stems(&names);
    for (file, (_, tensor)) in files.iter_mut().zip(outputs) {
        let is_npy = npy::can_hold(tensor.dtype());
        file.push_str(if is_npy { ".npy" } else { ".safetensors" });
    }
    files
}

/// A different file stem for each name. A name that is fit to be one keeps it.
fn stems(names: &[&str]) -> Vec<String> {
    let mut stems: Vec<_> = names.iter().map(|name| fit_stem(name)).collect();
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_key(|&index| stems[index] != names[index]);
    let ignores_case = cfg!(any(windows, target_os = "macos"));
    let key = |stem: &str| {
        if ignores_case {
            stem.to_lowercase()
        } else {
            stem.to_owned()
        }
    };
    let mut taken = HashSet::new();
    order.retain(|&index| !taken.insert(key(&stems[index])));
    for index in order {
        let mut numbered = (2..).map(|number: usize| format!("{}-{number}", stems[index]));
        stems[index] = numbered
            .find(|stem| taken.insert(key(stem)))
            .expect("the numbers outnumber the names");
    }
    stems
}

fn fit_stem(name: &str) -> String {
    let is_unfit = |c: char| {
        c == '/'
            || escape(c.encode_utf8(&mut [0; 4])).starts_with('\\')
            || cfg!(windows) && "<>:\"|?*".contains(c)
    };
    let mut stem = name.replace(is_unfit, "_");
    // A leading dot would hide the file.
    if stem.is_empty() || stem.starts_with('.') || cfg!(windows) && is_dos_device(&stem) {
        stem.insert(0, '_');
    }
    stem.truncate(stem.floor_char_boundary(MAX_STEM_BYTES));
    stem
}

/// Whether Windows takes a file with this stem for a device, in whatever folder.
fn is_dos_device(stem: &str) -> bool {
    let base = stem
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end()
        .to_ascii_uppercase();
    let port = base.strip_suffix(|c: char| c.is_numeric());
    matches!(&base[..], "CON" | "PRN" | "AUX" | "NUL") || matches!(port, Some("COM" | "LPT"))
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use super::*;

    fn write(dir: &Path, outputs: &[(String, Tensor)]) -> Result<Vec<PathBuf>> {
        let written = write_to(&FileSystems::new(), &Location::path(dir), outputs)?;
        Ok(written
            .iter()
            .map(|it| it.as_path().unwrap().into())
            .collect())
    }

    #[test]
    fn a_name_that_is_fit_keeps_its_file_whatever_comes_before_it() {
        assert_eq!(
            stems(&["a/b", "a_b", "a\\b", "a_b-2", "", "..", "é.x", "é.x"]),
            ["a_b-3", "a_b", "a_b-4", "a_b-2", "_", "_..", "é.x", "é.x-2"]
        );
    }

    #[test]
    fn hostile_names_become_plain_files_inside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("a/out");
        let (long, absolute) = ("é".repeat(500), root.path().join("x").display().to_string());
        let names = [
            "../up",
            &absolute,
            ".",
            "nul\0",
            "\u{1b}[2J",
            &long,
            &format!("{long}2"),
        ];
        let tensor = || Tensor::new(vec![1u8], &[]).unwrap();
        let paths = write(&dir, &names.map(|name| (name.to_owned(), tensor()))).unwrap();
        assert!(
            paths
                .iter()
                .all(|path| path.parent() == Some(&dir) && path.is_file())
        );
        assert_eq!(fs::read_dir(&dir).unwrap().count(), names.len());
    }

    #[test]
    fn one_output_that_cannot_be_written_leaves_the_others_as_they_were() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a.npy"), "old").unwrap();
        fs::create_dir(dir.path().join("b.npy")).unwrap();
        let outputs =
            ["a", "b"].map(|name| (name.to_owned(), Tensor::new(vec![1u8], &[]).unwrap()));
        assert!(write(dir.path(), &outputs).is_err());
        assert_eq!(fs::read(dir.path().join("a.npy")).unwrap(), b"old");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }
}
