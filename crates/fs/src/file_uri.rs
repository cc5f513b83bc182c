//! From a `file:` URI to a path.

use std::ffi::OsString;
use std::path::PathBuf;

use percent_encoding::percent_decode;

/// The path for what follows `file:`, if it is one that this system can reach.
pub(crate) fn to_path(rest: &[u8]) -> Option<PathBuf> {
    os_string(decode(rest, cfg!(windows))?).map(PathBuf::from)
}

#[cfg(unix)]
fn os_string(bytes: Vec<u8>) -> Option<OsString> {
    Some(std::os::unix::ffi::OsStringExt::from_vec(bytes))
}

#[cfg(not(unix))]
fn os_string(bytes: Vec<u8>) -> Option<OsString> {
    String::from_utf8(bytes).ok().map(OsString::from)
}

fn decode(rest: &[u8], windows: bool) -> Option<Vec<u8>> {
    let (host, path) = match rest.strip_prefix(b"//") {
        Some(rest) if windows && starts_with_drive(rest) => (&[][..], rest),
        Some(rest) => rest.split_at(rest.iter().position(|&byte| byte == b'/')?),
        None => (&[][..], rest),
    };
    // A `%` that starts no escape stays, so that a path pasted after `file://` usually works.
    let mut path: Vec<u8> = percent_decode(path).collect();
    if !host.is_empty() && !host.eq_ignore_ascii_case(b"localhost") {
        return windows.then(|| [b"//", host, &path].concat());
    }
    if windows && path.strip_prefix(b"/").is_some_and(starts_with_drive) {
        path.remove(0);
    }
    Some(path)
}

fn starts_with_drive(path: &[u8]) -> bool {
    matches!(path, [letter, b':'] | [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    #[test]
    fn drive_letters_and_hosts_mean_what_they_do_on_each_system() {
        for (rest, unix, windows) in [
            ("///C:/a%20b", Some("/C:/a b"), Some("C:/a b")),
            ("///c%3A/x", Some("/c:/x"), Some("c:/x")),
            ("/C:/x", Some("/C:/x"), Some("C:/x")),
            (r"//C:\x", None, Some(r"C:\x")),
            ("//LOCALHOST/D:/x", Some("/D:/x"), Some("D:/x")),
            ("//server/share/x", None, Some("//server/share/x")),
            ("///C:x", Some("/C:x"), Some("/C:x")),
            ("//model.onnx", None, None),
        ] {
            let decode = |windows| super::decode(rest.as_bytes(), windows);
            assert_eq!(decode(false).as_deref(), unix.map(str::as_bytes), "{rest}");
            assert_eq!(
                decode(true).as_deref(),
                windows.map(str::as_bytes),
                "{rest}"
            );
        }
    }
}
