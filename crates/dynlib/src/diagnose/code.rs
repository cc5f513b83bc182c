//! The stable key of each cause. `docs/troubleshooting.md` has a row for each.

use super::{Cause, TrialError, Warning};

impl Cause {
    /// A stable key for logs and JSON, such as `truncated`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound => "not_found",
            Self::NotInstalled { .. } => "not_installed",
            Self::BrokenLink { .. } => "broken_link",
            Self::LinkLoop => "link_loop",
            Self::TokenInPath { .. } => "token_in_path",
            Self::PermissionDenied { .. } => "permission_denied",
            Self::Unreadable { .. } => "unreadable",
            Self::NotALibrary(_) => "not_a_library",
            Self::Truncated { .. } => "truncated",
            Self::Malformed { .. } => "malformed",
            Self::TooLarge { .. } => "too_large",
            Self::WrongPlatform { .. } => "wrong_platform",
            Self::WrongLibc { .. } => "wrong_libc",
            Self::CpuTooOld { .. } => "cpu_too_old",
            Self::NotOpenable => "not_openable",
            Self::MissingDependency { .. } => "missing_dependency",
            Self::RemovedDependency { .. } => "removed_dependency",
            Self::MissingVersion { .. } => "missing_version",
            Self::UndefinedSymbol { .. } => "undefined_symbol",
            Self::CxxAbiMismatch { .. } => "cxx_abi_mismatch",
            Self::NeedsPython { .. } => "needs_python",
            Self::NeedsOnnxRuntime => "needs_onnxruntime",
            Self::OtherSoname { .. } => "other_soname",
            Self::StaticProgram => "static_program",
            Self::DllMainFailed => "dllmain_failed",
            Self::NeedsSanitizer { .. } => "needs_sanitizer",
            Self::StaticTls { .. } => "static_tls",
            Self::ExecutableStack => "executable_stack",
            Self::NoExecMount => "noexec_mount",
            Self::CannotMap { .. } => "cannot_map",
            Self::Trial(error) => error.code(),
            Self::Refused => "refused",
            Self::MissingSymbol { .. } => "missing_symbol",
        }
    }
}

impl TrialError {
    /// A stable key for logs and JSON, such as `timed_out`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Crashed { .. } => "crashed",
            Self::Exited { .. } => "exited",
            Self::TimedOut { .. } => "timed_out",
            Self::TaskFailed { .. } => "task_failed",
            Self::UnknownTask { .. } => "unknown_task",
            Self::NoProgram { .. } => "no_trial_program",
            Self::NoHook { .. } => "no_trial_hook",
            Self::Unavailable { .. } => "trial_unavailable",
        }
    }
}

impl Warning {
    /// A stable key for logs and JSON, such as `soname_taken`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::ChangedOnDisk { .. } => "changed_on_disk",
            Self::SonameTaken { .. } => "soname_taken",
            Self::TruncatedTail { .. } => "truncated_tail",
            Self::ExecutableStack { .. } => "wants_executable_stack",
            Self::NotTried { .. } => "not_tried",
            Self::MissingLater { .. } => "missing_later",
            Self::HiddenCopy { .. } => "hidden_copy",
            Self::TwoOpenMpRuntimes { .. } => "two_openmp_runtimes",
            Self::NotMovable { .. } => "not_movable",
            Self::BuiltForGlibc { .. } => "built_for_glibc",
        }
    }
}
