//! `opdock new`: a plugin project that builds.

mod sdk;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use opdock::{DeviceId, DeviceKind, Manifest, Signature};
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
const RUST_GPU: &[(&str, &str)] = templates![
    "Cargo.toml" from "rust/Cargo.toml.in",
    "src/lib.rs" from "rust/lib.rs.in",
    "src/gpu.rs" from "gpu/gpu.rs.in",
    "README.md" from "gpu/README.md.in",
    ".gitignore" from "rust/gitignore.in",
];
const CPP_CUDA: &[(&str, &str)] = templates![
    "plugin.cu" from "gpu/plugin.cu.in",
    "kernels.cu" from "gpu/kernels.cu.in",
    "README.md" from "gpu/README.md.in",
    ".gitignore" from "c/gitignore.in",
];

const PYTEST: &[(&str, &str)] = templates!["test_plugin.py" from "python/test.py.in"];

/// What a Rust project has for one kind of GPU.
struct Gpu {
    kind: DeviceKind,
    /// The first is the kernels' source.
    files: &'static [(&'static str, &'static str)],
    /// The declaration of `KERNELS`.
    module: &'static str,
}

const GPUS: [Gpu; 3] = [
    Gpu {
        kind: DeviceKind::CUDA,
        files: templates!["src/kernels.cu" from "gpu/kernels.cu.in", "build.rs" from "gpu/build.rs.in"],
        module: r#"static KERNELS: Module = Module::cuda(&IMAGE);

// In this section, the host can see which GPUs it has code for.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".nv_fatbin"))]
static IMAGE: [u8; FATBIN.len()] = *FATBIN.first_chunk().unwrap();
const FATBIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));"#,
    },
    Gpu {
        kind: DeviceKind::HIP,
        files: templates!["src/kernels.hip" from "gpu/kernels.cu.in"],
        module: r#"static KERNELS: Module = Module::hip(include_str!("kernels.hip"));"#,
    },
    Gpu {
        kind: DeviceKind::OPENCL,
        files: templates!["src/kernels.cl" from "gpu/kernels.cl.in"],
        module: r#"static KERNELS: Module = Module::opencl(include_str!("kernels.cl"));"#,
    },
];

