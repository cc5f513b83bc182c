//! Tries the candidates in order.

use std::sync::atomic::Ordering;

use crate::{Attempt, Candidate, Reason, Report, SelectError, Selection, Skipped};

/// The kinds of device that are tried by default, best first: CUDA, then HIP, then the CPU.
pub const DEFAULT_ORDER: &[&str] = &["cuda", "hip", "cpu"];

/// A list of candidates, and the rules for choosing among them.
///
/// It remembers no outcome and holds no lock. Select again to try again, such as after a
/// driver has been installed.
#[derive(Debug)]
#[must_use]
pub struct Fallback<'a, T> {
    candidates: Vec<Candidate<'a, T>>,
    order: Option<Vec<String>>,
    strict: bool,
    require_gpu: bool,
    quiet: bool,
}

impl<T> Default for Fallback<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, T> Fallback<'a, T> {
    /// An empty list. [`extensions`](Self::extensions) makes the usual one.
    pub fn new() -> Self {
        Self {
            candidates: Vec::new(),
            order: None,
            strict: false,
            require_gpu: false,
            quiet: false,
        }
    }

    /// Adds a candidate. They are tried as they were added, unless an [order](Self::order) is set.
    pub fn candidate(mut self, candidate: Candidate<'a, T>) -> Self {
        self.candidates.push(candidate);
        self
    }

    /// Tries only these candidates, in this order, and each once.
    ///
    /// A name that no candidate has makes selecting fail.
    pub fn order(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.order = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Fails, instead of falling back, if the first candidate cannot be used.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// Falls back from one [GPU](Candidate::gpu) to another, but never to anything else.
    pub fn require_gpu(mut self, require: bool) -> Self {
        self.require_gpu = require;
        self
    }

    /// Logs no warning, for a caller that shows [`Report::warning`] in its own way.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.quiet = quiet;
        self
    }

    /// Chooses the first candidate whose probe succeeds with at least one device.
    ///
    /// Later probes are not run. The first time that this list falls back to a candidate, it
    /// logs one warning through `tracing`.
    pub fn select(&self) -> Result<Selection<T>, SelectError> {
        self.select_where(|_, _| Ok(()))
    }

    /// As [`select`](Self::select), for the first that can also do a job.
    ///
    /// `can_do` gets the name and value of each working candidate, and says what it lacks.
    pub fn select_where(
        &self,
        mut can_do: impl FnMut(&str, &T) -> Result<(), String>,
    ) -> Result<Selection<T>, SelectError> {
        let order = self.resolve_order()?;
        let left_out = (0..self.candidates.len()).filter(|index| !order.contains(index));
        let mut report = Report::default();
        let (mut chosen, mut tried) = (None, false);
        for (position, index) in order.iter().copied().chain(left_out).enumerate() {
            let candidate = &self.candidates[index];
            let skipped = match () {
                () if position >= order.len() => Some(Skipped::NotInOrder),
                () if chosen.is_some() => Some(Skipped::EarlierChosen),
                () if self.require_gpu && !candidate.gpu => Some(Skipped::NotAGpu),
                () if self.strict && tried => Some(Skipped::Strict),
                () => None,
            };
            tried |= skipped.is_none();
            let result = match skipped {
                Some(skipped) => Err(Reason::NotTried(skipped)),
                None => candidate.attempt(|value| can_do(&candidate.name, value)),
            };
            let outcome = result.map(|ready| {
                chosen = Some((ready.value, position, candidate));
                ready.devices
            });
            let attempt = Attempt {
                name: candidate.name.clone(),
                gpu: candidate.gpu,
                outcome,
            };
            tracing::debug!("{attempt}");
            report.attempts.push(attempt);
        }
        let Some((value, index, candidate)) = chosen else {
            return Err(SelectError::NoneUsable { report });
        };
        if let Some(warning) = report.warning().filter(|_| !self.quiet)
            && !candidate.warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("{warning}");
        }
        Ok(Selection {
            value,
            report,
            index,
        })
    }

    /// The indices of the candidates to try.
    fn resolve_order(&self) -> Result<Vec<usize>, SelectError> {
        let names: Vec<&String> = self
            .candidates
            .iter()
            .map(|candidate| &candidate.name)
            .collect();
        if let Some(index) = (0..names.len()).find(|&index| names[..index].contains(&names[index]))
        {
            return Err(SelectError::DuplicateCandidate {
                name: names[index].clone(),
            });
        }
        let Some(wanted) = &self.order else {
            return Ok((0..names.len()).collect());
        };
        let mut order = Vec::new();
        for name in wanted {
            let Some(index) = names.iter().position(|known| *known == name) else {
                return Err(SelectError::UnknownCandidate {
                    name: name.clone(),
                    known: names.into_iter().cloned().collect(),
                });
            };
            if !order.contains(&index) {
                order.push(index);
            }
        }
        Ok(order)
    }
}
