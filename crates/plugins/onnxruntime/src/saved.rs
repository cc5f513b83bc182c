//! A model as the engine has optimised it, with its weights packed for this processor.
//!
//! Beside those is an outline: the model as it was given, without its large weights. The interface,
//! and the nodes that become ops of ours, are worked out from that again as they were the first time.
#![allow(unsafe_code, reason = "calls the C API")]

use std::fs;
use std::path::{Path, PathBuf};

use opdock_dynlib::build_stamp;
use opdock_onnx::{Model, unsupported};
use opdock_plugin::Result;
use opdock_plugin::backend::Program;

use crate::choice::Choice;
use crate::compile::is_ort;
use crate::engine::Engine;
use crate::options::{self, ModelOptions};
use crate::sys::{Owned, SessionOptions, c_path, code};

const MODEL: &str = "model.onnx";
const WEIGHTS: &str = "weights.data";
const OUTLINE: &str = "outline.onnx";

/// What a compilation does with a folder of the cache.
#[derive(Clone, Copy)]
pub(crate) enum Disk<'a> {
    Unused,
    Save(&'a Path),
    Restore(&'a Path),
}

pub(crate) fn identity(choice: &Choice, settings: &Program<'_>) -> Result<Vec<(String, String)>> {
    let provider = choice.provider(ModelOptions::read(settings)?.provider.as_deref())?;
    // Other providers compile nodes into a form that a model cannot hold, or place them anew.
    if provider.name != "cpu" {
        return Err(unsupported(
            "only models for ONNX Runtime's cpu provider are saved",
        ));
    }
    let engine = provider.engine;
    let build = format!("{} {}", engine.version, build_stamp(&engine.path)?);
    let mut facts = vec![("engine".to_owned(), build)];
    for extension in choice.extensions.iter().filter(|it| it.has_ops) {
        facts.push(("custom ops".to_owned(), build_stamp(&extension.path)?));
    }
    Ok(facts)
}

/// Writes the outline, and has the session that is made with `options` write the rest.
pub(crate) fn arrange(
    engine: &Engine,
    options: &Owned<SessionOptions>,
    program: &Program<'_>,
    folder: &Path,
) -> Result<()> {
    if is_ort(program) {
        return Err(unsupported(
            "a model in ONNX Runtime's own format is optimised already",
        ));
    }
    fs::write(folder.join(OUTLINE), Model::load(program)?.into_parts().0)?;
    let path = c_path(&folder.join(MODEL));
    // SAFETY: the options are live, and the path is copied.
    unsafe { (engine.api).SetOptimizedModelFilePath(options.raw(), path.as_ptr()) }?;
    let entries = [
        ("session.save_model_format", "ONNX"),
        (
            "session.optimized_model_external_initializers_file_name",
            WEIGHTS,
        ),
        ("session.save_external_prepacked_constant_initializers", "1"),
    ];
    (entries.iter()).try_for_each(|(key, value)| options::set(engine, options, key, value))
}

/// The outline, and the model to make a session of with `options`, which no longer optimise.
pub(crate) fn open(
    engine: &Engine,
    options: &Owned<SessionOptions>,
    folder: &Path,
) -> Result<(Vec<u8>, PathBuf)> {
    // SAFETY: the options are live.
    unsafe { (engine.api).SetSessionGraphOptimizationLevel(options.raw(), code::ORT_DISABLE_ALL) }?;
    Ok((fs::read(folder.join(OUTLINE))?, folder.join(MODEL)))
}
