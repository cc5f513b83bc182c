//! Building a manifest from its lines.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::line::{self, Line};
use super::words::{self, Spelling};
use super::{BackendEntry, LineError, Manifest, ManifestError, OpEntry};
use crate::parse_error::excerpt;
use crate::{MAX_MANIFEST_BYTES, Signature, nearest};

/// The newest ABI whose manifests this parser understands in full.
const KNOWN_ABI: (u32, u32) = (1, 1);

pub(super) const KEYS: [&str; 11] = [
    "name",
    "version",
    "abi",
    "description",
    "cpu",
    "gpu",
    "op",
    "doc",
    "device",
    "backend",
    "filesystem",
];

pub(super) fn manifest(bytes: &[u8]) -> Result<Manifest, ManifestError> {
    if bytes.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge { size: bytes.len() });
    }
    let start = bytes
        .iter()
        .position(|&byte| byte != 0)
        .ok_or(ManifestError::Empty)?;
    let length = bytes[start..].iter().position(|&byte| byte == 0);
    let end = length.map_or(bytes.len(), |length| start + length);
    let text = &bytes[start..end];
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);

    let parsed = if bytes[end..].iter().any(|&byte| byte != 0) {
        Err(ManifestError::SecondManifest { offset: end })
    } else {
        parse_text(text)
    };
    // What looks like bad syntax may be a later version's, and then the version is the news.
    parsed.map_err(|error| match declared_abi(text) {
        Some((major, minor)) if (major, minor) > KNOWN_ABI => {
            ManifestError::NewerAbi { major, minor }
        }
        _ => error,
    })
}

/// The first `abi` line's version, found without assuming anything of the other lines.
fn declared_abi(text: &[u8]) -> Option<(u32, u32)> {
    let line = text
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line::split(str::from_utf8(line).ok()?.trim_ascii()))
        .find(|line| line.head == "abi")?;
    words::abi(line.value.trim_ascii()).ok()
}

fn parse_text(bytes: &[u8]) -> Result<Manifest, ManifestError> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        ManifestError::NotUtf8 { line }
    })?;
    if text.trim_ascii().is_empty() {
        return Err(ManifestError::Empty);
    }
    let mut builder = Builder::default();
    for (number, line) in line::lines(text) {
        line.and_then(|line| builder.add(number, &line))
            .map_err(|error| ManifestError::Line {
                line: number,
                error,
            })?;
    }
    builder.finish(text)
}

#[derive(Default)]
struct Builder<'a> {
    name: Option<String>,
    version: Option<String>,
    abi: Option<(u32, u32)>,
    description: Option<String>,
    cpu_features: Option<Vec<String>>,
    gpu_architectures: Option<Vec<String>>,
    ops: Vec<OpEntry>,
    devices: Vec<String>,
    backends: Vec<BackendEntry>,
    filesystems: Vec<String>,
    /// For each op, its first entry's index and line.
    first_entries: BTreeMap<String, (usize, usize)>,
    /// The line that gives a kernel, by the index of the op's first entry and the device.
    kernels: BTreeMap<(usize, &'a str), usize>,
    /// For each documented op, its first `doc` line's number, and the text so far.
    docs: BTreeMap<&'a str, (usize, String)>,
    /// Devices, backends and filesystems, by kind of name and name.
    provided: BTreeSet<(&'static str, &'a str)>,
}

impl<'a> Builder<'a> {
    fn add(&mut self, number: usize, line: &Line<'a>) -> Result<(), LineError> {
        let Line { key, argument, .. } = *line;
        let value = line.value.trim_ascii();
        let wrong_form = |form| Err(LineError::WrongForm { form });
        match (key, argument) {
            ("name", None) => set_once(&mut self.name, key, words::PLUGIN.check(value)?),
            ("version", None) => set_once(&mut self.version, key, words::VERSION.check(value)?),
            ("abi", None) => set_once(&mut self.abi, key, words::abi(value)?),
            ("description", None) => set_once(&mut self.description, key, value.to_owned()),
            ("cpu", None) => set_once(&mut self.cpu_features, key, words::CPU_FEATURE.list(value)?),
            ("gpu", None) => set_once(&mut self.gpu_architectures, key, words::GPU.list(value)?),
            ("op", Some(devices)) if words::split(devices).next().is_some() => {
                self.add_op(number, devices, value)
            }
            ("op", _) => wrong_form("op[DEVICE, ...]: SIGNATURE"),
            ("doc", Some(op)) => {
                self.add_doc(number, op, line.value);
                Ok(())
            }
            ("doc", None) => wrong_form("doc[NAMESPACE::OP]: TEXT"),
            ("device", None) => self
                .provide(&words::DEVICE, value)
                .map(|kind| self.devices.push(kind)),
            ("backend", None) => self.add_backend(value),
            ("filesystem", None) => self
                .provide(&words::SCHEME, value)
                .map(|scheme| self.filesystems.push(scheme)),
            _ if KEYS.contains(&key) => wrong_form("KEY: VALUE"),
            _ => Ok(()),
        }
    }

