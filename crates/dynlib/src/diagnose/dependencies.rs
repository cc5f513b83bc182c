//! Dependencies that are broken, missing or too old.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use super::{Action, Cause, Error, FailedSearch, hidden, leads};
use crate::format::{Dynamic, Elf, split_version};
use crate::resolve::{Edge, Loader, Misses, Target, Tree, lineage};

impl Tree {
    /// An error about one node.
    pub(crate) fn blame(&self, node: usize, cause: Cause) -> Error {
        Error::new(Action::Load, &self.asked, cause).in_dependency(self.chain(node), &self.scene)
    }
}

/// The first dependency that is present but unsound. The loader may not survive it.
pub(super) fn broken(tree: &Tree) -> Option<Error> {
    tree.edges.iter().find_map(|edge| {
        let Target::Broken(path, defect) = &edge.target else {
            return None;
        };
        let mut chain = tree.chain(edge.from);
        chain.push(path.clone());
        let error = Error::of_file(Action::Load, &tree.asked, defect.clone());
        let error = error.in_dependency(chain, &tree.scene);
        other_libc(tree).or_else(|| Some(error.with_hidden(hidden::find(tree, [edge], |_| true))))
    })
}

/// The first dependency, or else symbol version, that is missing. The loader refuses these cleanly.
pub(super) fn unmet(tree: &Tree) -> Option<Error> {
    let is_missing = |edge: &&Edge| matches!(edge.target, Target::Missing(_));
    match tree.edges.iter().find(is_missing) {
        Some(edge) => Some(not_found(tree, edge)),
        // Only glibc's loader looks at versions.
        None if tree.scene.loader == Loader::Glibc => missing_version(tree),
        None => None,
    }
}

pub(super) fn not_found(tree: &Tree, edge: &Edge) -> Error {
    if let Some(error) = other_libc(tree) {
        return error;
    }
    let misses = match &edge.target {
        Target::Missing(misses) => misses.clone(),
        _ => Misses::default(),
    };
    let mut search = Box::new(with_leads(tree, edge.from, &edge.name, misses));
    let Dynamic { runpath, rpath, .. } = &tree.nodes[edge.from].dynamic;
    search.damaged_origin = (runpath.iter().chain(rpath)).find_map(|list| damaged_origin(list));
    let name = edge.name.to_string_lossy().into_owned();
    tree.blame(edge.from, Cause::MissingDependency { name, search })
}

/// A failed search for a name that node `from` needs, with its leads.
pub(super) fn with_leads(tree: &Tree, from: usize, name: &OsStr, misses: Misses) -> FailedSearch {
    let files: Vec<_> = lineage(&tree.nodes, from).map(|it| &*it.path).collect();
    let name = Path::new(name).file_name().unwrap_or(name);
    FailedSearch::with_leads(
        &tree.scene,
        name,
        misses,
        &leads::anywhere(&tree.scene, &files),
    )
}

/// The first node that is built for glibc, if musl would load it, with the name that shows it.
pub(super) fn built_for_glibc(tree: &Tree) -> Option<(usize, String)> {
    let nodes = (tree.nodes.iter()).filter(|_| tree.scene.loader == Loader::Musl);
    nodes.enumerate().find_map(|(index, node)| {
        let mut names = node.dynamic.needed.iter().filter_map(|name| name.to_str());
        let name = names.find(|name| Loader::of_libc(name) == Some(Loader::Glibc))?;
        Some((index, name.to_owned()))
    })
}

