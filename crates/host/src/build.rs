//! One library, known by its manifest.
#![allow(unsafe_code, reason = "where a library becomes trusted")]

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use opdock_abi::{LinkedPlugin, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, OPDOCK_INIT_LINKED};
use opdock_dynlib::{
    FileId, Library, LoadOptions, Symbol, cpu, escape, gpu, inspect, read_section,
};
use opdock_once::fork;
use opdock_schema::{MAX_MANIFEST_BYTES, Manifest, ManifestError};

use crate::loaded::{self, Loaded};
use crate::{Cause, Error, Settings, trial};

/// Where a plugin comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// A shared library, by the path that was given.
    File(PathBuf),
    /// A plugin in this program, by its name.
    Linked(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(&escape(&path.to_string_lossy())),
            Self::Linked(name) => write!(f, "the built-in plugin {name}"),
        }
    }
}

/// One trusted build of a plugin. None of its code has run. Clones share it.
#[derive(Debug, Clone)]
pub struct Build(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    origin: Origin,
    /// The origin as text, which is how the registries name the plugin.
    label: String,
    source: Source,
    manifest: Manifest,
    identity: String,
    /// The architectures in its file, which are read only when they matter.
    fatbin: OnceLock<Vec<String>>,
    settings: Settings,
}

#[derive(Debug)]
enum Source {
    /// The path is absolute, because the working directory may change before the first use.
    File(PathBuf, FileId),
    Linked(LinkedPlugin),
}

impl Build {
    /// Reads the manifest of a shared library, without running it.
    ///
    /// A file that has changed since this process loaded it is refused as [`Cause::Stale`], because
    /// the system loader would give the old code for it.
    ///
    /// # Safety
    ///
    /// Safe calls will load the file at `path` later. It must follow the plugin ABI, and its
    /// constructors and those of its dependencies must be sound to run. If it has a driver, that
    /// must be able to use the memory of any other driver of its kind that this process opens.
    pub unsafe fn read(path: impl AsRef<Path>, settings: Settings) -> Result<Self, Error> {
        let path = path.as_ref();
        let origin = Origin::File(path.to_owned());
        let read = || {
            settings.check()?;
            if Library::changed_on_disk(path).is_some() {
                return Err(Cause::Stale(Box::new(Cause::Rebuilt)));
            }
            let section =
                read_section(path, ".opdock", MAX_MANIFEST_BYTES as u64).map_err(Cause::Library)?;
            let manifest = parse(&section.ok_or_else(|| without_manifest(path))?)?;
            let id = FileId::of(path).map_err(Cause::Library)?;
            // `absolute` fails only if there is no working directory, and the load then says so.
            let absolute = std::path::absolute(path).unwrap_or_else(|_| Path::new(".").join(path));
            Ok((Source::File(absolute, id), manifest))
        };
        let (source, manifest) = read().map_err(|cause| Error::new(&origin, cause))?;
        Ok(Self::new(origin, source, manifest, settings))
    }

    /// A plugin that is linked into this program. Of `settings`, the flags and the trial do not apply.
    pub fn linked(plugin: LinkedPlugin, settings: Settings) -> Result<Self, Error> {
        // SAFETY: a `LinkedPlugin` follows the ABI.
        let text = unsafe { loaded::descriptor(plugin.descriptor()) }.map(|(_, text)| text);
        let manifest = text
            .and_then(parse)
            .map_err(|cause| Error::new(&Origin::Linked("?".into()), cause))?;
        let origin = Origin::Linked(manifest.name().to_owned());
        (settings.check()).map_err(|cause| Error::new(&origin, cause))?;
        let source = Source::Linked(plugin);
        Ok(Self::new(origin, source, manifest, settings))
    }

    fn new(origin: Origin, source: Source, manifest: Manifest, settings: Settings) -> Self {
        Self(Arc::new(Parts {
            label: origin.to_string(),
            identity: identity(manifest.text()),
            fatbin: OnceLock::new(),
            origin,
            source,
            manifest,
            settings,
        }))
    }

    /// Where it comes from.
    pub fn origin(&self) -> &Origin {
        &self.0.origin
    }

    /// What it says about itself.
    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// Whether this CPU has the features that the manifest asks for.
    pub fn check_cpu(&self) -> Result<(), Error> {
        let needs = self.manifest().cpu_features().iter();
        let missing: Vec<_> = needs
            .filter(|name| cpu::supports(name) != Some(true))
            .cloned()
            .collect();
        let cause = match missing.iter().find(|name| cpu::supports(name).is_none()) {
            Some(name) => Cause::UnknownCpuFeature { name: name.clone() },
            None if missing.is_empty() => return Ok(()),
            None => Cause::Cpu { missing },
        };
        Err(Error::new(self.origin(), cause))
    }

