//! The backend's entry points.

use opdock_onnx::Model;
use opdock_plugin::backend::{Backend, BackendInfo, Graph, Program, Requirements, Target, Trusted};
use opdock_plugin::{HostOps, Result, Settings};

use crate::choice::Choice;
use crate::compile::{compile, is_ort};
use crate::engines::Engines;
use crate::extension::Extension;
use crate::provider::{kind_of, short_name};

pub(crate) struct OnnxRuntime(Choice);

impl Backend for OnnxRuntime {
    const NAME: &str = "onnxruntime";
    const FORMATS: &[&str] = &["onnx", "ort"];
    const OPENS_FILES: bool = true;

    fn probe(settings: &Settings) -> Result<BackendInfo> {
        Ok(BackendInfo::new(&Engines::start(settings)?.first.version))
    }

    fn check_start(start: &Program<'_>, size: u64) -> Result<()> {
        match is_ort(start) {
            true => Ok(()),
            false => Model::check_start(start.bytes(), size),
        }
    }

    fn providers(target: &Target) -> Result<Vec<(String, Result<()>)>> {
        Ok(Self::open(target)?.0.survey())
    }

    fn load_library(library: &Trusted) -> Result<()> {
        Extension::get(Engines::started()?, library).map(drop)
    }

    fn requirements(program: &Program<'_>) -> Result<Requirements> {
        let mut requirements = match is_ort(program) {
            true => Requirements::default(),
            false => Model::requirements(program)?,
        };
        let provider = program.options().find(|(key, _)| *key == "provider");
        requirements.device = provider.map(|(_, name)| kind_of(&short_name(name)));
        Ok(requirements)
    }

    fn open(target: &Target) -> Result<Self> {
        let (engines, libraries) = (Engines::started()?, target.libraries().iter());
        let extensions = libraries.map(|library| Extension::get(engines, library));
        Ok(Self(Choice {
            engines,
            extensions: extensions.collect::<Result<_>>()?,
            device: target.device(),
        }))
    }

    fn compile<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
    ) -> Result<Box<dyn Graph + 'a>> {
        Ok(Box::new(compile(&self.0, program, ops)?))
    }
}
