//! What a bundle takes from the machine that it runs on.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::format::{Elf, split_version};
use crate::resolve::windows::{self, VisualCxx};
use crate::resolve::{Loader, Reach, Target, Tree};

/// A library that a [`Bundle`](crate::Bundle) needs and does not have.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outside {
    /// The name that is asked for.
    pub name: String,
    /// The first file that needs it.
    pub needed_by: PathBuf,
    /// Where this machine has it, if the bundle is for this platform.
    pub found: Option<PathBuf>,
    /// What provides it, such as "the system" or "the GPU's driver", if its name tells.
    pub provider: Option<&'static str>,
}

fn provider(loader: Loader, name: &OsStr) -> Option<&'static str> {
    let file = Path::new(name)
        .file_name()?
        .to_string_lossy()
        .to_lowercase();
    let starts = |prefixes: &str| prefixes.split(' ').any(|prefix| file.starts_with(prefix));
    let glibc = "ld-linux libc.so libc.musl- libm.so libdl.so libpthread.so librt.so libutil.so";
    if starts(glibc) || (loader == Loader::Windows && windows::is_system(name)) {
        Some("the system")
    } else if matches!(VisualCxx::of(name), Some(VisualCxx::Release(_))) {
        Some("the Visual C++ Redistributable")
    } else if starts("libcuda.so libnvidia- nvcuda.dll nvml.dll amdhip64 opencl.dll vulkan-1.dll") {
        Some("the GPU's driver")
    } else {
        let version = file.trim_start_matches("lib").strip_prefix("python3")?;
        (!version.starts_with(char::is_alphabetic) || version.starts_with("t.")).then_some("Python")
    }
}

pub(super) struct Takings<'a> {
    root: &'a Path,
    real_root: PathBuf,
    names: &'a HashSet<String>,
    outside: BTreeMap<String, Outside>,
    /// For each family, the numbers of its newest version and a file that needs it.
    versions: BTreeMap<String, (Vec<u64>, PathBuf)>,
}

impl<'a> Takings<'a> {
    pub fn new(root: &'a Path, names: &'a HashSet<String>) -> Self {
        Self {
            root,
            real_root: fs::canonicalize(root).unwrap_or_else(|_| root.to_owned()),
            names,
            outside: BTreeMap::new(),
            versions: BTreeMap::new(),
        }
    }

    pub fn is_inside(&self, path: &Path) -> bool {
        self.within(path).is_some()
    }

    /// The path of a file in the bundle, without the detours that a run path may have taken.
    fn within(&self, path: &Path) -> Option<PathBuf> {
        let real = fs::canonicalize(path).ok()?;
        Some(self.root.join(real.strip_prefix(&self.real_root).ok()?))
    }

    /// Notes what a tree takes from outside, and excuses what its own machine will provide.
    /// It returns whether this machine has all of that.
    pub fn add(&mut self, tree: &mut Tree) -> bool {
        let (loader, is_foreign) = (tree.scene.loader, tree.scene.reach == Reach::Files);
        let mut own: Vec<_> = tree.nodes.iter().map(|it| self.within(&it.path)).collect();
        own[0].get_or_insert_with(|| tree.nodes[0].path.clone());
        let mut has_all = true;
        for index in 0..tree.edges.len() {
            let edge = &tree.edges[index];
            let (name, found) = (edge.name.to_string_lossy(), tree.file(edge));
            let provider = match edge.target {
                Target::System(_) => Some("the system"),
                _ => provider(loader, &edge.name),
            };
            let is_excused = match &edge.target {
                Target::Missing(misses) => {
                    let file = name.rsplit('/').next().unwrap_or_default().to_lowercase();
                    let may_be_installed = match loader {
                        Loader::Windows => false,
                        Loader::Dyld => name.starts_with('/'),
                        _ => is_foreign,
                    };
                    let is_expected =
                        provider.is_some() || (may_be_installed && !self.names.contains(&file));
                    if !is_expected
                        || !misses
                            .passed_over
                            .iter()
                            .all(|(path, _)| !self.is_inside(path))
                    {
                        continue;
                    }
                    true
                }
                Target::Broken(..) => continue,
                _ => false,
            };
            if let Some(user) = &own[edge.from]
                && !found.is_some_and(|path| self.is_inside(path))
            {
                let outside = self.outside.entry(name.to_lowercase());
                outside.or_insert_with(|| Outside {
                    name: name.into_owned(),
                    needed_by: user.clone(),
                    found: found.map(Path::to_owned),
                    provider,
                });
            }
            if is_excused {
                (tree.edges[index].target, has_all) = (Target::Unsure, false);
            }
        }
        for (node, path) in tree
            .nodes
            .iter()
            .zip(own)
            .filter_map(|(node, path)| Some((node, path?)))
        {
            let versions = Elf::open(&node.path).and_then(|elf| elf.versions().ok());
            let needed = versions.into_iter().flatten().filter(|version| {
                let provider = |name: &String| tree.provider(name.as_ref());
                let is_outside = |name| !provider(name).is_some_and(|path| self.is_inside(path));
                !version.weak && version.from.as_ref().is_some_and(is_outside)
            });
            let macos =
                (node.dynamic.oldest_macos).map(|(major, minor)| format!("macOS_{major}.{minor}"));
            let needed: Vec<_> = needed.map(|version| version.name).chain(macos).collect();
            for name in needed {
                // Packed relocations have a version of their own, which came with glibc 2.36.
                let name = if name == "GLIBC_ABI_DT_RELR" {
                    "GLIBC_2.36"
                } else {
                    &name
                };
                let (family, numbers) = split_version(name);
                let newest = self.versions.get(family).map_or(&[][..], |it| &it.0);
                if &numbers[..] > newest && !family.starts_with("GLIBC_ABI") {
                    (self.versions).insert(family.to_owned(), (numbers, path.clone()));
                }
            }
        }
        has_all
    }

    pub fn finish(self) -> (Vec<Outside>, Vec<(String, PathBuf)>) {
        let versions = self.versions.into_iter().map(|(family, (numbers, file))| {
            let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
            (family + &numbers.join("."), file)
        });
        (self.outside.into_values().collect(), versions.collect())
    }
}
