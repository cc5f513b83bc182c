//! Walks a library's dependencies in the loader's order, without running any code.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::deferred::{self, Deferred};
use super::{
    At, Loader, Misses, Outcome, Reach, Scene, SearchDir, Searcher, Via, dyld, system, windows,
};
use crate::format::{Binary, Content, Defect, Dynamic, Linkage, Stamp};

/// The most dependency names, and the most run path entries, that are followed. The loader
/// alone deals with the rest.
const LIMIT: usize = 1024;
/// The most searches that may fail in one walk. More are useless, as the loader stops at the first.
const MISSES_LIMIT: usize = 32;

/// A library and every dependency that loading it would map. Node 0 is the library.
pub(crate) struct Tree {
    /// The path as the caller gave it.
    pub asked: PathBuf,
    pub scene: Scene,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub deferred: Vec<Deferred>,
    /// Each name that a loaded library has taken: that library, and the file that is ignored for it.
    pub displaced: Vec<(OsString, PathBuf, PathBuf)>,
    /// The edge for each [key](Self::key).
    answered: HashMap<OsString, usize>,
    /// How many searches have failed.
    misses: usize,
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
    pub rpath: Vec<SearchDir>,
    pub runpath: Option<Vec<SearchDir>>,
    linkage: OnceCell<Option<Linkage>>,
}

/// The first request for a dependency name. The loader gives later requests the same library.
pub(crate) struct Edge {
    pub from: usize,
    pub name: OsString,
    pub target: Target,
    /// What led to the file, if a search did.
    pub via: Option<Via>,
    /// Whether the loader finds the file only if opdock loads it first.
    pub is_aided: bool,
}

pub(crate) enum Target {
    Node(usize),
    Loaded(PathBuf),
    /// A part of the operating system, which is taken to be sound. Its file may be unknown.
    System(Option<PathBuf>),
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

impl Node {
    pub fn new(path: PathBuf, binary: &Binary, scene: &Scene) -> Result<Self, Defect> {
        let dynamic = binary.dynamic()?;
        if dynamic.forbids_dlopen && !scene.is_start_up {
            return Err(Defect::NotOpenable);
        }
        // $ORIGIN is the folder of the path as it was found, not of a link's target.
        let origin = path.parent().unwrap_or(&path);
        let limited = |mut dirs: Vec<SearchDir>| {
            if dirs.len() > LIMIT {
                dirs.splice(LIMIT.., [SearchDir::Unknown]);
            }
            dirs
        };
        let split = |list: &OsString| limited(SearchDir::split(list, origin));
        let of_dyld = || limited(dyld::run_path(&dynamic, origin, &scene.paths.program_dirs));
        let elf = match binary {
            Binary::Elf(elf) => Some(elf),
            Binary::Foreign(_) => None,
        };
        // Windows follows these tables unchecked, so they are read at once.
        let linkage = match binary {
            Binary::Foreign(file) if scene.loader == Loader::Windows => match file.linkage() {
                Err(defect @ Defect::Malformed(_)) => return Err(defect),
                linkage => linkage.ok().into(),
            },
            _ => OnceCell::new(),
        };
        Ok(Self {
            stamp: binary.source().stamp.clone(),
            parent: None,
            is_cut_short: elf.is_some_and(|elf| elf.declared_size() > elf.source.size()),
            wants_executable_stack: elf.is_some_and(|elf| elf.wants_executable_stack()),
            rpath: dynamic.rpath.as_ref().map_or_else(of_dyld, split),
            runpath: dynamic.runpath.as_ref().map(split),
            linkage,
            dynamic,
            path,
        })
    }
}

impl Tree {
    /// Fails if the library itself is unsound. Faults in dependencies are left in the edges.
    pub fn walk(asked: &Path, path: PathBuf, scene: Scene) -> Result<Self, Defect> {
        let binary = Binary::open_for(&path, scene.platform)?;
        Ok(Self::below(asked, Node::new(path, &binary, &scene)?, scene))
    }

