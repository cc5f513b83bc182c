use std::sync::{Arc, OnceLock};

use opdock_onnx::schema::{graph, value_info};
use opdock_onnx::{Model, describe, unsupported};
use opdock_plugin::backend::{
    Backend, BackendInfo, Graph, Program, Requirements, Target, TensorInfo,
};
use opdock_plugin::once::Once;
use opdock_plugin::{DeviceId, Error, HostOps, Result, Settings, Status, Tensor, TensorRef};
use rten::{LoadErrorKind, ModelOptions, NodeId, RunOptions, ThreadPool};

use crate::{editor, guard, refusals, values};

const MAX_THREADS: usize = 1024;

/// The first host's limit on the pool that models share. Without one, they share rten's own pool.
static THREADS: OnceLock<Option<usize>> = OnceLock::new();
static POOL: OnceLock<Arc<ThreadPool>> = OnceLock::new();

pub(crate) struct Rten;

impl Backend for Rten {
    const NAME: &str = "rten";
    const FORMATS: &[&str] = &["onnx"];

    fn probe(settings: &Settings) -> Result<BackendInfo> {
        THREADS.get_or_init(|| settings.threads());
        // The series in Cargo.toml: rten does not say its version.
        Ok(BackendInfo::new("0.28"))
    }

    fn check_start(start: &Program<'_>, size: u64) -> Result<()> {
        Model::check_start(start.bytes(), size)
    }

    fn requirements(program: &Program<'_>) -> Result<Requirements> {
        let mut requirements = Model::requirements(program)?;
        requirements.ops.clear();
        Ok(requirements)
    }

    fn open(target: &Target) -> Result<Self> {
        if target.device() != DeviceId::CPU {
            return Err(unsupported("it runs only on the CPU"));
        }
        // rten's shared pool cannot be restarted, and work sent to it in a child would wait forever.
        static USED: Once<(), ()> = Once::new();
        if USED.get_or_try_init(|| Ok(())).is_err() || USED.is_inherited() {
            let message = "it was used before this process was forked, and its threads are gone\n\
                           help: load models only after forking, or spawn a new process instead";
            return Err(Error::new(Status::FORKED, message));
        }
        Ok(Self)
    }

    fn compile<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
    ) -> Result<Box<dyn Graph + 'a>> {
        let threads = threads(program)?;
        let mut model = Model::load(program)?;
        let (inputs, outputs, weights) = (model.inputs()?, outputs(&model)?, model.weights());
        refusals::check(&model, inputs.iter().chain(&outputs), ops)?;
        editor::correct(&mut model)?;
        let metadata = model.metadata();

        let (bytes, files) = model.into_parts();
        let mut options = ModelOptions::with_all_ops();
        for (name, data) in files {
            options.external_data(&name, data.to_vec());
        }
        let model = options.load(bytes).map_err(|error| match error.kind() {
            LoadErrorKind::ParseError | LoadErrorKind::UnknownFileType => {
                opdock_onnx::corrupt(error)
            }
            _ => guard::failed(&error).unwrap_or_else(|| unsupported(error)),
        })?;

        let input_ids = inputs
            .iter()
            .map(|input| model.node_id(input.name()))
            .collect::<Result<_, _>>()?;
        // By position, as rten's optimiser may replace the node that has an output's name.
        let output_ids = model.output_ids().to_vec();
        let start = |threads| Arc::new(ThreadPool::with_num_threads(threads));
        let shared = |threads| Arc::clone(POOL.get_or_init(|| start(threads)));
        let pool = threads.map(start).or_else(|| THREADS.get()?.map(shared));
        Ok(Box::new(Loaded {
            model,
            input_ids,
            output_ids,
            inputs,
            outputs,
            weights,
            metadata,
            pool,
        }))
    }
}

fn threads(program: &Program<'_>) -> Result<Option<usize>> {
    let invalid = |message| Error::new(Status::INVALID_ARGUMENT, message);
    let mut threads = None;
    for (key, value) in program.options() {
        threads = match (key, value.parse()) {
            ("threads", Ok(count @ 1..=MAX_THREADS)) => Some(count),
            ("threads", _) => {
                return Err(invalid(format!(
                    "the option `threads` is {value:?}, but must be 1 to {MAX_THREADS}"
                )));
            }
            _ if key.split('.').next() == Some("provider") => {
                return Err(unsupported("it has no execution providers"));
            }
            _ => {
                return Err(invalid(format!(
                    "it has no option {key:?}; its one option is `threads`"
                )));
            }
        };
    }
    Ok(threads)
}

fn outputs(model: &Model<'_>) -> Result<Vec<TensorInfo>> {
    let declared = model.graph().children(graph::OUTPUT).map(|output| {
        describe(output, "output")?.ok_or_else(|| {
            let name = output.text(value_info::NAME);
            unsupported(format_args!(
                "its output {name:?} declares no type, and rten does not keep exact ones"
            ))
        })
    });
    declared.collect()
}

struct Loaded {
    model: rten::Model,
    input_ids: Vec<NodeId>,
    /// Those of `outputs`, then that of the guards if there are any.
    output_ids: Vec<NodeId>,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    weights: Vec<TensorInfo>,
    metadata: Vec<(String, String)>,
    pool: Option<Arc<ThreadPool>>,
}

impl Graph for Loaded {
    fn inputs(&self) -> Vec<TensorInfo> {
        self.inputs.clone()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.outputs.clone()
    }

    fn weights(&self) -> Vec<TensorInfo> {
        self.weights.clone()
    }

    fn metadata(&self) -> Vec<(String, String)> {
        self.metadata.clone()
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>> {
        let given = self.input_ids.iter().zip(&self.inputs).zip(inputs);
        let given =
            given.map(|((&id, info), tensor)| Ok((id, values::narrow(info.name(), tensor)?)));
        let mut options = RunOptions::default();
        options.thread_pool.clone_from(&self.pool);

        let results = self
            .model
            .run(
                given.collect::<Result<_>>()?,
                &self.output_ids,
                Some(options),
            )
            .map_err(|error| guard::failed(&error).unwrap_or_else(|| error.into()))?;
        self.outputs
            .iter()
            .zip(results)
            .map(|(info, value)| values::widen(info, value))
            .collect()
    }
}
