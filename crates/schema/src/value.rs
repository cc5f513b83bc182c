//! The types and values of attributes.

use std::fmt::{self, Write as _};
use std::num::IntErrorKind;

use crate::parse_error::excerpt;
use crate::scanner::{Result, Scanner, is_word};
use crate::{ParseError, ParseErrorKind};

/// The value of an attribute.
///
/// Floats are compared by their bits, so a NaN equals itself and `0.0` differs from `-0.0`.
/// `Display` writes the value as a signature does.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Value {
    /// An `int`.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `bool`.
    Bool(bool),
    /// A `string`.
    String(String),
    /// An `int[]`.
    Ints(Vec<i64>),
    /// A `float[]`.
    Floats(Vec<f64>),
    /// A `bool[]`.
    Bools(Vec<bool>),
    /// A `string[]`.
    Strings(Vec<String>),
    /// A `bytes`.
    Bytes(Vec<u8>),
}

/// The type of an attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttrType {
    /// `int`: a 64-bit signed integer.
    Int,
    /// `float`: a 64-bit float.
    Float,
    /// `bool`.
    Bool,
    /// `string`: UTF-8 text.
    String,
    /// `int[]`.
    Ints,
    /// `float[]`.
    Floats,
    /// `bool[]`.
    Bools,
    /// `string[]`.
    Strings,
    /// `bytes`: any data, such as a tokenizer's model.
    Bytes,
}

impl AttrType {
    /// The name in a signature, such as `float[]`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::String => "string",
            Self::Ints => "int[]",
            Self::Floats => "float[]",
            Self::Bools => "bool[]",
            Self::Strings => "string[]",
            Self::Bytes => "bytes",
        }
    }

    pub(crate) fn example(self) -> &'static str {
        match self {
            Self::Int => "an int such as 3",
            Self::Float => "a float such as 0.5",
            Self::Bool => "`true` or `false`",
            Self::String => "a string such as \"mean\"",
            Self::Ints => "a list such as [1, 2]",
            Self::Floats => "a list such as [0.5, 2.0]",
            Self::Bools => "a list such as [true, false]",
            Self::Strings => "a list such as [\"a\", \"b\"]",
            Self::Bytes => "bytes such as \"ab\" or [97, 98]",
        }
    }
}

impl fmt::Display for AttrType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Where a value was written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Signature,
    /// The shell eats quotes and brackets, so they are optional.
    CommandLine,
}

impl Value {
    /// Reads a value of type `ty` as a person types it on a command line.
    ///
    /// A `string` or a `bytes` is `text` itself. A list may leave out its brackets, and its strings
    /// their quotes. An `int` is never rounded from a float.
    ///
    /// ```
    /// use opdock_schema::{AttrType, Value};
    ///
    /// assert_eq!(Value::parse(AttrType::Ints, "1,2")?, Value::Ints(vec![1, 2]));
    /// assert!(Value::parse(AttrType::Int, "1.5").is_err());
    /// # Ok::<(), opdock_schema::ParseError>(())
    /// ```
    pub fn parse(ty: AttrType, text: &str) -> std::result::Result<Self, ParseError> {
        match ty {
            AttrType::String => return Ok(Self::String(text.to_owned())),
            AttrType::Bytes => return Ok(Self::Bytes(text.into())),
            _ => {}
        }
        let mut scanner = Scanner::new(text);
        let value = Self::scan(&mut scanner, ty, Syntax::CommandLine)?;
        scanner.expect_end("the end of the value")?;
        Ok(value)
    }

    pub(crate) fn scan(s: &mut Scanner<'_>, ty: AttrType, syntax: Syntax) -> Result<Self> {
        Ok(match ty {
            AttrType::Int => Self::Int(int(s)?),
            AttrType::Float => Self::Float(float(s)?),
            AttrType::Bool => Self::Bool(boolean(s, syntax)?),
            AttrType::String => Self::String(string(s, syntax)?),
            AttrType::Ints => Self::Ints(list(s, ty, syntax, int)?),
            AttrType::Floats => Self::Floats(list(s, ty, syntax, float)?),
            AttrType::Bools => Self::Bools(list(s, ty, syntax, |s| boolean(s, syntax))?),
            AttrType::Strings => Self::Strings(list(s, ty, syntax, |s| string(s, syntax))?),
            AttrType::Bytes => Self::Bytes(match s.quoted()? {
                Some(text) => text.into(),
                None => list(s, ty, syntax, byte)?,
            }),
        })
    }

    /// The value's type.
    pub fn ty(&self) -> AttrType {
        match self {
            Self::Int(_) => AttrType::Int,
            Self::Float(_) => AttrType::Float,
            Self::Bool(_) => AttrType::Bool,
            Self::String(_) => AttrType::String,
            Self::Ints(_) => AttrType::Ints,
            Self::Floats(_) => AttrType::Floats,
            Self::Bools(_) => AttrType::Bools,
            Self::Strings(_) => AttrType::Strings,
            Self::Bytes(_) => AttrType::Bytes,
        }
    }
}

