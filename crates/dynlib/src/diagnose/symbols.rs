//! Explains an undefined symbol by what the libraries around it do define.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::sanitizer::Sanitizer;
use super::{Action, Cause, Difference, Error, NearSymbol, hidden, imports};
use crate::format::{Binary, Elf, Platform, bare_name, demangle, libraries_in};
use crate::resolve::{Scene, Target, Tree, system};

/// The most libraries, beyond the dependencies, that are read in search of a symbol.
const BYSTANDER_LIMIT: usize = 256;
/// The most further undefined symbols that are reported.
pub(super) const OTHERS_LIMIT: usize = 100;

pub(super) fn exports(path: &Path) -> Vec<String> {
    let symbols = Elf::open(path)
        .and_then(|elf| elf.symbols().ok())
        .unwrap_or_default();
    symbols
        .into_iter()
        .filter(|symbol| symbol.defined)
        .map(|symbol| symbol.name)
        .collect()
}

/// The symbol that glibc's or musl's message names.
fn named_in(message: &str) -> Option<&str> {
    match message.split_once("undefined symbol: ") {
        Some((_, rest)) => rest.split(", version ").next(),
        None => message
            .strip_suffix(": symbol not found")?
            .rsplit(' ')
            .next(),
    }
}

pub(super) fn undefined(tree: &Tree, node: usize, message: &str) -> Option<Error> {
    Some(unbound(
        tree,
        node,
        named_in(message)?,
        message.contains(", version "),
    ))
}

/// The error for a symbol that a node cannot bind, which it may have asked for by version.
pub(super) fn unbound(tree: &Tree, node: usize, named: &str, is_versioned: bool) -> Error {
    let culprit = &tree.nodes[node].path;
    let elf = Elf::open(culprit);
    let mut imports = elf
        .as_ref()
        .and_then(|elf| elf.symbols().ok())
        .unwrap_or_default();
    imports.retain(|import| !import.defined && !import.weak);
    let scope = scope(tree);
    let defined: Vec<_> = scope.iter().map(|library| exports(library)).collect();
    let names: HashSet<&str> = defined.iter().flatten().map(String::as_str).collect();
    let mut others: Vec<&str> = (imports.iter().map(|import| &*import.name))
        .filter(|name| *name != named && !names.contains(name) && !system::is_global_symbol(name))
        .collect();
    others.sort_unstable();
    // A dependency that is only in memory may define any of them.
    let has_no_file =
        |target: &Target| matches!(target, Target::Loaded(path) if path.is_relative());
    if tree.edges.iter().any(|edge| has_no_file(&edge.target)) {
        others.clear();
    }

    let all = || std::iter::once(named).chain(others.iter().copied());
    let libraries = || scope.iter().zip(&defined);
    let hidden_copy = |symbol: &str| {
        let has_it = |path: &Path| exports(path).iter().any(|name| name == symbol);
        hidden::find(tree, &tree.edges, has_it)
    };
    let near = |symbol| {
        libraries().find_map(
            |(library, defined)| match defined.iter().any(|name| name == symbol) {
                true => Some(NearSymbol {
                    symbol: demangle(symbol),
                    library: library.clone(),
                    difference: if is_versioned {
                        Difference::Version
                    } else {
                        Difference::NotLinked
                    },
                }),
                false => Some(near_symbol(
                    symbol,
                    namesakes(symbol, defined).next()?,
                    library,
                )),
            },
        )
    };
    let listed = |skip: &str| {
        let rest = all().filter(|name| *name != skip && !is_python(name));
        rest.take(OTHERS_LIMIT).map(demangle).collect()
    };
    // Python defines its own symbols, but would stumble on one that a dependency has changed.
    let symbol = match all().find(|name| is_python(name)) {
        None => named,
        Some(python) => {
            let rest = || all().filter(|name| !is_python(name));
            let changed = rest().take(OTHERS_LIMIT).find(|name| near(name).is_some());
            let Some(changed) =
                changed.or_else(|| rest().next().filter(|it| hidden_copy(it).is_some()))
            else {
                let (symbol, others) = (python.to_owned(), listed(python));
                return tree.blame(node, Cause::NeedsPython { symbol, others });
            };
            changed
        }
    };
    if all().any(|name| name == "Provider_GetHost") {
        return tree.blame(node, Cause::NeedsOnnxRuntime);
    }
    let near = near(symbol);
    let has_twin = |(_, defined): &(_, &Vec<_>)| {
        namesakes(symbol, defined).any(|other| is_other_string_abi(symbol, other))
    };
    let cause = if let Some(sanitizer) = Sanitizer::of_symbol(symbol).filter(|_| near.is_none()) {
        Cause::NeedsSanitizer {
            sanitizer: sanitizer.option,
            runtime: None,
        }
    } else if let Some((provider, _)) = libraries().find(has_twin) {
        Cause::CxxAbiMismatch {
            symbol: demangle(symbol),
            provider: provider.clone(),
            needs_cxx11: is_cxx11(symbol),
        }
    } else {
        // Only a versioned symbol says which dependency it is expected from.
        let versions = elf.and_then(|elf| elf.versions().ok()).unwrap_or_default();
        let index = imports
            .iter()
            .find(|it| it.name == symbol)
            .map(|it| it.version);
        let from = versions
            .into_iter()
            .find(|it| Some(it.index) == index)
            .and_then(|it| it.from);
        Cause::UndefinedSymbol {
            symbol: demangle(symbol),
            others: listed(symbol),
            near: near.or_else(|| not_linked(symbol, culprit, &scope)),
            provider: from.and_then(|name| Some(tree.provider(name.as_ref())?.to_owned())),
        }
    };
    tree.blame(node, cause).with_hidden(hidden_copy(symbol))
}

/// The libraries in which the loader looked for the symbol: those of the tree, the dependencies
/// that were loaded already, and their own dependencies.
fn scope(tree: &Tree) -> Vec<PathBuf> {
    let mut scope: Vec<PathBuf> = tree.nodes.iter().map(|node| node.path.clone()).collect();
    for edge in &tree.edges {
        let Target::Loaded(path) = &edge.target else {
            continue;
        };
        for node in Tree::walk(path, path.clone(), Scene::machine())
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

/// The error for symbols that a loaded library lacks, with the export that the first probably meant.
pub(crate) fn missing_exports(mut others: Vec<String>, library: &Path) -> Error {
    let symbol = others.remove(0);
    let (name, version) = symbol.split_once('@').unzip();
    let exports = exports(library);
    let near =
        match Binary::linkage(library, Platform::host()) {
            Some(linkage) => imports::near(&symbol, &linkage, library),
            None if version.is_some() => name
                .filter(|name| exports.iter().any(|it| it == name))
                .map(|name| NearSymbol {
                    symbol: demangle(name),
                    library: library.to_owned(),
                    difference: Difference::Version,
                }),
            None => (namesakes(&symbol, &exports).next())
                .map(|other| near_symbol(&symbol, other, library)),
        };
    Error::new(
        Action::Use,
        library,
        Cause::MissingSymbol {
            symbol,
            near,
            others,
        },
    )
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