    /// Walks from a library or a program that has been read.
    pub fn below(asked: &Path, root: Node, scene: Scene) -> Self {
        let mut tree = Self {
            asked: asked.to_owned(),
            scene,
            nodes: vec![root],
            edges: Vec::new(),
            deferred: Vec::new(),
            displaced: Vec::new(),
            answered: HashMap::new(),
            misses: 0,
        };
        let (mut searcher, mut from) = (Searcher::default(), 0);
        while let Some(node) = (tree.nodes.get(from)).filter(|_| tree.scene.loader != Loader::Other)
        {
            let Dynamic {
                needed, optional, ..
            } = &node.dynamic;
            let required = needed.len();
            for (index, name) in [&needed[..], optional].concat().into_iter().enumerate() {
                tree.request(from, name, index < required, &mut searcher);
            }
            from += 1;
            while from == tree.nodes.len() && tree.edges.len() < LIMIT {
                let Some((node, name)) = tree.next_forwarded_to() else {
                    break;
                };
                tree.request(node, name, true, &mut searcher);
            }
        }
        tree.deferred = deferred::find(&tree, &mut searcher);
        tree
    }

    /// Equal for names that the loader takes for one library.
    fn key(&self, from: usize, name: &OsStr) -> OsString {
        match (
            self.scene.loader,
            Path::new(name).strip_prefix("@loader_path"),
        ) {
            (Loader::Windows, _) => windows::file_name(name),
            (Loader::Dyld, Ok(rest)) => self.nodes[from].path.with_file_name(rest).into(),
            _ => name.to_owned(),
        }
    }

    fn request(&mut self, from: usize, name: OsString, is_required: bool, searcher: &mut Searcher) {
        let key = self.key(from, &name);
        if self.answered.contains_key(&key) || self.edges.len() >= LIMIT {
            return;
        }
        let mut edge = Edge {
            from,
            name,
            target: Target::Unsure,
            via: None,
            is_aided: false,
        };
        // A file for another machine finds none of that machine's libraries, which is no failure.
        if self.misses < MISSES_LIMIT || self.scene.reach == Reach::Files {
            edge.target = match self.without_search(from, &edge.name, searcher) {
                Some(target) => target,
                None => self.search(&mut edge, searcher),
            };
        }
        self.misses += usize::from(matches!(edge.target, Target::Missing(_)));
        if is_required || !edge.target.is_skipped_if_optional() {
            self.answered.insert(key, self.edges.len());
            self.edges.push(edge);
        }
    }

    /// The answer for a name that the system, the process or the tree has already.
    fn without_search(&mut self, from: usize, name: &OsStr, searcher: &Searcher) -> Option<Target> {
        let (loader, key) = (self.scene.loader, self.key(from, name));
        match loader {
            Loader::Musl if is_musl_itself(name) => return Some(Target::System(None)),
            Loader::Dyld if dyld::is_system(name) => return Some(Target::System(None)),
            Loader::Windows if windows::is_api_set(name) => {
                if let Some(target) = searcher.api_set(&self.scene, name) {
                    return Some(target);
                }
            }
            _ => {}
        }
        let is_here = self.scene.reach == Reach::Process;
        let loaded = match is_here {
            true => system::loaded_as(&key),
            false => self.scene.started_with.get(&key).cloned(),
        };
        if let Some(used) = loaded {
            if loader == Loader::Windows && self.is_windows_itself(&used) {
                return Some(Target::System(Some(used)));
            }
            let Some(ignored) = self.shipped_instead(from, name, &used) else {
                return Some(Target::Loaded(used));
            };
            // Another thread may be loading `used` and be about to fail, so ask the loader, which
            // waits for that load to end.
            if !is_here || system::is_surely_loaded(&key) {
                if Binary::open_for(&ignored, self.scene.platform).is_ok() {
                    self.displaced
                        .push((name.to_owned(), used.clone(), ignored));
                }
                return Some(Target::Loaded(used));
            }
        }
        let answers = |node: &Node| match loader {
            Loader::Windows => node.path.file_name().map(windows::file_name).as_ref() == Some(&key),
            Loader::Musl => false,
            _ => node.dynamic.soname.as_deref() == Some(name),
        };
        self.nodes.iter().position(answers).map(Target::Node)
    }

