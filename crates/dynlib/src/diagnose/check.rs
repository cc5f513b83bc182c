//! The checks that need no code to be run.

use std::path::{Component, Path, PathBuf};

use super::{Action, Cause, Error, FailedSearch, Warning, dependencies, fatal, warnings};
use crate::resolve::{
    Loaded, Misses, Outcome, Searcher, Tree, places, program_route, system, token,
};

/// Checks a library and its dependencies without running any of their code.
///
/// An error means that a load in this process would fail or crash. Success does not promise
/// the opposite: undefined symbols and faulty constructors show only in a load or a
/// [`Trial`](crate::Trial). [`Library::open`](crate::Library::open) makes its own checks.
pub fn check(path: impl AsRef<Path>) -> Result<Vec<Warning>, Error> {
    let asked = path.as_ref();
    let tree = walk(asked, locate(asked)?)?;
    dependencies::unmet(&tree).map_or_else(|| Ok(warnings(&tree)), Err)
}

/// Walks the dependencies, and refuses only the faults that might crash the loader. The others are
/// left to the loader, which reports them cleanly and is right where the walk may be wrong.
pub(crate) fn walk(asked: &Path, path: PathBuf) -> Result<Tree, Error> {
    let tree = Tree::walk(asked, path, Loaded::Reuse)
        .map_err(|defect| Error::of_file(Action::Load, asked, defect))?;
    // The loader would replace the token, and so open another file than the one that was checked.
    if let Some(token) = token::first_in(&tree.nodes[0].path).filter(|_| system::SEARCH_IS_KNOWN) {
        return Err(tree.blame(0, Cause::TokenInPath { token }));
    }
    dependencies::broken(&tree)
        .or_else(|| fatal::find(&tree))
        .map_or(Ok(tree), Err)
}

/// Makes a path absolute, or searches for a bare name as the loader would.
pub(crate) fn locate(asked: &Path) -> Result<PathBuf, Error> {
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
    let misses = match Searcher::default().find(name, &program_route()) {
        Outcome::Found(path, Ok(_)) => return Ok(path),
        Outcome::Found(path, Err(defect)) => {
            return Err(Error::of_file(Action::Load, &path, defect));
        }
        Outcome::Missing(misses) => misses,
        Outcome::Unsure => Misses::default(),
    };
    let mut search = FailedSearch::with_leads(name, misses, places::usual_homes());
    let here = Path::new(".").join(name);
    if here.exists() {
        search.out_of_reach.insert(0, here);
    }
    let search = Box::new(search);
    Err(fail(Cause::NotInstalled { search }))
}
