//! Adding plugins to a runtime: a file, a folder, a search path, or one that is linked in.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use opdock_abi::LinkedPlugin;
use opdock_host::{Build, Cause, Origin, Settings};

use crate::catalog::ByIdentity;
use crate::{AddError, AddOptions, Module, Runtime};

/// What became of one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// The file.
    pub path: PathBuf,
    /// Its module, which it shares with its duplicates and its builds for other CPUs.
    pub result: Result<Module, AddError>,
}

impl Runtime {
    /// Registers a plugin from its manifest. None of its code runs until it is first used.
    ///
    /// The same file by any path, or another file with the same manifest, gives the same module.
    ///
    /// # Safety
    ///
    /// This is the decision to trust the file, which safe calls will load later. Its constructors,
    /// and those of its dependencies, are sound to run, and it follows the plugin ABI.
    /// If it has a driver, that shares memory with any other of its kind that this process opens.
    pub unsafe fn add(&self, path: impl AsRef<Path>) -> Result<Module, AddError> {
        // SAFETY: the same contract.
        unsafe { self.add_with(path, &AddOptions::new()) }
    }

    /// Registers a plugin and loads it at once. If either fails, nothing is registered.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`].
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<Module, AddError> {
        // SAFETY: the same contract.
        unsafe { self.add_with(path, &AddOptions::new().load_now(true)) }
    }

    /// [`Self::add`] with options.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`].
    pub unsafe fn add_with(
        &self,
        path: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        // SAFETY: the same contract.
        let build = unsafe { self.read(path.as_ref(), options) }?;
        self.admit(&[build], options)
    }

    /// [`Self::add_with`], but a failure is only logged as a warning. The error for an unknown op
    /// names the file later, and [`Self::failed`] lists it.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`].
    pub unsafe fn add_or_defer(
        &self,
        path: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Option<Module> {
        // SAFETY: the same contract.
        unsafe { self.add_with(path, options) }
            .inspect_err(warn)
            .ok()
    }

    /// Adds each shared library directly in a folder, in order of name, and returns an outcome for
    /// each. A file that fails is logged as a warning, and does not stop the others.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`], for every library in the folder.
    pub unsafe fn add_dir(&self, folder: impl AsRef<Path>) -> Result<Vec<Outcome>, AddError> {
        // SAFETY: the same contract.
        unsafe { self.add_dir_with(folder, &AddOptions::new()) }
    }

    /// [`Self::add_dir`] with options.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_dir`].
    pub unsafe fn add_dir_with(
        &self,
        folder: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Result<Vec<Outcome>, AddError> {
        let folder = folder.as_ref();
        let files = opdock_dynlib::scan_dir(folder).map_err(AddError::Folder);
        self.record(&Origin::File(folder.to_owned()), files.as_ref().err());
        let mut files = files?;
        files.retain(|file| file.file_name().is_some_and(|name| options.takes(name)));

        // Builds of one plugin go in together, so that the choice among them ignores their names.
        let mut groups: Vec<Vec<Build>> = Vec::new();
        let mut by_identity = HashMap::with_capacity_and_hasher(files.len(), Default::default());
        let mut group_of = |file: &PathBuf| -> Result<usize, AddError> {
            // SAFETY: the caller trusts every library in the folder.
            let build = unsafe { self.read(file, options) }?;
            let known = by_identity.entry(ByIdentity(build.clone()));
            let index = *known.or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Vec::new);
            groups[index].push(build);
            Ok(index)
        };
        let places: Vec<_> = files.iter().map(&mut group_of).collect();
        let modules: Vec<_> = groups
            .iter()
            .map(|builds| self.admit(builds, options))
            .collect();
        let log = |error: &AddError| match error {
            // Beside plugins, it is most likely a dependency of one.
            AddError::Plugin(plugin)
                if !modules.is_empty() && matches!(plugin.cause(), Cause::NotAPlugin) =>
            {
                tracing::info!("{error}");
            }
            _ => warn(error),
        };
        let outcome = |(path, place): (PathBuf, Result<usize, AddError>)| Outcome {
            path,
            result: place
                .and_then(|index| modules[index].clone())
                .inspect_err(log),
        };
        Ok(files.into_iter().zip(places).map(outcome).collect())
    }

    /// Adds the files and folders in `OPDOCK_PLUGIN_PATH`, in order, as [`Self::add_dir`] does.
    /// Empty entries are ignored: they never stand for the working directory.
    ///
    /// # Safety
    ///
    /// As for [`Self::add`], for every library that the variable leads to.
    pub unsafe fn add_from_env(&self, options: &AddOptions) -> Vec<Outcome> {
        let list = std::env::var_os("OPDOCK_PLUGIN_PATH").unwrap_or_default();
        let mut outcomes = Vec::new();
        for path in std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()) {
            let result = if path.is_dir() {
                // SAFETY: the same contract.
                match unsafe { self.add_dir_with(&path, options) } {
                    Ok(files) => {
                        outcomes.extend(files);
                        continue;
                    }
                    Err(error) => Err(error),
                }
            } else {
                // SAFETY: the same contract.
                unsafe { self.add_with(&path, options) }
            };
            outcomes.push(Outcome {
                path,
                result: result.inspect_err(warn),
            });
        }
        outcomes
    }

    /// Registers a plugin that is linked into this program, such as `my_plugin::PLUGIN`.
    pub fn link(&self, plugin: LinkedPlugin) -> Result<Module, AddError> {
        self.link_with(plugin, &AddOptions::new())
    }

    /// [`Self::link`] with options.
    pub fn link_with(
        &self,
        plugin: LinkedPlugin,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        self.admit(&[Build::linked(plugin, self.settings(options))?], options)
    }

    /// # Safety
    ///
    /// As for [`Self::add`].
    unsafe fn read(&self, path: &Path, options: &AddOptions) -> Result<Build, AddError> {
        // SAFETY: the same contract.
        let build = unsafe { Build::read(path, self.settings(options)) }.map_err(AddError::from);
        build.inspect_err(|error| self.record(&Origin::File(path.to_owned()), Some(error)))
    }

    fn settings(&self, options: &AddOptions) -> Settings {
        let mut settings = options.settings.clone();
        settings.trial.clone_from(&self.defaults.trial);
        settings.environment = self.defaults.environment;
        settings
    }
}

fn warn(error: &AddError) {
    tracing::warn!("{error}");
}
