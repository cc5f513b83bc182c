//! Why nothing was selected.

use std::fmt;

use opdock_dynlib::escape;

use crate::Report;

/// Why nothing was selected. It prints every attempt with its remedy, and so does `Debug`.
#[derive(Clone)]
#[non_exhaustive]
pub enum SelectError {
    /// No candidate could be used.
    #[non_exhaustive]
    NoneUsable {
        /// What became of each.
        report: Report,
    },
    /// The order has a name that no candidate has. No probe was run.
    #[non_exhaustive]
    UnknownCandidate {
        /// That name.
        name: String,
        /// The candidates' names.
        known: Vec<String>,
    },
    /// Two candidates have one name. No probe was run.
    #[non_exhaustive]
    DuplicateCandidate {
        /// That name.
        name: String,
    },
}

impl SelectError {
    /// What became of each candidate. It is empty if the selection never began.
    pub fn report(&self) -> &Report {
        static EMPTY: Report = Report {
            attempts: Vec::new(),
        };
        match self {
            Self::NoneUsable { report } => report,
            _ => &EMPTY,
        }
    }
}

impl fmt::Display for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoneUsable { report } if report.attempts.is_empty() => {
                f.write_str("there are no candidates to choose from")
            }
            Self::NoneUsable { report } => {
                f.write_str("no candidate can be used")?;
                for attempt in &report.attempts {
                    write!(f, "\n  {attempt}")?;
                }
                for attempt in &report.attempts {
                    if let Some(help) = attempt.reason().and_then(crate::Reason::help) {
                        write!(f, "\nhelp: for {}, {help}", escape(&attempt.name))?;
                    }
                }
                Ok(())
            }
            Self::UnknownCandidate { name, known } => {
                write!(
                    f,
                    "there is no candidate named \"{}\"\nhelp: choose among {}",
                    escape(name),
                    escape(&known.join(", "))
                )
            }
            Self::DuplicateCandidate { name } => write!(
                f,
                "two candidates are named \"{}\"\nhelp: give each its own name",
                escape(name)
            ),
        }
    }
}

impl fmt::Debug for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SelectError {}
