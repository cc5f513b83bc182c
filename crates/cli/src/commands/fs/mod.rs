//! `opdock fs`: files on any filesystem.

mod copy;
mod list;
mod progress;
mod walk;

use std::ffi::OsString;
use std::io::Read;

use anyhow::Result;
use opdock::fs::conformance::{Suite, Verdict};
use opdock::fs::{FileSystems, Location};
use serde_json::Value;

use crate::checks::{Checks, Status};
use crate::options::Shared;
use crate::problem::{Problem, usage};
use crate::{runtime, terminal};

const AFTER_HELP: &str = "\
A URI is a path, or starts with file://, s3://, http://, https:// or a plugin's scheme.

Environment:
  AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL
  AWS_SKIP_SIGNATURE=true              Use a public bucket, with no credentials
  OPDOCK_S3_INSTANCE_CREDENTIALS=true  Ask this cloud machine's metadata service for credentials
  OPDOCK_HTTP_TOKEN=HOST=TOKEN         Send this bearer token to that web server only
  OPDOCK_FS_TIMEOUT                    How many seconds a server may stall for [default: 15]
  AWS_MAX_ATTEMPTS                     How often a request is made at most [default: 3]";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List folders or files
    Ls(list::Args),
    /// Write files to stdout
    Cat {
        #[arg(required = true, value_name = "URI")]
        files: Vec<OsString>,
    },
    /// Copy files; each appears whole or not at all
    Cp(copy::Args),
    /// Test a filesystem, in a new folder inside URI that is emptied afterwards
    Conformance {
        #[arg(value_name = "URI")]
        folder: OsString,
        /// For a filesystem that cannot write: a writable name of the same folder
        #[arg(long, value_name = "URI")]
        write_through: Option<OsString>,
        /// How many files the long listing has
        #[arg(long, value_name = "N", default_value_t = 120)]
        listing: usize,
    },
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let runtime = runtime::open(shared)?;
    let files = runtime.filesystems();
    match &args.action {
        Action::Ls(args) => list::run(args, files, shared, report),
        Action::Cp(args) => copy::run(args, files, report),
        Action::Cat { .. } if shared.json => {
            Err(usage("`fs cat` prints bytes, so --json does not apply").into())
        }
        Action::Cat { files: names } => cat(files, names),
        Action::Conformance {
            folder,
            write_through,
            listing,
        } => {
            let suite = Suite::new(files, folder).listing(*listing);
            let suite = suite.writing_through(write_through.as_ref().unwrap_or(folder));
            conformance(&suite, shared, report)
        }
    }
}

/// Stops at the first failure, so that stdout never has a file with a gap before it.
fn cat(files: &FileSystems, names: &[OsString]) -> Result<()> {
    let mut buffer = vec![0; 512 << 10];
    for name in names {
        let mut reader = files.open(Location::new(name))?;
        while let count @ 1.. = reader.read(&mut buffer)? {
            if !terminal::write_stdout(&buffer[..count])? {
                // Whoever closed the pipe has had all that they wanted.
                return Ok(());
            }
        }
    }
    Ok(())
}

fn conformance(suite: &Suite, shared: &Shared, json: &mut Value) -> Result<()> {
    let report = suite.run();
    shared.print(&report)?;
    let mut checks = Checks::default();
    for (name, verdict) in report.checks() {
        match verdict {
            Verdict::Passed => checks.add(name, Status::Passed, None),
            Verdict::Unsupported(why) => checks.add(name, Status::Skipped, Some(why)),
            Verdict::Failed(why) => checks.add(name, Status::Failed, Some(why)),
            _ => checks.add(name, Status::Skipped, None),
        }
    }
    let mut outcome = checks.outcome("the filesystem");
    if outcome.is_ok() && !report.is_success() {
        let message = "reading was not checked, as no file could be written";
        let help = "name a writable way to the same folder with --write-through";
        outcome = Err(Problem::new("unsupported", message).with_help(help).into());
    }
    *json = checks.into_json(outcome.is_ok());
    outcome
}
