//! Reading a tensor from a file, whose contents and not its name tell the format.

use std::ffi::{OsStr, OsString};
use std::io::{Read, SeekFrom};

use anyhow::{Result, bail};
use clap_lex::OsStrExt;
use opdock::fs::{FileSystems, Location};
use opdock::tensor::DType;

use super::inputs::Given;
use super::literal::Literal;
use super::{npy, npz, recheck, safetensors};
use crate::location::{self, Source};
use crate::problem::with_help;
use crate::wording::{did_you_mean, quoted_list};

/// The largest text file that is read as a printed array.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Which of a file's tensors to read.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// The name after the file's.
    pub chosen: Option<&'a str>,
    pub input: &'a str,
}

impl Wanted<'_> {
    /// The chosen name; without a choice, the file's only one or the input's own.
    pub fn among<'n>(self, mut names: Vec<&'n str>, extension: &str) -> Result<&'n str> {
        names.sort_unstable();
        let name = match (self.chosen, &names[..]) {
            (_, []) => bail!("it holds no tensors"),
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => self.input,
        };
        let Some(found) = names.iter().find(|known| **known == name) else {
            let hint = did_you_mean(name, names.iter().copied());
            let names = quoted_list(names);
            bail!(with_help(
                format!("it has no tensor called `{name}`{hint}\n  it has {names}"),
                format!("choose one with FILE.{extension}:NAME")
            ));
        };
        Ok(found)
    }
}

/// Reads `FILE`, `FILE.npz:TENSOR` or `FILE.safetensors:TENSOR` for the input called `input`.
pub fn read(files: &FileSystems, argument: &OsStr, input: &str) -> Result<Given> {
    // In a URL, the tensor's name comes before the query string.
    let is_url = matches!(Location::new(argument).scheme(), "http" | "https");
    let (path, query) = match argument.split_once("?") {
        Some((path, query)) if is_url => (path, ["?".as_ref(), query]),
        _ => (argument, ["".as_ref(); 2]),
    };
    let (mut file, mut chosen) = (Location::new(argument), None);
    let split = |mark: &'static str| Some((path.split_once(mark)?, mark.trim_end_matches(':')));
    if let Some(((stem, name), extension)) = split(".safetensors:").or(split(".npz:")) {
        let parts = [stem, extension.as_ref()].into_iter().chain(query);
        file = Location::new(parts.collect::<OsString>());
        chosen = Some(name.to_string_lossy());
    }
    location::open(files, &file)
        .and_then(|mut source| {
            recheck::read(&mut *source, &file, |source| {
                read_from(source, chosen.as_deref(), input)
            })
        })
        .map_err(|error| location::cannot_read(&file, error))
}

pub fn read_from(source: &mut dyn Source, chosen: Option<&str>, input: &str) -> Result<Given> {
    let wanted = Wanted { chosen, input };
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
            safetensors::read(source, size, wanted)?
        }
        [b'P', b'K', 3 | 5, 4 | 6, ..] => npz::read(source, wanted)?,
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
        _ => return read_text(source, &start).map(Given::Literal),
    };
    if tensor.dtype() == DType::Bool {
        tensor.as_slice::<bool>()?;
    }
    Ok(Given::File(tensor))
}

/// Reads a file that holds an array as it is printed.
fn read_text(source: &mut dyn Source, start: &[u8]) -> Result<Literal> {
    let mut bytes = Vec::new();
    source.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let is_number = |word: &str| word.is_empty() || word.parse::<f64>().is_ok();
    let is_row = |line: &str| line.split([',', ';', ' ', '\t']).all(is_number);
    // A table's first line may be a header.
    let rows: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .take(6)
        .collect();
    let is_table = !rows.is_empty()
        && rows
            .iter()
            .skip(usize::from(rows.len() > 1))
            .all(|row| is_row(row));
    match Literal::parse(&text) {
        Ok(None) | Err(_) if is_table => {
            bail!(with_help(
                "it is a table of numbers, which does not say what its shape is",
                "put its rows in brackets, or save it with numpy.save"
            ))
        }
        Ok(None) => bail!(
            "it is no .npy, .npz or .safetensors file, and no printed array; it starts with \"{}\"",
            start.escape_ascii()
        ),
        _ if bytes.len() as u64 > MAX_TEXT_BYTES => bail!(with_help(
            format!("it is text of more than {MAX_TEXT_BYTES} bytes"),
            "save it with numpy.save"
        )),
        _ if is_damaged => bail!("it is text in another encoding than UTF-8"),
        Ok(Some(literal)) => Ok(literal),
        Err(error) => Err(error),
    }
}
