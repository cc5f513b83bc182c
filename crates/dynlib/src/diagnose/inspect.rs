//! Describes a library for any platform, without running it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Action, Cause, Error};
use crate::format::{
    Binary, Defect, Dynamic, Elf, Format, Linkage, NAMES_LIMIT, Platform, split_version,
};
use crate::resolve::{Loader, Node, Reach, Scene, Target, Tree, search_dirs};

/// What a library's file says about it. Its text is unescaped; see [`escape`](crate::escape).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Inspection {
    /// The path, as it was given.
    pub path: PathBuf,
    /// The file's size in bytes.
    pub size: u64,
    /// What it is built for.
    pub platform: Platform,
    /// The processor of each slice of a universal binary, or else its own.
    pub architectures: Vec<&'static str>,
    /// The name by which others depend on it: its soname, or its install name.
    pub soname: Option<String>,
    /// The `RUNPATH` as it is written, or a Mach-O file's run paths with colons between them.
    pub runpath: Option<String>,
    /// The `RPATH` as it is written, unless a `RUNPATH` overrides it (ELF only).
    pub rpath: Option<String>,
    /// Its dependencies in load order. They include the indirect ones, found as in a process that
    /// has loaded none of them. For another platform, only the library's own folders are searched.
    pub dependencies: Vec<Dependency>,
    /// The newest symbol version that it needs of each family, such as `GLIBC_2.34` (ELF only).
    pub needed_versions: Vec<String>,
    /// The symbols that it defines, sorted.
    pub exports: Vec<Symbol>,
    /// The symbols that it uses, sorted.
    pub imports: Vec<Symbol>,
    /// The bytes of thread-local storage that it has (ELF only).
    pub tls_size: u64,
    /// Whether it asks for an executable stack (ELF only).
    pub executable_stack: bool,
}

/// A library that another needs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Dependency {
    /// The name that is asked for.
    pub name: String,
    /// The dependency that needs it first, or `None` if the inspected library does.
    pub needed_by: Option<PathBuf>,
    /// What the loader would find.
    pub resolution: Resolution,
}

/// What the loader would find for a dependency.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// This file.
    Found(PathBuf),
    /// This file, which is unusable.
    Broken(PathBuf, Cause),
    /// Nothing.
    Missing,
    /// It was not looked for, or only the loader can tell.
    Unknown,
}

/// An exported or imported symbol.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Symbol {
    /// Its name in the file; see [`demangle`](crate::demangle). A PE ordinal is `#` and a number.
    pub name: String,
    /// Its symbol version (ELF only).
    pub version: Option<String>,
}

/// Describes an ELF, Mach-O or PE shared library for any platform, without running any of it.
///
/// Of a universal Mach-O file, the slice for this processor is described, or else the first.
/// It fails if the file is no whole shared library, but not for a fault in a dependency.
pub fn inspect(path: impl AsRef<Path>) -> Result<Inspection, Error> {
    let path = path.as_ref();
    describe(path).map_err(|defect| Error::of_file(Action::Read, path, defect))
}

fn describe(path: &Path) -> Result<Inspection, Defect> {
    let binary = Binary::open(path)?;
    binary.validate()?;
    let dynamic = binary.dynamic()?;
    let text = |name: &OsString| name.to_string_lossy().into_owned();
    let dyld_paths: Vec<_> = dynamic.dyld_paths.iter().map(text).collect();
    let mut inspection = Inspection {
        path: path.to_owned(),
        size: binary.source().size(),
        platform: binary.platform(),
        architectures: binary
            .platforms()
            .iter()
            .map(|it| it.architecture)
            .collect(),
        soname: dynamic.soname.as_ref().map(text),
        runpath: (dynamic.runpath.as_ref().map(text))
            .or((!dyld_paths.is_empty()).then(|| dyld_paths.join(":"))),
        rpath: dynamic.rpath.as_ref().map(text),
        dependencies: dependencies(path, &binary, &dynamic),
        needed_versions: Vec::new(),
        exports: Vec::new(),
        imports: Vec::new(),
        tls_size: 0,
        executable_stack: false,
    };
    match &binary {
        Binary::Elf(elf) => inspection.add_elf(elf)?,
        Binary::Foreign(foreign) => inspection.add_linkage(foreign.linkage()?),
    }
    for symbols in [&mut inspection.exports, &mut inspection.imports] {
        symbols.sort_unstable();
        symbols.dedup();
    }
    Ok(inspection)
}

