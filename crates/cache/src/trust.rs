//! Who may write to a cache. Only Unix's owners and modes are understood.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use crate::Error;

/// Refuses what anyone but this user and root can change.
#[cfg(unix)]
pub(crate) fn check(path: &Path, about: &Metadata) -> Result<(), Error> {
    use std::os::unix::fs::MetadataExt;

    #[allow(unsafe_code, reason = "std has no way to ask")]
    // SAFETY: it takes nothing, and cannot fail.
    let user = unsafe { libc::geteuid() };
    let (path, owner) = (path.to_owned(), about.uid());
    if about.mode() & 0o022 != 0 {
        Err(Error::Writable { path })
    } else if ![user, 0].contains(&owner) {
        Err(Error::Foreign { path, owner })
    } else {
        Ok(())
    }
}

#[cfg(not(unix))]
pub(crate) fn check(_: &Path, _: &Metadata) -> Result<(), Error> {
    Ok(())
}

/// Makes a folder and those above it, with no more rights than `mode`, whatever the umask.
pub(crate) fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, mode);
    let _ = mode;
    builder.recursive(true).create(path)
}

/// Lets others read a file or a folder if they can read `root`, and never write to it.
pub(crate) fn share_like(root: &Path, path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;

        let most = if path.is_dir() { 0o755 } else { 0o644 };
        let mode = (root.metadata()?.permissions().mode() | 0o700) & most;
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    }
    let _ = (root, path);
    Ok(())
}
