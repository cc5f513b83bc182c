//! The machine's own files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::access::{self, Access};
use crate::{Entry, FileSystem, Location, Metadata, Page, ReadFile, WriteFile};

/// The prefix and suffix of an uncommitted file's name. A random number goes between them.
const DRAFT: (&str, &str) = (".opdock-", ".part");

/// More symbolic links than any system follows in one path.
const MAX_LINKS: usize = 64;

pub(crate) struct Local;

impl FileSystem for Local {
    fn open(&self, file: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)> {
        let path = path(file)?;
        // Check the type first, because opening a pipe that has no writer would wait for ever.
        require_file(&fs::metadata(path)?)?;
        let mut file = File::open(path)?;
        let metadata = describe(&file.metadata()?);
        if metadata.size() == 0 && file.read(&mut [0])? != 0 {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "it is being generated, and has no fixed size",
            ));
        }
        Ok((
            Box::new(Opened {
                file,
                metadata: metadata.clone(),
            }),
            metadata,
        ))
    }

    fn stat(&self, location: &Location) -> io::Result<Metadata> {
        Ok(describe(&fs::metadata(path(location)?)?))
    }

    fn create(&self, file: &Location) -> io::Result<Box<dyn WriteFile>> {
        create(file, Links::Follow, None)
    }

    fn list(&self, folder: &Location, _: Option<&str>) -> io::Result<Page> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path(folder)?)? {
            let entry = entry?;
            if is_draft(&entry.file_name()) {
                continue;
            }
            match fs::metadata(entry.path()).or_else(|_| entry.metadata()) {
                Ok(metadata) => entries.push(Entry::new(entry.file_name(), describe(&metadata))),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Page::new(entries, None))
    }

    fn delete(&self, file: &Location) -> io::Result<()> {
        fs::remove_file(path(file)?)
    }

    fn rename(&self, from: &Location, to: &Location) -> io::Result<()> {
        let (from, to) = (path(from)?, path(to)?);
        require_file(&fs::metadata(from)?)?;
        check_target(to)?;
        create_parent(to)?;
        fs::rename(from, to)
    }
}

/// What becomes of a symbolic link that has the name of a new file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Links {
    /// The file that it leads to is replaced, as by `cp`.
    Follow,
    Replace,
}

/// Starts a file, which may be a copy of the local file `source`.
pub(crate) fn create(
    file: &Location,
    links: Links,
    source: Option<&Path>,
) -> io::Result<Box<dyn WriteFile>> {
    let mut target = path(file)?.to_owned();
    let access = |path: &Path| fs::metadata(path).map(|metadata| Access::of(path, metadata));
    let (replaced, source) = match links == Links::Replace && target.is_symlink() {
        // What the link led to may have been private.
        true => (None, access(&target).ok().filter(|_| target.is_file())),
        false => (
            check_target(&target)?.map(|metadata| Access::of(&target, metadata)),
            source.map(access).transpose()?,
        ),
    };
    // `check_target` has refused a loop of links.
    for _ in (0..MAX_LINKS).filter(|_| links == Links::Follow) {
        let Ok(next) = fs::read_link(&target) else {
            break;
        };
        refuse_descriptor(&target)?;
        target = target.with_file_name(next);
    }
    // The process may change its directory before the commit.
    let target = std::path::absolute(target)?;
    create_parent(&target)?;
    let random = RandomState::new().hash_one(std::process::id());
    let draft = target.with_file_name(format!("{}{random:016x}{}", DRAFT.0, DRAFT.1));
    let mut options = File::options();
    access::restrict(&mut options, replaced.as_ref(), source.as_ref());
    let file = options.write(true).create_new(true).open(&draft)?;
    access::inherit(&file, replaced.as_ref(), source.as_ref());
    Ok(Box::new(Draft {
        file: Some(file),
        name: DraftName(Some(draft)),
        target,
    }))
}

fn path(location: &Location) -> io::Result<&Path> {
    location.as_path().ok_or_else(|| {
        io::Error::new(
            ErrorKind::InvalidInput,
            "what follows `file://` is a host, and this is not that host\n\
             help: write file:///ABSOLUTE/PATH with three slashes, or a plain path",
        )
    })
}

fn describe(metadata: &fs::Metadata) -> Metadata {
    let described = if metadata.is_dir() {
        Metadata::folder()
    } else {
        Metadata::file(metadata.len())
    };
    match metadata.modified() {
        Ok(modified) => described.with_modified(modified),
        Err(_) => described,
    }
}

fn require_file(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.is_file() {
        Ok(())
    } else if metadata.is_dir() {
        Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"))
    } else {
        Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is a device, a pipe or a socket, not a file",
        ))
    }
}

/// Describes the file that a rename to `target` would replace, and refuses a folder or a device.
fn check_target(target: &Path) -> io::Result<Option<fs::Metadata>> {
    let name = target.file_name().unwrap_or_default().as_encoded_bytes();
    if name.is_empty() || !target.as_os_str().as_encoded_bytes().ends_with(name) {
        return Err(io::Error::new(
            ErrorKind::IsADirectory,
            "it names a folder, not a file",
        ));
    }
    match fs::metadata(target) {
        Ok(existing) => require_file(&existing).map(|()| Some(existing)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// `/dev/stdout` leads to such a link. The file behind it is open, perhaps to be appended to, so
/// replacing it would lose both what it has and what is written to it later.
fn refuse_descriptor(link: &Path) -> io::Result<()> {
    match link.with_file_name(".").canonicalize() {
        Ok(folder) if folder.starts_with("/proc") && folder.ends_with("fd") => Err(io::Error::new(
            ErrorKind::InvalidInput,
            "it is an open stream, not a file that can be replaced",
        )),
        _ => Ok(()),
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn is_draft(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|name| name.starts_with(DRAFT.0) && name.ends_with(DRAFT.1))
}

struct Opened {
    file: File,
    metadata: Metadata,
}

impl ReadFile for Opened {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let count = read_at(&self.file, buffer, offset)?;
        if describe(&self.file.metadata()?) != self.metadata {
            return Err(io::Error::new(
                ErrorKind::StaleNetworkFileHandle,
                "it changed while it was being read",
            ));
        }
        Ok(count)
    }
}

#[cfg(unix)]
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}

struct Draft {
    // Fields drop in order, so the file is closed before `name` deletes it, as Windows prefers.
    /// `sync` closes it, so that any number of files can wait for their commits.
    file: Option<File>,
    name: DraftName,
    target: PathBuf,
}

/// Deletes the file, unless it has been renamed.
struct DraftName(Option<PathBuf>);

impl WriteFile for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let closed = || io::Error::new(ErrorKind::InvalidInput, "it was already synced");
        self.file.as_mut().ok_or_else(closed)?.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.sync_all())
    }

    fn commit(mut self: Box<Self>) -> io::Result<()> {
        // Without this, a crash could leave the new name on data that never reached the disk.
        self.sync()?;
        if let Some(draft) = &self.name.0 {
            fs::rename(draft, &self.target)?;
        }
        self.name.0 = None;
        Ok(())
    }
}

impl Drop for DraftName {
    fn drop(&mut self) {
        if let Some(draft) = &self.0 {
            // A failure is harmless, because listings leave drafts out.
            let _ = fs::remove_file(draft);
        }
    }
}
