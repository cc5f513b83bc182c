//! Imports that their library does not export, in PE and Mach-O files, where each names its library.

use std::collections::HashMap;
use std::path::Path;

use super::symbols::OTHERS_LIMIT;
use super::{Cause, Difference, Error, NearSymbol, hidden};
use crate::format::{Binary, Export, Linkage, bare_name, demangle};
use crate::resolve::windows::VisualCxx;
use crate::resolve::{Edge, Target, Tree};

/// The first import that is missing.
///
/// Without `with_system`, what is installed with Windows is not judged. Wine lacks many such
/// functions, and loads their users all the same.
pub(super) fn missing(tree: &Tree, with_system: bool) -> Option<Error> {
    let platform = tree.scene.platform;
    let mut read: HashMap<&Path, Option<Linkage>> = HashMap::new();
    for from in 0..tree.nodes.len() {
        let mut lacking: Vec<(usize, &Edge, &str)> = Vec::new();
        let imports = tree.linkage(from).into_iter().flat_map(|it| &it.imports);
        for import in imports.filter(|import| import.is_required) {
            let (asker, library, name) = tree.last_hop(from, &import.library, &import.name);
            let Some(edge) = tree.edge(asker, library.as_ref()) else {
                continue;
            };
            let Some(file) = tree.file(edge) else {
                continue;
            };
            let is_installed = || {
                matches!(edge.target, Target::System(_))
                    || (tree.scene.is_system_folder(file.parent())
                        && VisualCxx::of(&edge.name).is_some())
            };
            let linkage = match edge.target {
                _ if !with_system && is_installed() => None,
                Target::Node(index) if tree.nodes[index].dynamic.reexports => None,
                Target::Node(index) => tree.linkage(index),
                _ => (read
                    .entry(file)
                    .or_insert_with(|| Binary::linkage(file, platform)))
                .as_ref(),
            };
            // A node's forwarder is the last hop only if it is one of a circle.
            let is_circle = |export: &Export| {
                export.forward.is_some() && matches!(edge.target, Target::Node(_))
            };
            if linkage.is_some_and(|it| it.exports.get(name).is_none_or(is_circle)) {
                lacking.push((asker, edge, name));
            }
        }
        let Some(&(asker, edge, symbol)) = lacking.first() else {
            continue;
        };
        let provider = tree.file(edge)?;
        let others = lacking[1..].iter().take(OTHERS_LIMIT);
        let cause = Cause::UndefinedSymbol {
            symbol: demangle(symbol),
            others: others.map(|(.., name)| demangle(name)).collect(),
            near: Binary::linkage(provider, platform).and_then(|it| near(symbol, &it, provider)),
            provider: Some(provider.to_owned()),
        };
        let has_it = |path: &Path| {
            Binary::linkage(path, platform).is_some_and(|it| it.exports.contains_key(symbol))
        };
        let hidden = hidden::find(tree, [edge], has_it);
        return Some(tree.blame(asker, cause).with_hidden(hidden));
    }
    None
}

/// An export of the same function with other parameters or linkage.
pub(super) fn near(symbol: &str, linkage: &Linkage, library: &Path) -> Option<NearSymbol> {
    let is_cxx = |name: &str| ["?", "_Z", "__Z"].iter().any(|it| name.starts_with(it));
    // Microsoft's compiler writes `?name@scope@@types`.
    let bare = |name: &str| match name.strip_prefix('?') {
        Some(rest) => rest.split("@@").next().unwrap_or_default().to_owned(),
        None => bare_name(name).trim_start_matches('_').to_owned(),
    };
    let wanted = bare(symbol);
    let last = wanted.rsplit(':').next().unwrap_or_default();
    let like = |other: &&String| other.contains(last) && bare(other) == wanted;
    let other = linkage.exports.keys().filter(like).min()?;
    Some(NearSymbol {
        symbol: demangle(other),
        library: library.to_owned(),
        difference: match is_cxx(symbol) && is_cxx(other) {
            true => Difference::Parameters,
            false => Difference::Linkage,
        },
    })
}
