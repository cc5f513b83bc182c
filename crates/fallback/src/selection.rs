//! The candidate that was chosen.

use crate::Report;

/// The chosen candidate's value, with the report of how it came to be chosen.
#[derive(Debug, Clone)]
pub struct Selection<T> {
    pub(crate) value: T,
    pub(crate) report: Report,
    /// The chosen candidate's place in the report.
    pub(crate) index: usize,
}

impl<T> Selection<T> {
    /// What the probe returned.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value.
    pub fn into_value(self) -> T {
        self.value
    }

    /// Takes the value and the report.
    pub fn into_parts(self) -> (T, Report) {
        (self.value, self.report)
    }

    /// What became of every candidate.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The chosen candidate's name.
    pub fn name(&self) -> &str {
        self.report.attempts[self.index].name()
    }

    /// How many devices it has, which is at least one.
    pub fn device_count(&self) -> usize {
        self.report.attempts[self.index].outcome().unwrap_or(0)
    }

    /// Whether it is [a GPU](crate::Candidate::gpu), of any make.
    pub fn has_gpu_support(&self) -> bool {
        self.report.attempts[self.index].gpu
    }

    /// Whether it is the one named `cuda`.
    pub fn has_cuda_support(&self) -> bool {
        self.name() == "cuda"
    }

    /// Whether it is the one named `hip`.
    pub fn has_hip_support(&self) -> bool {
        self.name() == "hip"
    }
}
