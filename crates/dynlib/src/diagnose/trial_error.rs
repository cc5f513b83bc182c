//! How a trial can fail.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::signal::{ILLEGAL_INSTRUCTION, signal_name};
use crate::escape::escape;

/// Why a [`Trial`](crate::Trial) did not pass.
///
/// Each `output` is the last 4 KiB that the child wrote to its stdout and stderr.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields repeat from variant to variant")]
pub enum TrialError {
    /// A signal killed the child. On Windows, `signal` is the code of an unhandled exception.
    #[non_exhaustive]
    Crashed {
        signal: i32,
        stage: Stage,
        output: String,
    },
    /// The child exited before it had finished, perhaps with status 0.
    #[non_exhaustive]
    Exited {
        status: i32,
        stage: Stage,
        output: String,
    },
    /// The child had not finished by the deadline, and was killed.
    #[non_exhaustive]
    TimedOut {
        timeout: Duration,
        stage: Stage,
        output: String,
    },
    /// The task's handler returned this error.
    #[non_exhaustive]
    TaskFailed {
        task: String,
        message: String,
        output: String,
    },
    /// The trial program has no handler for the task.
    #[non_exhaustive]
    UnknownTask { task: String, program: PathBuf },
    /// The trial program could not be started.
    #[non_exhaustive]
    NoProgram { program: PathBuf, message: String },
    /// The trial program does not call [`trial_main`](crate::trial_main).
    #[non_exhaustive]
    NoHook { program: PathBuf },
    /// The trial could not be run, such as for lack of processes.
    #[non_exhaustive]
    Unavailable { message: String },
}

/// What the child of a trial was doing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Loading the library, which runs its constructors.
    Load,
    /// Running this task.
    Task(String),
    /// Exiting, which runs [destructors](crate::Trial::destructors).
    Exit,
}

/// How many of the last lines of output are printed.
const LINES_SHOWN: usize = 12;

impl TrialError {
    /// Whether the tried code crashed, exited or hung, as it would have done here.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Crashed { .. } | Self::Exited { .. } | Self::TimedOut { .. }
        )
    }

    /// The end of the child's output, unescaped.
    pub fn output(&self) -> &str {
        match self {
            Self::Crashed { output, .. }
            | Self::Exited { output, .. }
            | Self::TimedOut { output, .. }
            | Self::TaskFailed { output, .. } => output,
            _ => "",
        }
    }

    /// What happened, on one line.
    pub fn summary(&self) -> String {
        format!("it {}", escape(&self.predicate()))
    }

    /// The type of an uncaught C++ exception, as libstdc++ and libc++ print it.
    fn exception(&self) -> Option<&str> {
        let (_, rest) = ["after throwing an instance of ", "exception of type "]
            .iter()
            .find_map(|marker| self.output().rsplit_once(marker))?;
        rest.lines().next().map(|name| name.trim_matches('\''))
    }

    pub(crate) fn predicate(&self) -> String {
        let during = |stage: &Stage| match stage {
            Stage::Load => "while loading, in a trial".to_owned(),
            Stage::Task(task) => format!("during {task}, in a trial"),
            Stage::Exit => "in its destructors at exit, in a trial".to_owned(),
        };
        match self {
            Self::Crashed { signal, stage, .. } => match self.exception() {
                Some(exception) => format!(
                    "threw an uncaught C++ exception ({exception}) {}",
                    during(stage)
                ),
                None => format!("crashed with {} {}", signal_name(*signal), during(stage)),
            },
            Self::Exited { status, stage, .. } => {
                format!("exited the process with status {status} {}", during(stage))
            }
            Self::TimedOut { timeout, stage, .. } => {
                format!("timed out after {timeout:?} {}", during(stage))
            }
            Self::TaskFailed { task, message, .. } => {
                format!("failed during {task}, in a trial: {message}")
            }
            Self::UnknownTask { task, program } => format!(
                "could not be tried: {} has no handler for {task}",
                program.display()
            ),
            Self::NoProgram { program, message } => format!(
                "could not be tried: the trial program {} does not start: {message}",
                program.display()
            ),
            Self::NoHook { program } => format!(
                "could not be tried: {} does not answer as a trial program",
                program.display()
            ),
            Self::Unavailable { message } => format!("could not be tried: {message}"),
        }
    }

    pub(crate) fn details(&self) -> Vec<String> {
        let lines: Vec<&str> = self
            .output()
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let shown = lines[lines.len().saturating_sub(LINES_SHOWN)..]
            .iter()
            .map(|line| format!("| {}", line.replace('\t', "    ")));
        (!lines.is_empty())
            .then(|| "its output ended with:".to_owned())
            .into_iter()
            .chain(shown)
            .collect()
    }

    /// What to do about it, on one line.
    pub fn help(&self) -> String {
        let help = match self {
            Self::Crashed { stage, .. }
            | Self::Exited { stage, .. }
            | Self::TimedOut { stage, .. }
                if *stage == Stage::Exit =>
            {
                "it loads, but a program that uses it will not end cleanly; report this to its author"
            }
            Self::Crashed { .. } if self.exception().is_some() => {
                "deal with what the exception says; start-up code must not let one escape"
            }
            Self::Crashed { signal, .. } if *signal == ILLEGAL_INSTRUCTION && cfg!(windows) => {
                "it is probably built for a newer CPU; use a build made with a lower /arch"
            }
            Self::Crashed { signal, .. } if *signal == ILLEGAL_INSTRUCTION => {
                "it is probably built for a newer CPU; use a build made with a lower -march"
            }
            #[cfg(unix)]
            Self::Crashed { signal, .. } if *signal == libc::SIGKILL => {
                "check whether the system ran out of memory"
            }
            Self::Crashed { .. } => {
                "check that its dependencies are the versions that it was built for, or report the crash to its author"
            }
            Self::Exited { .. } => {
                "its start-up code calls exit; deal with what it prints, or report it to its author"
            }
            Self::TimedOut { .. } => {
                "raise the timeout if it is only slow; otherwise its start-up code waits for something that never comes"
            }
            Self::TaskFailed { .. } => "deal with what the message says, and try again",
            Self::UnknownTask { .. } => {
                "use a trial program whose trial_main_with handles this task"
            }
            Self::NoProgram { .. } => "correct the path of the trial program",
            Self::NoHook { .. } => {
                "call trial_main at the top of its main, or use the opdock binary of the same version as the trial program"
            }
            Self::Unavailable { .. } => {
                "try again once the obstacle is gone, or go without a trial"
            }
        };
        help.to_owned()
    }
}

impl fmt::Display for TrialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        for line in self.details() {
            writeln!(f, "  {}", escape(&line))?;
        }
        write!(f, "help: {}", self.help())
    }
}

impl fmt::Debug for TrialError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for TrialError {}
