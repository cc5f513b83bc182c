//! Candidates that are shared libraries.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opdock_dynlib::{Finder, Library, LoadOptions};

use crate::select::DEFAULT_ORDER;
use crate::{Candidate, Fallback, Ready, Reason};

impl<'a, T> Candidate<'a, T> {
    /// A candidate that loads the library at `path`, and then probes it with your own symbols.
    ///
    /// Nothing is loaded until a selection reaches it.
    ///
    /// # Safety
    /// As for [`Library::open_with`].
    pub unsafe fn library(
        name: impl Into<String>,
        path: impl Into<PathBuf>,
        options: LoadOptions,
        probe: impl Fn(&Library) -> Result<Ready<T>, Reason> + Send + Sync + 'a,
    ) -> Self {
        let path = path.into();
        Self::new(name, move || {
            // SAFETY: the caller trusts the library.
            probe(&unsafe { Library::open_with(&path, &options) }?)
        })
    }

    /// As [`library`](Self::library), for a library that is searched for at each selection.
    ///
    /// # Safety
    /// As for [`Library::open_with`], for every library that may be found.
    pub unsafe fn found_by(
        name: impl Into<String>,
        finder: Finder,
        options: LoadOptions,
        probe: impl Fn(&Library) -> Result<Ready<T>, Reason> + Send + Sync + 'a,
    ) -> Self {
        Self::new(name, move || {
            // SAFETY: the caller trusts whatever is found.
            probe(&unsafe { finder.find().open(&options) }?)
        })
    }
}

impl<'a, T> Fallback<'a, T> {
    /// The CUDA, HIP and CPU builds of one extension, in that order.
    ///
    /// They are `lib<stem>_cuda.so`, `lib<stem>_hip.so` and `lib<stem>_cpu.so` in `dir`, or this
    /// platform's like names. A GPU build with no devices is checked against
    /// `CUDA_VISIBLE_DEVICES`, and HIP's also against `HIP_VISIBLE_DEVICES` and
    /// `ROCR_VISIBLE_DEVICES`.
    ///
    /// # Safety
    /// As for [`Library::open_with`], for all three.
    pub unsafe fn extensions(
        dir: impl AsRef<Path>,
        stem: &str,
        options: &LoadOptions,
        probe: impl Fn(&Library) -> Result<Ready<T>, Reason> + Send + Sync + 'a,
    ) -> Self {
        let probe = Arc::new(probe);
        let hiding: [&[&str]; 3] = [
            &["CUDA_VISIBLE_DEVICES"],
            &[
                "HIP_VISIBLE_DEVICES",
                "ROCR_VISIBLE_DEVICES",
                "CUDA_VISIBLE_DEVICES",
            ],
            &[],
        ];
        DEFAULT_ORDER
            .iter()
            .copied()
            .zip(hiding)
            .fold(Self::new(), |fallback, (name, hiding)| {
                // With an empty `dir`, the bare name would be looked for on the loader's path.
                let path = Path::new(".")
                    .join(&dir)
                    .join(format!("{DLL_PREFIX}{stem}_{name}{DLL_SUFFIX}"));
                let probe = Arc::clone(&probe);
                // SAFETY: the caller trusts all three libraries.
                let candidate = unsafe {
                    Candidate::library(name, path, options.clone(), move |library| probe(library))
                };
                fallback.candidate(candidate.hidden_by(hiding.iter().copied()))
            })
    }
}