    fn search(&mut self, edge: &mut Edge, searcher: &mut Searcher) -> Target {
        let (scene, name, node) = (&self.scene, &*edge.name, &self.nodes[edge.from]);
        let is_elf = matches!(scene.loader, Loader::Glibc | Loader::Musl);
        let outcome = if is_elf && name.as_encoded_bytes().contains(&b'/') {
            match SearchDir::expand(name.into(), node.path.parent().unwrap_or(&node.path)) {
                SearchDir::Unknown => Outcome::Unsure,
                SearchDir::Known(path) => match Binary::open_for(&path, scene.platform) {
                    Err(Defect::NotFound) => Outcome::Missing(Misses::default()),
                    result => Outcome::Found(path, result, Via::Own, false),
                },
            }
        } else {
            searcher.find(
                scene,
                name,
                &scene.route(&self.nodes, edge.from, name, false),
            )
        };
        let is_windows = scene.loader == Loader::Windows;
        let (path, result) = match outcome {
            Outcome::Missing(_)
                if is_windows && self.is_at_hand(name) && scene.reach == Reach::Files =>
            {
                return Target::System(None);
            }
            Outcome::Missing(failed) => return Target::Missing(failed),
            Outcome::Unsure => return Target::Unsure,
            Outcome::Found(path, ..) if is_windows && self.is_windows_itself(&path) => {
                return Target::System(Some(path));
            }
            Outcome::Found(path, result, via, is_aid) => {
                (edge.via, edge.is_aided) = (Some(via), is_aid);
                (path, result)
            }
        };
        let index = result.and_then(|binary| {
            let is_same = |node: &Node| node.stamp.id == binary.source().stamp.id;
            if let Some(index) = self.nodes.iter().position(is_same) {
                return Ok(index);
            }
            let node = Node::new(path.clone(), &binary, &self.scene)?;
            let parent = Some(edge.from);
            self.nodes.push(Node { parent, ..node });
            Ok(self.nodes.len() - 1)
        });
        index.map_or_else(|defect| Target::Broken(path, defect), Target::Node)
    }

    fn is_windows_itself(&self, path: &Path) -> bool {
        self.scene.is_system_folder(path.parent())
            && path.file_name().is_some_and(windows::is_system)
    }

    /// Whether Windows provides a library of this name, or this process has loaded one.
    pub(super) fn is_at_hand(&self, name: &OsStr) -> bool {
        (self.scene.loader == Loader::Windows && windows::is_system(name))
            || (self.scene.reach == Reach::Process && system::loaded_as(name).is_some())
    }

    /// The file that a library's own folders have for a name, unless it is the one in use.
    fn shipped_instead(&self, from: usize, name: &OsStr, used: &Path) -> Option<PathBuf> {
        let node = &self.nodes[from];
        let has_folders = self.scene.loader == Loader::Windows
            || node.runpath.is_some()
            || lineage(&self.nodes, from).any(|node| !node.rpath.is_empty());
        let route = has_folders.then(|| self.scene.route(&self.nodes, from, name, false))?;
        let mut shipped = route.into_iter().filter_map(|stop| match stop.at {
            At::Dir(dir) if stop.via == Via::Own && !stop.is_aid => Some(dir.join(name)),
            _ => None,
        });
        let (own, path) = shipped.find_map(|path| Some((Stamp::of(&path)?, path)))?;
        (Stamp::of(used).map(|used| used.id) != Some(own.id)).then_some(path)
    }

    /// A DLL that is not in the tree yet, and that a node forwards a wanted export to.
    fn next_forwarded_to(&self) -> Option<(usize, OsString)> {
        let nodes = (0..self.nodes.len()).filter(|_| self.scene.loader == Loader::Windows);
        let linked = nodes.filter_map(|from| Some((from, self.linkage(from)?)));
        let imports = linked.flat_map(|(from, it)| it.imports.iter().map(move |it| (from, it)));
        imports
            .filter(|(_, import)| import.is_required)
            .find_map(|(from, import)| {
                let (from, library, _) = self.last_hop(from, &import.library, &import.name);
                let is_new = self.edge(from, library.as_ref()).is_none();
                is_new.then(|| (from, windows::file_name(library.as_ref())))
            })
    }

