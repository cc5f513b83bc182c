//! A library of TVM FFI functions, from its file to a batch of kernels.
#![allow(unsafe_code, reason = "where a library becomes trusted")]

use std::path::{Path, PathBuf};

use opdock_dynlib::{Format, LoadFlags, Resolution, Symbol, escape, inspect};
use opdock_registry::Batch;

use crate::declaration::Mapping;
use crate::kernel::Kernel;
use crate::module::Needs;
use crate::runtime::Runtime;
use crate::{Declaration, Error, Options};

const PREFIX: &str = "__tvm_ffi_";

/// A symbol whose name continues with one of these after the prefix is not a function to call.
const RESERVED: &[&str] = &["_library_", "_metadata_", "_doc_", "_cubin_"];

/// The alignment that code from the TVM compiler assumes of every tensor.
const TVM_ALIGNMENT: usize = 64;

/// A library that was built for TVM FFI, and the ops that are declared for its functions.
#[derive(Debug, Clone)]
pub struct Library {
    path: PathBuf,
    /// The path to load, as the working directory may have changed by then.
    absolute: PathBuf,
    functions: Vec<String>,
    linked_runtime: Option<PathBuf>,
    needs: Needs,
    alignment: usize,
    declared: Vec<(Declaration, Mapping)>,
}

impl Library {
    /// Lists a library's functions from its symbols. None of its code runs.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        let inspection = inspect(&path)?;
        let format = inspection.platform.format;
        let (exports, imports) = (
            c_names(&inspection.exports, format),
            c_names(&inspection.imports, format),
        );
        let functions = exports.iter().filter_map(|name| name.strip_prefix(PREFIX));
        let functions = functions.filter(|name| {
            !name.is_empty() && !RESERVED.iter().any(|start| name.starts_with(start))
        });
        let mut functions: Vec<_> = functions.map(str::to_owned).collect();
        functions.dedup();
        if functions.is_empty() {
            return Err(Error::NoFunctions { path });
        }
        let linked_runtime =
            inspection
                .dependencies
                .iter()
                .find_map(|dependency| match &dependency.resolution {
                    Resolution::Found(path) if dependency.name.starts_with("libtvm_ffi.") => {
                        Some(path.clone())
                    }
                    _ => None,
                });
        // Code from the TVM compiler always has checks that raise errors from C strings, while code
        // that uses the C++ headers raises error objects. Only the former assumes aligned tensors.
        let raises_text = exports
            .iter()
            .chain(&imports)
            .any(|name| name.contains("TVMFFIErrorSetRaisedFromCStr"));
        let is_plain_cpp = imports.contains(&"TVMFFIErrorSetRaised") && !raises_text;
        Ok(Self {
            // `absolute` fails only without a working directory. The load then reports a missing file.
            absolute: std::path::absolute(&path).unwrap_or_else(|_| Path::new(".").join(&path)),
            path,
            functions,
            linked_runtime,
            needs: Needs::of(&exports, &imports),
            alignment: if is_plain_cpp { 1 } else { TVM_ALIGNMENT },
            declared: Vec::new(),
        })
    }

    /// The path, as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The names of its exported functions, sorted and unescaped.
    pub fn functions(&self) -> &[String] {
        &self.functions
    }

    /// Makes one of its functions the kernel of an op. A function may serve several ops.
    pub fn declare(&mut self, declaration: Declaration) -> Result<&mut Self, Error> {
        if !self.functions.contains(&declaration.function) {
            let (path, available) = (self.path.clone(), self.functions.clone());
            return Err(Error::UnknownFunction {
                path,
                function: declaration.function,
                available,
            });
        }
        let mapping = declaration.mapping()?;
        self.declared.push((declaration, mapping));
        Ok(self)
    }

    /// Loads TVM FFI's runtime and the library, and returns the declared kernels for a registry.
    ///
    /// # Safety
    ///
    /// The library, and the runtime libraries that `options` leads to, must be sound to load. Each
    /// declared function must be sound to call, from any thread, with any arguments that fit its
    /// declaration. It must write only to outputs and `mut` inputs. It must not use a tensor after
    /// it returns, except one on the call's device, in work that it queued on the call's stream.
    pub unsafe fn load(&self, options: &Options) -> Result<Batch, Error> {
        let devices: Vec<_> = self
            .declared
            .iter()
            .map(|(declaration, _)| declaration.device)
            .collect();
        // SAFETY: the caller trusts all of these libraries.
        let (runtime, library) = unsafe {
            let runtime = Runtime::get(options, self.linked_runtime.as_deref())?;
            self.needs
                .load_tvm(&self.path, &devices, runtime, options)?;
            (
                runtime,
                opdock_dynlib::Library::open_with(
                    &self.absolute,
                    &options.loading(LoadFlags::empty()),
                )?,
            )
        };
        self.needs.initialise(&library, runtime)?;

        let mut batch = Batch::new(escape(&self.path.to_string_lossy()));
        for (declaration, mapping) in &self.declared {
            let name = &declaration.function;
            let kernel = Kernel {
                api: &runtime.api,
                // SAFETY: the ABI gives every such symbol this type, and the library stays loaded.
                function: unsafe { library.get(&format!("{PREFIX}{name}")) }?,
                mapping: mapping.clone(),
                alignment: declaration.alignment.unwrap_or(self.alignment),
                allocator: options.allocator.clone(),
            };
            batch.add(declaration.signature.clone(), declaration.device, kernel);
            batch.doc(format!("The TVM FFI function {}.", escape(name)));
        }
        Ok(batch)
    }
}

/// The symbols as C spells them: Mach-O puts an underscore before each.
fn c_names(symbols: &[Symbol], format: Format) -> Vec<&str> {
    let added = if format == Format::MachO { "_" } else { "" };
    symbols
        .iter()
        .filter_map(|symbol| symbol.name.strip_prefix(added))
        .collect()
}
