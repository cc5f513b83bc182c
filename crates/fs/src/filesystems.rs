//! The operations, on any scheme.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::local::{self, Links};
use crate::schemes::Schemes;
use crate::{
    Batch, Cause, Error, FileSystem, Listing, Location, Metadata, Operation, Prepared, Reader,
    RegisterError, Scheme, Writer,
};

/// How much of a copy is in memory here at once. It fits a core's cache.
const COPY_BYTES: usize = 512 << 10;

/// Filesystems by scheme. Clones share them, and any number of threads may use one.
#[derive(Debug, Clone, Default)]
pub struct FileSystems(Arc<Schemes>);

impl FileSystems {
    /// Knows plain paths and `file://`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers one filesystem, with its type's name as the owner.
    pub fn register<F: FileSystem>(
        &self,
        scheme: &str,
        filesystem: F,
    ) -> Result<(), RegisterError> {
        let mut batch = Batch::new(std::any::type_name::<F>());
        batch.filesystem(scheme, filesystem);
        self.prepare(batch).map(Prepared::commit)
    }

    /// Reserves a batch's schemes, so that committing it cannot fail.
    pub fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, RegisterError> {
        self.0.prepare(batch)
    }

    /// Every scheme, by name.
    pub fn schemes(&self) -> Vec<Scheme> {
        self.0.all()
    }

    /// Opens the present version of a file.
    pub fn open(&self, file: impl Into<Location>) -> Result<Reader, Error> {
        let file = file.into();
        let (opened, metadata) =
            self.with(Operation::Read, &file, |fs| match fs.open(&file)? {
                (_, metadata) if metadata.is_folder() => Err(io::ErrorKind::IsADirectory.into()),
                opened => Ok(opened),
            })?;
        Ok(Reader::new(file, opened, metadata))
    }

    /// All of a file.
    pub fn read(&self, file: impl Into<Location>) -> Result<Vec<u8>, Error> {
        self.open(file)?.read_range(0..u64::MAX)
    }

    /// Starts a file, which nobody sees until it is [committed](Writer::commit).
    pub fn create(&self, file: impl Into<Location>) -> Result<Writer, Error> {
        self.start(file.into(), Links::Follow, None)
    }

    /// As [`create`](Self::create), but a local symbolic link of that name is itself replaced, so
    /// the file cannot end up in another folder.
    pub fn create_without_following(&self, file: impl Into<Location>) -> Result<Writer, Error> {
        self.start(file.into(), Links::Replace, None)
    }

    fn start(&self, file: Location, links: Links, source: Option<&Path>) -> Result<Writer, Error> {
        Writer::start(file, |file| {
            self.with(Operation::Write, file, |fs| match file.as_path() {
                Some(_) => local::create(file, links, source),
                None => fs.create(file),
            })
        })
    }

    /// Creates or replaces a file.
    pub fn write(&self, file: impl Into<Location>, bytes: impl AsRef<[u8]>) -> Result<(), Error> {
        let mut writer = self.create(file)?;
        writer.append(bytes.as_ref())?;
        writer.commit()
    }

    /// Describes a file or a folder.
    pub fn stat(&self, location: impl Into<Location>) -> Result<Metadata, Error> {
        let location = location.into();
        self.with(Operation::Stat, &location, |fs| fs.stat(&location))
    }

    /// What is directly inside a folder, in no particular order. The first page is fetched now, and
    /// the others as the iterator reaches them.
    pub fn list(&self, folder: impl Into<Location>) -> Result<Listing, Error> {
        let folder = folder.into();
        Listing::start(self.find(Operation::List, &folder)?, folder)
    }

    /// Deletes a file.
    pub fn delete(&self, file: impl Into<Location>) -> Result<(), Error> {
        let file = file.into();
        self.with(Operation::Delete, &file, |fs| fs.delete(&file))
    }

    /// Moves a file within one scheme, replacing any at `to`.
    pub fn rename(&self, from: impl Into<Location>, to: impl Into<Location>) -> Result<(), Error> {
        let (from, to) = (from.into(), to.into());
        let refuse = |cause| Err(Error::new(Operation::Rename, &from, cause));
        let result = if from.scheme() != to.scheme() {
            refuse(Cause::DifferentSchemes)
        } else if !to.is_exact() {
            refuse(Cause::NotUtf8)
        } else {
            self.find(Operation::Rename, &to)?;
            self.with(Operation::Rename, &from, |fs| fs.rename(&from, &to))
        };
        result.map_err(|error| error.to(&to))
    }

    /// Copies a file between any two schemes, and returns its size. A failure leaves `to` as it was.
    ///
    /// On Unix, a local copy gives nobody a right to read that a local file's permissions deny,
    /// except the owner of a file that it replaces.
    pub fn copy(&self, from: impl Into<Location>, to: impl Into<Location>) -> Result<u64, Error> {
        self.copy_with_progress(from, to, |_, _| ())
    }

    /// Like [`copy`](Self::copy), and tells `progress` the bytes copied so far and the total.
    pub fn copy_with_progress(
        &self,
        from: impl Into<Location>,
        to: impl Into<Location>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<u64, Error> {
        let mut reader = self.open(from)?;
        let mut writer = self.start(to.into(), Links::Follow, reader.location().as_path())?;
        let size = reader.metadata().size();
        let mut buffer = vec![0; size.min(COPY_BYTES as u64) as usize];
        let mut done = 0;
        progress(done, size);
        while done < size {
            let count = reader.read_some(done, &mut buffer)?;
            writer.append(&buffer[..count])?;
            done += count as u64;
            progress(done, size);
        }
        writer.commit()?;
        Ok(size)
    }

    fn with<T>(
        &self,
        operation: Operation,
        location: &Location,
        call: impl FnOnce(&dyn FileSystem) -> io::Result<T>,
    ) -> Result<T, Error> {
        call(&*self.find(operation, location)?)
            .map_err(|error| Error::io(operation, location, error))
    }

    fn find(
        &self,
        operation: Operation,
        location: &Location,
    ) -> Result<Arc<dyn FileSystem>, Error> {
        if !location.is_exact() {
            return Err(Error::new(operation, location, Cause::NotUtf8));
        }
        let path = location.as_path().map(|path| path.to_string_lossy());
        if let Some((scheme, _)) = path.as_deref().and_then(|path| path.split_once(":/"))
            && let scheme = scheme.to_ascii_lowercase()
            && self.0.find(&scheme).is_some()
        {
            return Err(Error::new(operation, location, Cause::OneSlash { scheme }));
        }
        self.0.find(location.scheme()).ok_or_else(|| {
            let scheme = location.scheme().to_owned();
            let known = self.schemes().iter().map(|it| it.name().into()).collect();
            Error::new(operation, location, Cause::UnknownScheme { scheme, known })
        })
    }
}