    /// Follows an import through forwarders, to the node that makes the last request, the library
    /// that it asks and the name that it asks for.
    pub fn last_hop<'a>(
        &'a self,
        from: usize,
        library: &'a str,
        name: &'a str,
    ) -> (usize, &'a str, &'a str) {
        let next = |&(from, library, name): &(usize, &'a str, &'a str)| {
            let Target::Node(provider) = self.edge(from, library.as_ref())?.target else {
                return None;
            };
            let (library, name) = self
                .linkage(provider)?
                .exports
                .get(name)?
                .forward
                .as_ref()?;
            Some((provider, &**library, &**name))
        };
        // The limit ends a circle of forwarders.
        let hops = std::iter::successors(Some((from, library, name)), next);
        hops.take(16).last().unwrap_or((from, library, name))
    }

    /// The symbols of a Mach-O or PE node, if they can be read.
    pub fn linkage(&self, node: usize) -> Option<&Linkage> {
        let Node { linkage, path, .. } = &self.nodes[node];
        (linkage.get_or_init(|| Binary::linkage(path, self.scene.platform))).as_ref()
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

    /// The request that answers a name which node `from` needs.
    pub fn edge(&self, from: usize, name: &OsStr) -> Option<&Edge> {
        Some(&self.edges[*self.answered.get(&self.key(from, name))?])
    }

    /// The sound file that answers a request.
    pub fn file<'a>(&'a self, edge: &'a Edge) -> Option<&'a Path> {
        match &edge.target {
            Target::Node(index) => Some(&self.nodes[*index].path),
            Target::Loaded(path) | Target::System(Some(path)) => Some(path),
            _ => None,
        }
    }

    /// The root and its dependencies, by the names that they answer to.
    pub fn files_by_name(&self) -> HashMap<OsString, PathBuf> {
        let root = &self.nodes[0].path;
        let edges = self
            .edges
            .iter()
            .filter(|it| matches!(it.target, Target::Node(_)));
        let files = edges.filter_map(|edge| Some((&*edge.name, self.file(edge)?)));
        let files = files.chain(root.file_name().map(|name| (name, &**root)));
        (files.map(|(name, file)| (self.key(0, name), file.to_owned()))).collect()
    }

    /// The file that answers a dependency name in an ELF file.
    pub fn provider(&self, name: &OsStr) -> Option<&Path> {
        self.file(self.edge(0, name)?)
    }

    /// The files that must be loaded before the library, each after all that it needs: those that
    /// the loader would miss, and those below them that it finds only by way of the library.
    pub fn load_first(&self) -> Vec<&Path> {
        let (mut seen, mut order) = (vec![false; self.nodes.len()], Vec::new());
        seen[0] = true;
        for edge in self.edges.iter().filter(|edge| edge.is_aided) {
            self.visit(edge.from, edge, &mut seen, &mut order);
        }
        order
    }

    fn visit<'a>(&'a self, from: usize, edge: &Edge, seen: &mut [bool], order: &mut Vec<&'a Path>) {
        let Target::Node(index) = edge.target else {
            return;
        };
        if std::mem::replace(&mut seen[index], true) {
            return;
        }
        let (user, node) = (&self.nodes[from], &self.nodes[index]);
        let listed = node
            .dynamic
            .needed
            .iter()
            .filter_map(|it| self.edge(index, it));
        for below in listed.chain(self.edges.iter().filter(|it| it.from == index)) {
            self.visit(index, below, seen, order);
        }
        // One that is loaded alone must link all that it uses, so the loader gets those that it can.
        let mut own = user.rpath.iter().chain(user.runpath.iter().flatten());
        let is_found =
            edge.via != Some(Via::Own) || own.any(|dir| dir.known() == node.path.parent());
        order.extend((edge.is_aided || !is_found).then_some(&*node.path));
    }
}

/// musl's loader is also its C library, and answers to the names of glibc's parts.
pub(super) fn is_musl_itself(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    let stem = name.strip_prefix("lib").and_then(|it| it.split_once('.'));
    let parts = ["c", "pthread", "rt", "m", "dl", "util", "xnet"];
    stem.is_some_and(|(stem, _)| parts.contains(&stem))
}

/// A node, the one that needed it, and so on up to the library.
pub(crate) fn lineage(nodes: &[Node], start: usize) -> impl Iterator<Item = &Node> {
    std::iter::successors(nodes.get(start), |node| nodes.get(node.parent?))
}
