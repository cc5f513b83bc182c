//! The report of a command that runs checks: `selftest` and `fs conformance`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::problem::Problem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    Skipped,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
        }
    }
}

#[derive(Default)]
pub struct Checks {
    entries: Vec<Value>,
    failed: usize,
}

impl Checks {
    pub fn add(&mut self, name: &str, status: Status, detail: Option<&str>) {
        self.failed += usize::from(status == Status::Failed);
        (self.entries).push(json!({ "name": name, "status": status.name(), "detail": detail }));
    }

    /// An error if any check of `subject` failed.
    pub fn outcome(&self, subject: impl std::fmt::Display) -> Result<()> {
        let (failed, total) = (self.failed, self.entries.len());
        ensure!(
            failed == 0,
            Problem::new(
                "checks_failed",
                format_args!("{subject} failed {failed} of {total} checks")
            )
        );
        Ok(())
    }

    pub fn into_json(self, is_ok: bool) -> Value {
        json!({ "ok": is_ok, "checks": self.entries })
    }
}
