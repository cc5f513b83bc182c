//! The tokens that signatures and values are made of.

use crate::parse_error::excerpt;
use crate::{MAX_NAME_BYTES, ParseError, ParseErrorKind};

pub(crate) type Result<T> = std::result::Result<T, ParseError>;

/// A position in a text. It always rests on a token, as it skips white space after each one.
#[derive(Clone, Copy)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
}

/// An identifier, and where it was written.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text.trim_ascii_start(),
        }
    }

    pub fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    #[inline]
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_ascii_start();
        token
    }

    /// Consumes `token` if it is next.
    #[inline]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, token: &str, expected: &'static str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(expected))
        }
    }

    pub fn expect_end(&self, expected: &'static str) -> Result<()> {
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(self.expected(expected))
        }
    }

    /// Consumes the longest run, which may be empty, of characters that `wanted` accepts.
    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    /// Consumes the name `word` if it is next, and another name follows it.
    pub fn eat_prefix(&mut self, word: &str, mark: &str) -> bool {
        let mut after = *self;
        let is_next =
            self.rest.starts_with(word) && after.name("").is_ok_and(|name| name.text == word);
        let found = is_next && after.eat(mark) && after.at_name();
        if found {
            *self = after;
        }
        found
    }

    pub fn at_name(&self) -> bool {
        self.rest
            .starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }

    pub fn name(&mut self, expected: &'static str) -> Result<Name<'a>> {
        if !self.at_name() {
            return Err(self.expected(expected));
        }
        let at = self.offset();
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let text = self.advance(self.rest.bytes().take_while(is_part).count());
        if text.len() > MAX_NAME_BYTES {
            return Err(self.error(at, ParseErrorKind::NameTooLong));
        }
        Ok(Name { text, at })
    }

    /// Reads items up to and including `close`. Commas part them, and one may follow the last.
    pub fn list(
        &mut self,
        close: &str,
        expected: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close, expected);
            }
        }
        Ok(())
    }

    /// Reads a string in single or double quotes, if one is next.
    pub fn quoted(&mut self) -> Result<Option<String>> {
        let Some(quote @ ('"' | '\'')) = self.peek() else {
            return Ok(None);
        };
        let mut value = String::new();
        let mut rest = &self.rest[1..];
        loop {
            let Some(stop) = rest.find([quote, '\\']) else {
                return Err(self.error(self.offset(), ParseErrorKind::UnclosedString));
            };
            value.push_str(&rest[..stop]);
            let after = &rest[stop + 1..];
            if rest[stop..].starts_with(quote) {
                self.rest = after.trim_ascii_start();
                return Ok(Some(value));
            }
            let at = self.text.len() - after.len() - 1;
            let (c, tail) =
                unescape(after).ok_or_else(|| self.error(at, ParseErrorKind::BadEscape))?;
            value.push(c);
            rest = tail;
        }
    }

    pub fn error(&self, at: usize, kind: ParseErrorKind) -> ParseError {
        ParseError::new(self.text, at, kind)
    }

    pub fn expected(&self, expected: &'static str) -> ParseError {
        let found = self.found();
        self.error(self.offset(), ParseErrorKind::Expected { expected, found })
    }

    /// The next token, as a message names it.
    pub fn found(&self) -> String {
        let Some(first) = self.peek() else {
            return "the end".to_owned();
        };
        let word = { *self }.take_while(is_word);
        format!(
            "`{}`",
            excerpt(&self.rest[..word.len().max(first.len_utf8())])
        )
    }
}

/// Whether `c` can be part of a number or a name.
pub(crate) fn is_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | '+' | '-')
}

/// The character that the text after a backslash stands for, and the text after that.
fn unescape(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    let c = match chars.next()? {
        c @ ('\\' | '"' | '\'') => c,
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let (hex, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
            if !hex.bytes().all(|b| b.is_ascii_hexdigit()) {
                return None;
            }
            return Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, rest));
        }
        _ => return None,
    };
    Some((c, chars.as_str()))
}
