//! The crate's folders import in one direction.

use std::fs;
use std::path::Path;

/// Each module of the crate's root may use only itself and those before it.
const ORDER: [&str; 8] = [
    "cpu", "escape", "format", "resolve", "diagnose", "gpu", "load", "trial",
];

/// The lines that use anything but the `allowed` modules, in a file `depth` modules below the root.
///
/// A path through the root's re-exports is refused too, since it hides the folder.
fn offences<'a>(code: &'a str, depth: usize, allowed: &[&str]) -> Vec<&'a str> {
    let is_allowed = |path: &str| {
        let module = path
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next();
        module.is_some_and(|module| allowed.contains(&module))
    };
    let to_root = "super::".repeat(depth);
    let shipped = code.lines().take_while(|line| *line != "#[cfg(test)]");
    shipped
        .filter(|line| !line.trim_start().starts_with("//"))
        // A macro's code is compiled in other crates, where only the root's paths exist.
        .filter(|line| !line.contains("$crate::"))
        .filter(|line| line.contains(&to_root) || !line.split("crate::").skip(1).all(is_allowed))
        .collect()
}

fn check(path: &Path, depth: usize, allowed: &[&str]) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
            let is_below = entry.file_name() != "mod.rs";
            check(&entry.path(), depth + usize::from(is_below), allowed);
        }
    } else {
        let code = fs::read_to_string(path).unwrap();
        let found = offences(&code, depth, allowed);
        assert!(
            found.is_empty(),
            "{} may use only {allowed:?}: {found:#?}",
            path.display()
        );
    }
}

#[test]
fn each_folder_uses_only_those_before_it() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap();
        if name != "lib" {
            let place = ORDER.iter().position(|module| name == *module);
            let place = place.unwrap_or_else(|| panic!("{name:?} has no place in the order"));
            check(&path, 1, &ORDER[..=place]);
        }
    }
}

#[test]
fn every_way_to_reach_a_later_folder_is_seen() {
    for line in [
        "use crate::load::Library;",
        "use crate::Library;",
        "use crate::{format, load};",
        "crate::format::f(crate::load::g())",
        "use super::super::load;",
    ] {
        assert_eq!(offences(line, 2, &["format"]), [line]);
    }
    let fine = "use crate::format::Elf;\nuse super::Tree;\n/// See [`crate::Library`].";
    assert!(offences(fine, 2, &["format"]).is_empty());
}
