//! A plugin's filesystems, as those of `opdock-fs`.
#![allow(unsafe_code, reason = "calls a plugin's filesystem")]

mod answers;
mod files;

use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::ptr;
use std::sync::Arc;

use opdock_abi::{OpdockFileSystem, OpdockStr};
use opdock_fs::{Batch, FileSystem, Location, Metadata, Page, ReadFile, WriteFile};
use opdock_once::{Once, fork};
use opdock_schema::Manifest;

use self::answers::{Found, call, faulty};
use self::files::{Handle, Reader, Writer};
use crate::Plugin;
use crate::failure::sink;
use crate::loaded::Loaded;
use crate::tables::{Table, name};

impl Plugin {
    /// Its URI schemes, for a registry. The first use of any of them loads the plugin.
    pub fn filesystems(&self) -> Batch {
        let mut batch = Batch::new(self.owner());
        for scheme in self.manifest().filesystems() {
            let filesystem = Lazy {
                plugin: self.clone(),
                scheme: scheme.clone(),
                started: Once::new(),
            };
            batch.filesystem(scheme, filesystem);
        }
        batch
    }
}

impl Table for OpdockFileSystem {
    const WHAT: &str = "filesystem";

    fn declared(manifest: &Manifest) -> Vec<String> {
        manifest.filesystems().to_vec()
    }

    unsafe fn key(&self) -> Option<String> {
        // SAFETY: it is null or a NUL-terminated constant.
        unsafe { name(self.scheme) }
    }

    fn lacks(&self) -> Option<&'static str> {
        let writes = self.create.is_some();
        [
            ("open", self.open.is_none()),
            ("read", self.read.is_none()),
            ("write", writes && self.write.is_none()),
            ("commit", writes && self.commit.is_none()),
        ]
        .into_iter()
        .find_map(|(function, is_missing)| is_missing.then_some(function))
    }
}

/// A filesystem that its table's `start` has made. Its readers and writers keep it alive.
struct Started {
    table: OpdockFileSystem,
    filesystem: *mut c_void,
    generation: u64,
}

// SAFETY: the ABI lets any number of threads use a `filesystem`.
unsafe impl Send for Started {}
// SAFETY: as for `Send`.
unsafe impl Sync for Started {}

impl Started {
    fn new(plugin: &Loaded, scheme: &str) -> io::Result<Self> {
        let table = *plugin.filesystems.get(scheme);
        let mut filesystem = table.data.cast_mut();
        if let Some(start) = table.start {
            plugin.init.lend(|init| {
                // SAFETY: `data` is the table's own, and the other arguments outlive the call.
                call(|error| unsafe { start(table.data, init, &mut filesystem, error) })
            })?;
        }
        Ok(Self {
            table,
            filesystem,
            generation: fork::generation(),
        })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let (Some(_), Some(stop)) = (self.table.start, self.table.stop)
            && self.generation == fork::generation()
        {
            // SAFETY: this process started it, and no reader or writer is left to hold `self`.
            unsafe { stop(self.filesystem) }
        }
    }
}

struct Lazy {
    plugin: Plugin,
    scheme: String,
    /// The error is a kind and a text, because an `io::Error` cannot be cloned for waiting threads.
    started: Once<Arc<Started>, (ErrorKind, String)>,
}

impl Lazy {
    fn started(&self) -> io::Result<&Arc<Started>> {
        // A failed load is always `Other`, because callers take `NotFound` to mean their own file.
        let loaded = self.plugin.loaded().map_err(io::Error::other)?;
        let start = || match Started::new(loaded, &self.scheme) {
            Ok(started) => Ok(Arc::new(started)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err((ErrorKind::Other, error.to_string()))
            }
            Err(error) => Err((error.kind(), error.to_string())),
        };
        self.started
            .get_or_try_init(start)
            .map_err(|error| match error {
                opdock_once::Error::Failed((kind, message)) => io::Error::new(kind, message),
                opdock_once::Error::Forked => {
                    io::Error::other("its filesystem was starting when this process was forked")
                }
                opdock_once::Error::Panicked(message) => {
                    io::Error::other(format!("the host panicked: {message}"))
                }
                _ => io::Error::other("its filesystem is needed by its own start"),
            })
    }
}

fn uri(location: &Location) -> OpdockStr {
    OpdockStr::new(location.uri().unwrap_or_default())
}

fn offered<F>(function: Option<F>) -> io::Result<F> {
    function.ok_or_else(|| ErrorKind::Unsupported.into())
}

impl FileSystem for Lazy {
    fn open(&self, file: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)> {
        let started = self.started()?;
        let open = offered(started.table.open)?;
        let (mut found, mut reader) = (Found::default(), ptr::null_mut());
        // SAFETY: the filesystem is started, and the arguments outlive the call.
        call(|error| unsafe {
            open(
                started.filesystem,
                uri(file),
                found.list(),
                &mut reader,
                error,
            )
        })?;
        // SAFETY: `open` has just stored it.
        let reader =
            Reader(unsafe { Handle::new(started.clone(), reader, started.table.close_reader) });
        Ok((Box::new(reader), found.one()?))
    }

    fn stat(&self, location: &Location) -> io::Result<Metadata> {
        let started = self.started()?;
        let Some(stat) = started.table.stat else {
            return self.open(location).map(|(_, metadata)| metadata);
        };
        let mut found = Found::default();
        // SAFETY: the filesystem is started, and the arguments outlive the call.
        call(|error| unsafe { stat(started.filesystem, uri(location), found.list(), error) })?;
        found.one()
    }

    fn create(&self, file: &Location) -> io::Result<Box<dyn WriteFile>> {
        let started = self.started()?;
        let create = offered(started.table.create)?;
        let mut writer = ptr::null_mut();
        // SAFETY: the filesystem is started, and the arguments outlive the call.
        call(|error| unsafe { create(started.filesystem, uri(file), &mut writer, error) })?;
        // SAFETY: `create` has just stored it.
        Ok(Box::new(Writer(unsafe {
            Handle::new(started.clone(), writer, started.table.close_writer)
        })))
    }

    fn list(&self, folder: &Location, token: Option<&str>) -> io::Result<Page> {
        let started = self.started()?;
        let list = offered(started.table.list)?;
        let token = OpdockStr::new(token.unwrap_or_default());
        let (mut found, mut next) = (Found::default(), Vec::new());
        // SAFETY: the filesystem is started, and the arguments outlive the call.
        call(|error| unsafe {
            list(
                started.filesystem,
                uri(folder),
                token,
                found.list(),
                sink(&mut next),
                error,
            )
        })?;
        let next = String::from_utf8(next).map_err(|_| faulty("gave a token that is not UTF-8"))?;
        Ok(Page::new(
            found.all()?,
            Some(next).filter(|next| !next.is_empty()),
        ))
    }

    fn delete(&self, file: &Location) -> io::Result<()> {
        let started = self.started()?;
        let remove = offered(started.table.remove)?;
        // SAFETY: the filesystem is started, and the URI outlives the call.
        call(|error| unsafe { remove(started.filesystem, uri(file), error) })
    }

    fn rename(&self, from: &Location, to: &Location) -> io::Result<()> {
        let started = self.started()?;
        let rename = offered(started.table.rename)?;
        // SAFETY: the filesystem is started, and the URIs outlive the call.
        call(|error| unsafe { rename(started.filesystem, uri(from), uri(to), error) })
    }
}
