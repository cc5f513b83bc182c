//! Checks a folder that is shipped as a whole, for any platform, without running any of it.

mod faults;
mod outside;
mod scan;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

pub use outside::Outside;
use outside::Takings;
use scan::{Member, scan};

use super::{Action, Error, Warning, dependencies, fatal, imports, symbols, warnings};
use crate::format::{Binary, Defect, FileId, Platform, demangle};
use crate::resolve::{Loader, Node, Reach, Scene, Tree, search_dirs, system};

/// What [`check_bundle`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Bundle {
    /// Its programs and libraries, by path.
    pub files: Vec<BundleFile>,
    /// The libraries that it needs and does not have, by name.
    pub outside: Vec<Outside>,
    /// The newest version of each family that it needs from outside, such as `GLIBC_2.28` or
    /// `macOS_14.0`, with a file that needs it.
    pub needed_versions: Vec<(String, PathBuf)>,
    /// The folders in which its programs would find the dependencies of its libraries. Give them
    /// to [`add_search_dir`](crate::add_search_dir) to load those from another program.
    pub search_dirs: Vec<PathBuf>,
    global: Vec<PathBuf>,
}

/// A program or library in a [`Bundle`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BundleFile {
    /// Its absolute path.
    pub path: PathBuf,
    /// What it is built for. A universal binary has several, and a broken file has none.
    pub platforms: Vec<Platform>,
    /// Whether it is a program.
    pub is_program: bool,
    /// Whether a load from this program would find the same dependencies as the bundle does.
    pub runs_here: bool,
    /// The file that it was checked as a dependency of, if any.
    pub needed_by: Option<PathBuf>,
    /// Why it would not load, or else what is amiss with it.
    pub result: Result<Vec<Warning>, Error>,
}

impl Bundle {
    /// The oldest glibc on which all of it loads, such as `2.28`.
    pub fn oldest_glibc(&self) -> Option<&str> {
        let mut versions = self.needed_versions.iter();
        versions.find_map(|(version, _)| version.strip_prefix("GLIBC_"))
    }

    /// The symbols that its ELF programs and their dependencies define, demangled. A library that
    /// one of them loads may leave these undefined.
    pub fn global_symbols(&self) -> HashSet<String> {
        let symbols = self.global.iter().flat_map(|path| symbols::exports(path));
        symbols.map(|name| demangle(&name)).collect()
    }
}

/// Checks every program and library under a folder, without running any of them.
///
/// Each is resolved by the rules of the platform that it is built for, with an empty environment,
/// and a library as the bundle's program would load it through this crate. A dependency that is
/// not in the folder is [`Outside`]. If neither the system, a driver, Python nor the Visual C++
/// runtime would provide it, that is a failure too. For Linux on another processor or C library,
/// the files cannot tell, and every such dependency is taken to be installed.
///
/// It fails only if the folder cannot be listed, or has more than 200,000 entries.
pub fn check_bundle(dir: impl AsRef<Path>) -> Result<Bundle, Error> {
    let asked = dir.as_ref();
    let root = std::path::absolute(asked).unwrap_or_else(|_| asked.to_owned());
    let scan = scan(asked, &root)?;
    let mut checker = Checker {
        root: &root,
        members: &scan.members,
        takings: Takings::new(&root, &scan.names),
        scenes: Vec::new(),
        reached: HashMap::new(),
        global: Vec::new(),
        definitions: faults::Definitions::default(),
    };
    // A dependency may rely on the run path of what needs it, so that comes first.
    let needed = scan.members.iter().flat_map(|it| &it.dynamic.needed);
    let needed: HashSet<_> = needed
        .filter_map(|it| Path::new(it).file_name())
        .map(|it| it.to_ascii_lowercase())
        .collect();
    let mut order: Vec<_> = scan.members.iter().collect();
    order.sort_by_cached_key(|member| {
        let soname = member.dynamic.soname.as_deref().map(Path::new);
        let mut names = soname
            .into_iter()
            .chain([&*member.path])
            .filter_map(Path::file_name);
        (
            !member.is_program,
            names.any(|name| needed.contains(&name.to_ascii_lowercase())),
        )
    });
    let main = faults::main_platform(&scan.members);
    let mut files: Vec<_> = order
        .into_iter()
        .map(|it| checker.check(it, main))
        .collect();
    files.extend(scan.broken.iter().map(|(path, defect)| BundleFile {
        path: path.clone(),
        platforms: Vec::new(),
        is_program: false,
        runs_here: false,
        needed_by: None,
        result: Err(Error::of_file(Action::Load, path, defect.clone())),
    }));
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let native = checker.scenes.iter().filter(|it| it.reach != Reach::Files);
    let search_dirs = native.flat_map(|scene| {
        let inherited = scene
            .paths
            .program_rpath
            .iter()
            .filter_map(|dir| dir.known());
        inherited
            .map(Path::to_owned)
            .chain(scene.folders.iter().cloned())
    });
    let search_dirs = search_dirs.collect();
    let (outside, needed_versions) = checker.takings.finish();
    Ok(Bundle {
        files,
        outside,
        needed_versions,
        search_dirs,
        global: checker.global,
    })
}

struct Checker<'a> {
    root: &'a Path,
    members: &'a [Member],
    takings: Takings<'a>,
    /// How the programs of each platform load a library.
    scenes: Vec<Scene>,
    /// The libraries that passed as dependencies, with what needed each and whether that runs here.
    reached: HashMap<(FileId, Platform), (PathBuf, bool)>,
    /// The programs, and the libraries that they start with.
    global: Vec<PathBuf>,
    definitions: faults::Definitions,
}

