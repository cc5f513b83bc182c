//! The options that are for libraries of PyTorch ops.

use std::path::Path;

use anyhow::{Result, bail};
use opdock::torch::Abi;
use opdock::{AddOptions, Module, Runtime, Signature, dynlib};

use crate::options::Shared;
use crate::problem::usage;
use crate::runtime::{self, Named};

pub fn is_for_pytorch(path: &Path) -> bool {
    dynlib::inspect(path).is_ok_and(|file| Abi::of(&file).is_some())
}

/// Loads one library into a runtime that has nothing else.
pub fn load_alone(path: &Path, signatures: &[Signature], shared: &Shared) -> Result<Module> {
    let builder = runtime::trial(shared)
        .into_iter()
        .fold(Runtime::builder(), opdock::Builder::trial);
    let options = (signatures.iter().cloned()).fold(AddOptions::new(), AddOptions::torch_signature);
    #[allow(
        unsafe_code,
        reason = "passes on the user's decision to trust a library"
    )]
    // SAFETY: the user named this library so that it would run.
    Ok(unsafe { builder.built_ins(false).build()?.add_with(path, &options) }?)
}

/// Attaches each signature to the library that has its op, and returns those that are for no such library.
pub fn attach(
    named: &mut [Named],
    mut signatures: Vec<Signature>,
    shared: &Shared,
) -> Result<Vec<Signature>> {
    for (path, options) in named {
        if signatures.is_empty() || !is_for_pytorch(path) {
            continue;
        }
        // Only loading tells a library's ops. It stays loaded, so adding it later costs nothing more.
        let module = load_alone(path, &[], shared)?;
        for signature in signatures.extract_if(.., |it| module.op(it.name()).is_some()) {
            *options = options.clone().torch_signature(signature);
        }
    }
    Ok(signatures)
}

/// Refuses a name in `--allow-op` that is of no op.
pub fn check_allowed(runtime: &Runtime, allowed: &[String]) -> Result<()> {
    match allowed.iter().find_map(|name| runtime.op(name).err()) {
        Some(error) => bail!(usage(format!("--allow-op: {error}"))),
        None => Ok(()),
    }
}
