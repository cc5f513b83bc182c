//! Handing an op's or a model's outputs to the user.

use std::path::PathBuf;

use anyhow::{Context, Result};
use opdock::fs::{FileSystems, Location};
use opdock::tensor::{DType, Tensor};
use serde_json::{Value, json};

use super::summary::summarise;
use super::{describe, npy, out_dir, safetensors};
use crate::options::Shared;
use crate::report::Report;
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
        outputs: Vec<(String, Tensor)>,
        mut report: Value,
        shared: &Shared,
    ) -> Result<Report> {
        let paths = self
            .out
            .as_ref()
            .map(|dir| out_dir::write_to(files, &Location::new(dir), &outputs))
            .transpose()?;
        let mut entries = Vec::new();
        for (index, (name, tensor)) in outputs.iter().enumerate() {
            let path = paths.as_ref().map(|paths| paths[index].to_string());
            if shared.json {
                entries.push(json!({
                    "name": name,
                    "dtype": tensor.dtype().name(),
                    "shape": tensor.shape(),
                    "location": path,
                    "data": null,
                }));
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
        let data = outputs
            .into_iter()
            .filter(|_| shared.json && paths.is_none());
        let data: Vec<_> = data.map(|(_, tensor)| tensor).collect();
        // Whatever keeps a tensor from being printed must show before half of the report has been.
        (data.iter()).try_for_each(|tensor| super::scalar::elements(tensor).map(drop))?;
        Ok(Report { json: report, data })
    }
}
