//! A progress bar on stderr, if that is a terminal.

use indicatif::{ProgressBar, ProgressStyle};
use opdock::fs::Location;

use crate::terminal::escape;

const TEMPLATE: &str =
    "{msg:24!} [{wide_bar}] {percent:>3}% {decimal_bytes:>10} {decimal_bytes_per_sec:>12}";

/// One file's bar. It is wiped when dropped, unless it has finished.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(file: &Location) -> Self {
        // From the printed form, as the name in an `s3://` URI may end in a query string.
        let shown = Location::new(file.to_string())
            .file_name()
            .unwrap_or_default();
        let style = ProgressStyle::with_template(TEMPLATE)
            .expect("the template is valid")
            .progress_chars("=> ");
        Self(
            ProgressBar::no_length()
                .with_style(style)
                .with_message(escape(&shown.to_string_lossy()).into_owned()),
        )
    }

    pub fn show(&self, done: u64, total: u64) {
        if done == 0 {
            self.0.set_length(total);
        }
        self.0.set_position(done);
    }

    pub fn finish(self) {
        self.0.finish();
    }
}
