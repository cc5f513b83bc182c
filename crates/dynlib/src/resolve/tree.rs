//! Walks a library's dependencies in the loader's order, without running any code.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::search::{self, Misses, Outcome, Searcher};
use super::system::{self, SearchDir};
use crate::format::{Binary, Content, Defect, Dynamic, Stamp};

/// The most dependency names, and the most run path entries, that are followed. The loader
/// alone deals with the rest.
const LIMIT: usize = 1024;
/// The most searches that may fail in one walk. More are useless, as the loader stops at the first.
const MISSES_LIMIT: usize = 32;

/// A library and every dependency that loading it would map. Node 0 is the library.
pub(crate) struct Tree {
    /// The path as the caller gave it.
    pub asked: PathBuf,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// Each name that a loaded library has taken: that library, and the file that is ignored for it.
    pub displaced: Vec<(OsString, PathBuf, PathBuf)>,
    searcher: Searcher,
}

pub(crate) struct Node {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// The node that needed it first.
    pub parent: Option<usize>,
    pub dynamic: Dynamic,
    /// Whether the file has lost its section headers, which the loader does not read.
    pub is_cut_short: bool,
    pub wants_executable_stack: bool,
    rpath: Vec<SearchDir>,
    runpath: Option<Vec<SearchDir>>,
}

/// The first request for a dependency name. The loader gives later requests the same library.
pub(crate) struct Edge {
    pub from: usize,
    pub name: OsString,
    pub target: Target,
}

pub(crate) enum Target {
    Node(usize),
    Loaded(PathBuf),
    Broken(PathBuf, Defect),
    Missing(Misses),
    Unsure,
}

impl Target {
    /// Whether the loader would go on without this library, if it is optional (`DT_AUXILIARY`). It
    /// does so after a clean failure, but a truncated file crashes it and a pipe blocks it.
    fn is_skipped_if_optional(&self) -> bool {
        match self {
            Self::Broken(_, Defect::Truncated { .. } | Defect::NotALibrary(Content::Pipe)) => false,
            Self::Broken(..) | Self::Missing(_) => true,
            _ => false,
        }
    }
}

/// Whether libraries that this process has loaded satisfy dependencies, as they do in a load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loaded {
    Reuse,
    Ignore,
}

impl Tree {
    /// Fails if the library itself is unsound. Faults in dependencies are left in the edges.
    pub fn walk(asked: &Path, path: PathBuf, loaded: Loaded) -> Result<Self, Defect> {
        let mut tree = Self {
            asked: asked.to_owned(),
            nodes: Vec::new(),
            edges: Vec::new(),
            displaced: Vec::new(),
            searcher: Searcher::default(),
        };
        let binary = Binary::open_native(&path)?;
        tree.add(path, &binary, None)?;
        let mut answered = HashSet::new();
        let (mut from, mut misses) = (0, 0);
        while let Some(node) = tree.nodes.get(from).filter(|_| system::SEARCH_IS_KNOWN) {
            let required = node.dynamic.needed.iter().map(|name| (name.clone(), true));
            let names: Vec<_> = required
                .chain(
                    node.dynamic
                        .optional
                        .iter()
                        .map(|name| (name.clone(), false)),
                )
                .collect();
            for (name, required) in names {
                if answered.contains(&name) || answered.len() >= LIMIT {
                    continue;
                }
                let target = if misses < MISSES_LIMIT {
                    tree.resolve(from, &name, loaded)
                } else {
                    Target::Unsure
                };
                misses += usize::from(matches!(target, Target::Missing(_)));
                if required || !target.is_skipped_if_optional() {
                    answered.insert(name.clone());
                    tree.edges.push(Edge { from, name, target });
                }
            }
            from += 1;
        }
        Ok(tree)
    }

    fn add(
        &mut self,
        path: PathBuf,
        binary: &Binary,
        parent: Option<usize>,
    ) -> Result<usize, Defect> {
        let mut dynamic = Dynamic::default();
        let (mut is_cut_short, mut wants_executable_stack) = (false, false);
        if let Binary::Elf(elf) = binary {
            dynamic = elf.dynamic()?;
            if dynamic.forbids_dlopen {
                return Err(Defect::NotOpenable);
            }
            is_cut_short = elf.declared_size() > elf.source.size();
            wants_executable_stack = elf.wants_executable_stack();
        }
        // $ORIGIN is the folder of the path as it was found, not of a link's target.
        let split = |list: &OsString| {
            let mut dirs = SearchDir::split(list, path.parent().unwrap_or(&path));
            if dirs.len() > LIMIT {
                dirs.splice(LIMIT.., [SearchDir::Unknown]);
            }
            dirs
        };
        let (rpath, runpath) = (
            dynamic.rpath.as_ref().map(split).unwrap_or_default(),
            dynamic.runpath.as_ref().map(split),
        );
        self.nodes.push(Node {
            path,
            stamp: binary.source().stamp.clone(),
            parent,
            dynamic,
            is_cut_short,
            wants_executable_stack,
            rpath,
            runpath,
        });
        Ok(self.nodes.len() - 1)
    }

