//! What is measured.

mod calls;
mod loading;
mod map_build;
#[cfg(feature = "caches")]
mod map_hit;
#[cfg(any(feature = "rten", feature = "ort"))]
mod minilm;
#[cfg(feature = "ort")]
mod onnxruntime;
#[cfg(feature = "candle")]
mod ops;
#[cfg(feature = "pjrt")]
mod pjrt;
mod signatures;
mod threads;
#[cfg(feature = "torch")]
mod torchvision;

use anyhow::{Result, bail};

use crate::Pair;
use crate::child::Job;

/// The work that rows do in a new process.
pub(crate) const JOBS: &[&[Job]] = &[
    loading::JOBS,
    #[cfg(feature = "ort")]
    onnxruntime::weights::JOBS,
    #[cfg(feature = "torch")]
    torchvision::JOBS,
    #[cfg(feature = "ort")]
    onnxruntime::cache::JOBS,
    #[cfg(feature = "pjrt")]
    pjrt::JOBS,
];

/// The pairs of a row, ready to run. `xtask/src/bench.rs` says what each row needs.
pub fn pairs(row: &str) -> Result<Vec<Pair>> {
    match row {
        "held" => signatures::pairs(),
        "torch" => calls::torch(),
        "bound" => calls::bound(),
        "by-name" => calls::by_name(),
        "threads" => calls::threads(),
        #[cfg(feature = "caches")]
        "map-hit" => Ok(map_hit::pairs()),
        "map-build" => Ok(map_build::pairs()),
        "discover" => loading::discover(),
        "load" => loading::load(),
        "register" => loading::register(),
        #[cfg(feature = "rten")]
        "rten" => minilm::rten(),
        #[cfg(feature = "ort")]
        "onnxruntime" => minilm::onnxruntime(),
        #[cfg(feature = "ort")]
        "nodes" => onnxruntime::nodes::pairs(),
        #[cfg(feature = "ort")]
        "divisions" => onnxruntime::divisions::pairs(),
        #[cfg(feature = "ort")]
        "decoder" => onnxruntime::decoder::pairs(),
        #[cfg(feature = "ort")]
        "weights" => onnxruntime::weights::pairs(),
        #[cfg(feature = "ort")]
        "cache" => onnxruntime::cache::pairs(),
        #[cfg(feature = "pjrt")]
        "pjrt" => pjrt::pairs(),
        #[cfg(feature = "candle")]
        "ops" => ops::pairs(),
        #[cfg(feature = "torch")]
        "torchvision" => torchvision::pairs(),
        _ => bail!("this build has no row `{row}`"),
    }
}
