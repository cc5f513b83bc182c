//! Which of the workspace's crates must depend on which at an exact version.
//!
//! Hidden items may change in any release, so a crate that uses another's must pin it. Any other
//! exact pin would only stop users from upgrading the crates one by one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::workspace::{self, Workspace};

/// The crates that have no stable API at all, as if every item were hidden.
pub const UNSTABLE: &[&str] = &[
    "opdock-cli",
    "opdock-onnx",
    "opdock-plugin-gpu",
    "opdock-plugin-macros",
    "opdock-python",
];

/// The words that come before the name in a declaration.
const DECLARING: [&str; 7] = ["fn", "struct", "enum", "trait", "type", "mod", "const"];

struct Crate {
    name: String,
    code: String,
    /// Each of its dependencies, and whether the version is exact.
    dependencies: Vec<(String, bool)>,
}

pub fn check() -> Result<()> {
    let mut crates = Vec::new();
    for package in Workspace::read()?.shipped() {
        let dependencies = package.dependencies.iter().filter(|used| !used.is_dev);
        crates.push(Crate {
            name: package.name.clone(),
            code: read_code(&workspace::root().join(&package.dir).join("src"))?,
            dependencies: dependencies
                .map(|used| (used.name.clone(), used.is_exact))
                .collect(),
        });
    }
    let faults = faults(&crates);
    ensure!(
        faults.is_empty(),
        "the pins are wrong:\n  {}",
        faults.join("\n  ")
    );
    Ok(())
}

/// All the Rust under a folder, without its comment lines and unit tests.
fn read_code(dir: &Path) -> Result<String> {
    let mut code = String::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            code += &read_code(&path)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path)?;
            let shipped = text.split("#[cfg(test)]\nmod tests").next();
            let lines = shipped.unwrap_or_default().split_inclusive('\n');
            code.extend(lines.filter(|line| !line.trim_start().starts_with("//")));
        }
    }
    Ok(code)
}

/// Uses are found by name. A name that is declared twice, such as `new`, shows nothing.
fn faults(crates: &[Crate]) -> Vec<String> {
    let mut faults = Vec::new();
    for user in crates {
        let is_used = |owner: &&Crate| user.dependencies.iter().any(|used| used.0 == owner.name);
        let mut declarations = BTreeMap::<_, usize>::new();
        for name in crates
            .iter()
            .filter(is_used)
            .chain([user])
            .flat_map(|one| declared(&one.code))
        {
            *declarations.entry(name).or_default() += 1;
        }
        for owner in crates.iter().filter(is_used) {
            let is_exact = user.dependencies.contains(&(owner.name.clone(), true));
            let item = hidden(&owner.code)
                .find(|name| {
                    mentions(&user.code, &owner.name, name) && declarations.get(name) == Some(&1)
                })
                .or(UNSTABLE.contains(&owner.name.as_str()).then_some("API"));
            let (user, owner) = (&user.name, &owner.name);
            match (item, is_exact) {
                (Some(item), false) => faults.push(format!(
                    "{user} uses the hidden {item} of {owner}, so it must give that an `=` version"
                )),
                (None, true) => faults.push(format!(
                    "{user} uses no hidden item of {owner}, so it must not give that an `=` version"
                )),
                _ => {}
            }
        }
    }
    faults
}

/// Whether a name occurs as a type, a call or a module of `owner`, and not just as a variable.
fn mentions(code: &str, owner: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let owners_path = format!("{}::", owner.replace('-', "_"));
    code.match_indices(name).any(|(at, _)| {
        let (before, after) = (&code[..at], &code[at + name.len()..]);
        let is_item = name.starts_with(char::is_uppercase)
            || after.starts_with('(')
            || before.ends_with(&owners_path)
            || (after.starts_with("::") && !before.ends_with("::"));
        is_item && !before.ends_with(is_in_word) && !after.starts_with(is_in_word)
    })
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

fn declared(code: &str) -> impl Iterator<Item = &str> {
    let pairs = words(code).zip(words(code).skip(1));
    pairs
        .filter(|(word, name)| DECLARING.contains(word) && !DECLARING.contains(name))
        .map(|(_, name)| name)
}

/// The names of the items and re-exports that are marked `#[doc(hidden)]`.
fn hidden(code: &str) -> impl Iterator<Item = &str> {
    code.split("#[doc(hidden)]").skip(1).flat_map(|rest| {
        let mut lines = rest.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with("#["));
        match first.unwrap_or_default() {
            line if line.starts_with("pub use ") => {
                let statement = rest.split(';').next().unwrap_or_default();
                words(statement.rsplit("::").next().unwrap_or_default()).collect()
            }
            line => Vec::from_iter(declared(line).next()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNER: &str = "pub fn open() {}\n#[doc(hidden)]\n#[inline]\npub const fn secret() {}\n\
        #[doc(hidden)]\npub use inner::{Private, Raw};\nmod inner { pub struct Raw; }";

    fn is_right(code: &str, is_exact: bool) -> bool {
        let new = |name: &str, code: &str, dependencies| Crate {
            name: name.to_owned(),
            code: code.to_owned(),
            dependencies,
        };
        let user = new("user", code, vec![("owner".to_owned(), is_exact)]);
        faults(&[new("owner", OWNER, Vec::new()), user]).is_empty()
    }

    #[test]
    fn a_crate_pins_another_if_and_only_if_it_uses_its_hidden_items() {
        for code in ["owner::secret()", "use owner::Raw;"] {
            assert!(is_right(code, true) && !is_right(code, false), "{code}");
        }
        for code in [
            "owner::open()",
            "fn secret() { secret() }",
            "let secret = 1;",
            "use other::secret::X;",
        ] {
            assert!(is_right(code, false) && !is_right(code, true), "{code}");
        }
    }
}
