//! Where `pip install onnxruntime` puts the library when no environment has been activated.

use std::env;
use std::path::{Path, PathBuf};

/// The wheel's folders: in `PYTHONPATH`, in the user's packages, and in each Python on the `PATH`.
/// No Python is run, and the current directory is never included.
pub(crate) fn folders() -> Vec<PathBuf> {
    let mut prefixes: Vec<PathBuf> = paths("PYTHONUSERBASE");
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    for bin in paths("PATH") {
        let Some(python) = ["python3", "python", "python.exe"]
            .iter()
            .map(|name| bin.join(name))
            .find(|file| file.is_file())
        else {
            continue;
        };
        let prefix = bin.parent().unwrap_or(&bin);
        if bin.ends_with("shims") {
            prefixes.extend(pyenv_versions(prefix));
        }
        prefixes.extend([prefix.to_owned(), bin.clone()]);
        prefixes.extend(
            python
                .canonicalize()
                .ok()
                .and_then(|real| Some(real.parent()?.parent()?.to_owned())),
        );
    }

    let sites = paths("PYTHONPATH")
        .into_iter()
        .chain(prefixes.iter().flat_map(|prefix| sites(prefix)));
    sites
        .map(|site| site.join("onnxruntime").join("capi"))
        .filter(|folder| folder.is_absolute() && folder.is_dir())
        .collect()
}

fn paths(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default())
        .filter(|path| path.is_absolute())
        .collect()
}

/// The selected version first.
fn pyenv_versions(root: &Path) -> Vec<PathBuf> {
    let selected = env::var("PYENV_VERSION")
        .or_else(|_| std::fs::read_to_string(root.join("version")))
        .unwrap_or_default();
    let versions = root.join("versions");
    let selected = selected
        .split([':', '\n'])
        .filter(|name| !name.is_empty())
        .map(|name| versions.join(name));
    selected.chain(entries(&versions, "")).collect()
}

fn sites(prefix: &Path) -> Vec<PathBuf> {
    let pythons = ["local/lib", "lib", "lib64"]
        .into_iter()
        .flat_map(|lib| entries(&prefix.join(lib), "python3"));
    let sites =
        pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]);
    sites.chain([prefix.join("Lib/site-packages")]).collect()
}

/// Those whose names begin with `start`, roughly the highest version first.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let names = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let mut names: Vec<_> = names
        .filter(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
        .collect();
    names.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
    names.into_iter().map(|name| folder.join(name)).collect()
}
