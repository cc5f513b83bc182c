//! The options that make ops of TVM FFI functions.
#![allow(
    unsafe_code,
    reason = "passes on the user's decision to trust a library"
)]

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use opdock::tvm_ffi::{Declaration, Library};
use opdock::{DeviceKind, Runtime};

use crate::problem::{Problem, usage, with_help};
use crate::terminal::escape;
use crate::wording::quoted_list;

// No doc comment: clap would make it the command's description.
#[derive(clap::Args)]
#[command(next_help_heading = "TVM FFI kernels")]
pub struct TvmFfiOptions {
    /// A library that was built for Apache TVM FFI; may be repeated
    #[arg(long = "tvm-ffi", value_name = "PATH", value_parser = crate::location::library_path())]
    libraries: Vec<PathBuf>,
    /// Declare an op for the function of the same name, which gets its inputs, outputs and
    /// attributes in that order; may be repeated
    #[arg(long = "signature", value_name = "SIGNATURE", requires = "libraries")]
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
    /// Loads the libraries, and registers an op for each signature.
    pub fn register(&self, runtime: &Runtime) -> Result<()> {
        let declarations = self.declarations()?;
        let mut libraries = self
            .libraries
            .iter()
            .map(Library::read)
            .collect::<Result<Vec<_>, _>>()
            .map_err(Problem::from)?;
        let mut is_used = vec![false; libraries.len()];
        for declaration in declarations {
            let index = library_of(declaration.function_name(), &libraries)?;
            libraries[index]
                .declare(declaration)
                .map_err(Problem::from)?;
            is_used[index] = true;
        }
        if let Some((unused, _)) = libraries.iter().zip(is_used).find(|(_, is_used)| !is_used) {
            let functions = quoted_list(unused.functions().iter().map(String::as_str));
            bail!(
                usage(format!(
                    "no --signature declares a function of {}\n  its functions: {}",
                    escape(&unused.path().to_string_lossy()),
                    escape(&functions),
                ))
                .with_help("add one, such as --signature 'ext::NAME(x: f32[n]) -> (y: f32[n])'")
            );
        }
        for library in libraries {
            // SAFETY: the user named this library so that it would run, and gave these signatures.
            let kernels =
                unsafe { library.load(&runtime.tvm_ffi_options()) }.map_err(Problem::from)?;
            runtime.registry().register(kernels)?;
        }
        Ok(())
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
        for (
            index,
            Map {
                op,
                function,
                arguments,
            },
        ) in self.maps.iter().enumerate()
        {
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
            *declaration = arguments.iter().fold(
                declaration.clone().function(function),
                Declaration::arguments,
            );
        }
        Ok(declarations)
    }
}

/// The one library that has `function`. A lone library is chosen anyway, to say what it has.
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

/// For `inspect`: the TVM FFI functions of a library that it has read. Most have none.
pub fn functions(path: &Path) -> Vec<String> {
    Library::read(path).map_or_else(|_| Vec::new(), |library| library.functions().to_vec())
}

/// The same, as lines of its report.
pub fn function_lines(path: &Path) -> Vec<String> {
    let functions = functions(path);
    let heading =
        (!functions.is_empty()).then(|| format!("TVM FFI functions: {}", functions.len()));
    heading
        .into_iter()
        .chain(functions.iter().map(|name| format!("  {name}")))
        .collect()
}
