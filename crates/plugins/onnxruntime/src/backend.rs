use opdock_onnx::Model;
use opdock_plugin::backend::{Backend, BackendInfo, Graph, Program, Requirements, Target};
use opdock_plugin::{DeviceId, Error, HostOps, Result, Settings};

use crate::session::Loaded;
use crate::{division, exit, library, options, plugin_ops, provider};

pub(crate) struct OnnxRuntime {
    device: DeviceId,
}

impl Backend for OnnxRuntime {
    const NAME: &str = "onnxruntime";
    const FORMATS: &[&str] = &["onnx"];

    fn probe(settings: &Settings) -> Result<BackendInfo> {
        Ok(BackendInfo::new(&library::start(settings)?.version))
    }

    fn requirements(program: &Program<'_>) -> Result<Requirements> {
        Model::requirements(program)
    }

    fn open(target: &Target) -> Result<Self> {
        let _inside = exit::enter()?;
        let device = target.device();
        Ok(Self { device })
    }

    fn compile<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
    ) -> Result<Box<dyn Graph + 'a>> {
        let _inside = exit::enter()?;
        let (engine, settings) = library::started()?;
        let (api, environment, options) = (
            engine.api,
            engine.environment(settings)?,
            engine.session_options()?,
        );
        #[allow(unsafe_code, reason = "calls the C API")]
        // SAFETY: the options are live.
        unsafe {
            api.SetIntraOpNumThreads(options.raw(), settings.threads.try_into()?)?;
            if !options::apply(api, &options, program)? && environment.has_pool() {
                api.DisablePerSessionThreads(options.raw())?;
            }
        }
        provider::register(engine, self.device, &options)?;
        let mut model = Model::load(program)?;
        // A GPU does not trap, and its `Gather` checks no index.
        if self.device == DeviceId::CPU {
            division::guard(&mut model);
        }
        let bound = plugin_ops::bind(&mut model, ops, self.device)?;
        let loaded = Loaded::new(engine, environment, options, model, bound.ops);
        exit::register_hook();
        let loaded = loaded.map_err(|error| match bound.unknown {
            // ONNX Runtime has a few domains of its own, so a node that the host lacks may still load.
            Some((op_type, cause)) if error.message().contains(&op_type) => cause,
            _ => division::explain(Error::new(error.status(), error.message().trim_end())),
        })?;
        Ok(Box::new(loaded))
    }
}
