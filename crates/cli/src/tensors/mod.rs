//! Tensors on their way in from files and literals, and out to files or the terminal.

mod elements;
mod file;
mod inputs;
mod literal;
mod npy;
mod npz;
mod out_dir;
mod outputs;
mod printed;
mod recheck;
mod safetensors;
pub mod scalar;
mod summary;

pub use inputs::{Declared, InputOptions};
pub use outputs::OutputOptions;

/// What a tensor is called in results and files: `y`, or `ys.2` if it is an item of a list.
pub fn item_name(name: &str, item: Option<usize>) -> String {
    item.map_or_else(|| name.to_owned(), |item| format!("{name}.{item}"))
}

/// A type and a shape, as a signature writes them: `f32[2, 3]`.
pub fn describe(dtype: opdock::tensor::DType, shape: &[usize]) -> String {
    format!("{dtype}{shape:?}")
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_of_forms;
