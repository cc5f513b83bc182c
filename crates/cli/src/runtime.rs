//! The runtime that the shared options and the environment describe.
#![allow(
    unsafe_code,
    reason = "passes on the user's decision to trust a plugin"
)]

use std::env::{self, consts::DLL_SUFFIX};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use opdock::{
    AddError, AddOptions, Builder, Cache, DeviceId, DevicePolicy, DeviceSelector, Origin, Runtime,
    Shadowed, Trial,
};

use crate::options::Shared;
use crate::problem::{Problem, usage};
use crate::terminal::escape;

/// A file or folder that the user named, and the options to add it with.
pub type Named = (PathBuf, AddOptions);

/// A runtime with the user's libraries. Those that are plugins are not loaded yet.
///
/// A path given with `--plugin` must be usable. A broken file inside a folder, or one that
/// `OPDOCK_PLUGIN_PATH` leads to, is only a warning.
pub fn open(shared: &Shared) -> Result<Runtime> {
    open_with(Runtime::builder(), plugins(shared), shared)
}

/// Has every later search look in the folders that `--library-dir` names.
pub fn add_library_dirs(shared: &Shared) -> Result<()> {
    for dir in &shared.library_dirs {
        if !dir.is_dir() {
            let dir = dir.to_string_lossy();
            bail!(usage(format!(
                "--library-dir: {} is not a folder",
                escape(&dir)
            )));
        }
        // SAFETY: the user named this folder so that its libraries would run.
        unsafe { opdock::dynlib::add_search_dir(dir) };
    }
    Ok(())
}

/// The paths that `--plugin` names, with no options of their own.
pub fn plugins(shared: &Shared) -> Vec<Named> {
    let plain = |path: &PathBuf| (path.clone(), AddOptions::new());
    shared.plugins.iter().map(plain).collect()
}

/// As [`open`], with a command's own builder and its own list of files and folders.
pub fn open_with(builder: Builder, named: Vec<Named>, shared: &Shared) -> Result<Runtime> {
    let (runtime, errors) = open_despite_errors(builder, named, shared)?;
    match errors.into_iter().next() {
        Some(error @ AddError::Conflict(_)) if !shared.overriding => {
            bail!(Problem::of(&error).with_help("to override, pass --override"))
        }
        Some(error) => Err(error.into()),
        None => Ok(runtime),
    }
}

/// As [`open_with`], with an error for each named path that could not be added.
pub fn open_despite_errors(
    builder: Builder,
    named: Vec<Named>,
    shared: &Shared,
) -> Result<(Runtime, Vec<AddError>)> {
    let policy = DevicePolicy::new().require_gpu(shared.require_gpu);
    let mut builder = builder
        .environment(true)
        .built_ins(!shared.no_built_ins)
        .device_policy(shared.device.into_iter().fold(policy, DevicePolicy::exact));
    if let Some(trial) = trial(shared) {
        builder = builder.trial(trial);
    }
    let runtime = cache(shared)
        .into_iter()
        .fold(builder, Builder::cache)
        .build()?;
    let options = AddOptions::new().overriding(shared.overriding);
    // SAFETY: the user set the variable so that its plugins would run.
    let add_from_env = || drop(unsafe { runtime.add_from_env(&options) });
    // `--plugin` outranks the variable. With `--override` the last to take a name keeps it, so the
    // variable's plugins then go first.
    if shared.overriding {
        add_from_env();
    }
    let mut errors = Vec::new();
    for (path, options) in named {
        errors.extend(add(&runtime, &path, &options.overriding(shared.overriding)).err());
    }
    if !shared.overriding {
        add_from_env();
    }
    for Shadowed { origin, by, .. } in runtime.shadowed() {
        if matches!(&origin, Origin::File(path) if shared.plugins.contains(path)) {
            let unused = format!("{origin} is not used: it has the same manifest as {by}");
            let help = (!shared.overriding).then_some("pass --override to use it instead");
            let unused = Problem::new(Problem::OTHER, unused);
            tracing::warn!("{}", help.into_iter().fold(unused, Problem::with_help));
        }
    }
    Ok((runtime, errors))
}

fn add(runtime: &Runtime, path: &Path, options: &AddOptions) -> Result<(), AddError> {
    if !path.is_dir() {
        // SAFETY: the user named this library so that it would run, and gave any signatures for it.
        return unsafe { runtime.add_with(path, options) }.map(drop);
    }
    // SAFETY: the user named this folder so that its plugins would run.
    if unsafe { runtime.add_dir_with(path, options) }?.is_empty() {
        tracing::warn!(
            "the folder {} has no shared libraries (*{DLL_SUFFIX}); its subfolders are not searched",
            escape(&path.to_string_lossy())
        );
    }
    Ok(())
}

/// The cache that `--cache`, or else `OPDOCK_CACHE`, names.
pub fn cache(shared: &Shared) -> Option<Cache> {
    let named = env::var_os("OPDOCK_CACHE").filter(|folder| !folder.is_empty());
    let limit = shared.cache_limit.map_or(Cache::DEFAULT_LIMIT, |it| it.0);
    Some(Cache::new(shared.cache.clone().or(named.map(PathBuf::from))?).with_limit(limit))
}

/// The child process in which foreign code runs first, unless `--no-trial` is given.
pub fn trial(shared: &Shared) -> Option<Trial> {
    (!shared.no_trial).then(Trial::this_program)
}

/// The device that `--device`, or else `OPDOCK_DEVICE`, demands. The runtime reads both itself, but
/// only this function reports a malformed variable as wrong usage.
pub fn exact_device(shared: &Shared) -> Result<Option<DeviceId>> {
    let setting = env::var_os("OPDOCK_DEVICE").unwrap_or_default();
    if shared.device.is_some() || setting.is_empty() {
        return Ok(shared.device);
    }
    match setting.to_string_lossy().parse() {
        Ok(device) => Ok(Some(device)),
        Err(error) => Err(usage(format!("OPDOCK_DEVICE: {error}")).into()),
    }
}

/// Chooses a device by the runtime's policy, and probes drivers in the trial.
pub fn selector<'a>(runtime: &'a Runtime, shared: &Shared) -> Result<DeviceSelector<'a>> {
    exact_device(shared)?;
    let trial = trial(shared).into_iter();
    Ok(trial.fold(runtime.select_device(), DeviceSelector::probe_in_child))
}
