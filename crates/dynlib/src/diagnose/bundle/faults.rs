//! Faults that only a whole bundle shows: a library that does not suit its programs, a symbol that
//! nothing in it defines, and a path that does not move with it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::outside::Takings;
use super::scan::Member;
use crate::diagnose::{Cause, Error, Warning, symbols};
use crate::format::{Elf, Platform};
use crate::resolve::{Loader, Target, Tree, Via, lineage};

/// The platform of most of the files. In a tie, it is a program's, or else this machine's.
pub(super) fn main_platform(members: &[Member]) -> Platform {
    let mut votes: Vec<(Platform, usize, bool)> = Vec::new();
    for member in members {
        for &platform in &member.platforms {
            match votes.iter_mut().find(|vote| vote.0 == platform) {
                Some(vote) => *vote = (platform, vote.1 + 1, vote.2 || member.is_program),
                None => votes.push((platform, 1, member.is_program)),
            }
        }
    }
    let host = Platform::host();
    let weight = |&(platform, count, has_program): &_| (count, has_program, platform == host);
    votes
        .into_iter()
        .max_by_key(weight)
        .map_or(host, |vote| vote.0)
}

/// Why nothing in the bundle could load a library. A package with no program may hold builds for
/// several platforms, each in a folder of its own.
pub(super) fn misfit(library: &Member, members: &[Member], main: Platform) -> Option<Cause> {
    let found = library.platforms[0];
    // Python's installers carry programs for Windows, which say nothing of a bundle for Linux.
    let is_host = |it: &&Member| {
        it.is_program && [main.format, found.format].contains(&it.platforms[0].format)
    };
    let programs: Vec<_> = members.iter().filter(is_host).collect();
    let Some(first) = programs.first() else {
        let is_neighbour =
            |it: &Member| it.platforms.contains(&main) && it.path.parent() == library.path.parent();
        let is_odd = !library.platforms.contains(&main) && members.iter().any(is_neighbour);
        return is_odd.then_some(Cause::WrongPlatform { found, host: main });
    };
    let shares = |it: &&&Member| {
        it.platforms
            .iter()
            .any(|own| library.platforms.contains(own))
    };
    let suited: Vec<_> = programs.iter().filter(shares).collect();
    if suited.is_empty() {
        let host = first.platforms[0];
        return Some(Cause::WrongPlatform { found, host });
    }
    let mut names = library
        .dynamic
        .needed
        .iter()
        .filter_map(|name| name.to_str());
    let needs = names
        .find(|name| Loader::of_libc(name).is_some())?
        .to_owned();
    let is_other = |it: &&&Member| it.loader != library.loader && !it.dynamic.needed.is_empty();
    let found = if library.loader == Loader::Musl {
        "musl"
    } else {
        "glibc"
    };
    suited
        .iter()
        .all(is_other)
        .then_some(Cause::WrongLibc { found, needs })
}

/// The symbols that each ELF file defines, read once.
#[derive(Default)]
pub(super) struct Definitions(HashMap<PathBuf, HashSet<String>>);

impl Definitions {
    fn has(&mut self, file: &Path, symbol: &str) -> bool {
        if !self.0.contains_key(file) {
            let exports = symbols::exports(file).into_iter().collect();
            self.0.insert(file.to_owned(), exports);
        }
        self.0[file].contains(symbol)
    }

    /// The first symbol that the bundle's files in an ELF tree are sure to lack.
    ///
    /// A program's tree has all that its symbols can come from, if each dependency has a file. A
    /// library may expect some from elsewhere, so there only one that a displaced file has counts.
    pub fn unbound(&mut self, tree: &Tree, is_program: bool, takings: &Takings) -> Option<Error> {
        let files: Option<Vec<_>> = tree.edges.iter().map(|edge| tree.file(edge)).collect();
        let can_tell = if is_program {
            files.is_some()
        } else {
            !tree.displaced.is_empty()
        };
        let files = tree.edges.iter().filter_map(|edge| tree.file(edge));
        let files: Vec<_> = files.chain([&*tree.nodes[0].path]).collect();
        let own = (tree.nodes.iter().enumerate())
            .filter(|(_, it)| can_tell && takings.is_inside(&it.path));
        own.into_iter().find_map(|(index, node)| {
            let mut used = Elf::open(&node.path)?.symbols().ok()?.into_iter();
            let lacking = used.find(|it| {
                let mut ignored = tree.displaced.iter().map(|(.., ignored)| ignored);
                (!it.defined && !it.weak)
                    && !files.iter().any(|file| self.has(file, &it.name))
                    && (is_program || ignored.any(|file| self.has(file, &it.name)))
            })?;
            Some(symbols::unbound(tree, index, &lacking.name, false))
        })
    }
}

/// The run paths and links by which a tree finds its files only where the bundle is now.
pub(super) fn not_movable(tree: &Tree, takings: &Takings) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |path: &Path, leads_to: &Path| {
        let (path, leads_to) = (path.to_owned(), leads_to.to_owned());
        warnings.push(Warning::NotMovable { path, leads_to });
    };
    for node in &tree.nodes {
        let is_own = node.path.parent().is_some_and(|dir| takings.is_inside(dir));
        let target = node.path.read_link().ok().filter(|_| is_own);
        if let Some(target) = target.filter(|it| it.has_root() || !takings.is_inside(&node.path)) {
            warn(&node.path, &target);
        }
    }
    for edge in tree
        .edges
        .iter()
        .filter(|edge| edge.via == Some(Via::Own) && !edge.is_aided)
    {
        let Target::Node(index) = edge.target else {
            continue;
        };
        let (found, user) = (&tree.nodes[index].path, &tree.nodes[edge.from]);
        let mut entries = vec![PathBuf::from(&edge.name).with_file_name("")];
        for node in lineage(&tree.nodes, edge.from) {
            let lists = node.dynamic.runpath.iter().chain(&node.dynamic.rpath);
            entries.extend(lists.flat_map(std::env::split_paths));
            entries.extend(node.dynamic.dyld_paths.iter().map(PathBuf::from));
        }
        // An entry that starts from the file itself has a word in it, and so equals no folder.
        let is_used = |entry: &&PathBuf| {
            found.parent() == Some(entry) && !tree.scene.is_system_folder(found.parent())
        };
        if let Some(entry) = entries
            .iter()
            .find(is_used)
            .filter(|_| takings.is_inside(&user.path))
        {
            warn(&user.path, entry);
        }
    }
    warnings
}
