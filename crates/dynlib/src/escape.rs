//! Makes text from a file safe to print.

use std::borrow::Cow;
use std::fmt::Write;

/// Replaces each control character with a visible escape, such as `\n` or `\u{1b}`.
///
/// Names and messages that come from a library pass through this before they are
/// printed, so that they cannot move the cursor, add lines or reverse the text.
///
/// ```
/// assert_eq!(opdock_dynlib::escape("a\u{1b}[2J\n"), r"a\u{1b}[2J\n");
/// ```
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_control(character) {
            let _ = write!(escaped, "{}", character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn is_control(character: char) -> bool {
    // Line and paragraph separators, and the marks that change the direction of text.
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
