//! Everything that the program prints goes through here.
//!
//! Much of it comes from files, so control characters are escaped on the way out. A reader that
//! closes its pipe early has had all it wanted, and changes neither the work nor the exit status.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
pub use opdock::dynlib::escape;
use serde_json::Value;

use crate::problem::Problem;

/// Prints a result and a newline to stdout. Newlines in `text` stay, so pass a name that must
/// keep to one line through [`escape`] first.
pub fn print(text: impl Display) -> Result<()> {
    write_stdout(escape_lines(&text.to_string()).as_bytes()).map(drop)
}

/// Prints a command's one JSON object to stdout.
pub fn print_json(report: &Value) -> Result<()> {
    let mut text = String::new();
    // JSON allows DEL, the C1 controls and the marks that reverse text to stand raw in a string.
    for c in serde_json::to_string_pretty(report)?.chars() {
        if c >= '\x7f' && escape(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
            for unit in c.encode_utf16(&mut [0; 2]) {
                text.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            text.push(c);
        }
    }
    text.push('\n');
    write_stdout(text.as_bytes()).map(drop)
}

/// Prints anything that is not a result, and a newline, to stderr.
pub fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(escape_lines(&text.to_string()).as_bytes());
}

/// Prints an error to stderr.
pub fn report(problem: &Problem) {
    note(format_args!("error: {problem}"));
}

/// Writes bytes to stdout as they are, and says whether its reader wants more.
pub fn write_stdout(bytes: &[u8]) -> Result<bool> {
    let mut stdout = crate::results::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

fn escape_lines(text: &str) -> String {
    text.split_terminator('\n')
        .flat_map(|line| [escape(line), "\n".into()])
        .collect()
}