    /// Equal for builds of one plugin: the manifest without its CPU features, GPU architectures and prose.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// The GPU architectures that its manifest names, or else that its file has code for.
    pub(crate) fn gpu_architectures(&self) -> &[String] {
        match (self.manifest().gpu_architectures(), &self.0.source) {
            ([], Source::File(path, _)) => {
                let read = || gpu::architectures(path).unwrap_or_default();
                fork::get_or_store(&self.0.fatbin, read).as_slice()
            }
            (named, _) => named,
        }
    }

    /// Whether the two are for the same CPU features and GPU architectures.
    pub(crate) fn has_targets_of(&self, other: &Self) -> bool {
        // Discovery offers each build to its own plugin, which must not cost a second read of the file.
        if Arc::ptr_eq(&self.0, &other.0) {
            return true;
        }
        let same = |a: &[String], b: &[String]| BTreeSet::from_iter(a) == BTreeSet::from_iter(b);
        same(
            self.manifest().cpu_features(),
            other.manifest().cpu_features(),
        ) && same(self.gpu_architectures(), other.gpu_architectures())
    }

    /// Whether its file or a dependency shows, with nothing run, that it would not load now.
    pub(crate) fn seems_broken(&self) -> bool {
        matches!(&self.0.source, Source::File(path, _) if opdock_dynlib::check(path).is_err())
    }

    pub(crate) fn label(&self) -> &str {
        &self.0.label
    }

    /// Whether the two have the same file, the same path or the same linked plugin.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.0.source, &other.0.source) {
            (Source::File(path, id), Source::File(other_path, other_id)) => {
                id == other_id || path == other_path
            }
            (Source::Linked(plugin), Source::Linked(other)) => {
                plugin.descriptor() == other.descriptor()
            }
            _ => false,
        }
    }

    /// Whether it has options or flags that `other` does not.
    pub(crate) fn asks_more_than(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.0.settings, &other.0.settings);
        let is_plain = ours.options.is_empty() && ours.flags.is_empty();
        !is_plain && (&ours.options, ours.flags) != (&theirs.options, theirs.flags)
    }

    pub(crate) fn rank(&self) -> u32 {
        cpu::rank(self.0.manifest.cpu_features())
    }

    /// Loads the library, validates its tables and runs its `init`.
    pub(crate) fn load(&self) -> Result<Loaded, Error> {
        self.check_cpu()?;
        let Parts {
            manifest, settings, ..
        } = &*self.0;
        let loaded = match &self.0.source {
            // SAFETY: a `LinkedPlugin` follows the ABI.
            Source::Linked(plugin) => unsafe {
                Loaded::start(plugin.descriptor(), manifest, settings, OPDOCK_INIT_LINKED)
            },
            Source::File(path, _) => {
                let mut options = LoadOptions::new()
                    .flags(settings.flags.difference(opdock_dynlib::LoadFlags::UNLOAD));
                if let Some(child) = &settings.trial {
                    options = options
                        .trial(child.clone())
                        .trial_task(trial::TASK, trial::payload(manifest, settings));
                }
                // SAFETY: `read` was told to trust this file. Without `UNLOAD` it stays loaded.
                unsafe {
                    let library = Library::open_with(path, &options).map_err(Cause::Library);
                    library.and_then(|library| Loaded::from_library(&library, manifest, settings))
                }
            }
        };
        loaded.map_err(|cause| Error::new(&self.0.origin, cause))
    }
}

/// A manifest is found by its section's name, so a file with no sections at all may have lost it.
fn without_manifest(path: &Path) -> Cause {
    let is_entry = |symbol: &Symbol| symbol.name.starts_with("opdock_plugin_");
    let has_entry = || inspect(path).is_ok_and(|file| file.exports.iter().any(is_entry));
    match read_section(path, ".text", 0) {
        Ok(None) if has_entry() => Cause::SectionsStripped,
        _ => Cause::NotAPlugin,
    }
}

fn identity(manifest: &str) -> String {
    let mut identity = String::with_capacity(manifest.len());
    for line in manifest.lines().map(str::trim) {
        let key = line.split([':', '[']).next().unwrap_or_default().trim_end();
        if !line.starts_with('#') && !matches!(key, "" | "cpu" | "gpu" | "description" | "doc") {
            identity.extend([line, "\n"]);
        }
    }
    identity
}

fn parse(bytes: &[u8]) -> Result<Manifest, Cause> {
    let manifest = Manifest::parse(bytes).map_err(|error| match error {
        ManifestError::NewerAbi { major, minor, .. } => Cause::Abi { major, minor },
        error => Cause::Manifest(error),
    })?;
    match manifest.abi() {
        (OPDOCK_ABI_MAJOR, 0..=OPDOCK_ABI_MINOR) => Ok(manifest),
        (major, minor) => Err(Cause::Abi { major, minor }),
    }
}
