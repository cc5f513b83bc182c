//! A progress bar on stderr, if that is a terminal.

use std::env;
use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use opdock::fs::Location;

use crate::terminal::{self, escape};

const TEMPLATE: &str =
    "{msg:24!} [{wide_bar}] {percent:>3}% {decimal_bytes:>10} {decimal_bytes_per_sec:>12}";

/// One file's bar. It is wiped when dropped, unless it has finished.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(file: &Location) -> Self {
        // The name comes from the printed location, which leaves out any query string.
        let shown = Location::new(file.to_string())
            .file_name()
            .unwrap_or_default();
        let style = ProgressStyle::with_template(TEMPLATE)
            .expect("the template is valid")
            .progress_chars("=> ");
        // indicatif's own choice would also hide the bar on a terminal that does not set `TERM`.
        let is_shown =
            io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        let target = if is_shown {
            ProgressDrawTarget::term_like_with_hz(Box::new(console::Term::buffered_stderr()), 10)
        } else {
            ProgressDrawTarget::hidden()
        };
        let bar = ProgressBar::with_draw_target(None, target).with_style(style);
        Self(bar.with_message(escape(&shown.to_string_lossy()).into_owned()))
    }

    pub fn show(&self, done: u64, total: u64) {
        if done == 0 {
            self.0.set_length(total);
        }
        self.0.set_position(done);
    }

    pub fn finish(self) {
        self.0.finish();
        if !self.0.is_hidden() {
            terminal::note("\n");
        }
    }
}
