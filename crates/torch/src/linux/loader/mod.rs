//! Gets a library into the process, with stand-ins for what it needs of PyTorch and of CUDA.
#![allow(unsafe_code, reason = "loads the library that the caller trusts")]

mod cuda;
mod image;
mod stand_in;

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use cuda::CudaRuntime;
use opdock_dynlib::{
    FileId, Inspection, Library as Loaded, LoadOptions, Resolution, Symbol, inspect,
};
use opdock_once::Lock;

use self::stand_in::{InMemory, Names, StandIn};
use super::dispatcher::{self, Registered};
use super::{cxx, exports};
use crate::library::TASK;
use crate::{Error, Library, Options};

const CXX: &str = "libstdc++.so.6";

/// One load at a time has the stand-ins' names.
static TURN: Lock = Lock::new();

fn is_loaded(name: &str) -> bool {
    Loaded::already_loaded(name).is_some()
}

fn is_pytorch(name: &str) -> bool {
    let stem = name
        .strip_prefix("lib")
        .and_then(|name| name.strip_suffix(".so"));
    stem.is_some_and(|stem| {
        matches!(
            stem,
            "torch" | "torch_cpu" | "torch_cuda" | "torch_python" | "c10" | "c10_cuda"
        )
    })
}

/// What a library needs, leaving out what it needs only through PyTorch.
#[derive(Default)]
struct Needs {
    /// Its own, and those of the dependencies that were built with it.
    imports: Vec<Symbol>,
    files: Vec<FileId>,
    pytorch: Vec<String>,
    /// The CUDA libraries that the loader would not find.
    cuda: Vec<String>,
    cxx: Option<PathBuf>,
}

impl Needs {
    fn of(file: &Inspection, id: FileId) -> Self {
        let mut needs = Self {
            imports: file.imports.clone(),
            files: vec![id],
            ..Self::default()
        };
        let mut foreign: Vec<&Path> = Vec::new();
        for dependency in &file.dependencies {
            let (name, user) = (&dependency.name, dependency.needed_by.as_deref());
            let found = match &dependency.resolution {
                Resolution::Found(path) => Some(path.as_path()),
                _ => None,
            };
            if is_pytorch(name) {
                needs.pytorch.push(name.clone());
            }
            if is_pytorch(name) || user.is_some_and(|user| foreign.contains(&user)) {
                foreign.extend(found);
            } else if name == CXX {
                needs.cxx = found.map(Path::to_owned);
            } else if cuda::is_cuda(name) && dependency.resolution == Resolution::Missing {
                needs.cuda.push(name.clone());
            } else if let Some(path) = found.filter(|path| path.parent() == file.path.parent()) {
                needs
                    .imports
                    .extend(inspect(path).into_iter().flat_map(|it| it.imports));
                needs.files.extend(FileId::of(path));
            }
        }
        needs.imports.sort();
        needs.imports.dedup();
        needs
    }

    /// The library that defines the shim, and then one for each other name that has no real library.
    fn stand_ins(&self, cuda: &[&String]) -> Result<Vec<&'static StandIn>, String> {
        let mut symbols: Vec<(&str, usize)> = exports::all();
        // An op library is often a Python module too, whose one function nothing will call.
        let is_ours = |name: &str| {
            ["aoti_", "torch_", "PyModule"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        for Symbol { name, .. } in &self.imports {
            if is_ours(name) && symbols.iter().all(|(known, _)| known != name) {
                symbols.push((name, exports::stub(name)));
            }
        }
        let (first, others) = self
            .pytorch
            .split_first()
            .map_or(("libtorch_cpu.so", &[][..]), |(it, rest)| (it, rest));
        let mut images = vec![(first, image::write(&[], &symbols, None))];
        images.extend(
            others
                .iter()
                .map(|name| (&**name, image::write(&[], &[], None))),
        );
        for name in cuda {
            let (stubs, version) = cuda::stubs(name, &self.imports);
            images.push((name, image::write(&[], &stubs, version)));
        }
        // SAFETY: none of the images needs a library.
        images
            .into_iter()
            .map(|(name, image)| unsafe { StandIn::get(name, image) })
            .collect()
    }
}

/// Loads a trusted library, unless this process has done so, and returns what it registered.
pub(super) fn load(library: &Library, options: &Options) -> Result<&'static Registered, Error> {
    let refused = |reason: String| Error::Refused {
        path: library.path().to_owned(),
        reason,
    };
    let turn = || {
        TURN.lock::<std::convert::Infallible>()
            .map_err(|error| refused(error.to_string()))
    };
    let id = FileId::of(&library.absolute)?;
    let earlier = || dispatcher::loaded(|files| files[0] == id);
    let registered = match earlier() {
        Some(registered) => registered,
        None => {
            let needs = Needs::of(&library.file, id.clone());
            turn().and_then(|_turn| check(library, &needs))?;
            if let Some(trial) = &options.trial {
                let path = library.path().to_owned();
                let payload = library.absolute.as_os_str().as_encoded_bytes();
                trial
                    .run(TASK, payload)
                    .map_err(|cause| Error::Trial { path, cause })?;
            }
            let _turn = turn()?;
            earlier().map_or_else(|| open(library, needs), Ok)?
        }
    };
    registered
        .fault
        .clone()
        .map_or(Ok(registered), |fault| Err(refused(fault)))
}

