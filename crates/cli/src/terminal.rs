//! Everything that the program prints goes through here.
//!
//! Much of it comes from files, so control characters are escaped on the way out. A reader that
//! closes its pipe early has had all it wanted, and changes neither the work nor the exit status.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};
pub use opdock::dynlib::escape;
use serde::Serialize;

use crate::problem::Problem;

/// Prints a result and a newline to stdout. Newlines in `text` stay, so pass a name that must
/// keep to one line through [`escape`] first.
pub fn print(text: impl Display) -> Result<()> {
    write_stdout(escape_lines(&text.to_string()).as_bytes()).map(drop)
}

/// Prints a command's one JSON object to stdout.
pub fn print_json(report: &impl Serialize) -> Result<()> {
    let mut stdout = Escaped(BufWriter::with_capacity(
        256 << 10,
        crate::results::stdout(),
    ));
    let printed = serde_json::to_writer_pretty(&mut stdout, report).map_err(io::Error::from);
    wants_more(
        printed
            .and_then(|()| writeln!(stdout))
            .and_then(|()| stdout.flush()),
    )
    .map(drop)
}

/// JSON allows DEL, the C1 controls and the marks that reverse text to stand raw in a string. This
/// escapes them. Each write is of whole characters.
struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|&byte| byte < 0x7f) {
            return self.0.write(bytes);
        }
        for c in String::from_utf8_lossy(bytes).chars() {
            if escape(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
                let mut units = [0; 2];
                let mut units = c.encode_utf16(&mut units).iter();
                units.try_for_each(|unit| write!(self.0, "\\u{unit:04x}"))?;
            } else {
                write!(self.0, "{c}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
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
    wants_more(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

fn wants_more(written: io::Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

fn escape_lines(text: &str) -> String {
    text.split_terminator('\n')
        .flat_map(|line| [escape(line), "\n".into()])
        .collect()
}
