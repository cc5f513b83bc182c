//! The words after `$` that glibc's loader replaces in a path.

use std::ffi::OsStr;
use std::path::Path;

/// The first token in a path, such as `$LIB`. `$LIBS` and `$HOME` are none.
pub(crate) fn first_in(path: &Path) -> Option<&'static str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let parts = path
        .as_os_str()
        .as_encoded_bytes()
        .split(|&byte| byte == b'$');
    parts.skip(1).find_map(|rest| {
        ["$ORIGIN", "$LIB", "$PLATFORM"].into_iter().find(|token| {
            let word = &token.as_bytes()[1..];
            match rest {
                [b'{', rest @ ..] => rest.strip_prefix(word).and_then(<[u8]>::first) == Some(&b'}'),
                _ => {
                    (rest.strip_prefix(word)).is_some_and(|rest| !rest.first().is_some_and(is_word))
                }
            }
        })
    })
}

/// The first entry of a run path that looks like `$ORIGIN` after a quoting accident.
///
/// Make leaves `RIGIN/lib`, a shell leaves `/../lib`, and too much care leaves `\$ORIGIN`.
pub(crate) fn damaged_origin(run_path: &OsStr) -> Option<String> {
    let is_damaged = |entry: &&str| {
        let first = entry.split('/').next().unwrap_or_default();
        entry.starts_with("/../")
            || (first.contains("RIGIN") && first != "$ORIGIN" && first != "${ORIGIN}")
    };
    let run_path = run_path.to_string_lossy();
    run_path.split(':').find(is_damaged).map(str::to_owned)
}
