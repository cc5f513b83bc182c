//! Explains an undefined symbol by what the libraries around it do define.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::sanitizer::Sanitizer;
use super::{Action, Cause, Difference, Error, NearSymbol};
use crate::format::{Elf, bare_name, demangle, libraries_in};
use crate::resolve::{Loaded, Target, Tree, system};

/// The most libraries, beyond the dependencies, that are read in search of a symbol.
const BYSTANDER_LIMIT: usize = 256;
/// The most further undefined symbols that are reported.
const OTHERS_LIMIT: usize = 100;

fn exports(path: &Path) -> Vec<String> {
    let symbols = Elf::open(path)
        .and_then(|elf| elf.symbols().ok())
        .unwrap_or_default();
    symbols
        .into_iter()
        .filter(|symbol| symbol.defined)
        .map(|symbol| symbol.name)
        .collect()
}

pub(super) fn undefined(tree: &Tree, node: usize, message: &str) -> Option<Error> {
    let (_, rest) = message.split_once("undefined symbol: ")?;
    let symbol = rest
        .split_once(", version ")
        .map_or(rest, |(symbol, _)| symbol);
    let culprit = &tree.nodes[node].path;
    let imports = Elf::open(culprit)
        .and_then(|elf| elf.symbols().ok())
        .unwrap_or_default();
    let mut others: Vec<String> = imports
        .into_iter()
        .filter(|import| !import.defined && !import.weak && import.name != symbol)
        .map(|import| import.name)
        .collect();

    let scope = scope(tree);
    let mut near = None;
    let mut twin = None;
    for library in &scope {
        let defined = exports(library);
        let names: HashSet<&str> = defined.iter().map(String::as_str).collect();
        others.retain(|name| !names.contains(name.as_str()));
        if near.is_none() && names.contains(symbol) {
            near = Some(NearSymbol {
                symbol: demangle(symbol),
                library: library.clone(),
                difference: Difference::Version,
            });
        }
        for other in namesakes(symbol, &defined) {
            if twin.is_none() && is_other_string_abi(symbol, other) {
                twin = Some(library.clone());
            }
            near.get_or_insert_with(|| near_symbol(symbol, other, library));
        }
    }
    others.retain(|name| !system::is_global_symbol(name));

    let python = std::iter::once(symbol)
        .chain(others.iter().map(String::as_str))
        .find(|name| is_python(name));
    let cause = if let Some(symbol) = python {
        Cause::NeedsPython {
            symbol: symbol.to_owned(),
        }
    } else if symbol == "Provider_GetHost" || others.iter().any(|name| name == "Provider_GetHost") {
        Cause::NeedsOnnxRuntime
    } else if let Some(sanitizer) = Sanitizer::of_symbol(symbol).filter(|_| near.is_none()) {
        Cause::NeedsSanitizer {
            sanitizer: sanitizer.option,
            runtime: None,
        }
    } else if let Some(provider) = twin {
        Cause::CxxAbiMismatch {
            symbol: demangle(symbol),
            provider,
            needs_cxx11: is_cxx11(symbol),
        }
    } else {
        others.sort_unstable();
        Cause::UndefinedSymbol {
            symbol: demangle(symbol),
            others: others
                .iter()
                .take(OTHERS_LIMIT)
                .map(|name| demangle(name))
                .collect(),
            near: near.or_else(|| not_linked(symbol, culprit, &scope)),
        }
    };
    Some(tree.blame(node, cause))
}

/// The libraries in which the loader looked for the symbol: those of the tree, the dependencies
/// that were loaded already, and their own dependencies.
fn scope(tree: &Tree) -> Vec<PathBuf> {
    let mut scope: Vec<PathBuf> = tree.nodes.iter().map(|node| node.path.clone()).collect();
    for edge in &tree.edges {
        let Target::Loaded(path) = &edge.target else {
            continue;
        };
        for node in Tree::walk(path, path.clone(), Loaded::Ignore)
            .map(|below| below.nodes)
            .unwrap_or_default()
        {
            if !scope.contains(&node.path) {
                scope.push(node.path);
            }
        }
    }
    scope
}

