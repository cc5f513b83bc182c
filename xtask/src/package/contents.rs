//! What can be told about the packages without compiling anything.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::layers::FACADE;
use crate::process::{cargo, output};
use crate::workspace::{self, Package, Workspace};

const LICENCES: [&str; 2] = ["LICENSE-MIT", "LICENSE-APACHE"];

/// A package has every file of its crate that is under these.
const SHIPPED_FOLDERS: &[&str] = &["src", "include", "kernels", "templates"];

/// The first words of the names of engines, cloud clients and async runtimes.
const HEAVY: &[&str] = &[
    "async",
    "aws",
    "candle",
    "futures",
    "hyper",
    "mio",
    "object_store",
    "opencl3",
    "ort",
    "reqwest",
    "rten",
    "rustls",
    "smol",
    "tokio",
    "tract",
];

pub fn check() -> Result<()> {
    let workspace = Workspace::read()?;
    let mut faults = Vec::new();
    for package in &workspace.packages {
        let found = match (package.dir.starts_with("crates"), package.is_published) {
            (true, true) => [metadata(package)?, files(package)?].concat(),
            (true, false) => vec!["it is under crates/, but has `publish = false`".to_owned()],
            (false, true) => vec!["it needs `publish = false`".to_owned()],
            (false, false) => Vec::new(),
        };
        faults.extend(
            found
                .iter()
                .chain(&reads_outside(package)?)
                .map(|fault| format!("{}: {fault}", package.name)),
        );
    }
    let defaults = ["tree", "--locked", "--package", FACADE];
    for (name, _) in dependencies(cargo().args(defaults))? {
        if is_heavy(&name) {
            faults.push(format!("{FACADE}: its default features pull in {name}"));
        }
    }
    ensure!(
        faults.is_empty(),
        "the packages are not fit to publish:\n  {}",
        faults.join("\n  ")
    );
    let package = ["package", "--workspace", "--locked", "--allow-dirty"];
    output(cargo().args(package).args(["--no-verify", "--quiet"])).map(drop)
}

/// The name and version of each crate that is compiled for the root of a `cargo tree` command.
pub fn dependencies(tree: &mut Command) -> Result<BTreeSet<(String, String)>> {
    let tree = output(tree.args(["--edges", "normal,build", "--prefix", "none"]))?;
    let entry = |line: &str| {
        let mut words = line.split(' ').map(str::to_owned);
        words.next().zip(words.next())
    };
    Ok(tree.lines().skip(1).filter_map(entry).collect())
}

fn is_heavy(name: &str) -> bool {
    // That plugin binds its engine itself, so no other crate gives it away.
    name == "opdock-plugin-onnxruntime" || HEAVY.contains(&name.split('-').next().unwrap_or(name))
}

fn metadata(package: &Package) -> Result<Vec<String>> {
    let dir = workspace::root().join(&package.dir);
    let mut faults = Vec::new();
    for key in [
        "description",
        "license",
        "rust_version",
        "readme",
        "keywords",
        "categories",
    ] {
        let value = &package.metadata[key];
        let count = value.as_array().map_or(1, Vec::len);
        if value.is_null() || count == 0 {
            faults.push(format!("it has no `{key}`"));
        } else if count > 5 {
            faults.push(format!("it has more than five `{key}`"));
        }
    }
    // Where git makes no links, one is checked out as a file that holds its target's path.
    for licence in LICENCES {
        if fs::read(dir.join(licence)).ok() != Some(fs::read(workspace::root().join(licence))?) {
            faults.push(format!("its {licence} is not the workspace's"));
        }
    }
    let readme = fs::read_to_string(dir.join("README.md")).unwrap_or_default();
    for feature in &package.features {
        if !readme.contains(&format!("\n| `{feature}` |")) {
            faults.push(format!("its README has no row for the feature `{feature}`"));
        }
    }
    let documents_all = package.metadata["metadata"]["docs"]["rs"]["all-features"] == true;
    if !package.features.is_empty() && !documents_all {
        faults.push("it needs `all-features = true` in [package.metadata.docs.rs]".to_owned());
    }
    Ok(faults)
}

