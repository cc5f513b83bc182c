//! Small models through the `onnxruntime` plugin, and on ONNX Runtime called directly.
//!
//! Each side has one thread: an idle pool spins for a while, and would slow the other's turn.

pub(super) mod cache;
pub(super) mod decoder;
pub(super) mod divisions;
pub(super) mod nodes;
pub(super) mod weights;

use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use opdock::{ModelSpec, Runtime};
use ort::environment::Environment;
use ort::session::Session;
use ort::session::builder::SessionBuilder;

use crate::cxx::installed;
use crate::libraries::runtime_with;

/// The peer's options for a session.
pub(super) fn builder() -> Result<SessionBuilder> {
    static ENVIRONMENT: OnceLock<Environment> = OnceLock::new();
    if ENVIRONMENT.get().is_none() {
        ensure!(
            std::env::var_os("ORT_DISABLE_TELEMETRY").is_some_and(|value| value == "1"),
            "ORT_DISABLE_TELEMETRY is not 1; run `cargo xtask bench`"
        );
        let library = ort::init_from(installed("OPDOCK_ONNXRUNTIME_LIBRARY")?)?;
        _ = ENVIRONMENT.set(library.with_telemetry(false).build()?);
    }
    let builder = Session::builder(ENVIRONMENT.wait())?.with_intra_threads(1);
    builder.map_err(|error| anyhow!("{error}"))
}

fn runtime() -> Result<&'static Runtime> {
    runtime_with("opdock_plugin_onnxruntime")
}

fn on_one_thread(spec: ModelSpec<'_>) -> ModelSpec<'_> {
    spec.backend("onnxruntime").option("threads", "1")
}

/// Values between -1 and 1 that do not repeat soon.
fn values(count: usize, seed: usize) -> Vec<f32> {
    let value = |index: usize| ((index * 7919 + seed * 613) % 10_007) as f32 / 5003.0 - 1.0;
    (0..count).map(value).collect()
}