    fn provide(&mut self, spelling: &Spelling, word: &'a str) -> Result<String, LineError> {
        let (name, what) = (spelling.check(word)?, spelling.what);
        if self.provided.insert((what, word)) {
            Ok(name)
        } else {
            Err(LineError::DuplicateName { name, what })
        }
    }

    fn add_backend(&mut self, value: &'a str) -> Result<(), LineError> {
        let wrong_form = LineError::WrongForm {
            form: "backend: NAME FORMAT...",
        };
        let mut words = words::split(value);
        let name = self.provide(&words::BACKEND, words.next().ok_or(wrong_form.clone())?)?;
        let formats: Vec<_> = words
            .map(|word| words::FORMAT.check(word))
            .collect::<Result<_, _>>()?;
        if formats.is_empty() {
            return Err(wrong_form);
        }
        self.backends.push(BackendEntry { name, formats });
        Ok(())
    }

    fn add_op(&mut self, number: usize, kinds: &'a str, value: &str) -> Result<(), LineError> {
        let signature = Signature::parse(value).map_err(|error| LineError::Signature { error })?;
        let op = || signature.name().to_owned();
        let (first, first_line) = *self
            .first_entries
            .entry(op())
            .or_insert((self.ops.len(), number));
        let mut devices = Vec::new();
        for kind in words::split(kinds) {
            let device = words::DEVICE.check(kind)?;
            if let Some(first_line) = self.kernels.insert((first, kind), number) {
                return Err(LineError::DuplicateKernel {
                    op: op(),
                    device,
                    first_line,
                });
            }
            devices.push(device);
        }
        if self
            .ops
            .get(first)
            .is_some_and(|entry| !entry.signature.agrees_with(&signature))
        {
            return Err(LineError::SignaturesDisagree {
                op: op(),
                first_line,
            });
        }
        self.ops.push(OpEntry {
            signature,
            devices,
            doc: None,
        });
        Ok(())
    }

    fn add_doc(&mut self, number: usize, op: &'a str, value: &str) {
        // Only the space after the colon goes, so that an indented example stays indented.
        let text = value.strip_prefix(' ').unwrap_or(value);
        match self.docs.entry(op) {
            Entry::Vacant(entry) => {
                entry.insert((number, text.to_owned()));
            }
            Entry::Occupied(entry) => entry.into_mut().1.extend(["\n", text]),
        }
    }

    fn attach_docs(&mut self) -> Result<(), ManifestError> {
        let mut shared = BTreeMap::new();
        for (op, (line, text)) in std::mem::take(&mut self.docs) {
            if !self.first_entries.contains_key(op) {
                let near = nearest(op, self.first_entries.keys().map(String::as_str));
                let suggestion = near.first().map(|&name| name.to_owned());
                let error = LineError::DocForUnknownOp {
                    op: excerpt(op),
                    suggestion,
                };
                return Err(ManifestError::Line { line, error });
            }
            shared.insert(op, Arc::<str>::from(text));
        }
        for entry in &mut self.ops {
            entry.doc = shared.get(entry.signature.name()).cloned();
        }
        Ok(())
    }

    fn finish(mut self, text: &str) -> Result<Manifest, ManifestError> {
        self.attach_docs()?;
        let missing = |key| ManifestError::MissingKey { key };
        let abi = self.abi.ok_or(missing("abi"))?;
        // Otherwise its author would learn of it from a syntax error in some user's older host.
        let newer = |entry: &&OpEntry| abi.0 == 1 && entry.signature.abi() > abi;
        if let Some(OpEntry { signature, .. }) = self.ops.iter().find(newer) {
            let (op, (_, minor)) = (signature.name().to_owned(), signature.abi());
            let (line, error) = (self.first_entries[&op].1, LineError::NeedsAbi { op, minor });
            return Err(ManifestError::Line { line, error });
        }
        Ok(Manifest {
            abi,
            name: self.name.ok_or(missing("name"))?,
            version: self.version.ok_or(missing("version"))?,
            description: self.description.unwrap_or_default(),
            cpu_features: self.cpu_features.unwrap_or_default(),
            gpu_architectures: self.gpu_architectures.unwrap_or_default(),
            ops: self.ops,
            devices: self.devices,
            backends: self.backends,
            filesystems: self.filesystems,
            text: text.to_owned(),
        })
    }
}

fn set_once<T>(slot: &mut Option<T>, key: &str, value: T) -> Result<(), LineError> {
    match slot.replace(value) {
        Some(_) => Err(LineError::DuplicateKey {
            key: key.to_owned(),
        }),
        None => Ok(()),
    }
}
