//! What holds for every ONNX backend. The test target supplies `runtime`, with one of them.

mod edges;
mod refusals;
mod results;
mod runs;
pub mod steps;
mod weights;
