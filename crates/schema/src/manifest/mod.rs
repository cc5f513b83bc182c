//! The text in which a plugin says what it provides.

mod error;
mod line;
mod parse;
mod words;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

pub use error::{LineError, ManifestError};

use crate::Signature;

/// What a plugin is, needs and provides.
///
/// ```text
/// name: demo
/// version: 1.2.0
/// abi: 1.0
/// description: Row operations
/// cpu: avx2 fma
/// gpu: sm_80 compute_90
/// op[cpu, cuda]: demo::scale(x: f32[n], *, alpha: float = 1.0) -> (y: f32[n])
/// doc[demo::scale]: Multiplies each element by alpha.
/// device: cuda
/// backend: rten onnx
/// filesystem: s3
/// ```
///
/// Two manifests are equal when their [`text`](Self::text) is, and `Display` writes that text.
#[derive(Debug, Clone)]
pub struct Manifest {
    text: String,
    name: String,
    version: String,
    abi: (u32, u32),
    description: String,
    cpu_features: Vec<String>,
    gpu_architectures: Vec<String>,
    ops: Vec<OpEntry>,
    devices: Vec<String>,
    backends: Vec<BackendEntry>,
    filesystems: Vec<String>,
}

impl Manifest {
    /// Parses the contents of a library's manifest section.
    ///
    /// NUL padding around the text is ignored, and so are unknown keys, which a later minor
    /// version of the ABI may add. Whether the host supports [`abi`](Self::abi) is for the host
    /// to decide.
    pub fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        parse::manifest(bytes)
    }

    /// The plugin's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The plugin's own version, to which opdock gives no meaning.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// One line about the plugin, or an empty string.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The major and minor version of the ABI that the plugin needs.
    pub fn abi(&self) -> (u32, u32) {
        self.abi
    }

    /// The CPU features that the plugin's code needs, such as `avx2` or `x86-64-v3`.
    pub fn cpu_features(&self) -> &[String] {
        &self.cpu_features
    }

    /// The GPU architectures that the plugin has code for, such as `sm_90`, `compute_80` or `gfx90a`.
    pub fn gpu_architectures(&self) -> &[String] {
        &self.gpu_architectures
    }

    /// One entry for each `op` line, in order. Entries for one op have different devices, and
    /// signatures that [agree](Signature::agrees_with).
    pub fn ops(&self) -> &[OpEntry] {
        &self.ops
    }

    /// The device kinds for which the plugin has a driver.
    pub fn devices(&self) -> &[String] {
        &self.devices
    }

    /// The plugin's graph backends.
    pub fn backends(&self) -> &[BackendEntry] {
        &self.backends
    }

    /// The URI schemes for which the plugin has a filesystem.
    pub fn filesystems(&self) -> &[String] {
        &self.filesystems
    }

    /// The key, with any brackets, and the value of each line that this version ignores.
    pub fn unknown_entries(&self) -> impl Iterator<Item = (&str, &str)> {
        line::lines(&self.text)
            .filter_map(|(_, line)| line.ok())
            .filter(|line| !parse::KEYS.contains(&line.key))
            .map(|line| (line.head, line.value.trim_ascii()))
    }

    /// The text as written, without padding or a byte order mark.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Manifest {}

impl Hash for Manifest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Manifest {
    type Err = ManifestError;

    fn from_str(text: &str) -> Result<Self, ManifestError> {
        Self::parse(text.as_bytes())
    }
}

/// An `op[DEVICE, ...]: SIGNATURE` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpEntry {
    signature: Signature,
    devices: Vec<String>,
    /// Shared, so that many lines for one op with long documentation take linear space.
    doc: Option<Arc<str>>,
}

impl OpEntry {
    /// The op's signature on these devices.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The device kinds for which the plugin has a kernel: at least one.
    pub fn devices(&self) -> &[String] {
        &self.devices
    }

    /// The op's `doc` lines joined by newlines, or an empty string.
    pub fn doc(&self) -> &str {
        self.doc.as_deref().unwrap_or_default()
    }
}

/// A `backend: NAME FORMAT...` line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackendEntry {
    name: String,
    formats: Vec<String>,
}

impl BackendEntry {
    /// The backend's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The model formats that it compiles, such as `onnx`: at least one.
    pub fn formats(&self) -> &[String] {
        &self.formats
    }
}
