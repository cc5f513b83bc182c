//! Reading a tensor from a file, whose contents and not its name tell the format.

use std::ffi::{OsStr, OsString};
use std::io::{Read, SeekFrom};

use anyhow::{Result, bail};
use clap_lex::OsStrExt;
use opdock::fs::{FileSystems, Location};
use opdock::tensor::{DType, Tensor};

use super::{npy, safetensors};
use crate::location::{self, Source};
use crate::problem::with_help;

/// Reads `FILE` or `FILE.safetensors:TENSOR` for the input called `input`.
pub fn read(files: &FileSystems, argument: &OsStr, input: &str) -> Result<Tensor> {
    // In a URL, the tensor's name comes before the query string.
    let is_url = matches!(Location::new(argument).scheme(), "http" | "https");
    let (path, query) = match argument.split_once("?") {
        Some((path, query)) if is_url => (path, ["?".as_ref(), query]),
        _ => (argument, ["".as_ref(); 2]),
    };
    let (mut file, mut chosen) = (Location::new(argument), None);
    if let Some((stem, name)) = path.split_once(".safetensors:") {
        let parts = [stem, ".safetensors".as_ref()].into_iter().chain(query);
        file = Location::new(parts.collect::<OsString>());
        chosen = Some(name.to_string_lossy());
    }
    location::open(files, &file)
        .and_then(|mut source| read_from(&mut *source, chosen.as_deref(), input))
        .map_err(|error| location::cannot_read(&file, error))
}

pub fn read_from(source: &mut dyn Source, chosen: Option<&str>, input: &str) -> Result<Tensor> {
    let size = source.seek(SeekFrom::End(0))?;
    source.rewind()?;
    let mut start = Vec::new();
    source.take(16).read_to_end(&mut start)?;
    source.rewind()?;

    let tensor = match start[..] {
        [] => bail!("it is empty"),
        _ if start.iter().zip(npy::MAGIC).all(|(a, b)| a == b) => {
            if let Some(name) = chosen {
                bail!("it is a .npy file, so it has no tensor called `{name}`");
            }
            npy::read(source, size)?
        }
        [_, _, _, _, 0, 0, 0, 0, first, ..] if first == b'{' || first.is_ascii_whitespace() => {
            safetensors::read(source, size, chosen, input)?
        }
        [b'P', b'K', 3 | 5, 4 | 6, ..] => bail!(with_help(
            "it is a zip archive, such as a .npz or a PyTorch checkpoint",
            "unzip a .npz to get its .npy files, or save the one array with numpy.save"
        )),
        [0x80, 2..=5, ..] => bail!(with_help(
            "it is a Python pickle",
            "save the array with numpy.save"
        )),
        _ if start.starts_with(b"version https://") => {
            bail!(with_help(
                "it is a Git LFS pointer",
                "fetch the real file with `git lfs pull`"
            ))
        }
        _ => bail!(
            "it is neither a .npy nor a .safetensors file; it starts with \"{}\"",
            start.escape_ascii()
        ),
    };
    if tensor.dtype() == DType::Bool {
        tensor.as_slice::<bool>()?;
    }
    Ok(tensor)
}
