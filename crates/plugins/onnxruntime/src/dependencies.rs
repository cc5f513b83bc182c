//! Loads a provider's dependencies from where users have them, which is often not the loader's path.
#![allow(unsafe_code, reason = "loads libraries")]

use std::path::{Path, PathBuf};

use opdock_dynlib::{Cause, Finder, Library, LoadOptions, Origin, Place, check};
use opdock_plugin::{Error, Result, Status, logging};

/// Checks `provider`, and loads each of its dependencies that the loader would miss.
/// The loader finds a library that is loaded already by its name.
///
/// # Safety
///
/// The caller must trust the provider, and what is installed with it, with the engine and with the
/// program.
pub(crate) unsafe fn load(provider: &Path, engine: &Path, environment: bool) -> Result<()> {
    let own: Vec<_> = [provider, engine]
        .into_iter()
        .flat_map(installed_with)
        .collect();
    let finder = (own.iter()).fold(Finder::new("cudart").environment(environment), Finder::dir);
    let search = finder.find();
    let folders = search.trace().iter().filter_map(|step| match &step.place {
        Place::Folder(folder) if step.origin != Origin::Loader => Some(&**folder),
        _ => None,
    });
    let options = folders.fold(LoadOptions::new(), LoadOptions::dependency_dir);
    // Where the system has all that it needs, those folders are not put before the system's.
    let chosen = if check(provider).is_ok() {
        &LoadOptions::new()
    } else {
        &options
    };
    // SAFETY: the caller trusts all of those folders.
    unsafe { chosen.load_dependencies(provider) }.map_err(|error| explain(&error, provider))?;

    // Recent builds of the CUDA provider open these by name, when a node first needs one.
    for stem in ["nvrtc", "cufft", "cudnn"]
        .into_iter()
        .filter(|_| is_cuda(provider))
    {
        let search = own.iter().fold(Finder::new(stem), Finder::dir).find();
        let is_own = |file: &&PathBuf| own.iter().any(|folder| file.parent() == Some(folder));
        let is_hidden = |file: &&PathBuf| file.file_name().is_some_and(|name| check(name).is_err());
        for file in search.candidates().iter().filter(is_own).filter(is_hidden) {
            // SAFETY: it is installed with the provider.
            if let Err(error) = unsafe { Library::open_with(file, &options) } {
                logging::warn!("the CUDA provider may lack {stem}: {error}");
            }
        }
    }
    Ok(())
}

/// The folders of libraries in the Python environment that `file` is installed in, if it is in one.
fn installed_with(file: &Path) -> Vec<PathBuf> {
    let has_wheels = |site: &&Path| {
        ["site-packages", "dist-packages"]
            .iter()
            .any(|name| site.ends_with(name))
            || site.join("onnxruntime/capi").is_dir()
    };
    let Some(site) = file.ancestors().skip(1).take(4).find(has_wheels) else {
        return Vec::new();
    };
    let nvidia = site
        .join("nvidia")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let mut packages: Vec<_> = nvidia.map(|entry| entry.path()).collect();
    packages.sort();
    packages.push(site.join("torch"));
    let inside = |package: &PathBuf| ["lib", "bin", "bin/x86_64"].map(|name| package.join(name));
    let folders = packages.iter().flat_map(inside);
    // In conda, the environment's own libraries are two folders above its packages.
    let prefix = site.ancestors().nth(2).map(Path::to_owned);
    let folders = folders.chain([site.join("tensorrt_libs")]).chain(prefix);
    folders.filter(|folder| folder.is_dir()).collect()
}

fn is_cuda(provider: &Path) -> bool {
    let name = provider.file_name().unwrap_or_default();
    name.to_string_lossy().contains("_cuda")
}

fn explain(error: &opdock_dynlib::Error, provider: &Path) -> Error {
    let wheels = match error.cause() {
        Cause::MissingDependency { name, .. }
            if is_cuda(provider)
                && provider.parent().is_some_and(|it| it.ends_with("capi"))
                && name.starts_with("libcu")
                && !name.starts_with("libcuda.") =>
        {
            "\nhelp: or install NVIDIA's wheels beside it, as `pip install 'onnxruntime-gpu[cuda,cudnn]'` does from 1.21"
        }
        _ => "",
    };
    Error::new(Status::FAILED, format_args!("{error}{wheels}"))
}
