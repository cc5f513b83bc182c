//! Where a library may be when the loader does not find it, or takes another copy.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Cause, FailedSearch};
use crate::format::{Binary, Format, family, is_library_name_of};
use crate::resolve::system::Cache;
use crate::resolve::{Misses, Place, Reach, Scene, places};

/// The most subfolders of one folder that are looked in.
const SUBFOLDER_LIMIT: usize = 64;

/// The folders in which an application may have put a dependency of these files.
pub(super) fn around<'a>(scene: &'a Scene, files: impl Iterator<Item = &'a Path>) -> Vec<PathBuf> {
    let mut dirs = scene.elsewhere.clone();
    let homes = files.filter_map(Path::parent);
    let homes = homes.chain(scene.paths.program_dirs.iter().map(|dir| &**dir));
    for dir in homes.filter(|dir| !scene.is_system_folder(Some(dir))) {
        let below = places::entries(dir, "").into_iter();
        dirs.push(dir.to_owned());
        dirs.extend(below.filter(|it| it.is_dir()).take(SUBFOLDER_LIMIT));
        dirs.extend(dir.parent().map(|up| up.join("lib")));
    }
    dirs.extend_from_slice(&scene.folders);
    dirs
}

/// As [`around`], and then where wheels and toolkits are on this machine.
pub(super) fn anywhere(scene: &Scene, files: &[&Path]) -> Vec<PathBuf> {
    let mut dirs = around(scene, files.iter().copied());
    dirs.extend(
        files
            .last()
            .into_iter()
            .flat_map(|it| places::wheels_around(it)),
    );
    if scene.reach != Reach::Files {
        dirs.extend(places::from_environment().into_iter().map(|(_, dir)| dir));
        dirs.extend(places::usual_homes());
        // The loader does not see what a program adds to this after it has started.
        let now = env::var_os(scene.loader.variable()).unwrap_or_default();
        dirs.extend(env::split_paths(&now).filter(|dir| dir.is_absolute()));
    }
    let mut seen = HashSet::new();
    dirs.retain(|dir| seen.insert(dir.clone()));
    dirs
}

impl FailedSearch {
    /// Adds leads to a failed search for `name`: its other versions, and copies in `nearby` folders.
    pub(super) fn with_leads(
        scene: &Scene,
        name: &OsStr,
        misses: Misses,
        nearby: &[PathBuf],
    ) -> Self {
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
            .chain(nearby)
            .flat_map(|dir| places::entries(dir, ""));
        let mut kin: Vec<PathBuf> = listed.collect();
        if scene.reach != Reach::Files {
            kin.extend(Cache::read().entries().map(|(_, path)| path.to_owned()));
        }
        let format = scene.platform.format;
        let is_it = |path: &PathBuf| {
            path.file_name().is_some_and(|other| match format {
                Format::Elf => other == name,
                _ => other.eq_ignore_ascii_case(name),
            })
        };
        let wanted = family(name, format);
        let is_kin = |other| is_library_name_of(other, format) && family(other, format) == wanted;
        let mut kin: Vec<_> = (kin.iter())
            .filter(|path| is_it(path) || path.file_name().is_some_and(is_kin))
            .cloned()
            .collect();
        // Of the names for one file, the shortest with a version is usually its soname.
        kin.sort_by_key(|path| {
            (
                !is_it(path),
                path.extension() == Some("so".as_ref()),
                path.file_name().map(OsStr::len),
            )
        });
        let mut seen = HashSet::new();
        kin.retain(|path| {
            Binary::open_for(path, scene.platform)
                .is_ok_and(|binary| seen.insert(binary.source().stamp.id.clone()))
        });
        (search.out_of_reach, search.other_versions) = kin.into_iter().partition(is_it);
        search
    }
}
