//! Where a new Rust project takes the SDK's crates from.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::problem::with_help;
use crate::terminal::escape;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The lines of `Cargo.toml` for `opdock-plugin` and, if it is wanted, for `opdock-launch`.
pub fn dependencies(git: Option<&str>, path: Option<&Path>, launches: bool) -> Result<String> {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR"));
    // Source that cargo downloaded is no use as a path: cargo prunes its cache, and no other machine has it.
    let origin = || installs().and_then(|installs| by_origin(&installs, built_in));
    let entry = match (git, path) {
        (Some(url), _) => Some(format!("git = {}", quoted(url))),
        (None, None) => origin(),
        (None, Some(_)) => None,
    };
    let line = |name: &str, folder: &str| {
        // A crate is beside the others, either in a checkout or among unpacked packages.
        let beside = |other: &Path| {
            [folder, &format!("{name}-{VERSION}")].map(|folder| other.join("..").join(folder))
        };
        let candidates = match path {
            Some(dir) => [
                &[dir.join("crates").join(folder), dir.to_owned()][..],
                &beside(dir),
            ]
            .concat(),
            None => beside(built_in).into(),
        };
        let entry = entry
            .clone()
            .map_or_else(|| by_path(name, &candidates), Ok)?;
        anyhow::Ok(format!("{name} = {{ {entry} }}"))
    };
    let mut lines = vec![line("opdock-plugin", "plugin")?];
    if launches {
        lines.insert(0, line("opdock-launch", "plugins/launch")?);
    }
    Ok(lines.join("\n"))
}

/// The record that `cargo install` keeps beside the `bin` folder that this program is in.
fn installs() -> Option<Value> {
    let program = fs::canonicalize(env::current_exe().ok()?).ok()?;
    let record = fs::read(program.parent()?.with_file_name(".crates2.json")).ok()?;
    serde_json::from_slice(&record).ok()
}

/// The SDK from the repository or registry that this program was installed from.
///
/// The record may be about a program that this one was copied over, so it counts only if it agrees
/// with the name that cargo gave the folder of the source.
fn by_origin(installs: &Value, built_in: &Path) -> Option<String> {
    let prefix = format!("opdock-cli {VERSION} (");
    let mut keys = installs["installs"].as_object()?.keys();
    let source = keys.find_map(|key| key.strip_prefix(&prefix)?.strip_suffix(')'))?;
    if let Some(repository) = source.strip_prefix("git+") {
        let (url, commit) = repository.rsplit_once('#')?;
        // The query names a branch or a tag, which may have moved since.
        let url = without_credentials(url.split('?').next()?);
        let checkout = built_in.parent()?.parent()?.file_name()?.to_str()?;
        commit
            .starts_with(checkout)
            .then(|| format!("git = {}, rev = {}", quoted(&url), quoted(commit)))
    } else {
        // Any other registry has a name only in the user's configuration.
        let is_default = source.starts_with("registry+") && source.ends_with("/crates.io-index");
        (is_default && built_in.ends_with(format!("opdock-cli-{VERSION}")))
            .then(|| format!("version = {}", quoted(VERSION)))
    }
}

/// Removes credentials from a URL, because a project's `Cargo.toml` gets shared. Over HTTP the
/// user's name goes too, as it may be a token.
fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    let Some((credentials, _)) = authority.rsplit_once('@') else {
        return url.to_owned();
    };
    let rest = &rest[credentials.len() + 1..];
    match credentials.split(':').next() {
        Some(user) if scheme == "ssh" => format!("ssh://{user}@{rest}"),
        _ => format!("{scheme}://{rest}"),
    }
}

fn by_path(name: &str, candidates: &[PathBuf]) -> Result<String> {
    let is_sdk = |dir: &&PathBuf| {
        let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
        manifest
            .lines()
            .any(|line| line == format!("name = {name:?}"))
    };
    let Some(sdk) = candidates.iter().find(is_sdk) else {
        let path = candidates[0].to_string_lossy();
        bail!(with_help(
            format!("the crate {name} is not at {}", escape(&path)),
            "name a copy of opdock's source with --path DIR, or its repository with --git URL"
        ));
    };
    let sdk = fs::canonicalize(sdk).with_context(|| format!("cannot resolve {}", sdk.display()))?;
    let sdk = sdk
        .to_str()
        .with_context(|| format!("Cargo cannot use {}, which is not UTF-8", sdk.display()))?;
    Ok(format!("path = {}", quoted(sdk)))
}

/// A JSON string is also a TOML string, once DEL is escaped too.
fn quoted(text: &str) -> String {
    json!(text).to_string().replace('\x7f', "\\u007f")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECKOUT: &str = "/cargo/git/checkouts/opdock-0a/1234567/crates/cli";

    fn entry(source: &str, built_in: &str) -> Option<String> {
        let installs = json!({ "installs": {
            "another 1.0.0 (git+https://example.com/another#1234567aa)": {},
            format!("opdock-cli {VERSION} ({source})"): {},
        }});
        by_origin(&installs, Path::new(built_in))
    }

    #[test]
    fn an_install_from_git_gives_its_repository_and_commit_and_no_secret() {
        for (installed, url) in [
            ("file:///a@b/opdock", "file:///a@b/opdock"),
            ("https://example.com/o?branch=next", "https://example.com/o"),
            ("https://me:secret@example.com/o", "https://example.com/o"),
            ("https://token@example.com/o", "https://example.com/o"),
            ("ssh://git:secret@example.com/o", "ssh://git@example.com/o"),
        ] {
            assert_eq!(
                entry(&format!("git+{installed}#1234567ff"), CHECKOUT),
                Some(format!(r#"git = "{url}", rev = "1234567ff""#))
            );
        }
    }

    #[test]
    fn only_the_default_registry_gives_a_bare_version() {
        let unpacked = format!("/cargo/registry/src/index/opdock-cli-{VERSION}");
        assert_eq!(
            entry("registry+https://example.com/crates.io-index", &unpacked),
            Some(format!(r#"version = "{VERSION}""#))
        );
        assert_eq!(entry("sparse+https://example.com/own/", &unpacked), None);
        assert_eq!(entry("path+file:///opdock-cli", &unpacked), None);
    }

    #[test]
    fn a_record_of_another_build_is_ignored() {
        let git = "git+https://example.com/o#7654321ff";
        assert_eq!(entry(git, CHECKOUT), None);
        assert_eq!(entry(git, "/opdock/crates/cli"), None);
        let registry = "registry+https://example.com/crates.io-index";
        assert_eq!(entry(registry, CHECKOUT), None);
        assert_eq!(by_origin(&json!([]), Path::new(CHECKOUT)), None);
    }
}
