//! The shim, and all else that only a supported platform has.
//!
//! `loader` gets a library into the process, where `exports` answers its calls with `tensor`, `value`
//! and `aten`. What it registers goes to `dispatcher`. `schema` and `signature` describe each op to the
//! registry, and `kernel` makes a call. `cxx` stands between all of that and C++ exceptions.

mod aten;
mod codes;
mod context;
mod cxx;
mod dispatcher;
mod exports;
mod kernel;
mod loader;
mod schema;
mod signature;
mod storage;
mod tensor;
mod value;

use opdock_dynlib::escape;
use opdock_registry::Batch;
use opdock_tensor::{BoxError, DeviceKind};

use self::dispatcher::{Registered, Symbol};
use self::kernel::Kernel;
use crate::{Error, Library, Ops, Options, Unavailable};

type Result<T = (), E = BoxError> = std::result::Result<T, E>;

/// Only [`Library::load`] may call it, as its caller trusts the library.
pub(crate) fn load(library: &Library, options: &Options) -> Result<Ops, Error> {
    let (registered, path) = (loader::load(library, options)?, library.path());
    let misfit = |op: &str, reason: String| Error::Signature {
        path: path.to_owned(),
        op: op.to_owned(),
        reason,
    };
    let mut ops = Ops {
        batch: Batch::new(escape(&path.to_string_lossy())),
        kernels: Vec::new(),
        unavailable: Vec::new(),
    };
    for symbol in registered.symbols() {
        // An overload is `name.overload` to PyTorch, and a signature's name has no dot.
        let name = symbol.name.replace('.', "_");
        let mut attached = options.signatures.iter().filter(|it| it.name() == name);
        let (attached, second) = (attached.next(), attached.next());
        if second.is_some() {
            return Err(misfit(&name, "there are two".into()));
        }
        let has_it =
            |other: Symbol| other.name != symbol.name && other.name.replace('.', "_") == name;
        let added = match name != symbol.name && registered.symbols().any(has_it) {
            true => Err(format!("another op has the name {name}")),
            false => add(&mut ops, registered, &symbol, &name, attached, options),
        };
        match (added, attached) {
            (Ok(()), _) => {}
            (Err(reason), Some(_)) => return Err(misfit(&name, reason)),
            (Err(reason), None) => ops.unavailable.push(Unavailable {
                op: escape(symbol.name).into_owned(),
                reason: escape(&reason).into_owned(),
            }),
        }
    }
    let is_stray = |name: &&str| ops.kernels.iter().all(|(it, _)| it.name() != *name);
    match options.signatures.iter().map(|it| it.name()).find(is_stray) {
        Some(name) => Err(misfit(name, "the library has no such op".into())),
        None => Ok(ops),
    }
}

/// Adds the op's kernels, or says why it has none.
fn add(
    ops: &mut Ops,
    registered: &'static Registered,
    symbol: &Symbol,
    name: &str,
    attached: Option<&opdock_schema::Signature>,
    options: &Options,
) -> Result<(), String> {
    let schema = symbol.schema()?;
    let no_cuda = match (&registered.missing_cuda, &options.devices) {
        (Some(library), _) => Some(format!("{library} was not found")),
        (None, None) => Some("the host gave it no devices".to_owned()),
        (None, Some(_)) => None,
    };
    let (on_cpu, on_cuda) = (
        symbol.kernel(DeviceKind::CPU),
        symbol.kernel(DeviceKind::CUDA),
    );
    let mut doc = format!("The PyTorch op {}", escape(&schema.text));
    match (on_cpu, on_cuda, &no_cuda) {
        (None, None, _) => return Err("it has no kernel for the CPU or for CUDA".into()),
        (None, _, Some(reason)) => return Err(format!("it has only a CUDA kernel, and {reason}")),
        (_, Some(_), Some(reason)) => doc += &format!("\nIts CUDA kernel is left out: {reason}."),
        _ => {}
    }
    let on_cuda = on_cuda.filter(|_| no_cuda.is_none());
    for (device, function) in [(DeviceKind::CPU, on_cpu), (DeviceKind::CUDA, on_cuda)] {
        let Some(function) = function else { continue };
        let derived = signature::derive(name, schema, device)?;
        let signature = attached.cloned().unwrap_or(derived.clone());
        let kernel = Kernel {
            function,
            schema,
            sources: signature::sources(schema, &derived, &signature)?,
            registered,
            devices: options.devices.clone(),
        };
        (ops.batch.add(signature.clone(), device, kernel))
            .doc(&doc)
            .for_host_only(options.allowed.iter().all(|allowed| allowed != name));
        ops.kernels.push((signature, device));
    }
    Ok(())
}
