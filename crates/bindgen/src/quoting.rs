//! The only ways in which a manifest's free text reaches the module.

use opdock_dynlib::escape;
use opdock_schema::Value;

/// A string literal, in ASCII.
pub(crate) fn string(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

/// A constant expression.
pub(crate) fn value(value: &Value) -> String {
    fn list<T>(items: &[T], literal: impl Fn(&T) -> String) -> String {
        format!(
            "&[{}]",
            items.iter().map(literal).collect::<Vec<_>>().join(", ")
        )
    }
    match value {
        Value::Int(int) => int.to_string(),
        Value::Float(real) => float(real),
        Value::Bool(flag) => flag.to_string(),
        Value::String(text) => string(text),
        Value::Ints(items) => list(items, i64::to_string),
        Value::Floats(items) => list(items, float),
        Value::Bools(items) => list(items, bool::to_string),
        Value::Strings(items) => list(items, |text| string(text)),
        Value::Bytes(items) => list(items, u8::to_string),
        _ => unreachable!("opdock-schema is pinned to this crate's version"),
    }
}

fn float(real: &f64) -> String {
    match *real {
        f64::INFINITY => "f64::INFINITY".to_owned(),
        f64::NEG_INFINITY => "f64::NEG_INFINITY".to_owned(),
        _ if real.is_nan() => "f64::NAN".to_owned(),
        _ => format!("{real:?}"),
    }
}

/// One line of Markdown that shows `line` as it is, apart from white space and `code spans`.
///
/// A fence or an indent would start a doctest, and a tag would be HTML in the reader's browser.
pub(crate) fn prose(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().map(escape).collect();
    let line = words.join(" ");
    let parts: Vec<_> = line.split('`').collect();
    let has_plain_spans = parts.len() % 2 == 1 && !line.contains("``") && !line.contains('|');
    let mut markdown = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        if index > 0 {
            markdown.push_str(if has_plain_spans { "`" } else { "\\`" });
        }
        let is_code = has_plain_spans && index % 2 == 1;
        for c in part.chars() {
            if !is_code && "\\*[]<>&#|~".contains(c) {
                markdown.push('\\');
            }
            markdown.push(c);
        }
    }
    markdown
}
