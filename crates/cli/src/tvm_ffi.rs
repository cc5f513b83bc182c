//! The options that make ops of TVM FFI functions.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use opdock::tvm_ffi::{Declaration, Library};
use opdock::{AddOptions, DeviceKind, LibraryKind, dynlib};

use crate::options::Shared;
use crate::problem::{Problem, usage, with_help};
use crate::runtime;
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
    /// attributes in that order; may be repeated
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
                (
                    function,
                    Some(
                        names
                            .split_terminator(',')
                            .map(|name| name.trim().to_owned())
                            .collect(),
                    ),
                )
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

impl TvmFfiOptions {
    /// The paths of `--plugin` and `--tvm-ffi`, each with the declarations for its functions.
    pub fn libraries(&self, shared: &Shared) -> Result<Vec<(PathBuf, AddOptions)>> {
        let declarations = self.declarations()?;
        let (mut named, mut libraries) = (Vec::new(), Vec::new());
        for (path, options) in runtime::plugins(shared) {
            match !declarations.is_empty() && has_kernels(&path) {
                true => libraries.push(Library::read(path).map_err(Problem::from)?),
                false => named.push((path, options)),
            }
        }
        for path in &self.libraries {
            libraries.push(Library::read(path).map_err(Problem::from)?);
        }
        let mut options = vec![None; libraries.len()];
        for declaration in declarations {
            let options = &mut options[library_of(declaration.function_name(), &libraries)?];
            *options = Some(AddOptions::declare(
                options.take().unwrap_or_default(),
                declaration,
            ));
        }
        for (library, options) in libraries.iter().zip(options) {
            let Some(options) = options else {
                let path = library.path().to_string_lossy();
                let functions = quoted_list(library.functions().iter().map(String::as_str));
                let message = format!(
                    "no --signature declares a function of {}\n  its functions: {functions}",
                    escape(&path)
                );
                bail!(usage(message).with_help(
                    "add one, such as --signature 'ext::NAME(x: f32[n]) -> (y: f32[n])'"
                ));
            };
            named.push((library.path().to_owned(), options));
        }
        Ok(named)
    }

    fn declarations(&self) -> Result<Vec<Declaration>> {
        let declare = |text: &String| match Declaration::new(text) {
            Ok(declaration) => {
                Ok(declaration.device(self.kernel_device.unwrap_or(DeviceKind::CPU)))
            }
            Err(error) => Err(usage(format!("{error}\n  in: {}", escape(text)))),
        };
        let mut declarations = self
            .signatures
            .iter()
            .map(declare)
            .collect::<Result<Vec<_>, _>>()?;
        for (index, map) in self.maps.iter().enumerate() {
            let op = &map.op;
            if self.maps[..index].iter().any(|earlier| earlier.op == *op) {
                bail!(usage(format!("--tvm-ffi-map is given twice for {op}")));
            }
            let Some(declaration) = declarations
                .iter_mut()
                .find(|known| known.signature().name() == op)
            else {
                bail!(usage(format!(
                    "--tvm-ffi-map names {}, which no --signature declares",
                    escape(op)
                )));
            };
            let renamed = declaration.clone().function(&map.function);
            *declaration = map.arguments.iter().fold(renamed, Declaration::arguments);
        }
        Ok(declarations)
    }
}

fn has_kernels(path: &Path) -> bool {
    let kind = dynlib::inspect(path)
        .ok()
        .as_ref()
        .and_then(LibraryKind::of);
    kind.is_some_and(|kind| kind.name() == "tvm-ffi")
}

/// The one library that has `function`. A lone library is chosen even if it lacks the function, so
/// that the error lists the functions that it has.
fn library_of(function: &str, libraries: &[Library]) -> Result<usize> {
    let has_it = |index: &usize| {
        libraries[*index]
            .functions()
            .iter()
            .any(|name| name == function)
    };
    let path = |index: usize| escape(&libraries[index].path().to_string_lossy()).into_owned();
    let function = escape(function);
    match (0..libraries.len()).filter(has_it).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] if libraries.is_empty() => bail!(
            usage("--signature needs a TVM FFI library").with_help("name one with --plugin PATH")
        ),
        [] if libraries.len() == 1 => Ok(0),
        [] => bail!(with_help(
            format!("none of the TVM FFI libraries has a function {function}"),
            "`opdock inspect PATH` lists a library's functions"
        )),
        [first, second, ..] => bail!(with_help(
            format!(
                "{} and {} both have a function {function}",
                path(first),
                path(second)
            ),
            "give only one of them"
        )),
    }
}