impl Inspection {
    /// Reads a section as [`read_section`](crate::read_section) does, but for any platform.
    pub fn section(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        Binary::open(&self.path)
            .and_then(|binary| binary.section(name, limit))
            .map_err(|defect| Error::of_file(Action::Read, &self.path, defect))
    }

    fn add_linkage(&mut self, linkage: Linkage) {
        let symbol = |name| Symbol {
            name,
            version: None,
        };
        let exports = linkage.exports.into_iter().filter(|(_, it)| !it.is_alias);
        self.exports = exports.map(|(name, _)| symbol(name)).collect();
        self.imports = (linkage.imports.into_iter().map(|it| symbol(it.name))).collect();
    }

    fn add_elf(&mut self, elf: &Elf) -> Result<(), Defect> {
        self.tls_size = elf.tls_size();
        self.executable_stack = elf.wants_executable_stack();

        let versions = elf.versions()?;
        let mut newest = BTreeMap::new();
        for version in versions.iter().filter(|version| version.from.is_some()) {
            let (family, numbers) = split_version(&version.name);
            let entry = newest
                .entry(family)
                .or_insert((numbers.clone(), &version.name));
            *entry = entry.clone().max((numbers, &version.name));
        }
        self.needed_versions = newest.into_values().map(|(_, name)| name.clone()).collect();

        // Indices 0 and 1 mean that a symbol has no version.
        let names: HashMap<u16, &String> = versions
            .iter()
            .filter(|version| version.index > 1)
            .map(|version| (version.index, &version.name))
            .collect();
        let mut total = 0;
        for symbol in elf.symbols()? {
            let version = names.get(&symbol.version).map(|name| (*name).clone());
            total += (symbol.name.len() + version.as_ref().map_or(0, String::len)) as u64;
            Defect::limit("symbol names", total, NAMES_LIMIT)?;
            // Each version that a file defines is also a symbol of its own name.
            if version.as_ref() != Some(&symbol.name) {
                let list = if symbol.defined {
                    &mut self.exports
                } else {
                    &mut self.imports
                };
                list.push(Symbol {
                    name: symbol.name,
                    version,
                });
            }
        }
        Ok(())
    }
}

fn dependencies(path: &Path, binary: &Binary, dynamic: &Dynamic) -> Vec<Dependency> {
    let unresolved = |name: &OsString| Dependency {
        name: name.to_string_lossy().into_owned(),
        needed_by: None,
        resolution: Resolution::Unknown,
    };
    let scene = match binary.platform().suits(Platform::host()) {
        true => Scene::machine(),
        false => Scene {
            folders: search_dirs(),
            ..Scene::bare(Loader::of(binary), binary.platform())
        },
    };
    let absolute = std::path::absolute(path).ok();
    let tree = absolute
        .and_then(|it| Node::new(it, binary, &scene).ok())
        .map(|root| Tree::below(path, root, scene));
    let Some(tree) = tree.filter(|tree| !tree.edges.is_empty()) else {
        return dynamic
            .needed
            .iter()
            .chain(&dynamic.delayed)
            .map(unresolved)
            .collect();
    };
    // Another machine may have what its files do not lead to.
    let is_foreign = tree.scene.reach == Reach::Files;
    let mut all: Vec<_> = (tree.edges.iter().map(|edge| Dependency {
        needed_by: (edge.from != 0).then(|| tree.nodes[edge.from].path.clone()),
        resolution: match &edge.target {
            Target::Broken(path, defect) => {
                Resolution::Broken(path.clone(), Cause::of(defect.clone()))
            }
            Target::Missing(_) if !is_foreign => Resolution::Missing,
            _ => (tree.file(edge)).map_or(Resolution::Unknown, |it| Resolution::Found(it.into())),
        },
        ..unresolved(&edge.name)
    }))
    .collect();
    let weak = (dynamic.optional.iter()).filter(|_| binary.platform().format == Format::MachO);
    let later = weak.chain(&dynamic.delayed);
    all.extend(
        later
            .filter(|name| tree.edge(0, name).is_none())
            .map(unresolved),
    );
    all
}
