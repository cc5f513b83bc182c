//! Finds the right copy of a dependency when the loader takes a wrong one, and what is to blame.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::leads;
use crate::format::{Binary, Stamp};
use crate::resolve::system::Cache;
use crate::resolve::{At, Edge, Scene, Searcher, Target, Tree, Via, lineage};

/// A copy of a dependency that would serve, and that the loader does not take.
#[derive(Clone)]
pub(super) struct Hidden {
    pub used: PathBuf,
    pub ignored: PathBuf,
    /// What led the loader to the other copy, or `None` if the process had loaded it already.
    pub via: Option<Via>,
}

/// The sound files of this name in `dirs`, other than `used`.
pub(super) fn copies<'a>(
    scene: &'a Scene,
    name: &'a OsStr,
    used: &Path,
    dirs: Vec<PathBuf>,
) -> impl Iterator<Item = PathBuf> + use<'a> {
    let (used, mut searcher) = (Stamp::of(used).map(|it| it.id), Searcher::default());
    let files = (dirs.into_iter()).flat_map(move |dir| searcher.candidates_in(scene, &dir, name));
    files.filter(move |path| {
        let other = Binary::open_for(path, scene.platform);
        other.is_ok_and(|other| Some(&other.source().stamp.id) != used.as_ref())
    })
}

/// The first copy of any of these dependencies that `serves`.
pub(super) fn find<'a>(
    tree: &Tree,
    edges: impl IntoIterator<Item = &'a Edge>,
    serves: impl Fn(&Path) -> bool,
) -> Option<Hidden> {
    let (scene, cache) = (&tree.scene, Cache::read());
    edges.into_iter().find_map(|edge| {
        let used = match &edge.target {
            Target::Broken(path, _) => path,
            _ => tree.file(edge)?,
        };
        let mut dirs = Vec::new();
        for stop in scene.route(&tree.nodes, edge.from, &edge.name, false) {
            match stop.at {
                At::Dir(dir) => dirs.push(dir.into_owned()),
                At::Cache => dirs.extend(
                    cache
                        .lookup(&edge.name)
                        .iter()
                        .filter_map(|it| it.parent())
                        .map(Into::into),
                ),
                At::Unknown => {}
            }
        }
        let files: Vec<_> = lineage(&tree.nodes, edge.from)
            .map(|it| &*it.path)
            .collect();
        dirs.extend(leads::anywhere(scene, &files));
        let ignored = copies(scene, &edge.name, used, dirs).find(|path| serves(path))?;
        let listed = scene.paths.library_path.iter();
        let is_listed = listed
            .filter_map(|dir| dir.known())
            .any(|dir| Some(dir) == used.parent());
        Some(Hidden {
            used: used.to_owned(),
            ignored,
            via: edge
                .via
                .or((is_listed && !cfg!(windows)).then_some(Via::Variable)),
        })
    })
}
