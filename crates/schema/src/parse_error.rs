//! Why a signature or an attribute's value was refused.

use std::fmt;

use crate::nearest::did_you_mean;
use crate::{AttrType, ElementType, MAX_NAME_BYTES, MAX_SIGNATURE_BYTES};

/// A fault in a signature or a value, and where it is.
///
/// Control characters of the input never appear raw in the message.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: {kind}")]
pub struct ParseError {
    kind: ParseErrorKind,
    offset: usize,
    column: usize,
}

impl ParseError {
    pub(crate) fn new(text: &str, offset: usize, kind: ParseErrorKind) -> Self {
        let column = text[..offset].chars().count() + 1;
        Self {
            kind,
            offset,
            column,
        }
    }

    /// What is wrong.
    #[doc(hidden)]
    pub fn kind(&self) -> &ParseErrorKind {
        &self.kind
    }

    /// Where the fault starts, in bytes from the start of the text.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Where the fault starts, in characters; the first is 1.
    pub fn column(&self) -> usize {
        self.column
    }
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The cause of a [`ParseError`]. It changes with the language, and is not API.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's message documents it and its fields"
)]
pub enum ParseErrorKind {
    #[error("expected {expected}, found {found}")]
    Expected {
        expected: &'static str,
        found: String,
    },
    #[error("the signature is longer than {MAX_SIGNATURE_BYTES} bytes")]
    TooLong,
    #[error("this name is longer than {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("there are more than {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
    #[error("`{name}` has no namespace; write it as `my_plugin::{name}`")]
    MissingNamespace { name: String },
    #[error("`{name}` is reserved; choose another name")]
    ReservedName { name: String },
    #[error(
        "`{name}` is not an element type ({}) or a declared type variable{}",
        element_types(),
        did_you_mean(.suggestion)
    )]
    UnknownElementType {
        name: String,
        suggestion: Option<String>,
    },
    #[error(
        "`{name}` is not an attribute type; use int, float, bool or string, with `[]` for a list, \
         or bytes or a type variable"
    )]
    UnknownAttrType { name: String },
    #[error("`{name}` has an attribute's type, so it belongs after `*` in the parameter list")]
    AttrAmongTensors { name: String },
    #[error("`{name}` is already the name of {first}; choose another name")]
    DuplicateName { name: String, first: &'static str },
    #[error("{ty} is listed twice")]
    DuplicateChoice { ty: ElementType },
    #[error("no input or attribute has the type `{name}`; use it or remove it")]
    UnusedTypeVar { name: String },
    #[error("no required input gives `{name}`, so this output cannot use it{remedy}")]
    Unbound { name: String, remedy: &'static str },
    #[error("a tensor has at most one `..` group")]
    SecondGroup,
    #[error("{rule}")]
    Misplaced { rule: &'static str },
    #[error(
        "`{size}` cannot be worked out, because no {source_of_sizes} gives `{name}`; \
         a letter is solved only through `+`, `-` and `*`, from a size that has no other unknown"
    )]
    Unsolvable {
        size: String,
        name: String,
        source_of_sizes: &'static str,
    },
    #[error("`{name}` is not {wanted} of this signature")]
    UnknownName { name: String, wanted: &'static str },
    #[error("expected {wanted}, but `{text}` is {found}")]
    WrongKind {
        text: String,
        wanted: &'static str,
        found: &'static str,
    },
    #[error("`{text}` is out of range for {what}")]
    OutOfRange { text: String, what: &'static str },
    #[error("expected {}, found {found}", .ty.example())]
    WrongValue { ty: AttrType, found: String },
    #[error("this string has no closing quote")]
    UnclosedString,
    #[error(r#"this is not an escape; use \\, \", \', \n, \r, \t or \u{{HEX}}"#)]
    BadEscape,
}

fn element_types() -> String {
    let names: Vec<_> = ElementType::ALL.iter().map(|ty| ty.name()).collect();
    names.join(", ")
}

/// The start of `text`, fit to be quoted in a message.
pub(crate) fn excerpt(text: &str) -> String {
    let mut chars = text.chars();
    let mut shown = String::new();
    for c in chars.by_ref().take(40) {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    if chars.next().is_some() {
        shown.push_str("...");
    }
    shown
}
