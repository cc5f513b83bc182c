//! Who may use a local file that is written: nobody who could not use what it replaces or copies.

use std::fs::{File, Metadata, OpenOptions};
use std::path::Path;

/// Who may use a file that exists.
pub(crate) struct Access {
    metadata: Metadata,
    #[cfg(unix)]
    mode: u32,
}

impl Access {
    #[cfg(unix)]
    pub(crate) fn of(path: &Path, metadata: Metadata) -> Self {
        let mode = std::os::unix::fs::MetadataExt::mode(&metadata) & 0o777;
        // With an access control list, the group's bits are only a bound on the entries of the list.
        let mode = if has_list(path) {
            without_group(mode)
        } else {
            mode
        };
        Self { metadata, mode }
    }

    #[cfg(not(unix))]
    pub(crate) fn of(_: &Path, metadata: Metadata) -> Self {
        Self { metadata }
    }
}

#[cfg(target_os = "linux")]
fn has_list(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0]).is_ok()
}

#[cfg(all(unix, not(target_os = "linux")))]
fn has_list(_: &Path) -> bool {
    false
}

/// Sets the permissions that a draft starts with. Anyone who opened it before it had its last ones
/// could go on reading it.
#[cfg(unix)]
pub(crate) fn restrict(
    options: &mut OpenOptions,
    replaced: Option<&Access>,
    source: Option<&Access>,
) {
    use std::os::unix::fs::OpenOptionsExt;
    match (replaced, source) {
        (Some(_), _) => options.mode(0o600),
        // The copy's group may not be the source's, so `inherit` adds what only that group may do.
        (None, Some(source)) => options.mode(without_group(source.mode) | 0o200),
        (None, None) => options,
    };
}

/// The permissions in which the group may do only what everyone may, with no setuid or sticky bit.
#[cfg(unix)]
fn without_group(mode: u32) -> u32 {
    mode & (0o707 | (mode & 0o7) << 3)
}

/// Gives a draft the owner and the permissions of the file that it replaces, less the rights of
/// whoever cannot read its source. Some filesystems have none to keep, so failures do not count.
#[cfg(unix)]
pub(crate) fn inherit(draft: &File, replaced: Option<&Access>, source: Option<&Access>) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    if let Some(replaced) = replaced {
        let _ = fchown(draft, None, Some(replaced.metadata.gid()));
        let _ = fchown(draft, Some(replaced.metadata.uid()), None);
    }
    let Ok(now) = draft.metadata() else { return };
    let rights = |of: &Access| match of.metadata.gid() == now.gid() {
        true => of.mode,
        false => without_group(of.mode),
    };
    let mode = match (replaced, source.map(rights)) {
        (Some(replaced), source) => {
            let shut_out =
                |(read, class): (u32, u32)| source.filter(|it| it & read == 0).map(|_| class);
            let classes = [(0o040, 0o070), (0o004, 0o007)].into_iter();
            classes
                .filter_map(shut_out)
                .fold(rights(replaced), |mode, class| mode & !class)
        }
        (None, Some(source)) if source & 0o044 == 0o040 => now.mode() & 0o777 | 0o040,
        (None, _) => return,
    };
    let _ = draft.set_permissions(PermissionsExt::from_mode(mode));
}

#[cfg(not(unix))]
pub(crate) fn restrict(_: &mut OpenOptions, _: Option<&Access>, _: Option<&Access>) {}

/// Elsewhere a new file takes its folder's access list.
#[cfg(not(unix))]
pub(crate) fn inherit(draft: &File, replaced: Option<&Access>, _: Option<&Access>) {
    let _ = replaced.map(|replaced| draft.set_permissions(replaced.metadata.permissions()));
}
