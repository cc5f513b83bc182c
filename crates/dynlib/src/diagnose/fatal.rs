//! Finds libraries that are sound alone, but make the loader end the process when loaded together.

use super::sanitizer::Sanitizer;
use super::{Cause, Error, dependencies, imports};
use crate::format::Elf;
use crate::resolve::{Loader, Reach, Target, Tree, system};

pub(super) fn find(tree: &Tree) -> Option<Error> {
    // If a dependency is unresolved, the loader either fails cleanly on it or loads a file that the
    // walk has not seen. In both cases the tests below could be wrong.
    let is_complete = tree.edges.iter().all(|edge| {
        matches!(
            edge.target,
            Target::Node(_) | Target::Loaded(_) | Target::System(_)
        )
    });
    match tree.scene.loader {
        Loader::Windows if !is_complete => forwarded_to_nowhere(tree),
        _ if !is_complete => None,
        Loader::Glibc if tree.scene.reach != Reach::Files => removed_dependency(tree)
            .or_else(|| unversioned_provider(tree).filter(|_| loader_asserts_on_lost_versions()))
            .or_else(|| address_sanitizer(tree)),
        // Windows refuses this cleanly. Wine loads the DLL, and ends the process at the first call.
        Loader::Windows => imports::missing(tree, false),
        _ => None,
    }
}

/// An import is forwarded to a DLL that is missing. Wine treats that as a missing export.
fn forwarded_to_nowhere(tree: &Tree) -> Option<Error> {
    let edge = tree.edges.iter().find(|edge| {
        let is_imported = || tree.nodes[edge.from].dynamic.needed.contains(&edge.name);
        matches!(edge.target, Target::Missing(_)) && !is_imported()
    })?;
    Some(dependencies::not_found(tree, edge))
}

/// A library needs symbol versions from one that is not loaded and is no longer a dependency.
fn removed_dependency(tree: &Tree) -> Option<Error> {
    tree.nodes.iter().enumerate().find_map(|(index, node)| {
        let name = node.dynamic.unlisted.iter().find(|name| {
            let in_tree = tree.provider(name).is_some()
                || tree
                    .nodes
                    .iter()
                    .any(|node| node.dynamic.soname.as_ref() == Some(name));
            !in_tree && system::loaded_as(name).is_none()
        })?;
        Some(tree.blame(
            index,
            Cause::RemovedDependency {
                name: name.to_string_lossy().into_owned(),
            },
        ))
    })
}

/// A library asks a dependency for a versioned symbol, and that dependency has no versions at all.
fn unversioned_provider(tree: &Tree) -> Option<Error> {
    let unversioned: Vec<_> = tree
        .nodes
        .iter()
        .skip(1)
        .filter(|node| !node.dynamic.has_versions)
        .collect();
    if unversioned.is_empty() {
        return None;
    }
    for (index, node) in tree.nodes.iter().enumerate() {
        for name in &node.dynamic.versioned {
            let Some(provider) = unversioned
                .iter()
                .find(|other| tree.provider(name) == Some(&other.path))
            else {
                continue;
            };
            let elf = Elf::open(&node.path)?;
            let mut versions = elf.versions().ok()?;
            versions.retain(|version| version.from.as_deref() == name.to_str());
            let mut imports = elf.symbols().ok()?;
            imports.retain(|import| {
                versions
                    .iter()
                    .any(|version| version.index == import.version)
                    && !system::is_global_symbol(&import.name)
            });
            // The loader binds a symbol to the first library that defines it, which may be another
            // one.
            for earlier in &tree.nodes {
                let symbols = Elf::open(&earlier.path)?.symbols().ok()?;
                let defined: std::collections::HashSet<_> = symbols
                    .iter()
                    .filter(|symbol| symbol.defined)
                    .map(|symbol| &symbol.name)
                    .collect();
                if earlier.path != provider.path {
                    imports.retain(|import| !defined.contains(&import.name));
                    continue;
                }
                let Some(import) = imports.iter().find(|import| defined.contains(&import.name))
                else {
                    break;
                };
                let needed = versions
                    .iter()
                    .find(|version| version.index == import.version)?
                    .name
                    .clone();
                return Some(dependencies::lacks_version(
                    tree,
                    index,
                    needed,
                    &provider.path,
                    None,
                ));
            }
        }
    }
    None
}

/// Whether this loader ends the process in [`unversioned_provider`]'s case. Its version does not
/// tell, since some systems build it without assertions, so look for the assertion's text.
fn loader_asserts_on_lost_versions() -> bool {
    const TEXT: &[u8] = b"version->filename == NULL";
    let is_loader = |name: &[u8]| name.starts_with(b"ld-") || name.starts_with(b"ld64.");
    let mut loaded = system::loaded_paths().into_iter();
    let loader =
        loaded.find(|path| is_loader(path.file_name().unwrap_or_default().as_encoded_bytes()));
    let bytes = loader.and_then(|path| std::fs::read(path).ok());
    bytes.is_none_or(|bytes| bytes.windows(TEXT.len()).any(|window| window == TEXT))
}

/// The runtime of AddressSanitizer exits unless it was the first library in the process.
fn address_sanitizer(tree: &Tree) -> Option<Error> {
    let edge = tree.edges.iter().find(|edge| {
        matches!(edge.target, Target::Node(_))
            && Sanitizer::of_library(&edge.name).is_some_and(|found| found.option == "address")
    })?;
    let is_waived = std::env::var("ASAN_OPTIONS")
        .is_ok_and(|options| options.contains("verify_asan_link_order"));
    let runtime = tree.provider(&edge.name).filter(|_| !is_waived)?.to_owned();
    Some(tree.blame(
        edge.from,
        Cause::NeedsSanitizer {
            sanitizer: "address",
            runtime: Some(runtime),
        },
    ))
}
