//! Splitting a manifest into `key[argument]: value` lines.

use super::LineError;
use crate::parse_error::excerpt;

pub(super) struct Line<'a> {
    /// Everything before the colon.
    pub head: &'a str,
    pub key: &'a str,
    pub argument: Option<&'a str>,
    /// Everything after the colon, with any leading white space.
    pub value: &'a str,
}

/// The lines that are neither blank nor comments, each with its number.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, Result<Line<'_>, LineError>)> {
    (1..)
        .zip(text.lines().map(str::trim_ascii))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            (
                number,
                split(line).ok_or_else(|| LineError::NotKeyValue {
                    found: excerpt(line),
                }),
            )
        })
}

pub(super) fn split(line: &str) -> Option<Line<'_>> {
    let is_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let (key, rest) = line.split_at(line.find(|c| !is_key(c)).filter(|&end| end > 0)?);
    let (argument, rest) = match rest.trim_ascii_start().strip_prefix('[') {
        Some(inside) => {
            let (argument, rest) = inside.split_once(']')?;
            (Some(argument.trim_ascii()), rest)
        }
        None => (None, rest),
    };
    let head = &line[..line.len() - rest.len()];
    let value = rest.trim_ascii_start().strip_prefix(':')?;
    Some(Line {
        head,
        key,
        argument,
        value,
    })
}
