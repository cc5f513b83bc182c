//! Handing an op's or a model's outputs to the user.

use std::path::PathBuf;

use anyhow::{Context, Result};
use opdock::fs::{FileSystems, Location};
use opdock::tensor::{DType, Tensor};
use serde_json::{Value, json};

use super::scalar::{self, Scalar, shortest};
use super::summary::summarise;
use super::{describe, npy, out_dir, safetensors};
use crate::options::Shared;
use crate::terminal::{self, escape};

#[derive(clap::Args)]
pub struct OutputOptions {
    /// Write each output to DIR/NAME.npy, instead of printing it; DIR may be a URI
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl OutputOptions {
    /// Refuses an output that could not be written, before the work of making it.
    pub fn check(&self, name: &str, dtype: DType, shape: Option<&[usize]>) -> Result<()> {
        if self.out.is_some() && !npy::can_hold(dtype) {
            safetensors::stored_type(dtype, shape).with_context(|| {
                let name = escape(name);
                format!("`{name}` can be printed, but not written with --out: NumPy has no {dtype}")
            })?;
        }
        Ok(())
    }

    /// Writes or prints contiguous CPU tensors. It returns `report` with the outputs that `--json` lists.
    pub fn deliver(
        &self,
        files: &FileSystems,
        outputs: &[(String, Tensor)],
        mut report: Value,
        shared: &Shared,
    ) -> Result<Value> {
        let paths = self
            .out
            .as_ref()
            .map(|dir| out_dir::write_to(files, &Location::new(dir), outputs))
            .transpose()?;
        let mut entries = Vec::new();
        for (index, (name, tensor)) in outputs.iter().enumerate() {
            let path = paths.as_ref().map(|paths| paths[index].to_string());
            if shared.json {
                let data = path.is_none().then(|| elements(tensor)).transpose()?;
                let mut entry = json!({
                    "name": name,
                    "dtype": tensor.dtype().name(),
                    "shape": tensor.shape(),
                    "location": path,
                });
                // `json!` would copy every element.
                entry["data"] = data.into();
                entries.push(entry);
            } else {
                let title = format!(
                    "{}: {}",
                    escape(name),
                    describe(tensor.dtype(), tensor.shape())
                );
                terminal::print(match path {
                    Some(path) => format!("{title} -> {}", escape(&path)),
                    None => format!("{title}\n{}", summarise(tensor)?),
                })?;
            }
        }
        report["outputs"] = entries.into();
        Ok(report)
    }
}

/// Every element, in row-major order.
fn elements(tensor: &Tensor) -> Result<Value> {
    let (dtype, element) = (tensor.dtype(), scalar::elements(tensor)?);
    let to_json = |index| match element(index) {
        Scalar::Bool(value) => value.into(),
        Scalar::Int(value) => json!(value),
        Scalar::Float(value) => float(value, dtype),
        Scalar::Complex(parts) => parts.iter().map(|&part| float(part, dtype)).collect(),
        Scalar::Text(text) => text.into(),
    };
    Ok((0..tensor.len()).map(to_json).collect())
}

fn float(value: f64, dtype: DType) -> Value {
    match value {
        _ if value.is_finite() => shortest(value, dtype).into(),
        // JSON has no such numbers. Python's `float` and JavaScript's `Number` read these strings.
        _ if value.is_nan() => "NaN".into(),
        _ => (if value > 0.0 { "Infinity" } else { "-Infinity" }).into(),
    }
}
