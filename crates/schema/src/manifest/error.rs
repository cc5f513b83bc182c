//! Why a manifest was refused.

use std::fmt;

use crate::nearest::did_you_mean;
use crate::{MAX_MANIFEST_BYTES, ParseError};

/// A fault in a manifest. Control characters of the input never appear raw in the message.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message documents it and its fields"
)]
pub enum ManifestError {
    #[error("the manifest has {size} bytes, but the limit is {MAX_MANIFEST_BYTES}")]
    #[non_exhaustive]
    TooLarge { size: usize },
    #[error("the manifest is empty")]
    Empty,
    #[error("line {line} of the manifest is not UTF-8")]
    #[non_exhaustive]
    NotUtf8 { line: usize },
    #[error(
        "a second manifest, or other data, follows the NUL at byte {offset}; \
         a library exports one plugin"
    )]
    #[non_exhaustive]
    SecondManifest { offset: usize },
    /// The manifest cannot be read, and its `abi` line says that it is from a later version.
    #[error(
        "the plugin needs ABI {major}.{minor}, but this host has ABI 1.1; \
         upgrade the host, or use a build of the plugin made for it"
    )]
    #[non_exhaustive]
    NewerAbi { major: u32, minor: u32 },
    #[error("the manifest has no `{key}:` line")]
    #[non_exhaustive]
    MissingKey { key: &'static str },
    #[error("line {line} of the manifest: {error}")]
    #[non_exhaustive]
    Line {
        line: usize,
        #[doc(hidden)]
        error: LineError,
    },
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What is wrong with one line of a manifest. It changes with the language, and is not API.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message documents it and its fields"
)]
pub enum LineError {
    #[error("expected `key: value`, found `{found}`")]
    NotKeyValue { found: String },
    #[error("this line must have the form `{form}`")]
    WrongForm { form: &'static str },
    #[error("`{found}` is not {what}; use {rule}")]
    BadWord {
        found: String,
        what: &'static str,
        rule: &'static str,
    },
    #[error("`{found}` is longer than the {limit} bytes allowed for {what}")]
    LongWord {
        found: String,
        what: &'static str,
        limit: usize,
    },
    #[error("`{key}` is given twice; a library has one manifest, with one `{key}:` line")]
    DuplicateKey { key: String },
    #[error("`{name}` is listed twice as {what}")]
    DuplicateName { name: String, what: &'static str },
    #[error("in its signature, {error}")]
    Signature { error: ParseError },
    #[error("{op} already has a kernel for {device}, on line {first_line}")]
    DuplicateKernel {
        op: String,
        device: String,
        first_line: usize,
    },
    #[error(
        "{op} has another signature on line {first_line}; \
         the two must have the same arguments, shapes and defaults"
    )]
    SignaturesDisagree { op: String, first_line: usize },
    #[error(
        "{op} uses a form that is new in ABI 1.{minor}, so the manifest must say `abi: 1.{minor}`"
    )]
    NeedsAbi { op: String, minor: u32 },
    #[error("it documents `{op}`, which no `op` line declares{}", did_you_mean(.suggestion))]
    DocForUnknownOp {
        op: String,
        suggestion: Option<String>,
    },
}
