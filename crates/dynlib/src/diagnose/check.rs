//! The checks that need no code to be run.

use std::path::{Component, Path, PathBuf};

use super::{
    Action, Cause, Error, FailedSearch, Warning, dependencies, fatal, leads, refused, warnings,
};
use crate::format::Binary;
use crate::resolve::{At, Loader, Misses, Outcome, Scene, Searcher, Tree, system, token};

/// Checks a library and its dependencies without running any of their code.
///
/// An error means that a load in this process would fail or crash. Success does not promise
/// the opposite: undefined symbols and faulty constructors show only in a load or a
/// [`Trial`](crate::Trial). [`Library::open`](crate::Library::open) makes its own checks.
pub fn check(path: impl AsRef<Path>) -> Result<Vec<Warning>, Error> {
    resolved(path.as_ref(), Scene::process(&[])).map(|tree| warnings(&tree))
}

/// The tree of a library whose every dependency is there.
pub(crate) fn resolved(asked: &Path, scene: Scene) -> Result<Tree, Error> {
    let tree = walk(asked, locate(asked, &scene)?, scene)?;
    dependencies::unmet(&tree).map_or(Ok(tree), Err)
}

/// Explains why someone else's `dlopen` or `LoadLibrary` has just failed.
///
/// `error` is what that reported: `libloading`'s error, an I/O error, or the text of `dlerror`.
/// No code of the library runs.
///
/// ```
/// let path = "./no-such-library";
/// // SAFETY: there is no such file.
/// let result = unsafe { libloading::Library::new(path) }
///     .map_err(|error| opdock_dynlib::explain(path, error));
/// assert_eq!(result.unwrap_err().cause().code(), "not_found");
/// ```
pub fn explain(path: impl AsRef<Path>, error: impl Into<Box<dyn std::error::Error>>) -> Error {
    let (asked, error) = (path.as_ref(), error.into());
    // `libloading` prints only "dlopen failed", and keeps the reason in the source.
    let reason = std::iter::successors(Some(&*error), |error| error.source()).last();
    let message = reason.map(ToString::to_string).unwrap_or_default();
    let attempt = |searches_own_folder| {
        let mut scene = Scene::process(&[]);
        scene.elsewhere = std::mem::take(&mut scene.folders);
        scene.searches_own_folder = searches_own_folder;
        match locate(asked, &scene).and_then(|path| walk(asked, path, scene)) {
            Ok(tree) => refused(&tree, &message),
            Err(error) => error.with_loader_message(&message),
        }
    };
    match attempt(true) {
        // Unless it is told to, Windows does not look beside a DLL for its dependencies.
        error if cfg!(windows) && *error.cause() == Cause::Refused => attempt(false),
        error => error,
    }
}

/// Walks the dependencies, and refuses only the faults that might crash the loader. The others are
/// left to the loader, which reports them cleanly and is right where the walk may be wrong.
pub(crate) fn walk(asked: &Path, path: PathBuf, scene: Scene) -> Result<Tree, Error> {
    let tree = Tree::walk(asked, path, scene)
        .map_err(|defect| Error::of_file(Action::Load, asked, defect))?;
    if cfg!(all(target_env = "musl", target_feature = "crt-static")) {
        return Err(tree.blame(0, Cause::StaticProgram));
    }
    // The loader would replace the token, and so open another file than the one that was checked.
    let token = token::first_in(&tree.nodes[0].path);
    if let Some(token) = token.filter(|_| Loader::HOST == Loader::Glibc) {
        return Err(tree.blame(0, Cause::TokenInPath { token }));
    }
    dependencies::broken(&tree)
        .or_else(|| fatal::find(&tree))
        .map_or(Ok(tree), Err)
}

/// Makes a path absolute, or searches for a bare name as the loader would.
pub(crate) fn locate(asked: &Path, scene: &Scene) -> Result<PathBuf, Error> {
    let fail = |cause| Error::new(Action::Load, asked, cause);
    if asked.is_absolute() {
        return Ok(asked.to_owned());
    }
    if !matches!(asked.components().next(), Some(Component::Normal(name)) if name == asked.as_os_str())
    {
        return std::path::absolute(asked).map_err(|_| fail(Cause::NotFound));
    }
    let name = asked.as_os_str();
    if let Some(path) = system::loaded_as(name).filter(|path| path.is_absolute()) {
        return Ok(path);
    }
    let mut route = scene.program_route(name);
    // What lies by chance in a folder that only opdock searches must not hide the system's library.
    route.retain(|stop| match &stop.at {
        At::Dir(dir) if stop.is_aid => {
            Binary::open_native(&dir.join(name)).is_ok() || !dir.join(name).exists()
        }
        _ => true,
    });
    // The library is loaded by its path, whatever its soname.
    route.iter_mut().for_each(|stop| stop.is_aid = false);
    let misses = match Searcher::default().find(scene, name, &route) {
        Outcome::Found(path, Ok(_), ..) => return Ok(path),
        Outcome::Found(path, Err(defect), ..) => {
            return Err(Error::of_file(Action::Load, &path, defect));
        }
        Outcome::Missing(misses) => misses,
        Outcome::Unsure => Misses::default(),
    };
    let mut search = FailedSearch::with_leads(scene, name, misses, &leads::anywhere(scene, &[]));
    let here = Path::new(".").join(name);
    if here.exists() {
        search.out_of_reach.insert(0, here);
    }
    let search = Box::new(search);
    Err(fail(Cause::NotInstalled { search }))
}
