//! The right to build one key. The system releases it if its holder dies.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Error, at};
use crate::names::LOCK;

const POLL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix removes the file"))]
    path: PathBuf,
}

impl Lock {
    pub(crate) fn take(root: &Path, stem: &str, patience: Duration) -> Result<Self, Error> {
        let (path, start) = (root.join(format!("{stem}{LOCK}")), Instant::now());
        let mut options = File::options();
        options.create(true).append(true).read(true);
        // Whoever can open the file can hold the lock.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        loop {
            let file = options.open(&path).map_err(at(&path))?;
            match file.try_lock() {
                Ok(()) if is_at(&file, &path) => return Ok(Self { file, path }),
                Err(TryLockError::Error(error)) => return Err(at(&path)(error)),
                _ if start.elapsed() >= patience => return Err(Error::Busy),
                _ => std::thread::sleep(POLL),
            }
        }
    }
}

/// Whether the file still has that name. Its last holder may have removed it since it was opened.
fn is_at(file: &File, path: &Path) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;

        let [open, named] = [file.metadata(), path.metadata()];
        let [open, named] = [open, named].map(|it| it.ok().map(|it| (it.dev(), it.ino())));
        open == named
    }
    #[cfg(not(unix))]
    {
        let _ = (file, path);
        true
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        #[cfg(unix)]
        let _ = std::fs::remove_file(&self.path);
        // Closing would not be enough if a child that was forked meanwhile shares the file.
        let _ = self.file.unlock();
    }
}
