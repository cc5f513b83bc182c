//! A path or a URI.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::file_uri;

/// What [`Location::join`] escapes in a URL's path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Stands for a secret in messages.
const HIDDEN: &str = "***";

/// Where a file or a folder is: a local path, or `SCHEME://...`.
///
/// Text is a URI if it starts with a scheme of two or more characters and `://`, or with `file:/`.
/// Anything else is a path, so `C://x` is one. Schemes ignore case.
///
/// `file`, `http` and `https` URIs are percent-encoded. In others every character stands for
/// itself, as it does in the `s3://` URIs of Amazon's tools.
///
/// `Display` and `Debug` hide a URI's user, password and query string.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location(Form);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Form {
    Path(PathBuf),
    /// The scheme is in lower case. Unless `is_exact`, some bytes were not UTF-8.
    Uri {
        text: String,
        is_exact: bool,
    },
}

impl Location {
    /// Reads a path or a URI. This never fails: invalid text is refused when it is used.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        let text = text.as_ref();
        let bytes = text.as_encoded_bytes();
        let colon = bytes.iter().position(|&byte| byte == b':').unwrap_or(0);
        let (scheme, rest) = bytes.split_at(colon);
        if scheme.eq_ignore_ascii_case(b"file")
            && rest.starts_with(b":/")
            && let Some(path) = file_uri::to_path(&rest[1..])
        {
            return Self::path(path);
        }
        if !is_scheme(scheme) || !rest.starts_with(b"://") {
            return Self::path(text);
        }
        let mut uri = text.to_string_lossy().into_owned();
        uri[..colon].make_ascii_lowercase();
        Self(Form::Uri {
            text: uri,
            is_exact: text.to_str().is_some(),
        })
    }

    /// A local path, even if it looks like a URI.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        Self(Form::Path(path.into()))
    }

    /// The scheme in lower case: `file` for a path.
    pub fn scheme(&self) -> &str {
        self.uri()
            .map_or("file", |uri| &uri[..after_scheme(uri) - "://".len()])
    }

    /// The path, if this is a plain path or a `file:` URI of this machine.
    pub fn as_path(&self) -> Option<&Path> {
        match &self.0 {
            Form::Path(path) => Some(path),
            Form::Uri { .. } => None,
        }
    }

    /// The whole URI **with its secrets**, unless this is a path.
    pub fn uri(&self) -> Option<&str> {
        match &self.0 {
            Form::Path(_) => None,
            Form::Uri { text, .. } => Some(text),
        }
    }

    /// A name, or a relative path with `/` between its parts, inside this folder. A URL keeps its
    /// query string.
    ///
    /// It does not check for `..` or a leading `/`: do that first if the name is not trusted.
    #[must_use]
    pub fn join(&self, name: impl AsRef<OsStr>) -> Self {
        let name = name.as_ref();
        let (text, is_exact) = match &self.0 {
            Form::Path(path) => return Self::path(path.join(name)),
            Form::Uri { text, is_exact } => (text, *is_exact),
        };
        let (folder, query) = text.split_at(self.path_end(text));
        let (name, is_kept): (Cow<'_, str>, _) = if self.is_url() {
            (
                percent_encode(name.as_encoded_bytes(), ESCAPED).into(),
                true,
            )
        } else {
            (name.to_string_lossy(), name.to_str().is_some())
        };
        let slash = if folder.ends_with('/') { "" } else { "/" };
        Self(Form::Uri {
            text: [folder, slash, &name, query].concat(),
            is_exact: is_exact && is_kept,
        })
    }

    /// The folder that holds this file or folder. A URL keeps its query string.
    pub fn parent(&self) -> Option<Self> {
        let (text, is_exact) = match &self.0 {
            Form::Path(path) => return path.parent().map(Self::path),
            Form::Uri { text, is_exact } => (text, *is_exact),
        };
        let name = self.name_in(text)?;
        let text = [&text[..name.start], &text[self.path_end(text)..]].concat();
        Some(Self(Form::Uri { text, is_exact }))
    }

    /// The last part of the path, decoded. It is never `.` or `..`, and holds no separator.
    pub fn file_name(&self) -> Option<OsString> {
        let text = match &self.0 {
            Form::Path(path) => return path.file_name().map(OsStr::to_owned),
            Form::Uri { text, .. } => text,
        };
        let name = &text[self.name_in(text)?];
        let name = match self.is_url() {
            true => OsString::from(&*percent_decode_str(name).decode_utf8().ok()?),
            false => name.into(),
        };
        is_plain_name(&name).then_some(name)
    }

    pub(crate) fn is_exact(&self) -> bool {
        !matches!(
            self.0,
            Form::Uri {
                is_exact: false,
                ..
            }
        )
    }

    /// Replaces this location's user, password and query string wherever `message` repeats them.
    pub(crate) fn hide_secrets_in(&self, mut message: String) -> String {
        let Some(uri) = self.uri() else {
            return message;
        };
        let (user, query) = secrets(uri);
        if let Some(query) = query {
            message = message.replace(&format!("?{}", &uri[query]), &format!("?{HIDDEN}"));
        }
        if let Some(user) = user {
            message = message.replace(&format!("{}@", &uri[user]), &format!("{HIDDEN}@"));
        }
        message
    }

    fn is_url(&self) -> bool {
        matches!(self.scheme(), "http" | "https")
    }

    fn path_end(&self, text: &str) -> usize {
        text.find(['?', '#'])
            .filter(|_| self.is_url())
            .unwrap_or(text.len())
    }

    fn name_in(&self, text: &str) -> Option<Range<usize>> {
        let start = after_scheme(text);
        let path = text[start..self.path_end(text)].trim_end_matches('/');
        Some(start + path.rfind('/')? + 1..start + path.len())
    }
}

pub(crate) fn is_scheme(text: &[u8]) -> bool {
    text.len() >= 2
        && text[0].is_ascii_alphabetic()
        && text
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
}

/// Whether joining `name` to a local folder gives something directly inside it.
pub(crate) fn is_plain_name(name: &OsStr) -> bool {
    Path::new(name).file_name() == Some(name)
}

fn after_scheme(uri: &str) -> usize {
    uri.find("://").map_or(0, |colon| colon + "://".len())
}

/// Where a URI has its user and password, and where it has its query string.
fn secrets(uri: &str) -> (Option<Range<usize>>, Option<Range<usize>>) {
    let start = after_scheme(uri);
    let rest = &uri[start..];
    let authority = &rest[..rest.find(['/', '?']).unwrap_or(rest.len())];
    let has_port =
        |after: &str| !after.is_empty() && after.bytes().all(|byte| byte.is_ascii_digit());
    let at = authority
        .rfind('@')
        .or_else(|| match authority.rsplit_once(':') {
            // Secret keys often hold a `/`, and few people escape it.
            Some((_, after)) if !authority.starts_with('[') && !has_port(after) => rest.find('@'),
            _ => None,
        });
    let host = at.map_or(start, |at| start + at);
    let query = uri[host..].find('?').map(|mark| host + mark + 1..uri.len());
    (
        at.map(|_| start..host),
        query.filter(|query| !query.is_empty()),
    )
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = match &self.0 {
            Form::Path(path) => return path.display().fmt(f),
            Form::Uri { text, .. } => text.clone(),
        };
        let (user, query) = secrets(&text);
        for secret in [query, user].into_iter().flatten() {
            text.replace_range(secret, HIDDEN);
        }
        f.pad(&text)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Location").field(&self.to_string()).finish()
    }
}

impl<T: AsRef<OsStr>> From<T> for Location {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}