    fn resolve(&mut self, from: usize, name: &OsStr, loaded: Loaded) -> Target {
        if let Some(used) = (loaded == Loaded::Reuse)
            .then(|| system::loaded_as(name))
            .flatten()
        {
            let Some(ignored) = self.shipped_instead(from, name, &used) else {
                return Target::Loaded(used);
            };
            // Another thread may be loading `used` and be about to fail, so ask the loader, which
            // waits for that load to end.
            if system::is_surely_loaded(name) {
                if Binary::open_native(&ignored).is_ok() {
                    self.displaced
                        .push((name.to_owned(), used.clone(), ignored));
                }
                return Target::Loaded(used);
            }
        }
        if let Some(index) = self
            .nodes
            .iter()
            .position(|node| node.dynamic.soname.as_deref() == Some(name))
        {
            return Target::Node(index);
        }
        let node = &self.nodes[from];
        let outcome = if name.as_encoded_bytes().contains(&b'/') {
            match SearchDir::expand(name.into(), node.path.parent().unwrap_or(&node.path)) {
                SearchDir::Unknown => Outcome::Unsure,
                SearchDir::Known(path) => match Binary::open_native(&path) {
                    Err(Defect::NotFound) => Outcome::Missing(Misses::default()),
                    result => Outcome::Found(path, result),
                },
            }
        } else {
            let rpaths = lineage(&self.nodes, from).flat_map(|node| &node.rpath);
            self.searcher.find(
                name,
                &search::route(
                    rpaths,
                    node.runpath.as_deref(),
                    !node.dynamic.skips_system_folders,
                ),
            )
        };
        match outcome {
            Outcome::Missing(failed) => Target::Missing(failed),
            Outcome::Unsure => Target::Unsure,
            Outcome::Found(path, result) => {
                let index = result.and_then(|binary| {
                    match self
                        .nodes
                        .iter()
                        .position(|node| node.stamp.id == binary.source().stamp.id)
                    {
                        Some(index) => Ok(index),
                        None => self.add(path.clone(), &binary, Some(from)),
                    }
                });
                index.map_or_else(|defect| Target::Broken(path, defect), Target::Node)
            }
        }
    }

    /// The file that a library's own run path has for a name, unless it is the one in use.
    fn shipped_instead(&self, from: usize, name: &OsStr, used: &Path) -> Option<PathBuf> {
        let node = &self.nodes[from];
        let inherited = lineage(&self.nodes, from)
            .flat_map(|node| &node.rpath)
            .filter(|_| node.runpath.is_none());
        let mut shipped = inherited
            .chain(node.runpath.iter().flatten())
            .filter_map(SearchDir::known)
            .map(|dir| dir.join(name));
        let (own, path) = shipped.find_map(|path| Some((Stamp::of(&path)?, path)))?;
        (Stamp::of(used).map(|used| used.id) != Some(own.id)).then_some(path)
    }

    /// The dependencies from the library down to a node.
    pub fn chain(&self, node: usize) -> Vec<PathBuf> {
        let mut chain: Vec<_> = lineage(&self.nodes, node)
            .map(|node| node.path.clone())
            .collect();
        chain.pop();
        chain.reverse();
        chain
    }

    /// The file that answers a dependency name.
    pub fn provider(&self, name: &OsStr) -> Option<&Path> {
        match &self.edges.iter().find(|edge| edge.name == name)?.target {
            Target::Node(index) => Some(&self.nodes[*index].path),
            Target::Loaded(path) => Some(path),
            _ => None,
        }
    }
}

/// A node, the one that needed it, and so on up to the library.
pub(crate) fn lineage(nodes: &[Node], start: usize) -> impl Iterator<Item = &Node> {
    std::iter::successors(nodes.get(start), |node| nodes.get(node.parent?))
}