/// Finds the symbol in a library that the culprit is not linked against, such as one beside it.
fn not_linked(symbol: &str, culprit: &Path, scope: &[PathBuf]) -> Option<NearSymbol> {
    let beside = culprit
        .parent()
        .and_then(|dir| libraries_in(dir).ok())
        .unwrap_or_default();
    let runtime =
        symbol.starts_with("_Z") || symbol.starts_with("__cxa_") || symbol.starts_with("__gxx_");
    // Linking C++ with `cc`, or forgetting -lm or -fopenmp, leaves out one of these.
    let usual = [
        ("libstdc++.so.6", runtime),
        ("libm.so.6", true),
        (
            "libgomp.so.1",
            symbol.starts_with("GOMP_") || symbol.starts_with("omp_"),
        ),
    ];
    let cache = system::Cache::read();
    let usual = usual
        .into_iter()
        .filter(|entry| entry.1)
        .flat_map(|entry| cache.lookup(entry.0.as_ref()));
    let mut bystanders = usual
        .chain(beside)
        .chain(system::loaded_paths())
        .filter(|path| !scope.contains(path))
        .take(BYSTANDER_LIMIT);
    let library = bystanders.find(|path| exports(path).iter().any(|name| name == symbol))?;
    Some(NearSymbol {
        symbol: demangle(symbol),
        library,
        difference: Difference::NotLinked,
    })
}

/// The error for a symbol that a loaded library lacks, with the export that was probably meant.
pub(crate) fn missing_export(symbol: &str, library: &Path) -> Error {
    let exports = exports(library);
    let meant = namesakes(symbol, &exports).next();
    let near = meant.map(|other| near_symbol(symbol, other, library));
    let symbol = symbol.to_owned();
    Error::new(Action::Use, library, Cause::MissingSymbol { symbol, near })
}

fn near_symbol(wanted: &str, other: &str, library: &Path) -> NearSymbol {
    let difference = if wanted.starts_with("_Z") && other.starts_with("_Z") {
        Difference::Parameters
    } else {
        Difference::Linkage
    };
    NearSymbol {
        symbol: demangle(other),
        library: library.to_owned(),
        difference,
    }
}

/// The symbols in `defined` that have the same function name, but other parameters or linkage.
fn namesakes<'a>(symbol: &'a str, defined: &'a [String]) -> impl Iterator<Item = &'a str> {
    let name = bare_name(symbol);
    // Demangling is slow, so first look for the function's last identifier, which mangling keeps.
    let last = name
        .split('<')
        .next()
        .unwrap_or_default()
        .rsplit("::")
        .next()
        .unwrap_or_default()
        .trim_start_matches('~');
    let last = last
        .rsplit(' ')
        .next()
        .filter(|_| !last.starts_with("operator"))
        .unwrap_or_default()
        .to_owned();
    defined
        .iter()
        .map(String::as_str)
        .filter(move |other| *other != symbol && other.contains(&last) && bare_name(other) == name)
}

fn is_cxx11(symbol: &str) -> bool {
    symbol.contains("7__cxx11") || symbol.contains("B5cxx11")
}

/// Whether two symbols are one declaration under the two ABIs of libstdc++.
fn is_other_string_abi(a: &str, b: &str) -> bool {
    let neutral = |symbol| {
        let text = demangle(symbol)
            .replace("[abi:cxx11]", "")
            .replace("__cxx11::", "")
            .replace(' ', "");
        text.replace(
            "std::basic_string<char,std::char_traits<char>,std::allocator<char>>",
            "std::string",
        )
    };
    is_cxx11(a) != is_cxx11(b) && neutral(a) == neutral(b)
}

/// Python's C API is `Py_Name`, `PyName` and their private forms.
fn is_python(symbol: &str) -> bool {
    symbol
        .trim_start_matches('_')
        .strip_prefix("Py")
        .is_some_and(|rest| rest.starts_with(|c: char| c == '_' || c.is_ascii_uppercase()))
}