/// Recognises a build for another C library, once something has failed.
pub(super) fn other_libc(tree: &Tree) -> Option<Error> {
    if let Some((node, needs)) = built_for_glibc(tree) {
        let found = "glibc";
        return Some(tree.blame(node, Cause::WrongLibc { found, needs }));
    }
    let has_failed = |edge: &&Edge| matches!(edge.target, Target::Missing(_) | Target::Broken(..));
    tree.edges.iter().filter(has_failed).find_map(|edge| {
        let siblings = &tree.nodes[edge.from].dynamic.needed;
        let needs = edge.name.to_str()?.to_owned();
        let found = match &*needs {
            _ if needs.starts_with("libc.musl-") || needs.starts_with("ld-musl-") => "musl",
            "liblog.so" | "libandroid.so" if siblings.contains(&"libc.so".into()) => "Android",
            "libc.so" => "musl or Android",
            "libc.so.7" => "FreeBSD",
            _ => return None,
        };
        Some(tree.blame(edge.from, Cause::WrongLibc { found, needs }))
    })
}

/// The first symbol version that is needed, and that its provider lacks.
fn missing_version(tree: &Tree) -> Option<Error> {
    let versions = |path: &Path| {
        Elf::open(path)
            .and_then(|elf| elf.versions().ok())
            .unwrap_or_default()
    };
    let mut defined: HashMap<&Path, Vec<String>> = HashMap::new();
    for (index, node) in tree.nodes.iter().enumerate() {
        let mut lacking = Vec::new();
        for version in versions(&node.path)
            .into_iter()
            .filter(|version| !version.weak)
        {
            let Some(provider) = version.from.and_then(|name| tree.provider(name.as_ref())) else {
                continue;
            };
            let has = defined.entry(provider).or_insert_with(|| {
                versions(provider)
                    .into_iter()
                    .filter(|version| version.from.is_none())
                    .map(|version| version.name)
                    .collect()
            });
            // The loader lets a provider with no versions at all pass.
            if !has.is_empty() && !has.contains(&version.name) {
                lacking.push((version.name, provider));
            }
        }
        // Name the newest version that is lacking, so that the user has to upgrade only once.
        let Some(first_family) = lacking
            .first()
            .map(|(name, _)| split_version(name).0.to_owned())
        else {
            continue;
        };
        let in_family = |name: &str| split_version(name).0 == first_family;
        let (needed, provider) = lacking
            .into_iter()
            .filter(|(name, _)| in_family(name))
            .max_by_key(|(name, _)| split_version(name).1)?;
        let newest = defined[provider]
            .iter()
            .filter(|name| in_family(name))
            .max_by_key(|name| split_version(name).1)
            .cloned();
        return Some(lacks_version(tree, index, needed, provider, newest));
    }
    None
}

/// The error for a provider that lacks a version, with any hidden copy that has it.
pub(super) fn lacks_version(
    tree: &Tree,
    node: usize,
    needed: String,
    provider: &Path,
    newest: Option<String>,
) -> Error {
    let has_it = |path: &Path| {
        let versions = Elf::open(path).and_then(|elf| elf.versions().ok());
        (versions.iter().flatten()).any(|version| version.from.is_none() && version.name == needed)
    };
    // The C library goes with its loader, so another copy of it is no remedy.
    let edges = (tree.edges.iter()).filter(|_| !needed.starts_with("GLIBC_"));
    let hidden = hidden::find(
        tree,
        edges.filter(|it| tree.file(it) == Some(provider)),
        has_it,
    );
    let provider = provider.to_owned();
    tree.blame(
        node,
        Cause::MissingVersion {
            needed,
            provider,
            newest,
        },
    )
    .with_hidden(hidden)
}

/// The first entry of a run path that was meant as `$ORIGIN`, but was quoted wrongly.
///
/// Make turns it into `RIGIN/lib`, a shell into `/../lib`, and double escaping into `\$ORIGIN`.
fn damaged_origin(run_path: &OsStr) -> Option<String> {
    let is_damaged = |entry: &&str| {
        let first = entry.split('/').next().unwrap_or_default();
        entry.starts_with("/../")
            || (first.contains("RIGIN") && first != "$ORIGIN" && first != "${ORIGIN}")
    };
    let run_path = run_path.to_string_lossy();
    run_path.split(':').find(is_damaged).map(str::to_owned)
}
