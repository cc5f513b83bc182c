//! The outcome of every candidate, as data.

use std::fmt;

use opdock_dynlib::escape;

use crate::Reason;

/// What became of each candidate in one selection. It prints one line for each.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub(crate) attempts: Vec<Attempt>,
}

/// What became of one candidate. It prints as one line.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub(crate) name: String,
    pub(crate) gpu: bool,
    pub(crate) outcome: Result<usize, Reason>,
}

impl Attempt {
    /// The candidate's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its count of devices if it was chosen, or else the reason.
    pub fn outcome(&self) -> Result<usize, &Reason> {
        self.outcome.as_ref().copied()
    }

    /// The reason, unless it was chosen.
    pub fn reason(&self) -> Option<&Reason> {
        self.outcome().err()
    }

    fn failed(&self) -> bool {
        self.reason()
            .is_some_and(|reason| !matches!(reason, Reason::NotTried(_)))
    }
}

impl Report {
    /// Every candidate, in the order of the selection, and then those that it leaves out.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// The candidate of this name.
    pub fn attempt(&self, name: &str) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.name == name)
    }

    /// The candidate that was chosen.
    pub fn chosen(&self) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.outcome.is_ok())
    }

    /// Whether the choice came after a candidate that failed.
    pub fn fell_back(&self) -> bool {
        self.chosen().is_some() && self.attempts.iter().any(Attempt::failed)
    }

    /// If the selection fell back, one line that says to what and why.
    pub fn warning(&self) -> Option<String> {
        let chosen = self.chosen().filter(|_| self.fell_back())?;
        let failures: Vec<_> = self
            .attempts
            .iter()
            .filter(|attempt| attempt.failed())
            .map(Attempt::to_string)
            .collect();
        Some(format!(
            "falling back to {} ({})",
            escape(&chosen.name),
            failures.join("; ")
        ))
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", escape(&self.name))?;
        match &self.outcome {
            Ok(1) => f.write_str("chosen, with 1 device"),
            Ok(devices) => write!(f, "chosen, with {devices} devices"),
            Err(reason) => write!(f, "{reason}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .attempts
                .iter()
                .map(Attempt::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}
