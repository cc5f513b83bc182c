//! Works out why the system loader refused a library.
//!
//! The loader's text is a hint only, since it may be translated. Where the files alone
//! show the cause, they decide.

use std::path::Path;

use super::sanitizer::Sanitizer;
use super::{Cause, Error, dependencies, imports, symbols};
use crate::format::Elf;
use crate::resolve::{Loader, Target, Tree, system};

/// The error for a library that the loader refused with this message.
pub(crate) fn refused(tree: &Tree, message: &str) -> Error {
    let named = named_node(tree, message);
    let error = match tree.scene.loader {
        Loader::Windows => by_windows(tree, message),
        Loader::Dyld => dependencies::unmet(tree).or_else(|| imports::missing(tree, true)),
        Loader::Musl => {
            dependencies::other_libc(tree).or_else(|| by_elf_loader(tree, named, message))
        }
        Loader::Glibc | Loader::Other => by_elf_loader(tree, named, message),
    };
    error
        .unwrap_or_else(|| tree.blame(named, Cause::Refused))
        .with_loader_message(message)
}

/// Windows gives only a number, with no word of which DLL or function is at fault.
fn by_windows(tree: &Tree, message: &str) -> Option<Error> {
    // Rust ends its text with "(os error N)", and Python starts its own with "[WinError N]".
    let is = |code: u32| {
        [')', ']']
            .iter()
            .any(|end| message.contains(&format!("rror {code}{end}")))
    };
    // After an exception there, the loader may also give 998 or the exception's own negative code.
    if is(1114) || is(998) || message.contains("(os error -") {
        return Some(tree.blame(0, Cause::DllMainFailed));
    }
    dependencies::unmet(tree).or_else(|| imports::missing(tree, is(127) || is(182)))
}

fn by_elf_loader(tree: &Tree, named: usize, message: &str) -> Option<Error> {
    let blame_named = |cause| Some(tree.blame(named, cause));
    let elf = || Elf::open(&tree.nodes[named].path);
    let on_noexec_mount =
        || (tree.nodes.iter()).position(|node| system::is_on_noexec_mount(&node.path));
    if message.contains("static TLS") || message.contains("initial-exec TLS") {
        sanitizer_runtime(tree, named).or_else(|| {
            let size = elf()?.tls_size();
            blame_named(Cause::StaticTls { size })
        })
    } else if message.contains("executable stack") {
        blame_named(Cause::ExecutableStack)
    } else if message.contains("ISA level") {
        let host = crate::cpu::level();
        blame_named(Cause::CpuTooOld { host })
    } else if let Some(error) = symbols::undefined(tree, named, message) {
        Some(error)
    } else if let Some(node) = on_noexec_mount() {
        Some(tree.blame(node, Cause::NoExecMount))
    } else if message.contains("failed to map segment") || message.contains("cannot map zero-fill")
    {
        let size = elf().map(|elf| elf.memory_size());
        size.and_then(|size| blame_named(Cause::CannotMap { size }))
    } else {
        unsure_dependency(tree, message).or_else(|| dependencies::unmet(tree))
    }
}

/// The library that the loader's message is about. The message begins with its path or its name.
fn named_node(tree: &Tree, message: &str) -> usize {
    let message = message.strip_prefix("Error relocating ").unwrap_or(message);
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

/// If the library that lacks static TLS is a sanitizer's runtime, the fault is in the one that
/// needs it: that runtime only fits when the process starts with it.
fn sanitizer_runtime(tree: &Tree, named: usize) -> Option<Error> {
    let node = &tree.nodes[named];
    let cause = Cause::NeedsSanitizer {
        sanitizer: Sanitizer::of_library(node.path.file_name()?)?.option,
        runtime: Some(node.path.clone()),
    };
    Some(tree.blame(node.parent?, cause))
}

/// A dependency that the loader did not find, though the walk could not rule it out.
fn unsure_dependency(tree: &Tree, message: &str) -> Option<Error> {
    let (name, _) = match message.strip_prefix("Error loading shared library ") {
        Some(rest) => rest.split_once(": No such file")?,
        None => message.split_once(": cannot open shared object file")?,
    };
    tree.edges
        .iter()
        .find(|edge| edge.name == name)
        .map(|edge| dependencies::not_found(tree, edge))
}
