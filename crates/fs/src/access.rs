//! Who may use a local file that is written: nobody who could not use what it replaces or copies.

use std::fs::{File, Metadata, OpenOptions};

/// Sets the permissions that a draft starts with. Anyone who opened it before it had its last ones
/// could go on reading it.
#[cfg(unix)]
pub(crate) fn restrict(
    options: &mut OpenOptions,
    replaced: Option<&Metadata>,
    source: Option<&Metadata>,
) {
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    match (replaced, source) {
        (Some(_), _) => options.mode(0o600),
        // The copy's group may not be the source's, so `inherit` adds what only that group may do.
        (None, Some(source)) => options.mode(without_group(source.mode()) | 0o200),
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
pub(crate) fn inherit(draft: &File, replaced: Option<&Metadata>, source: Option<&Metadata>) {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
    if let Some(replaced) = replaced {
        let _ = fchown(draft, None, Some(replaced.gid()));
        let _ = fchown(draft, Some(replaced.uid()), None);
    }
    let Ok(now) = draft.metadata() else { return };
    let rights = |of: &Metadata| match of.gid() == now.gid() {
        true => of.mode() & 0o777,
        false => without_group(of.mode()),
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
pub(crate) fn restrict(_: &mut OpenOptions, _: Option<&Metadata>, _: Option<&Metadata>) {}

/// Elsewhere a new file takes its folder's access list.
#[cfg(not(unix))]
pub(crate) fn inherit(draft: &File, replaced: Option<&Metadata>, _: Option<&Metadata>) {
    let _ = replaced.map(|replaced| draft.set_permissions(replaced.permissions()));
}
