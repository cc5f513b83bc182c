//! The child's side of a trial.
#![allow(unsafe_code, reason = "loads a trusted plugin again, in the child")]

use opdock_dynlib::Task;
use opdock_host::Origin;

use crate::policy::child::{Request, TASK};
use crate::{AddOptions, Runtime};

/// Lets this program be its own [trial](crate::Trial::this_program). Call it at the top of `main`.
///
/// It returns at once, unless a trial started the process. Then it never returns.
pub fn trial_main() {
    opdock_dynlib::trial_main_with(answer_trial);
}

/// opdock's trial tasks, for a program that passes tasks of its own to
/// [`trial_main_with`](opdock_dynlib::trial_main_with). It returns `None` for any other task.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    #[cfg(feature = "onnxruntime")]
    if let Some(answer) = opdock_plugin_onnxruntime::answer_trial(task) {
        return Some(answer);
    }
    #[cfg(feature = "pjrt")]
    if let Some(answer) = opdock_pjrt::answer_trial(task) {
        return Some(answer);
    }
    #[cfg(feature = "torch")]
    if let Some(answer) = opdock_torch::answer_trial(task) {
        return Some(answer);
    }
    opdock_host::answer_trial(task).or_else(|| answer_probe(task, None))
}

/// Probes a driver for the parent: the one in the task's library, or else the one in `own`, or else
/// the one that is built into this crate.
pub(crate) fn answer_probe(task: &Task, own: Option<&Runtime>) -> Option<Result<Vec<u8>, String>> {
    (task.name() == TASK).then(|| {
        let request = Request::read(task.payload());
        let request = request.ok_or("the trial's program is of another opdock release")?;
        Ok(match own.filter(|_| task.library().is_none()) {
            Some(own) => request.answer(own.devices()),
            None => request.answer(like_parent(&request, task)?.devices()),
        })
    })
}

/// A runtime with the driver's plugin, set up as it is in the parent.
fn like_parent(request: &Request, task: &Task) -> Result<Runtime, String> {
    let mut options = AddOptions::new();
    for (key, value) in &request.options {
        options = match key.as_str() {
            // SAFETY: the parent's plugin has this option only if the parent trusted the file.
            "library" => unsafe { options.library(value) },
            // Such a file is for a backend, which a probe does not use.
            _ if key.starts_with("library[") => options,
            _ => options.option(key, value),
        };
    }
    let mut builder = Runtime::builder().environment(request.environment);
    if let Some(library) = task.library() {
        let runtime = builder
            .built_ins(false)
            .build()
            .map_err(|e| e.to_string())?;
        // SAFETY: a task has a library only if the parent trusted it.
        unsafe { runtime.add_with(library.path(), &options) }.map_err(|e| e.to_string())?;
        return Ok(runtime);
    }
    builder = builder.change_options(&request.plugin, |_| options);
    let built_in = Origin::Linked(request.plugin.clone()).to_string();
    match builder.build() {
        Ok(runtime) if runtime.devices().owner(request.kind) == Some(&built_in) => Ok(runtime),
        _ => Err("the child process lacks this program's own driver; \
                  answer its trials with `Runtime::answer_trial`"
            .to_owned()),
    }
}
