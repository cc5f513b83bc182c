//! Adds fixtures, which are all trusted, to a runtime.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};

use opdock::{AddError, AddOptions, Module, Outcome, Runtime};

pub fn bare() -> Runtime {
    Runtime::builder().built_ins(false).build().unwrap()
}

pub fn add(runtime: &Runtime, path: impl AsRef<Path>) -> Result<Module, AddError> {
    add_with(runtime, path, &AddOptions::new())
}

pub fn load(runtime: &Runtime, path: impl AsRef<Path>) -> Result<Module, AddError> {
    // SAFETY: the tests add only their own fixtures.
    unsafe { runtime.load(path) }
}

pub fn add_with(
    runtime: &Runtime,
    path: impl AsRef<Path>,
    options: &AddOptions,
) -> Result<Module, AddError> {
    // SAFETY: the tests add only their own fixtures.
    unsafe { runtime.add_with(path, options) }
}

pub fn add_dir(runtime: &Runtime, folder: &Path, options: &AddOptions) -> Vec<Outcome> {
    // SAFETY: the tests add only their own fixtures.
    unsafe { runtime.add_dir_with(folder, options) }.unwrap()
}

/// How often a `c_variant` plugin's `init` has run, and its `MARK`.
pub fn state(runtime: &Runtime, namespace: &str) -> [i64; 2] {
    let y = runtime
        .call(&format!("{namespace}::state"))
        .unwrap()
        .run_one()
        .unwrap();
    y.as_slice().unwrap().try_into().unwrap()
}

/// The result of `work`, and what this thread logged meanwhile.
pub fn logged<R>(work: impl FnOnce() -> R) -> (R, String) {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    // With a single subscriber, `tracing` would cache another thread's lack of interest in an event.
    let _second = tracing::Dispatch::new(
        tracing_subscriber::fmt()
            .with_writer(std::io::sink)
            .finish(),
    );
    let log = Log::default();
    let writer = log.clone();
    let result = tracing::subscriber::with_default(
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(move || writer.clone())
            .finish(),
        work,
    );
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    (result, text)
}
