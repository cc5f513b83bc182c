//! Runs each front-door crate's README in a project that depends on nothing else.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::contents::dependencies;
use super::scratch::Scratch;
use crate::layers::{FACADE, FRONT_DOOR};
use crate::process::run;

pub fn check(scratch: &Scratch) -> Result<()> {
    let mut table = format!(
        "{:16} {:>12} {:>13}\n",
        "crate", "dependencies", "opdock's own"
    );
    for name in FRONT_DOOR.iter().chain([&FACADE]) {
        let package = (scratch.workspace.shipped())
            .find(|package| package.name == *name)
            .with_context(|| format!("there is no {name}"))?;
        let readme = fs::read_to_string(scratch.source.join(&package.dir).join("README.md"))?;
        let examples = examples(&readme);
        ensure!(
            examples.iter().any(|example| example.runs),
            "the README of {name} has no example that runs"
        );

        let user = format!("uses-{name}");
        let project = scratch.empty_folder(&user)?;
        let manifest = format!(
            "[package]\nname = \"{user}\"\nedition = \"2024\"\n\n\
             [dependencies]\n{name} = {{ git = {} }}\n\n[workspace]\n",
            json!(scratch.url())
        );
        fs::write(project.join("Cargo.toml"), manifest)?;
        fs::create_dir_all(project.join("src/bin"))?;
        for (index, example) in examples.iter().enumerate() {
            let bin = format!("{user}-{index}");
            fs::write(project.join(format!("src/bin/{bin}.rs")), &example.program)?;
            let subcommand = if example.runs { "run" } else { "build" };
            run(scratch.cargo(&project, subcommand).args(["--bin", &bin]))?;
        }

        let used = dependencies(scratch.cargo(&project, "tree").args(["--package", name]))?;
        let own = used.iter().filter(|(name, _)| name.starts_with("opdock"));
        table += &format!("{name:16} {:12} {:13}\n", used.len(), own.count());
    }
    print!("{table}");
    Ok(())
}

#[derive(Debug, PartialEq)]
struct Example {
    program: String,
    runs: bool,
}

/// Each whole program, as a user would paste it. A fragment is left to the documentation tests.
fn examples(readme: &str) -> Vec<Example> {
    let blocks = readme.split("\n```").skip(1).step_by(2);
    let example = |block: &str| {
        let (tags, code) = block.strip_prefix("rust")?.split_once('\n')?;
        let program = code.to_owned();
        let runs = !tags.contains("no_run");
        code.contains("fn main(")
            .then_some(Example { program, runs })
    };
    blocks.filter_map(example).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rust_blocks_become_programs() {
        let readme = "# a\n```sh\nls\n```\nrust\n```rust\nfn main() { f() }\n```\n\
                      ```rust,no_run\nfn main() {}\n```\n```rust\nfn f() {}\n```\n";
        let found = examples(readme);
        assert_eq!(found.len(), 2);
        assert!(found[0].runs && found[0].program == "fn main() { f() }");
        assert!(!found[1].runs && found[1].program == "fn main() {}");
    }
}
