//! Running a plugin's `init` in a trial's child process.
#![allow(unsafe_code, reason = "starts the library that the parent trusts")]

use opdock_dynlib::Task;
use opdock_schema::Manifest;

use crate::Settings;
use crate::loaded::Loaded;

/// The task's name, which appears in messages. The child may be the `opdock` binary of another
/// release, so a change to the payload's form needs a new name.
pub(crate) const TASK: &str = "the plugin's init";

/// A list of texts, each after its length: the manifest, "1" if the environment may be read or else
/// "0", and then each option's key and value.
pub(crate) fn payload(manifest: &Manifest, settings: &Settings) -> Vec<u8> {
    let environment = if settings.environment { "1" } else { "0" };
    let options = settings.options.iter();
    let options = options.flat_map(|(key, value)| [key.as_str(), value]);
    let mut payload = Vec::new();
    for text in [manifest.text(), environment].into_iter().chain(options) {
        payload.extend((text.len() as u64).to_le_bytes());
        payload.extend(text.bytes());
    }
    payload
}

fn parse(mut payload: &[u8]) -> Option<(Manifest, Settings)> {
    let mut next = || {
        let (len, rest) = payload.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        payload = rest;
        String::from_utf8(text.to_vec()).ok()
    };
    let manifest = next()?.parse().ok()?;
    let mut settings = Settings::new();
    settings.environment = next()? == "1";
    settings.options = std::iter::from_fn(|| Some((next()?, next()?))).collect();
    Some((manifest, settings))
}

/// The child's half of a plugin's trial, for `opdock_dynlib::trial_main_with`. It returns `None`
/// for tasks that are not this crate's.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let library = task.library().filter(|_| task.name() == TASK)?;
    let Some((manifest, settings)) = parse(task.payload()) else {
        return Some(Err(
            "the request for a plugin's trial is malformed".to_owned()
        ));
    };
    // An error from `init` passes the trial. The parent will get the same error safely, as data.
    // SAFETY: a task has a library only if the parent trusted it, and the child never unloads it.
    let _ = unsafe { Loaded::from_library(library, &manifest, &settings) };
    Some(Ok(Vec::new()))
}
