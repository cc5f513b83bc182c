//! The spelling of each kind of name in a manifest.

use super::LineError;
use crate::parse_error::excerpt;
use crate::{MAX_DEVICE_KIND_BYTES, MAX_NAME_BYTES};

pub(super) struct Spelling {
    pub what: &'static str,
    rule: &'static str,
    first: fn(&u8) -> bool,
    rest: fn(&u8) -> bool,
    limit: usize,
}

fn lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

pub(super) const PLUGIN: Spelling = Spelling {
    what: "a plugin's name",
    rule: "a lowercase letter, then lowercase letters, digits, `_` and `-`",
    first: u8::is_ascii_lowercase,
    rest: |byte| lower_or_digit(byte) || b"_-".contains(byte),
    limit: MAX_NAME_BYTES,
};

pub(super) const BACKEND: Spelling = Spelling {
    what: "a backend's name",
    ..PLUGIN
};

pub(super) const VERSION: Spelling = Spelling {
    what: "a version",
    rule: "printable ASCII without spaces, such as 1.2.0",
    first: u8::is_ascii_graphic,
    rest: u8::is_ascii_graphic,
    limit: MAX_NAME_BYTES,
};

pub(super) const DEVICE: Spelling = Spelling {
    what: "a device kind",
    rule: "a lowercase letter, then lowercase letters, digits and `_`",
    first: u8::is_ascii_lowercase,
    rest: |byte| lower_or_digit(byte) || *byte == b'_',
    limit: MAX_DEVICE_KIND_BYTES,
};

pub(super) const CPU_FEATURE: Spelling = Spelling {
    what: "a CPU feature",
    rule: "lowercase letters and digits, with `_`, `-` or `.` between them",
    first: lower_or_digit,
    rest: |byte| lower_or_digit(byte) || b"_-.".contains(byte),
    limit: MAX_NAME_BYTES,
};

pub(super) const GPU: Spelling = Spelling {
    what: "a GPU architecture",
    rule: "as its compiler names it, in lower case, such as sm_90, compute_80 or gfx90a:xnack-",
    first: u8::is_ascii_lowercase,
    rest: |byte| lower_or_digit(byte) || b"_-+:.".contains(byte),
    limit: MAX_NAME_BYTES,
};

pub(super) const FORMAT: Spelling = Spelling {
    what: "a model format",
    ..CPU_FEATURE
};

pub(super) const SCHEME: Spelling = Spelling {
    what: "a URI scheme",
    rule: "a lowercase letter, then lowercase letters, digits, `+`, `-` and `.`, without `://`",
    first: u8::is_ascii_lowercase,
    rest: |byte| lower_or_digit(byte) || b"+-.".contains(byte),
    limit: MAX_NAME_BYTES,
};

impl Spelling {
    pub fn list(&self, words: &str) -> Result<Vec<String>, LineError> {
        split(words).map(|word| self.check(word)).collect()
    }

    pub fn check(&self, word: &str) -> Result<String, LineError> {
        let Self {
            what, rule, limit, ..
        } = *self;
        let bytes = word.as_bytes();
        if !bytes.first().is_some_and(self.first) || !bytes.iter().all(self.rest) {
            Err(LineError::BadWord {
                found: excerpt(word),
                what,
                rule,
            })
        } else if word.len() > limit {
            Err(LineError::LongWord {
                found: excerpt(word),
                what,
                limit,
            })
        } else {
            Ok(word.to_owned())
        }
    }
}

/// The words of a list that commas or white space part.
pub(super) fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_ascii_whitespace())
        .filter(|word| !word.is_empty())
}

/// Reads `MAJOR` or `MAJOR.MINOR`.
pub(super) fn abi(value: &str) -> Result<(u32, u32), LineError> {
    let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    let (major, minor) = value.split_once('.').unwrap_or((value, "0"));
    number(major)
        .zip(number(minor))
        .ok_or_else(|| LineError::BadWord {
            found: excerpt(value),
            what: "an ABI version",
            rule: "MAJOR.MINOR, such as 1.0",
        })
}
