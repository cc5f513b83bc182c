//! Adding every plugin in a folder, or on a search path.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use opdock_host::{Build, Cause, Origin};

use super::kinds::LibraryKind;
use super::kinds::plugin::{self, Builds};
use super::{AddError, AddOptions, Catalog, Module};

/// What became of one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// The file.
    pub path: PathBuf,
    /// Its module, which it shares with its duplicates and its builds for other machines.
    pub result: Result<Module, AddError>,
}

impl Catalog {
    /// # Safety
    ///
    /// The caller must trust every library in the folder.
    pub(crate) unsafe fn add_dir(
        &self,
        folder: &Path,
        options: &AddOptions,
    ) -> Result<Vec<Outcome>, AddError> {
        let files = opdock_dynlib::scan_dir(folder).map_err(AddError::Folder);
        self.record(&Origin::File(folder.to_owned()), files.as_ref().err());
        let (mut files, options) = (files?, &self.complete(options));
        files.retain(|file| file.file_name().is_some_and(|name| options.takes(name)));

        // The builds of one plugin are admitted together, so that their file names do not decide
        // which of them is used.
        let mut groups: Vec<Builds> = Vec::new();
        let mut by_identity = HashMap::with_capacity_and_hasher(files.len(), Default::default());
        let mut group_of = |file: &PathBuf| -> Result<usize, AddError> {
            // SAFETY: the caller trusts every library in the folder.
            let build = unsafe { Build::read(file, options.settings.clone()) }
                .map_err(AddError::from)
                .inspect_err(|error| self.record(&Origin::File(file.clone()), Some(error)))?;
            let index = *(by_identity.entry(build.identity().to_owned())).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), || Builds(Vec::new()));
            groups[index].0.push(build);
            Ok(index)
        };
        let places: Vec<_> = files.iter().map(&mut group_of).collect();
        let modules: Vec<_> = groups
            .iter()
            .map(|builds| self.admit(builds, options))
            .collect();
        let log = |error: &AddError| match error {
            // A library without a manifest is most likely a dependency of a plugin beside it.
            AddError::Plugin(plugin)
                if !modules.is_empty() && matches!(plugin.cause(), Cause::NotAPlugin) =>
            {
                tracing::info!("{error}");
            }
            _ => match error.path().and_then(other_kind) {
                Some((origin, kind)) => tracing::warn!(
                    "{origin} ({kind}) is not added, as a folder gives only its plugins\n\
                     help: name the file itself"
                ),
                None => tracing::warn!("{error}"),
            },
        };
        let outcome = |(path, place): (PathBuf, Result<usize, AddError>)| Outcome {
            path,
            result: place
                .and_then(|index| modules[index].clone())
                .inspect_err(log),
        };
        Ok(files.into_iter().zip(places).map(outcome).collect())
    }

    /// # Safety
    ///
    /// The caller must trust every library that `OPDOCK_PLUGIN_PATH` leads to.
    pub(crate) unsafe fn add_from_env(&self, options: &AddOptions) -> Vec<Outcome> {
        let list = std::env::var_os("OPDOCK_PLUGIN_PATH").unwrap_or_default();
        let paths = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
        let add = |path: PathBuf| {
            let result = match path.is_dir() {
                // SAFETY: the variable leads to this folder.
                true => match unsafe { self.add_dir(&path, options) } {
                    Ok(outcomes) => return outcomes,
                    Err(error) => Err(error),
                },
                // SAFETY: the variable leads to this file.
                false => unsafe { self.add(&path, options) },
            };
            let result = result.inspect_err(|error| tracing::warn!("{error}"));
            vec![Outcome { path, result }]
        };
        paths.flat_map(add).collect()
    }
}

/// The file and its kind, if that is one that has no manifest.
fn other_kind(path: &Path) -> Option<(Origin, LibraryKind)> {
    let kind = LibraryKind::of(&opdock_dynlib::inspect(path).ok()?)?;
    (kind != plugin::KIND).then(|| (Origin::File(path.to_owned()), kind))
}
