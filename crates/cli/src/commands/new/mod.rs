//! `opdock new`: a plugin project that builds.

mod sdk;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use opdock::{Manifest, Signature};
use serde_json::{Value, json};

use crate::options::Shared;
use crate::problem::{usage, with_help};
use crate::terminal::escape;

macro_rules! templates {
    ($($file:literal from $template:literal),+ $(,)?) => {
        &[$(($file, include_str!(concat!("../../../templates/", $template)))),+]
    };
}

// The templates end in `.in`, because Cargo would not package a folder that has a `Cargo.toml`.
const RUST: &[(&str, &str)] = templates![
    "Cargo.toml" from "rust/Cargo.toml.in",
    "src/lib.rs" from "rust/lib.rs.in",
    "README.md" from "rust/README.md.in",
    ".gitignore" from "rust/gitignore.in",
];
const C: &[(&str, &str)] = templates![
    "plugin.c" from "c/plugin.c.in",
    "test.c" from "c/test.c.in",
    "README.md" from "c/README.md.in",
    ".gitignore" from "c/gitignore.in",
];
const CPP: &[(&str, &str)] = templates![
    "plugin.cpp" from "cpp/plugin.cpp.in",
    "test.cpp" from "cpp/test.cpp.in",
    "README.md" from "cpp/README.md.in",
    ".gitignore" from "c/gitignore.in",
];

/// The crates that a Rust plugin is built with. A plugin cannot have one of their names.
const SDK_CRATES: &[&str] = &["abi", "once", "plugin", "plugin_macros", "schema", "tensor"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create, whose last part is the plugin's name
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The plugin's language
    #[arg(long, value_enum, default_value_t = Language::Rust)]
    lang: Language,
    /// For Rust: take the SDK from this copy of opdock's source [default: where this program was installed from]
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    path: Option<PathBuf>,
    /// For Rust: take the SDK from this git repository
    #[arg(long, value_name = "URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    git: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    C,
    Cpp,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let name = plugin_name(&args.folder)?;
    let identifier = name.replace('-', "_");
    let file_name = format!("{DLL_PREFIX}{identifier}{DLL_SUFFIX}");
    let (templates, dependency, build, test, library) = match args.lang {
        Language::Rust => {
            // The next command must find the library.
            let here = if env::var_os("CARGO_TARGET_DIR").is_some() {
                " --target-dir target"
            } else {
                ""
            };
            let cargo = |command| format!("cargo {command} --release{here}");
            (
                RUST,
                sdk::dependency(args.git.as_deref(), args.path.as_deref())?,
                cargo("build"),
                cargo("test"),
                format!("target/release/{file_name}"),
            )
        }
        _ if args.path.is_some() || args.git.is_some() => {
            bail!(usage(
                "--path and --git are for Rust; a C or C++ project gets its own copy of opdock.h"
            ))
        }
        Language::C => (
            C,
            String::new(),
            format!("cc -O2 -shared -fPIC plugin.c -o {file_name}"),
            "cc test.c -o test && ./test".to_owned(),
            file_name,
        ),
        Language::Cpp => (
            CPP,
            String::new(),
            format!(
                "c++ -std=c++17 -O2 -shared -fPIC -fvisibility=hidden plugin.cpp -o {file_name}"
            ),
            "c++ -std=c++17 test.cpp -o test && ./test".to_owned(),
            file_name,
        ),
    };
    let call =
        format!("opdock call --plugin {library} {identifier}::scale -i 'x=[1,2,3]' -a by=10");

    // The dependency comes last, since only it can hold text that looks like a placeholder.
    let values = [
        ("NAME", name),
        ("IDENTIFIER", &identifier),
        ("BUILD", &build),
        ("TEST", &test),
        ("CALL", &call),
        ("LIBRARY", &library),
        ("DEPENDENCY", &dependency),
    ];
    let fill = |template: &str| {
        values
            .iter()
            .fold(template.to_owned(), |text, (key, value)| {
                text.replace(&format!("@{key}@"), value)
            })
    };
    let mut files: Vec<_> = templates
        .iter()
        .map(|&(file, template)| (file, fill(template)))
        .collect();
    if let Language::C | Language::Cpp = args.lang {
        files.push(("opdock.h", opdock_abi::HEADER.to_owned()));
    }
    if let Language::Cpp = args.lang {
        files.push(("opdock.hpp", opdock_abi::CPP_HEADER.to_owned()));
    }
    let folder = args.folder.to_string_lossy();
    create(&args.folder, &files).with_context(|| format!("cannot create {}", escape(&folder)))?;

    let files: Vec<_> = files.iter().map(|(file, _)| file).collect();
    *report = json!({ "name": name, "folder": folder, "files": files, "build": build, "test": test, "call": call });
    let folder = shell_word(&escape(&folder));
    shared.print(format!(
        "Created the plugin {name}. To build it, test it and call its op:\n\n  cd {folder}\n  {build}\n  {test}\n  {call}"
    ))
}

fn plugin_name(folder: &Path) -> Result<&str> {
    let name = folder
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    let identifier = name.replace('-', "_");
    let manifest = Manifest::parse(format!("name: {name}\nversion: 1\nabi: 1").as_bytes());
    let problem = if !manifest.is_ok_and(|manifest| manifest.name() == name) {
        format!(
            "a name is a lower-case letter, then letters, digits, _ or -, at most {} in all",
            opdock::schema::MAX_NAME_BYTES
        )
    } else if Signature::parse(&format!("{identifier}::scale() -> ()")).is_err() {
        "it cannot be the namespace of an op".to_owned()
    } else if identifier
        .strip_prefix("opdock_")
        .is_some_and(|rest| SDK_CRATES.contains(&rest))
    {
        "it is one of opdock's own crates".to_owned()
    } else {
        return Ok(name);
    };
    let given = if name.is_empty() {
        folder.to_string_lossy()
    } else {
        name.into()
    };
    bail!(usage(format!(
        "a plugin cannot be named `{}`: {problem}",
        escape(&given)
    )))
}

/// Fills a new or empty folder, and overwrites nothing.
fn create(folder: &Path, files: &[(&str, String)]) -> Result<()> {
    fs::create_dir_all(folder)?;
    if fs::read_dir(folder)?.next().is_some() {
        bail!(with_help(
            "it exists, and is not empty",
            "choose another name"
        ));
    }
    for (file, text) in files {
        let path = folder.join(file);
        path.parent().map(fs::create_dir_all).transpose()?;
        io::Write::write_all(&mut fs::File::create_new(path)?, text.as_bytes())?;
    }
    Ok(())
}

fn shell_word(path: &str) -> String {
    let path = if path.starts_with('-') {
        format!("./{path}")
    } else {
        path.to_owned()
    };
    if path
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    {
        path
    } else {
        format!("'{}'", path.replace('\'', r"'\''"))
    }
}
