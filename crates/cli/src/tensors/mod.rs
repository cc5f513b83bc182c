//! Tensors on their way in from files and literals, and out to files or the terminal.

mod file;
mod inputs;
mod literal;
mod npy;
mod out_dir;
mod outputs;
mod safetensors;
mod scalar;
mod summary;

pub use inputs::{Declared, InputOptions};
pub use outputs::OutputOptions;

/// A type and a shape, as a signature writes them: `f32[2, 3]`.
fn describe(dtype: opdock::tensor::DType, shape: &[usize]) -> String {
    format!("{dtype}{shape:?}")
}

#[cfg(test)]
mod tests;
