//! What cargo knows about the workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{cargo, output};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is inside the workspace")
}

pub struct Workspace {
    pub target_dir: PathBuf,
    pub packages: Vec<Package>,
}

#[derive(Default)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Its folder, from the workspace's root.
    pub dir: PathBuf,
    pub dependencies: Vec<Dependency>,
    /// Whether Rust code can link it, which a program or a procedural macro cannot be.
    pub is_library: bool,
    /// Whether it is built as a `cdylib`.
    pub is_shared_library: bool,
    /// The names of its integration test targets.
    pub tests: Vec<String>,
    /// Its features, less `default`.
    pub features: Vec<String>,
    /// False if it has `publish = false`.
    pub is_published: bool,
    /// All that `cargo metadata` says of it.
    pub metadata: Value,
}

pub struct Dependency {
    pub name: String,
    /// Whether only tests, examples and benchmarks use it.
    pub is_dev: bool,
    /// Whether its version is given with `=`.
    pub is_exact: bool,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        Self::read_at(root())
    }

    pub fn read_at(root: &Path) -> Result<Self> {
        let metadata = ["metadata", "--no-deps", "--format-version", "1"];
        let json = output(cargo().current_dir(root).args(metadata))?;
        Self::from_json(&serde_json::from_str(&json)?)
            .context("unexpected output from `cargo metadata`")
    }

    /// The packages under `crates`, as opposed to fixtures and tools.
    pub fn shipped(&self) -> impl Iterator<Item = &Package> {
        let is_shipped = |package: &&Package| package.dir.starts_with("crates");
        self.packages.iter().filter(is_shipped)
    }

    fn from_json(metadata: &Value) -> Option<Self> {
        let root = metadata["workspace_root"].as_str()?;
        let packages = metadata["packages"].as_array()?.iter();
        Some(Self {
            target_dir: metadata["target_directory"].as_str()?.into(),
            packages: packages
                .map(|json| package(json, root))
                .collect::<Option<_>>()?,
        })
    }
}

fn package(json: &Value, root: &str) -> Option<Package> {
    let name = |json: &Value| json["name"].as_str().map(str::to_owned);
    let dependency = |json| {
        Some(Dependency {
            name: name(json)?,
            is_dev: json["kind"] == "dev",
            is_exact: json["req"].as_str()?.starts_with('='),
        })
    };
    let manifest = Path::new(json["manifest_path"].as_str()?);
    let targets = json["targets"].as_array()?.iter();
    let has_kind = |wanted: &str| {
        let kinds = targets
            .clone()
            .filter_map(|target| target["kind"].as_array());
        kinds.flatten().any(|kind| kind == wanted)
    };
    Some(Package {
        name: name(json)?,
        version: json["version"].as_str()?.to_owned(),
        dir: manifest.parent()?.strip_prefix(root).ok()?.to_owned(),
        dependencies: json["dependencies"]
            .as_array()?
            .iter()
            .map(dependency)
            .collect::<Option<_>>()?,
        is_library: has_kind("lib") || has_kind("rlib"),
        is_shared_library: has_kind("cdylib"),
        tests: targets
            .filter(|target| target["kind"][0] == "test")
            .filter_map(name)
            .collect(),
        features: (json["features"].as_object()?.keys())
            .filter(|feature| *feature != "default")
            .cloned()
            .collect(),
        is_published: json["publish"] != Value::Array(Vec::new()),
        metadata: json.clone(),
    })
}
