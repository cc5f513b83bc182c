//! The backend's entry points.

use std::path::Path;

use opdock_onnx::Model;
use opdock_plugin::backend::{Backend, BackendInfo, Graph, Program, Requirements, Target, Trusted};
use opdock_plugin::{HostOps, Result, Settings, Status};

use crate::choice::Choice;
use crate::compile::{compile, is_ort};
use crate::engines::Engines;
use crate::extension::Extension;
use crate::provider::{kind_of, short_name};
use crate::saved::{self, Disk};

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
        Ok(Box::new(compile(&self.0, program, ops, Disk::Unused)?))
    }

    fn identity(&self, settings: &Program<'_>) -> Result<Vec<(String, String)>> {
        saved::identity(&self.0, settings)
    }

    fn compile_and_save<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
        folder: &Path,
    ) -> Result<(Box<dyn Graph + 'a>, Result<()>)> {
        // The engine does not report every failed write, so only a load shows that the files are whole.
        let saved = compile(&self.0, program, ops, Disk::Save(folder))
            .map(drop)
            .and_then(|()| self.restore(program, ops, folder));
        match saved {
            Ok(graph) => Ok((graph, Ok(()))),
            Err(error) if error.status() == Status::UNSUPPORTED => {
                Ok((self.compile(program, ops)?, Err(error)))
            }
            Err(error) => {
                let reason = format!("it could not be saved, as when the disk is full: {error}");
                Ok((self.compile(program, ops)?, Err(reason.into())))
            }
        }
    }

    fn restore<'a>(
        &'a self,
        settings: &Program<'_>,
        ops: HostOps<'a>,
        folder: &Path,
    ) -> Result<Box<dyn Graph + 'a>> {
        Ok(Box::new(compile(
            &self.0,
            settings,
            ops,
            Disk::Restore(folder),
        )?))
    }
}