fn files(package: &Package) -> Result<Vec<String>> {
    let dir = workspace::root().join(&package.dir);
    let list = ["package", "--list", "--allow-dirty", "--quiet", "--package"];
    let packaged = output(cargo().args(list).arg(&package.name))?;
    let packaged: BTreeSet<_> = packaged.lines().map(Path::new).collect();
    let tracked = output(
        Command::new("git")
            .current_dir(&dir)
            .arg("ls-files")
            .args(SHIPPED_FOLDERS),
    )?;

    let mut faults = Vec::new();
    for file in tracked.lines().chain(LICENCES).chain(["README.md"]) {
        if dir.join(file).exists() && !packaged.contains(Path::new(file)) {
            faults.push(format!("its package lacks {file}"));
        }
    }
    for file in packaged {
        if file.starts_with("tests") {
            faults.push(format!("its package has the test file {}", file.display()));
        }
    }
    Ok(faults)
}

/// `cargo package --workspace` builds the fixtures too, but only with default features and for this system.
fn reads_outside(package: &Package) -> Result<Vec<String>> {
    let dir = workspace::root().join(&package.dir);
    let sources = ["ls-files", "build.rs", "src/*.rs", "examples/*.rs"];
    let mut faults = Vec::new();
    for file in output(Command::new("git").current_dir(&dir).args(sources))?.lines() {
        // A file may have been deleted, and not yet in git.
        let source = fs::read_to_string(dir.join(file)).unwrap_or_default();
        for path in paths_outside(Path::new(file), &source) {
            faults.push(format!("{file} reads {path}, outside the package"));
        }
    }
    Ok(faults)
}

/// The files beyond its package that a source file includes, other than for a test.
fn paths_outside<'a>(file: &Path, source: &'a str) -> Vec<&'a str> {
    let leaves = |path: &&str| {
        let joined = file.with_file_name("").join(path);
        let depth = joined
            .components()
            .try_fold(0u32, |depth, part| match part {
                Component::Normal(_) => Some(depth + 1),
                Component::CurDir => Some(depth),
                Component::ParentDir => depth.checked_sub(1),
                Component::RootDir | Component::Prefix(_) => None,
            });
        depth.is_none()
    };
    let mut paths = Vec::new();
    let (source, _tests) = source
        .split_once("\n#[cfg(test)]\nmod tests {")
        .unwrap_or((source, ""));
    for opening in ["include!(", "include_str!(", "include_bytes!(", "#[path ="] {
        for (at, _) in source.match_indices(opening) {
            let mut before = source[..at].rsplit('\n').map(str::trim);
            let is_comment = before.next().is_some_and(|line| line.starts_with("//"));
            let is_test = matches!(before.next(), Some("#[cfg(test)]" | "#[cfg(doctest)]"));
            if !is_comment && !is_test {
                paths.extend(source[at..].split('"').nth(1).filter(leaves));
            }
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_may_include_a_file_beyond_its_package() {
        let source = r#"
            #![doc = include_str!("../README.md")]
            const A: &str = include_str!(
                "../../a");
            #[cfg(doctest)]
            #[doc = include_str!("../../b")]
            struct Readme;
            #[path = "/c.rs"]
            mod c;
        "#;
        assert_eq!(
            paths_outside(Path::new("src/lib.rs"), source),
            ["../../a", "/c.rs"]
        );
    }

    #[test]
    fn the_features_with_an_engine_or_a_cloud_count_as_heavy() {
        for feature in ["rten", "onnxruntime", "object-store"] {
            let tree = [
                "tree",
                "--locked",
                "--package",
                FACADE,
                "--features",
                feature,
            ];
            let used = dependencies(cargo().args(tree)).unwrap();
            assert!(used.iter().any(|(name, _)| is_heavy(name)), "{feature}");
        }
    }

    #[test]
    fn missing_metadata_and_an_undocumented_feature_are_faults() {
        let mut packages = Workspace::read().unwrap().packages.into_iter();
        let mut facade = packages.find(|package| package.name == FACADE).unwrap();
        facade.metadata["keywords"] = serde_json::json!([]);
        facade.features.push("secret".into());
        assert_eq!(
            metadata(&facade).unwrap(),
            [
                "it has no `keywords`",
                "its README has no row for the feature `secret`"
            ]
        );
    }
}