/// The crates that a Rust plugin is built with. A plugin cannot have one of their names.
const SDK_CRATES: &[&str] = &["abi", "once", "plugin", "plugin_macros", "schema", "tensor"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create, whose last part is the plugin's name
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The plugin's language
    #[arg(long, value_enum, ignore_case = true, default_value_t = Language::Rust)]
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
    #[value(aliases = ["c++", "cxx"])]
    Cpp,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let name = plugin_name(&args.folder)?;
    let identifier = name.replace('-', "_");
    let file_name = format!("{DLL_PREFIX}{identifier}{DLL_SUFFIX}");
    let device = shared.device.filter(|&device| device != DeviceId::CPU);
    let gpu = device.map(|device| gpu(device.kind(), args.lang, &identifier));
    let gpu = gpu.transpose()?;
    let (templates, dependencies, build, mut test, library) = match args.lang {
        Language::Rust => {
            // The next command must find the library.
            let here = if env::var_os("CARGO_TARGET_DIR").is_some() {
                " --target-dir target"
            } else {
                ""
            };
            let cargo = |command| format!("cargo {command} --release{here}");
            (
                gpu.map_or(RUST.to_vec(), |gpu| [RUST_GPU, gpu.files].concat()),
                sdk::dependencies(args.git.as_deref(), args.path.as_deref(), gpu.is_some())?,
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
            C.to_vec(),
            String::new(),
            format!("cc -O2 -shared -fPIC plugin.c -o {file_name}"),
            "cc test.c -o test && ./test".to_owned(),
            file_name,
        ),
        Language::Cpp if gpu.is_some() => (
            CPP_CUDA.to_vec(),
            String::new(),
            format!(
                "nvcc -std=c++17 -O2 -arch=all-major -shared -Xcompiler -fPIC,-fvisibility=hidden plugin.cu -o {file_name}"
            ),
            String::new(),
            file_name,
        ),
        Language::Cpp => (
            CPP.to_vec(),
            String::new(),
            format!(
                "c++ -std=c++17 -O2 -shared -fPIC -fvisibility=hidden plugin.cpp -o {file_name}"
            ),
            "c++ -std=c++17 test.cpp -o test && ./test".to_owned(),
            file_name,
        ),
    };
    let mut op = format!("--plugin {library} {identifier}::scale");
    let (kind, kernels) = match (gpu, args.lang) {
        (Some(gpu), Language::Rust) => (gpu.kind, gpu.files[0].0),
        (Some(gpu), _) => (gpu.kind, "kernels.cu"),
        (None, _) => (DeviceKind::CPU, ""),
    };
    if let Some(device) = device {
        op = format!("--device {device} {op}");
        test = format!("opdock selftest {op}");
    }
    let call = format!("opdock call {op} -i 'x=[1,2,3]' -a by=10");

    let devices = device.map_or(r#""cpu""#.to_owned(), |it| format!(r#""cpu", "{it}""#));

    // The dependencies come last, since only they can hold text that looks like a placeholder.
    let values = [
        ("NAME", name),
        ("IDENTIFIER", &identifier),
        ("BUILD", &build),
        ("TEST", &test),
        ("CALL", &call),
        ("LIBRARY", &library),
        ("DEVICE", kind.name()),
        ("DEVICES", &devices),
        ("KERNELS", kernels),
        ("MODULE", gpu.map_or("", |gpu| gpu.module)),
        ("MODULES", gpu.map_or("", |_| "mod gpu;\n\n")),
        ("OPS", gpu.map_or("scale", |_| "scale, gpu::scale")),
        ("DEPENDENCIES", &dependencies),
    ];
    let fill = |template: &str| {
        values
            .iter()
            .fold(template.to_owned(), |text, (key, value)| {
                text.replace(&format!("@{key}@"), value)
            })
    };
    let mut files: Vec<_> = (templates.iter().chain(PYTEST))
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

fn gpu(kind: DeviceKind, language: Language, identifier: &str) -> Result<&'static Gpu> {
    let is_meant =
        |gpu: &&Gpu| gpu.kind == kind || (gpu.kind, kind.name()) == (DeviceKind::HIP, "rocm");
    let problem = match (GPUS.iter().find(is_meant), language, kind) {
        _ if ["opdock_launch", "opdock_dynlib"].contains(&identifier) => {
            format!("a plugin cannot be named `{identifier}`: it is one of opdock's own crates")
        }
        (Some(gpu), Language::Rust, _) | (Some(gpu), Language::Cpp, DeviceKind::CUDA) => {
            return Ok(gpu);
        }
        (Some(_), ..) => {
            format!("there is no such project for {kind}; use --lang rust, or for cuda --lang cpp")
        }
        (None, ..) => {
            format!("there is no project for {kind}; --device may be cuda, hip or opencl")
        }
    };
    bail!(usage(problem))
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

/// Fills a new or empty folder, and overwrites nothing. A failure leaves nothing behind.
fn create(folder: &Path, files: &[(&str, String)]) -> Result<()> {
    let _whole = crate::interrupt::defer();
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        bail!(with_help(
            "it exists, and is not empty",
            "choose another name"
        ));
    }
    let mut made = Vec::new();
    let result = files.iter().try_for_each(|(file, text)| {
        let path = folder.join(file);
        let is_new = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
        let folders: Vec<_> = path.ancestors().skip(1).take_while(is_new).collect();
        made.extend(folders.iter().rev().map(PathBuf::from));
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut file = fs::File::create_new(&path)?;
        made.push(path);
        io::Write::write_all(&mut file, text.as_bytes())
    });
    for path in made.iter().rev().filter(|_| result.is_err()) {
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
    }
    Ok(result?)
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
