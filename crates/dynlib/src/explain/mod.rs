//! Works out why the system loader refused a library.
//!
//! The loader's text is a hint only, since it may be translated. Where the files alone
//! show the cause, they decide.

mod symbols;

use std::collections::HashMap;
use std::path::Path;

pub(crate) use symbols::near_export;

use crate::format::{Binary, Elf};
use crate::sanitizer::Sanitizer;
use crate::system;
use crate::tree::{Target, Tree};
use crate::{Cause, Error};

pub(crate) fn explain(tree: &Tree, message: &str) -> Error {
    let named = named_node(tree, message);
    let about_named = |cause: fn(&Elf) -> Cause| {
        Some(tree.blame(named, cause(&open_elf(&tree.nodes[named].path)?)))
    };
    let error = if message.contains("static TLS") {
        sanitizer_runtime(tree, named).or_else(|| static_tls(tree, named))
    } else if message.contains("executable stack") {
        Some(tree.blame(named, Cause::ExecutableStack))
    } else if message.contains("ISA level") {
        Some(tree.blame(
            named,
            Cause::CpuTooOld {
                host: crate::cpu::level(),
            },
        ))
    } else if let Some(error) = symbols::undefined(tree, named, message) {
        Some(error)
    } else if let Some(node) = tree
        .nodes
        .iter()
        .position(|node| system::is_on_noexec_mount(&node.path))
    {
        Some(tree.blame(node, Cause::NoExecMount))
    } else if message.contains("failed to map segment") || message.contains("cannot map zero-fill")
    {
        about_named(|elf| Cause::CannotMap {
            size: elf.memory_size(),
        })
    } else {
        unsure_dependency(tree, message)
            .or_else(|| tree.missing())
            .or_else(|| missing_version(tree))
    };
    error
        .unwrap_or_else(|| tree.blame(named, Cause::Refused))
        .with_loader_message(message)
}

pub(crate) fn open_elf(path: &Path) -> Option<Elf> {
    match Binary::open(path) {
        Ok(Binary::Elf(elf)) => Some(elf),
        _ => None,
    }
}

/// The node that the message begins with, by path or by the name that it was needed as.
fn named_node(tree: &Tree, message: &str) -> usize {
    let subject = message
        .match_indices(": ")
        .map(|(end, _)| Path::new(&message[..end]));
    let by_name = |subject: &Path| match tree
        .edges
        .iter()
        .find(|edge| edge.name == subject.as_os_str())?
        .target
    {
        Target::Node(index) => Some(index),
        _ => None,
    };
    subject
        .filter_map(|subject| {
            tree.nodes
                .iter()
                .position(|node| node.path == subject)
                .or_else(|| by_name(subject))
        })
        .next()
        .unwrap_or(0)
}

/// A sanitizer's runtime has far more static TLS than a running process has left.
fn sanitizer_runtime(tree: &Tree, named: usize) -> Option<Error> {
    let node = &tree.nodes[named];
    let cause = Cause::NeedsSanitizer {
        sanitizer: Sanitizer::of_library(node.path.file_name()?)?.option,
        runtime: Some(node.path.clone()),
    };
    Some(tree.blame(node.parent?, cause))
}

fn static_tls(tree: &Tree, named: usize) -> Option<Error> {
    Some(tree.blame(
        named,
        Cause::StaticTls {
            size: open_elf(&tree.nodes[named].path)?.tls_size(),
        },
    ))
}

/// A dependency that the loader did not find, though the walk could not rule it out.
fn unsure_dependency(tree: &Tree, message: &str) -> Option<Error> {
    let (name, _) = message.split_once(": cannot open shared object file")?;
    tree.edges
        .iter()
        .find(|edge| edge.name == name)
        .map(|edge| tree.not_found(edge))
}

/// The first symbol version that is needed, and that its provider lacks.
pub(crate) fn missing_version(tree: &Tree) -> Option<Error> {
    let versions = |path: &Path| {
        open_elf(path)
            .and_then(|elf| elf.versions().ok())
            .unwrap_or_default()
    };
    let mut defined: HashMap<&Path, Vec<String>> = HashMap::new();
    for (index, node) in tree.nodes.iter().enumerate() {
        let mut lacking = Vec::new();
        for version in versions(&node.path)
            .into_iter()
            .filter(|version| !version.weak)
        {
            let Some(provider) = version.from.and_then(|name| tree.provider(name.as_ref())) else {
                continue;
            };
            let has = defined.entry(provider).or_insert_with(|| {
                versions(provider)
                    .into_iter()
                    .filter(|version| version.from.is_none())
                    .map(|version| version.name)
                    .collect()
            });
            // The loader lets a provider with no versions at all pass.
            if !has.is_empty() && !has.contains(&version.name) {
                lacking.push((version.name, provider));
            }
        }
        // Naming the newest saves upgrading twice.
        let Some(first_family) = lacking
            .first()
            .map(|(name, _)| split_version(name).0.to_owned())
        else {
            continue;
        };
        let in_family = |name: &str| split_version(name).0 == first_family;
        let (needed, provider) = lacking
            .into_iter()
            .filter(|(name, _)| in_family(name))
            .max_by_key(|(name, _)| split_version(name).1)?;
        let newest = defined[provider]
            .iter()
            .filter(|name| in_family(name))
            .max_by_key(|name| split_version(name).1)
            .cloned();
        return Some(tree.blame(
            index,
            Cause::MissingVersion {
                needed,
                provider: provider.to_owned(),
                newest,
            },
        ));
    }
    None
}

/// Splits `GLIBCXX_3.4.30` into `GLIBCXX_` and 3, 4, 30.
pub(crate) fn split_version(name: &str) -> (&str, Vec<u64>) {
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    (
        family,
        name[family.len()..]
            .split('.')
            .filter_map(|number| number.parse().ok())
            .collect(),
    )
}