/// Makes the checks that run no code. The caller has its turn.
fn check(library: &Library, needs: &Needs) -> Result<(), Error> {
    let path = library.path().to_owned();
    // SAFETY: it returns a static string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    // An older loader adds a library's address even to an absolute symbol.
    if glibc
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse().ok())
        .is_some_and(|minor: u32| minor < 28)
    {
        let reason = format!("PyTorch ops need glibc 2.28, but this system has {glibc}");
        return Err(Error::Refused { path, reason });
    }
    refuse_beside_pytorch(library)?;
    let cuda: Vec<_> = needs.cuda.iter().filter(|name| !is_loaded(name)).collect();
    let stand_ins = needs
        .stand_ins(&cuda)
        .map_err(|reason| Error::Refused { path, reason })?;
    let _names = Names::take(&stand_ins);
    Ok(opdock_dynlib::check(&library.absolute).map(drop)?)
}

/// The library would bind to a real PyTorch's functions, or would take PyTorch's names from under it.
fn refuse_beside_pytorch(library: &Library) -> Result<(), Error> {
    let is_global = Loaded::this_program()?.has_symbol("aoti_torch_get_dim");
    match is_global || ["libtorch_cpu.so", "libc10.so"].into_iter().any(is_loaded) {
        true => Err(Error::PyTorchIsLoaded {
            path: library.path().to_owned(),
        }),
        false => Ok(()),
    }
}

/// Loads the library. The caller has its turn.
fn open(library: &Library, needs: Needs) -> Result<&'static Registered, Error> {
    let refused = |reason: String| Error::Refused {
        path: library.path().to_owned(),
        reason,
    };
    // It may have been loaded during the trial.
    refuse_beside_pytorch(library)?;
    let mut missing = Vec::new();
    // SAFETY: the caller trusts the library's dependencies, and a CUDA that is installed beside it.
    unsafe {
        if !cxx::has_started() {
            // The library's run path may lead to a newer one than the system's.
            let own = needs.cxx.as_deref().filter(|_| !is_loaded(CXX));
            cxx::start(&Loaded::open(own.unwrap_or(CXX.as_ref()))?)?;
        }
        for name in needs.cuda.iter().filter(|name| !is_loaded(name)) {
            if let Some(Err(error)) =
                cuda::find(name, &library.absolute).map(|path| Loaded::open(path))
            {
                tracing::warn!("{error}");
            }
            missing.extend((!is_loaded(name)).then_some(name));
        }
    }

    let stand_ins = needs.stand_ins(&missing).map_err(refused)?;
    let _names = Names::take(&stand_ins);
    // Python may go on to import PyTorch and this very library. The loader would answer with what is
    // loaded here, whose ops PyTorch would never hear of. So it must not be the same file.
    let is_python = Loaded::this_program()?.has_symbol("Py_IsInitialized");
    // SAFETY: the caller trusts the library, and it is never unloaded.
    let (loaded, mut registered) = dispatcher::collect(|| unsafe {
        if !is_python && !needs.pytorch.is_empty() {
            return Ok(Loaded::open(&library.absolute)?);
        }
        LoadOptions::new().load_dependencies(&library.absolute)?;
        open_beside(library, stand_ins[0], is_python).map_err(refused)
    });
    registered.cuda = CudaRuntime::of(&loaded?).filter(|_| missing.is_empty());
    registered.missing_cuda = missing.first().map(|&name| name.clone());
    if registered.is_empty() && registered.fault.is_none() {
        // Its constructors ran when another library brought it along, if they register anything.
        let reason = "it registers no op, or the process had already loaded a file by this path";
        return dispatcher::loaded(|files| files.contains(&needs.files[0]))
            .ok_or_else(|| refused(reason.into()));
    }
    registered.files = needs.files;
    Ok(registered.keep())
}

/// Loads the library, or a copy of it, as a dependency of one that also needs the shim. A library that
/// was built from the headers alone expects the shim to be global, and finds it there instead.
///
/// # Safety
///
/// The library must be sound to load.
unsafe fn open_beside(library: &Library, shim: &StandIn, as_copy: bool) -> Result<Loaded, String> {
    let (file, path) = (&library.file, &library.absolute);
    let copy = as_copy.then(|| InMemory::new(File::open(path).map_err(|error| error.to_string())?));
    let copy = copy.transpose()?;
    // Nothing maps the file then, so a later one could take its identity unless it stays open.
    std::mem::forget(as_copy.then(|| File::open(path)));
    // A copy has no folder, so its dependencies are asked for here, with its run path.
    let folder = path.parent().unwrap_or(path).to_string_lossy();
    let run_paths =
        [(image::RPATH, &file.rpath), (image::RUNPATH, &file.runpath)].map(|(tag, text)| {
            Some((
                tag,
                text.as_ref()?
                    .replace("${ORIGIN}", "$ORIGIN")
                    .replace("$ORIGIN", &folder),
            ))
        });
    let own = copy
        .as_ref()
        .map_or(path.as_os_str().as_bytes(), |it| it.path.to_bytes());
    let direct = file
        .dependencies
        .iter()
        .filter(|it| as_copy && it.needed_by.is_none());
    let needed = [own, shim.file.path.to_bytes()]
        .into_iter()
        .chain(direct.map(|it| it.name.as_bytes()));
    let texts: Vec<_> = (needed.map(|name| (image::NEEDED, name)))
        .chain(
            run_paths
                .iter()
                .flatten()
                .map(|(tag, text)| (*tag, text.as_bytes())),
        )
        .collect();
    // SAFETY: the caller's promise.
    let both = unsafe { StandIn::get("", image::write(&texts, &[], None)) }
        .map_err(|text| text.replace(&*String::from_utf8_lossy(own), &path.to_string_lossy()))?;
    std::mem::forget(copy);
    Ok(both.library.clone())
}
