//! Dependencies that are broken, missing or too old.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Action, Cause, Error, FailedSearch};
use crate::format::{Binary, Dynamic, Elf, libraries_in, split_version};
use crate::resolve::system::Cache;
use crate::resolve::{Edge, Misses, Place, Target, Tree, lineage, places};

impl Tree {
    /// An error about one node.
    pub(crate) fn blame(&self, node: usize, cause: Cause) -> Error {
        Error::new(Action::Load, &self.asked, cause).in_dependency(self.chain(node))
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
        other_libc(tree).or(Some(error.in_dependency(chain)))
    })
}

/// The first dependency, or else symbol version, that is missing. The loader refuses these cleanly.
pub(super) fn unmet(tree: &Tree) -> Option<Error> {
    let is_missing = |edge: &&Edge| matches!(edge.target, Target::Missing(_));
    match tree.edges.iter().find(is_missing) {
        Some(edge) => Some(not_found(tree, edge)),
        None => missing_version(tree),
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
    let mut nearby = Vec::new();
    for dir in lineage(&tree.nodes, edge.from).filter_map(|node| node.path.parent()) {
        nearby.extend([dir.to_owned(), dir.join("lib")]);
        nearby.extend(dir.parent().map(|up| up.join("lib")));
    }
    nearby.extend(places::usual_homes());
    let file_name = Path::new(&edge.name).file_name().unwrap_or(&edge.name);
    let mut search = Box::new(FailedSearch::with_leads(file_name, misses, nearby));
    let Dynamic { runpath, rpath, .. } = &tree.nodes[edge.from].dynamic;
    search.damaged_origin = (runpath.iter().chain(rpath)).find_map(|list| damaged_origin(list));
    let name = edge.name.to_string_lossy().into_owned();
    tree.blame(edge.from, Cause::MissingDependency { name, search })
}

/// Recognises a build for another C library by the name of a dependency that failed.
fn other_libc(tree: &Tree) -> Option<Error> {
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
        return Some(tree.blame(
            index,
            Cause::MissingVersion {
                needed,
                provider: provider.to_owned(),
                newest,
            },
        ));
    }
    None
}

impl FailedSearch {
    /// Adds leads to a failed search for `name`: its other versions, and copies in `nearby` folders.
    pub(super) fn with_leads(name: &OsStr, misses: Misses, nearby: Vec<PathBuf>) -> Self {
        let passed_over = misses.passed_over.into_iter();
        let mut search = Self {
            searched: misses.searched,
            passed_over: passed_over
                .map(|(path, defect)| (path, Cause::of(defect)))
                .collect(),
            ..Self::default()
        };
        let searched = search.searched.iter().filter_map(|place| match place {
            Place::Folder(dir) => Some(dir),
            Place::Cache => None,
        });
        let listed = searched
            .chain(&nearby)
            .flat_map(|dir| libraries_in(dir).unwrap_or_default());
        let mut kin: Vec<PathBuf> = listed.collect();
        kin.extend(Cache::read().entries().map(|(_, path)| path.to_owned()));
        kin.retain(|path| path.file_name().map(family) == Some(family(name)));
        // Of the names for one file, the shortest with a version is usually its soname.
        kin.sort_by_key(|path| {
            (
                path.file_name() != Some(name),
                path.extension() == Some("so".as_ref()),
                path.file_name().map(OsStr::len),
            )
        });
        let mut seen = HashSet::new();
        kin.retain(|path| {
            Binary::open_native(path)
                .is_ok_and(|binary| seen.insert(binary.source().stamp.id.clone()))
        });
        (search.out_of_reach, search.other_versions) =
            (kin.into_iter()).partition(|path| path.file_name() == Some(name));
        search
    }
}

/// The name without its version: `libfoo` for both `libfoo.so.1` and `libfoo-2.1.so`.
fn family(name: &OsStr) -> &[u8] {
    let name = name.as_encoded_bytes();
    let stem = &name[..name
        .windows(3)
        .position(|window| window == b".so")
        .unwrap_or(name.len())];
    let version = stem
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit() || b".-".contains(byte))
        .count();
    let (base, version) = stem.split_at(stem.len() - version);
    if version.contains(&b'.') || version.contains(&b'-') {
        base
    } else {
        stem
    }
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
