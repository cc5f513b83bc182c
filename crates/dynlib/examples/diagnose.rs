//! Loads each library that is named, after a trial, and says why if it cannot.
//!
//! `cargo run -p opdock-dynlib --example diagnose -- ./libfused.so libz.so.1`
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::process::ExitCode;
use std::time::Duration;

use opdock_dynlib::{Library, LoadOptions, Trial, escape};

fn main() -> ExitCode {
    opdock_dynlib::trial_main();

    let mut paths: Vec<_> = std::env::args_os().skip(1).collect();
    if paths.is_empty() {
        // One library that loads, and one file that does not.
        paths = vec!["libm.so.6".into(), file!().into()];
    }
    let options = LoadOptions::new().trial(Trial::this_program().timeout(Duration::from_secs(5)));
    let mut status = ExitCode::SUCCESS;
    for path in paths {
        // SAFETY: whoever runs this example trusts the libraries that they name.
        match unsafe { Library::open_with(&path, &options) } {
            Ok(library) => {
                println!("loaded {}", escape(&library.path().to_string_lossy()));
                for warning in library.warnings() {
                    eprintln!("warning: {warning}");
                }
            }
            Err(error) => {
                eprintln!("error: {error}");
                if std::env::args_os().len() > 1 {
                    status = ExitCode::FAILURE;
                }
            }
        }
    }
    status
}
