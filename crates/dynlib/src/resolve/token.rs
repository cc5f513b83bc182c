//! The words after `$` that glibc's loader replaces in a path.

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
