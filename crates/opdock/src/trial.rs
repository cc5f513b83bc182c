//! The child's side of a trial.

use opdock_dynlib::Task;

/// Lets this program be its own [trial](crate::Trial::this_program). Call it at the top of `main`.
///
/// It returns at once, unless a trial started the process. Then it never returns.
pub fn trial_main() {
    opdock_dynlib::trial_main_with(answer_trial);
}

/// opdock's trial tasks, for a program that passes tasks of its own to
/// [`trial_main_with`](opdock_dynlib::trial_main_with). It returns `None` for any other task.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    opdock_host::answer_trial(task).or_else(|| crate::devices::answer_trial(task))
}
