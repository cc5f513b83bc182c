//! The runtime that the shared options and the environment describe.
#![allow(
    unsafe_code,
    reason = "passes on the user's decision to trust a plugin"
)]

use std::env;

use anyhow::Result;
use opdock::{AddError, AddOptions, DeviceId, Runtime, Trial};

use crate::options::{Shared, UsageError};

/// A runtime with the user's plugins, none of which is loaded yet.
///
/// A path given with `--plugin` must be usable. A broken file inside a folder, or one that
/// `OPDOCK_PLUGIN_PATH` leads to, is only a warning.
pub fn open(shared: &Shared) -> Result<Runtime> {
    let (runtime, errors) = open_despite_errors(shared)?;
    match errors.into_iter().next() {
        Some(error) => Err(error.into()),
        None => Ok(runtime),
    }
}

/// As [`open`], with an error for each `--plugin` that could not be added.
pub fn open_despite_errors(shared: &Shared) -> Result<(Runtime, Vec<AddError>)> {
    let mut builder = Runtime::builder()
        .environment(true)
        .built_ins(!shared.no_built_ins);
    if let Some(trial) = trial(shared) {
        builder = builder.trial(trial);
    }
    let runtime = builder.build()?;
    let mut errors = Vec::new();
    for path in &shared.plugins {
        errors.extend(if path.is_dir() {
            // SAFETY: the user named this folder so that its plugins would run.
            unsafe { runtime.add_dir(path) }.err()
        } else {
            // SAFETY: the user named this plugin so that it would run.
            unsafe { runtime.add(path) }.err()
        });
    }
    // SAFETY: the user set the variable so that its plugins would run.
    unsafe { runtime.add_from_env(&AddOptions::new()) };
    Ok((runtime, errors))
}

/// The child process in which foreign code runs first, unless `--no-trial` is given.
pub fn trial(shared: &Shared) -> Option<Trial> {
    (!shared.no_trial).then(Trial::this_program)
}

/// The device that `--device`, or else `OPDOCK_DEVICE`, demands.
pub fn exact_device(shared: &Shared) -> Result<Option<DeviceId>> {
    let setting = env::var_os("OPDOCK_DEVICE").unwrap_or_default();
    if shared.device.is_some() || setting.is_empty() {
        return Ok(shared.device);
    }
    match setting.to_string_lossy().parse() {
        Ok(device) => Ok(Some(device)),
        Err(error) => Err(UsageError(format!("OPDOCK_DEVICE: {error}")).into()),
    }
}

/// Chooses a device as the shared options say.
pub fn selector<'a>(runtime: &'a Runtime, shared: &Shared) -> Result<opdock::DeviceSelector<'a>> {
    let mut selector = runtime.select_device();
    if let Some(device) = exact_device(shared)? {
        selector = selector.exact(device);
    }
    if let Some(trial) = trial(shared) {
        selector = selector.probe_in_child(trial);
    }
    Ok(selector)
}
