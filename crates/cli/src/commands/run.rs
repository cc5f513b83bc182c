//! `opdock run`: a model, on tensors from files or literals.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use opdock::graph::{Refusal, TensorInfo};
use opdock::{DeviceId, ModelSpec};
use serde_json::json;

use crate::options::Shared;
use crate::runtime;
use crate::tensors::{Declared, InputOptions, OutputOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The model's file
    model: PathBuf,
    /// Use exactly this backend [default: the first that can compile the model]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// The model's format, such as onnx, when its file name does not tell
    #[arg(long, value_name = "TAG")]
    format: Option<String>,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    outputs: OutputOptions,
}

pub fn run(args: &Args, shared: &Shared) -> Result<ExitCode> {
    args.inputs.check()?;
    let mut spec = ModelSpec::file(&args.model);
    if let Some(backend) = &args.backend {
        spec = spec.backend(backend);
    }
    if let Some(format) = &args.format {
        spec = spec.format(format);
    }
    if let Some(device) = runtime::exact_device(shared)? {
        spec = spec.device(device);
    }
    let runtime = runtime::open(shared)?;
    let model = runtime.load_model_with(&spec)?;

    let declared: Vec<_> = model.inputs().iter().map(declare).collect();
    let inputs = args.inputs.read("the model", &declared)?;
    let named: Vec<_> = (declared.iter().zip(&inputs))
        .filter_map(|(declared, input)| Some((declared.name, input.as_deref()?)))
        .collect();
    let outputs = model.run(&named)?;
    let names: Vec<_> = outputs.iter().map(|(name, _)| name.to_owned()).collect();
    let mut outputs: Vec<_> = names.into_iter().zip(outputs.into_vec()).collect();
    for (_, tensor) in &mut outputs {
        if tensor.device() != DeviceId::CPU || !tensor.is_contiguous() {
            *tensor = runtime.devices().copy(tensor, DeviceId::CPU)?;
        }
    }

    let report = json!({
        "backend": model.backend().name(),
        "device": model.device().to_string(),
        "passed_over": model.refusals().iter().map(Refusal::to_string).collect::<Vec<_>>(),
    });
    args.outputs.deliver(&outputs, report, shared)?;
    Ok(ExitCode::SUCCESS)
}

fn declare(input: &TensorInfo) -> Declared<'_> {
    Declared {
        name: input.name(),
        is_required: true,
        dtypes: vec![input.dtype()],
        type_var: None,
    }
}
