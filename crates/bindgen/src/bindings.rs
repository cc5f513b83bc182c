//! From a library's file to a module's file.

use std::path::Path;
use std::{env, fs};

use opdock_dynlib::{escape, inspect};
use opdock_schema::{MAX_MANIFEST_BYTES, Manifest};

use crate::{Error, module, python};

/// For a build script: writes the wrappers of `library` to `file_name` in `OUT_DIR`, and has Cargo
/// run the script again when the library changes.
pub fn build(library: impl AsRef<Path>, file_name: impl AsRef<Path>) -> Result<(), Error> {
    let library = library.as_ref();
    let out_dir = env::var_os("OUT_DIR").ok_or(Error::NotABuildScript)?;
    // A line break in the path would start another instruction to Cargo.
    println!(
        "cargo::rerun-if-changed={}",
        escape(&library.to_string_lossy())
    );
    Bindings::from_library(library)?.write(Path::new(&out_dir).join(file_name))
}

/// The source of a generated module.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bindings {
    source: String,
}

impl Bindings {
    /// The wrappers of the plugin at `path`, which is read and not run.
    pub fn from_library(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_manifest(&read(path.as_ref())?)
    }

    /// Type stubs, as a `.pyi` file, for calling the plugin at `path` from the Python package.
    pub fn python_stubs(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::python_stubs_from_manifest(&read(path.as_ref())?)
    }

    /// [`Self::python_stubs`], for the library that has this manifest.
    pub fn python_stubs_from_manifest(manifest: &Manifest) -> Result<Self, Error> {
        Self::new(manifest, python::source)
    }

    /// The wrappers of the plugin that has this manifest.
    pub fn from_manifest(manifest: &Manifest) -> Result<Self, Error> {
        Self::new(manifest, module::source)
    }

    fn new(manifest: &Manifest, source: fn(&Manifest) -> String) -> Result<Self, Error> {
        if manifest.ops().is_empty() {
            return Err(Error::NoOps {
                plugin: manifest.name().to_owned(),
            });
        }
        Ok(Self {
            source: source(manifest),
        })
    }

    /// The module's items. They work as a file of their own and through `include!`.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Writes the module. A file that already holds it is left alone, so nothing is rebuilt.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let has_our_size =
            fs::metadata(path).is_ok_and(|old| old.len() == self.source.len() as u64);
        if has_our_size && fs::read(path).is_ok_and(|old| old == self.source.as_bytes()) {
            return Ok(());
        }
        fs::write(path, &self.source).map_err(|cause| Error::Write {
            path: path.to_owned(),
            cause,
        })
    }
}

fn read(path: &Path) -> Result<Manifest, Error> {
    let path = path.to_owned();
    let Some(section) = inspect(&path)?.section(".opdock", MAX_MANIFEST_BYTES as u64)? else {
        return Err(Error::NotAPlugin { path });
    };
    Manifest::parse(&section).map_err(|cause| Error::Manifest { path, cause })
}
