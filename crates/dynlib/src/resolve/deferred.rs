//! The libraries that another opens at its first call, and without which that call ends the process.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::{Loader, Misses, Node, Outcome, Searcher, Tree};

pub(crate) struct Deferred {
    pub from: usize,
    pub name: OsString,
    /// The file, and whether only opdock would find it.
    pub found: Result<(PathBuf, bool), Misses>,
}

/// A DLL lists its delayed imports. cuDNN opens its parts by name, and lists none.
fn names(node: &Node) -> Vec<OsString> {
    let own = node.dynamic.soname.as_deref().or(node.path.file_name());
    let own = own.and_then(OsStr::to_str).unwrap_or_default();
    let parts: &[&str] = match own {
        "libcudnn.so.9" | "cudnn64_9.dll" => &["graph", "ops", "cnn"],
        "libcudnn.so.8" | "cudnn64_8.dll" => &["ops_infer", "cnn_infer"],
        _ => &[],
    };
    let name = |part| own.replace("cudnn", &format!("cudnn_{part}")).into();
    let delayed = node.dynamic.delayed.iter().cloned();
    delayed.chain(parts.iter().map(name)).take(64).collect()
}

pub(super) fn find(tree: &Tree, searcher: &mut Searcher) -> Vec<Deferred> {
    let (scene, mut deferred) = (&tree.scene, Vec::new());
    for (from, node) in tree.nodes.iter().enumerate() {
        // What Windows and its drivers delay is optional by design.
        if scene.loader == Loader::Windows && scene.is_system_folder(node.path.parent()) {
            continue;
        }
        for name in names(node) {
            if tree.edge(from, &name).is_some() || tree.is_at_hand(&name) {
                continue;
            }
            let route = scene.route(&tree.nodes, from, &name, true);
            let found = match searcher.find(scene, &name, &route) {
                Outcome::Found(path, Ok(_), _, is_aid) => Ok((path, is_aid)),
                Outcome::Found(path, Err(defect), ..) => Err(Misses {
                    passed_over: vec![(path, defect)],
                    ..Misses::default()
                }),
                Outcome::Missing(misses) => Err(misses),
                Outcome::Unsure => continue,
            };
            deferred.push(Deferred { from, name, found });
        }
    }
    deferred
}
