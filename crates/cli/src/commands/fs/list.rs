//! `opdock fs ls`.

use std::ffi::OsString;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use opdock::fs::{FileSystems, Location, Metadata};
use serde_json::{Value, json};

use super::walk::{Contents, contents};
use crate::options::Shared;
use crate::problem::Problem;
use crate::terminal::{self, escape};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "URI")]
    locations: Vec<OsString>,
    /// Also print each size in bytes and time of change
    #[arg(short, long)]
    long: bool,
    /// Also list what is inside each folder
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

/// Goes on to the other locations after one fails. The first failure becomes the report's error.
pub fn run(args: &Args, files: &FileSystems, shared: &Shared, report: &mut Value) -> Result<()> {
    let (mut entries, mut failed) = (Vec::new(), Vec::new());
    for location in args.locations.iter().map(Location::new) {
        let rows = match contents(files, &location, args.recursive) {
            Err(error) => {
                let problem = Problem::of(&*error);
                terminal::report(&problem);
                failed.push(json!({ "location": location.to_string(), "error": problem }));
                continue;
            }
            Ok(Contents::File(metadata)) => vec![(location.to_string(), location, metadata)],
            Ok(Contents::Folder(found)) => found
                .into_iter()
                .map(|(path, metadata)| (path.display().to_string(), location.join(path), metadata))
                .collect(),
        };
        let mut text = String::new();
        for (name, location, metadata) in rows {
            if shared.json {
                entries.push(json!({
                    "name": name,
                    "location": location.to_string(),
                    "type": if metadata.is_folder() { "folder" } else { "file" },
                    "size": metadata.size(),
                    "modified": modified(&metadata),
                    "version": metadata.version(),
                }));
                continue;
            }
            if args.long {
                let size = if metadata.is_folder() {
                    "-".to_owned()
                } else {
                    metadata.size().to_string()
                };
                text += &format!(
                    "{size:>13}  {:20}  ",
                    modified(&metadata).as_deref().unwrap_or("-")
                );
            }
            // With several arguments, a bare name would not say where it is.
            let name = if args.locations.len() > 1 {
                location.to_string()
            } else {
                name
            };
            text.extend([
                &*escape(&name),
                if metadata.is_folder() { "/\n" } else { "\n" },
            ]);
        }
        terminal::print(text)?;
    }
    let error = failed.first().map(|failure| &failure["error"]);
    *report = json!({ "entries": entries, "failed": failed, "error": error });
    Ok(())
}

fn modified(metadata: &Metadata) -> Option<String> {
    // humantime panics outside the years 1970 to 9999.
    let printable = UNIX_EPOCH..UNIX_EPOCH + Duration::from_secs(253_402_300_800);
    let time = metadata
        .modified()
        .filter(|time| printable.contains(time))?;
    Some(humantime::format_rfc3339_seconds(time).to_string())
}