fn wrong(s: &Scanner<'_>, ty: AttrType) -> ParseError {
    s.error(
        s.offset(),
        ParseErrorKind::WrongValue {
            ty,
            found: s.found(),
        },
    )
}

fn out_of_range(s: &Scanner<'_>, word: &str, what: &'static str) -> ParseError {
    s.error(
        s.offset(),
        ParseErrorKind::OutOfRange {
            text: excerpt(word),
            what,
        },
    )
}

fn int(s: &mut Scanner<'_>) -> Result<i64> {
    let start = *s;
    let word = s.take_while(is_word);
    word.parse::<i64>().map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            out_of_range(&start, word, "a 64-bit int")
        }
        _ => wrong(&start, AttrType::Int),
    })
}

fn byte(s: &mut Scanner<'_>) -> Result<u8> {
    let start = *s;
    let value = int(s)?;
    u8::try_from(value).map_err(|_| out_of_range(&start, &value.to_string(), "a byte"))
}

fn float(s: &mut Scanner<'_>) -> Result<f64> {
    let start = *s;
    let word = s.take_while(is_word);
    let value: f64 = word.parse().map_err(|_| wrong(&start, AttrType::Float))?;
    let mantissa = word.split(['e', 'E']).next().unwrap_or(word);
    let is_nonzero_number = mantissa.contains(|c| matches!(c, '1'..='9'));
    if is_nonzero_number && (value.is_infinite() || value == 0.0) {
        return Err(out_of_range(&start, word, "a 64-bit float"));
    }
    // A NaN's sign is not printed, so keeping it would break the round trip.
    Ok(if value.is_nan() { f64::NAN } else { value })
}

fn boolean(s: &mut Scanner<'_>, syntax: Syntax) -> Result<bool> {
    let start = *s;
    let word = s.take_while(is_word);
    let is = |typed: [&str; 4]| {
        syntax == Syntax::CommandLine && typed.iter().any(|it| it.eq_ignore_ascii_case(word))
    };
    match word {
        "true" | "True" => Ok(true),
        "false" | "False" => Ok(false),
        _ if is(["true", "yes", "on", "1"]) => Ok(true),
        _ if is(["false", "no", "off", "0"]) => Ok(false),
        _ => Err(wrong(&start, AttrType::Bool)),
    }
}

fn string(s: &mut Scanner<'_>, syntax: Syntax) -> Result<String> {
    if let Some(quoted) = s.quoted()? {
        return Ok(quoted);
    }
    let start = *s;
    let bare = s
        .take_while(|c| !matches!(c, ',' | '[' | ']'))
        .trim_ascii_end();
    if syntax == Syntax::Signature || bare.is_empty() {
        return Err(wrong(&start, AttrType::String));
    }
    Ok(bare.to_owned())
}

fn list<T>(
    s: &mut Scanner<'_>,
    ty: AttrType,
    syntax: Syntax,
    item: impl Fn(&mut Scanner<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if s.eat("[") {
        s.list("]", "`,` or `]`", |s| {
            item(s).map(|value| items.push(value))
        })?;
    } else if syntax == Syntax::CommandLine && ty != AttrType::Strings && s.eat("(") {
        s.list(")", "`,` or `)`", |s| {
            item(s).map(|value| items.push(value))
        })?;
    } else if syntax == Syntax::CommandLine {
        while s.peek().is_some() {
            items.push(item(s)?);
            if !s.eat(",") {
                break;
            }
        }
    } else {
        return Err(wrong(s, ty));
    }
    Ok(items)
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Ints(a), Self::Ints(b)) => a == b,
            (Self::Floats(a), Self::Floats(b)) => a
                .iter()
                .map(|x| x.to_bits())
                .eq(b.iter().map(|x| x.to_bits())),
            (Self::Bools(a), Self::Bools(b)) => a == b,
            (Self::Strings(a), Self::Strings(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::String(value) => write_quoted(f, value),
            Self::Ints(values) => write_list(f, values, |f, value| write!(f, "{value}")),
            Self::Floats(values) => write_list(f, values, |f, value| write!(f, "{value:?}")),
            Self::Bools(values) => write_list(f, values, |f, value| write!(f, "{value}")),
            Self::Strings(values) => write_list(f, values, |f, value| write_quoted(f, value)),
            Self::Bytes(values) => write_list(f, values, |f, value| write!(f, "{value}")),
        }
    }
}

fn write_list<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    write: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    f.write_char('[')?;
    write_joined(f, items, ", ", write)?;
    f.write_char(']')
}

pub(crate) fn write_joined<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    separator: &str,
    write: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            f.write_str(separator)?;
        }
        write(f, item)?;
    }
    Ok(())
}

pub(crate) fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default())?,
            _ if c.is_control() => write!(f, "{}", c.escape_unicode())?,
            _ => f.write_char(c)?,
        }
    }
    f.write_char('"')
}
