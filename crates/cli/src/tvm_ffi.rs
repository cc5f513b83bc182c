//! The options that make ops of TVM FFI functions.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use opdock::tvm_ffi::{Declaration, Library};
use opdock::{AddOptions, DeviceKind, LibraryKind, dynlib};

use crate::options::Shared;
use crate::problem::{Problem, usage, with_help};
use crate::runtime::{self, Named};
use crate::terminal::escape;
use crate::wording::quoted_list;

// This has no doc comment, because clap would make one the command's description.
#[derive(clap::Args)]
#[command(next_help_heading = "TVM FFI kernels")]
pub struct TvmFfiOptions {
    /// A library that was built for Apache TVM FFI, which --plugin takes too; may be repeated
    #[arg(long = "tvm-ffi", value_name = "PATH", value_parser = crate::location::library_path())]
    libraries: Vec<PathBuf>,
    /// Declare an op for the function of the same name, which gets its inputs, outputs and
    /// attributes in that order, or give a PyTorch op a stricter signature; may be repeated
    #[arg(long = "signature", value_name = "SIGNATURE")]
    signatures: Vec<String>,
    /// Name an op's function, and optionally order its arguments: ext::f=main or 'ext::f=main(y, x, n)'
    #[arg(long = "tvm-ffi-map", value_name = "OP=FUNCTION[(NAME, ...)]", requires = "signatures", value_parser = Map::parse)]
    maps: Vec<Map>,
    /// The kind of device that the functions expect their tensors on [default: cpu]
    #[arg(long = "tvm-ffi-device", value_name = "KIND", requires = "signatures")]
    kernel_device: Option<DeviceKind>,
}

#[derive(Clone)]
struct Map {
    op: String,
    function: String,
    arguments: Option<Vec<String>>,
}

impl Map {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write it as OP=FUNCTION or OP=FUNCTION(NAME, ...)";
        let (op, call) = text.split_once('=').ok_or(FORM)?;
        let (function, arguments) = match call.split_once('(') {
            Some((function, rest)) => {
                let names = rest.trim_end().strip_suffix(')').ok_or(FORM)?.trim();
                let names = names.split_terminator(',').map(|name| name.trim().into());
                (function, Some(names.collect()))
            }
            None => (call, None),
        };
        match (op.trim(), function.trim()) {
            ("", _) | (_, "") => Err(FORM),
            (op, function) => Ok(Self {
                op: op.to_owned(),
                function: function.to_owned(),
                arguments,
            }),
        }
    }
}

/// A TVM FFI library, and the declarations that are for its functions.
type Declared = (Library, Vec<Declaration>);

impl TvmFfiOptions {
    /// The paths of `--plugin` and `--tvm-ffi`, each with the declarations for its functions.
    pub fn libraries(&self, shared: &Shared) -> Result<Vec<Named>> {
        let (mut declarations, mut plugins) = (self.declarations()?, runtime::plugins(shared));
        let signatures = declarations.iter().map(|it| it.signature().clone());
        let others = crate::torch::attach(&mut plugins, signatures.collect(), shared)?;
        declarations.retain(|it| others.contains(it.signature()));
        let (kernels, mut named): (Vec<_>, Vec<_>) = (plugins.into_iter())
            .partition(|(path, _)| !declarations.is_empty() && has_kernels(path));
        let mut libraries = Vec::new();
        for path in kernels.iter().map(|(path, _)| path).chain(&self.libraries) {
            libraries.push((Library::read(path).map_err(Problem::from)?, Vec::new()));
        }
        if libraries.is_empty() && !declarations.is_empty() {
            // The library that was meant may be a file that is missing or broken.
            for (path, _) in named.iter().filter(|(path, _)| !path.is_dir()) {
                dynlib::inspect(path)?;
            }
        }
        for declaration in declarations {
            let (_, declared) = library_of(declaration.function_name(), &mut libraries)?;
            declared.push(declaration);
        }
        for (library, declared) in libraries {
            if declared.is_empty() {
                let functions = quoted_list(library.functions().iter().map(String::as_str));
                let message = format!(
                    "no --signature declares a function of {}\n  its functions: {functions}",
                    shown(&library)
                );
                let help = "add one, such as --signature 'ext::NAME(x: f32[n]) -> (y: f32[n])'";
                bail!(usage(message).with_help(help));
            }
            let options = (declared.into_iter()).fold(AddOptions::new(), AddOptions::declare);
            named.push((library.path().to_owned(), options));
        }
        Ok(named)
    }

    fn declarations(&self) -> Result<Vec<Declaration>> {
        let mut declarations = Vec::new();
        for (index, text) in self.signatures.iter().enumerate() {
            if self.signatures[..index].contains(text) {
                bail!(usage(format!(
                    "--signature is given twice: {}",
                    escape(text)
                )));
            }
            let declaration = Declaration::new(text)
                .map_err(|error| usage(format!("{error}\n  in: {}", escape(text))))?;
            declarations.push(declaration.device(self.kernel_device.unwrap_or(DeviceKind::CPU)));
        }
        for (index, map) in self.maps.iter().enumerate() {
            let op = escape(&map.op);
            if self.maps[..index].iter().any(|other| other.op == map.op) {
                bail!(usage(format!("--tvm-ffi-map is given twice for {op}")));
            }
            let is_mapped = |known: &&mut Declaration| known.signature().name() == map.op;
            let unknown = || {
                usage(format!(
                    "--tvm-ffi-map names {op}, which no --signature declares"
                ))
            };
            let declaration = declarations
                .iter_mut()
                .find(is_mapped)
                .ok_or_else(unknown)?;
            let renamed = declaration.clone().function(&map.function);
            *declaration = map.arguments.iter().fold(renamed, Declaration::arguments);
        }
        Ok(declarations)
    }
}

fn has_kernels(path: &Path) -> bool {
    let kind = dynlib::inspect(path).map(|file| LibraryKind::of(&file));
    matches!(kind, Ok(Some(kind)) if kind.name() == "tvm-ffi")
}

/// The one library that has `function`. A lone library is chosen even if it lacks the function, so
/// that the error lists the functions that it has.
fn library_of<'a>(function: &str, libraries: &'a mut [Declared]) -> Result<&'a mut Declared> {
    let (count, name) = (libraries.len(), escape(function));
    let has_it = |library: &Library| library.functions().iter().any(|own| own == function);
    let mut found = (libraries.iter_mut()).filter(|(library, _)| count == 1 || has_it(library));
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (Some((first, _)), Some((second, _))) => {
            let (first, second) = (shown(first), shown(second));
            let message = format!("{first} and {second} both have a function {name}");
            bail!(with_help(message, "give only one of them"))
        }
        (None, _) if count == 0 => bail!(usage(
            "--signature needs a TVM FFI library in --plugin, or a PyTorch library that has its op"
        )),
        (None, _) => bail!(with_help(
            format!("none of the TVM FFI libraries has a function {name}"),
            "`opdock inspect PATH` lists a library's functions"
        )),
    }
}

fn shown(library: &Library) -> String {
    escape(&library.path().to_string_lossy()).into_owned()
}
