//! `opdock inspect`: what a library is and needs, without running it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use opdock::dynlib::{self, Dependency, Inspection, Resolution, Symbol, demangle};
use opdock::schema::MAX_MANIFEST_BYTES;
use opdock::{LibraryKind, Manifest, host, tvm_ffi};
use serde_json::{Value, json};

use crate::manifest_json::manifest_json;
use crate::options::Shared;
use crate::problem::Problem;
use crate::terminal::{self, escape};

/// How many exports are listed without `--symbols`.
const EXPORTS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// An ELF, Mach-O or PE shared library, for any machine
    #[arg(value_parser = crate::location::library_path())]
    path: PathBuf,
    /// List every exported and imported symbol
    #[arg(long)]
    symbols: bool,
}

/// The manifest if there is one, or why it cannot be used.
type Plugin = Result<Option<Manifest>, Problem>;

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let library = dynlib::inspect(&args.path)?;
    let plugin = match library.section(".opdock", MAX_MANIFEST_BYTES as u64) {
        Ok(section) => section
            .map(|bytes| Manifest::parse(&bytes))
            .transpose()
            .map_err(|error| Problem::new(host::Cause::Manifest(error.clone()).code(), error)),
        Err(error) => Err(Problem::new(error.cause().code(), error.cause())),
    };
    if shared.json {
        *report = to_json(&library, &plugin);
    } else {
        let lines = to_lines(&library, &plugin, args.symbols);
        let lines: Vec<_> = lines.iter().map(|line| escape(line)).collect();
        terminal::print(lines.join("\n"))?;
    }
    Ok(())
}

fn to_lines(library: &Inspection, plugin: &Plugin, all_symbols: bool) -> Vec<String> {
    let mut lines = vec![
        format!("file: {} ({} bytes)", library.path.display(), library.size),
        format!("built for: {}", library.platform),
        match LibraryKind::of(library) {
            Some(kind) => format!("kind: {kind}"),
            None => "kind: none that opdock can add".to_owned(),
        },
    ];
    let versions = Some(library.needed_versions.join(", ")).filter(|versions| !versions.is_empty());
    let tls = (library.tls_size > 0).then(|| format!("{} bytes", library.tls_size));
    let stack = library.executable_stack.then(|| "executable".to_owned());
    let gpus = Some(gpu_architectures(library).join(", ")).filter(|names| !names.is_empty());
    let slices = (library.architectures.len() > 1).then(|| library.architectures.join(", "));
    let optional = [
        ("universal binary", &slices),
        ("GPU code", &gpus),
        ("soname", &library.soname),
        ("runpath", &library.runpath),
        ("rpath", &library.rpath),
        ("needs versions", &versions),
        ("thread-local storage", &tls),
        ("stack", &stack),
    ];
    for (label, value) in optional {
        lines.extend(value.iter().map(|value| format!("{label}: {value}")));
    }

    lines.push(format!("dependencies: {}", library.dependencies.len()));
    lines.extend(library.dependencies.iter().map(dependency_line));

    let Inspection {
        exports, imports, ..
    } = library;
    let shown = if all_symbols {
        usize::MAX
    } else {
        EXPORTS_SHOWN
    };
    lines.push(format!("exports: {}", exports.len()));
    lines.extend(exports.iter().take(shown).map(symbol_line));
    if let more @ 1.. = exports.len().saturating_sub(shown) {
        lines.push(format!("  and {more} more; --symbols lists them all"));
    }
    lines.push(format!("imports: {}", imports.len()));
    lines.extend(imports.iter().filter(|_| all_symbols).map(symbol_line));

    let functions = tvm_ffi_functions(library);
    if !functions.is_empty() {
        lines.push(format!("TVM FFI functions: {}", functions.len()));
        lines.extend(functions.iter().map(|name| format!("  {name}")));
    }

    match plugin {
        Ok(Some(manifest)) => {
            let (name, version) = (manifest.name(), manifest.version());
            lines.push(format!("opdock plugin: {name} {version}"));
            let text = manifest.text().lines().map(str::trim);
            lines.extend(
                text.filter(|line| !line.is_empty())
                    .map(|line| format!("  {line}")),
            );
        }
        Ok(None) => lines.push("not an opdock plugin: it has no manifest".into()),
        Err(reason) => {
            let text = format!("no usable opdock manifest: {reason}");
            lines.extend(text.lines().map(str::to_owned));
        }
    }
    lines
}

fn gpu_architectures(library: &Inspection) -> Vec<String> {
    dynlib::gpu::architectures(&library.path).unwrap_or_default()
}

fn tvm_ffi_functions(library: &Inspection) -> Vec<String> {
    let kernels = tvm_ffi::Library::read(&library.path);
    kernels.map_or_else(|_| Vec::new(), |kernels| kernels.functions().to_vec())
}

fn dependency_line(dependency: &Dependency) -> String {
    let found = match &dependency.resolution {
        Resolution::Found(path) => format!(" => {}", path.display()),
        Resolution::Broken(path, cause) => format!(" => {}, but {cause}", path.display()),
        Resolution::Missing => " => not found".into(),
        _ => String::new(),
    };
    let through = match dependency.needed_by.as_deref().and_then(Path::file_name) {
        Some(user) => format!(" (through {})", user.display()),
        None => String::new(),
    };
    format!("  {}{found}{through}", dependency.name)
}

fn symbol_line(symbol: &Symbol) -> String {
    match &symbol.version {
        Some(version) => format!("  {}@{version}", demangle(&symbol.name)),
        None => format!("  {}", demangle(&symbol.name)),
    }
}

fn to_json(library: &Inspection, plugin: &Plugin) -> Value {
    let symbols = |symbols: &[Symbol]| -> Vec<Value> {
        let entry = |symbol: &Symbol| json!({ "name": symbol.name, "demangled": demangle(&symbol.name), "version": symbol.version });
        symbols.iter().map(entry).collect()
    };
    json!({
        "path": library.path.to_string_lossy(),
        "library_kind": LibraryKind::of(library).map(|kind| kind.name()),
        "size": library.size,
        "format": library.platform.format.to_string(),
        "os": library.platform.os,
        "architecture": library.platform.architecture,
        "architectures": library.architectures,
        "gpu_architectures": gpu_architectures(library),
        "bits": library.platform.bits,
        "soname": library.soname,
        "runpath": library.runpath,
        "rpath": library.rpath,
        "needed_versions": library.needed_versions,
        "tls_size": library.tls_size,
        "executable_stack": library.executable_stack,
        "dependencies": library.dependencies.iter().map(dependency_json).collect::<Vec<_>>(),
        "exports": symbols(&library.exports),
        "imports": symbols(&library.imports),
        "tvm_ffi_functions": tvm_ffi_functions(library),
        "plugin": plugin.as_ref().ok().and_then(Option::as_ref).map(manifest_json),
        "manifest_error": plugin.as_ref().err(),
    })
}

fn dependency_json(dependency: &Dependency) -> Value {
    let (status, path, cause) = match &dependency.resolution {
        Resolution::Found(path) => ("found", Some(path), None),
        Resolution::Broken(path, cause) => ("broken", Some(path), Some(cause)),
        Resolution::Missing => ("missing", None, None),
        _ => ("unknown", None, None),
    };
    json!({
        "name": dependency.name,
        "needed_by": dependency.needed_by.as_ref().map(|path| path.to_string_lossy()),
        "status": status,
        "path": path.map(|path| path.to_string_lossy()),
        "error": cause.map(|cause| Problem::new(cause.code(), cause)),
    })
}