impl Checker<'_> {
    fn check(&mut self, member: &Member, main: Platform) -> BundleFile {
        let mut file = BundleFile {
            path: member.path.clone(),
            platforms: member.platforms.clone(),
            is_program: member.is_program,
            runs_here: false,
            needed_by: None,
            result: Ok(Vec::new()),
        };
        let misfit = (!member.is_program).then(|| faults::misfit(member, self.members, main));
        if let Some(cause) = misfit.flatten() {
            file.result = Err(Error::new(Action::Load, &member.path, cause));
            return file;
        }
        file.result = (member.platforms.iter()).try_fold(Vec::new(), |mut all, &platform| {
            let id = FileId::of(&member.path)?;
            if let Some((user, runs_here)) = self.reached.get(&(id, platform)) {
                file.needed_by = Some(user.clone());
                file.runs_here |= runs_here;
                return Ok(all);
            }
            let fail = |defect| Error::of_file(Action::Load, &member.path, defect);
            let mut tree = self.walk(member, platform).map_err(fail)?;
            let runs_here = self.takings.add(&mut tree) && would_load_alike_here(&tree);
            let fault = dependencies::broken(&tree)
                .or_else(|| dependencies::unmet(&tree))
                .or_else(|| fatal::find(&tree).filter(|_| !member.is_program))
                .or_else(|| imports::missing(&tree, false))
                .or_else(|| (self.definitions).unbound(&tree, member.is_program, &self.takings));
            fault.map_or(Ok(()), Err)?;
            file.runs_here |= runs_here;
            for node in &tree.nodes[1..] {
                let key = (node.stamp.id.clone(), platform);
                (self.reached.entry(key)).or_insert_with(|| (member.path.clone(), runs_here));
            }
            for warning in [warnings(&tree), faults::not_movable(&tree, &self.takings)].concat() {
                all.extend((!all.contains(&warning)).then_some(warning));
            }
            Ok(all)
        });
        file
    }

    fn walk(&mut self, member: &Member, platform: Platform) -> Result<Tree, Defect> {
        let binary = Binary::open_slice(&member.path, platform)?;
        let shared = self.scene(member.loader, platform);
        if !member.is_program {
            let root = Node::new(member.path.clone(), &binary, &self.scenes[shared])?;
            return Ok(Tree::below(&member.path, root, self.scenes[shared].clone()));
        }
        let (mut scene, dir) = (
            Scene::bare(member.loader, platform),
            member.path.parent().unwrap_or(self.root),
        );
        scene.paths.to_mut().add_program_dir(dir);
        scene.is_start_up = true;
        scene.elsewhere = self.scenes[shared].elsewhere.clone();
        let root = Node::new(member.path.clone(), &binary, &scene)?;
        let inherited = root.rpath.clone();
        let runpath = root.runpath.clone().unwrap_or_default();
        let tree = Tree::below(&member.path, root, scene);

        extend_once(
            &mut self.global,
            tree.nodes.iter().map(|it| it.path.clone()),
        );
        // A library that this program loads inherits its run path, and finds what it has loaded.
        let shared = &mut self.scenes[shared];
        // Of several programs, any may be the one that loads it.
        let mut programs = self
            .members
            .iter()
            .filter(|it| it.is_program && it.platforms.contains(&platform));
        if programs.nth(1).is_none() && member.loader != Loader::Dyld {
            shared.started_with = tree.files_by_name();
        }
        let paths = shared.paths.to_mut();
        if !paths.program_dirs.iter().any(|known| known == dir) {
            paths.add_program_dir(dir);
        }
        extend_once(&mut paths.program_rpath, inherited);
        extend_once(&mut paths.program_runpath, runpath);
        let loaded = tree.nodes[1..].iter().filter_map(|node| node.path.parent());
        let loaded = loaded
            .filter(|dir| self.takings.is_inside(dir))
            .map(Path::to_owned);
        extend_once(
            &mut shared.folders,
            paths.beside_program.iter().cloned().chain(loaded),
        );
        Ok(tree)
    }

    /// The index of the scene for a platform's libraries.
    fn scene(&mut self, loader: Loader, platform: Platform) -> usize {
        let is_it = |scene: &Scene| (scene.loader, scene.platform) == (loader, platform);
        self.scenes.iter().position(is_it).unwrap_or_else(|| {
            let mut scene = Scene::bare(loader, platform);
            let dirs = self.members.iter().filter_map(|it| it.path.parent());
            extend_once(&mut scene.elsewhere, dirs.map(Path::to_owned));
            scene.folders = search_dirs();
            if loader == Loader::Windows {
                // A wheel's Python code adds its folder `NAME.libs` to the search.
                let is_added = |dir: &&PathBuf| dir.extension().is_some_and(|it| it == "libs");
                scene
                    .folders
                    .extend(scene.elsewhere.iter().filter(is_added).cloned());
                if !self.members.iter().any(|it| it.is_program) {
                    scene.paths.to_mut().program_dirs.push(self.root.to_owned());
                }
            }
            self.scenes.push(scene);
            self.scenes.len() - 1
        })
    }
}

/// Whether a load from this program would map the files of a tree, and no others.
fn would_load_alike_here(tree: &Tree) -> bool {
    let ours = system::loader_paths()
        .library_path
        .iter()
        .filter_map(|dir| dir.known());
    let mut names = ours.flat_map(|dir| tree.edges.iter().map(|edge| dir.join(&edge.name)));
    tree.scene.reach != Reach::Files
        && tree.displaced.is_empty()
        // Windows searches `PATH` last.
        && (cfg!(windows) || !names.any(|path| path.exists()))
}

fn extend_once<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        list.extend((!list.contains(&item)).then_some(item));
    }
}
