//! Says so when a model does not get the best backend or device that is there.

use std::fmt::Write;

use opdock_graph::{FailureKind, Refusal};
use opdock_tensor::DeviceId;

use super::ModelSpec;
use crate::Runtime;
use crate::problem::Indented;

/// A warning names its model, and a server may load models without end.
pub(super) type Warned = crate::warned::Warned<1024>;

impl Runtime {
    /// Logs the `refusals` that came before `backend` took a model on `device`.
    pub(super) fn report_fallback(
        &self,
        spec: &ModelSpec<'_>,
        backend: &str,
        device: DeviceId,
        refusals: &[Refusal],
    ) {
        let mut reasons = String::new();
        for refusal in refusals {
            // An absent library is news only as the reason that a GPU goes unused.
            if refusal.device == device && refusal.failure.kind() == FailureKind::NotInstalled {
                tracing::info!("passed over {refusal}");
            } else {
                let _ = write!(reasons, "\n{}", Indented(2, refusal));
            }
        }
        if reasons.is_empty() {
            return;
        }
        let model = spec.name();
        let warning = format!("falling back to {backend} on {device} for {model}{reasons}");
        self.models.warned.warn_once(warning);
    }
}
