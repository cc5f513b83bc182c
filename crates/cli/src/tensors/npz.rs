//! NumPy's `.npz` archives, compressed or not. Only the chosen array is read.

use std::io;

use anyhow::{Context, Result, bail};
use opdock::tensor::Tensor;
use zip::ZipArchive;

use super::file::Wanted;
use super::npy;
use crate::location::Source;
use crate::problem::with_help;

pub fn read(source: &mut dyn Source, wanted: Wanted<'_>) -> Result<Tensor> {
    let mut archive = ZipArchive::new(source)
        .context("it is a truncated or damaged .npz or other zip archive")?;
    let files: Vec<String> =
        (archive.file_names().map(|name| Ok(name?.into()))).collect::<Result<_>>()?;
    // macOS adds a file of metadata for each one that it packs.
    let own = files.iter().filter(|file| !file.starts_with("__MACOSX/"));
    let names: Vec<_> = own.filter_map(|file| file.strip_suffix(".npy")).collect();
    if names.is_empty() && files.iter().any(|file| file.ends_with("data.pkl")) {
        bail!(with_help(
            "it is a PyTorch checkpoint, which only Python can unpickle",
            "save the tensor with numpy.save or safetensors.torch.save_file"
        ));
    }
    let name = wanted.among(names, "npz")?;
    let mut read = || -> Result<Tensor> {
        let mut entry = archive.by_name(&format!("{name}.npy"))?;
        let size = entry.size();
        let tensor = npy::read(&mut entry, size)?;
        // The checksum is compared at the entry's end.
        io::copy(&mut io::Read::take(entry, 1), &mut io::sink())?;
        Ok(tensor)
    };
    read().with_context(|| format!("its array `{name}`"))
}
