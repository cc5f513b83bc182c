//! `opdock cache`: the compiled models on disk.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytesize::ByteSize;
use opdock::cache::Entry;
use serde_json::{Value, json};

use crate::options::Shared;
use crate::problem::usage;
use crate::terminal::escape;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the entries, the most recently used first
    Ls,
    /// Remove every entry, and no other file
    Clear,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let cache = crate::runtime::cache(shared)
        .ok_or_else(|| usage("name the cache's folder with --cache or OPDOCK_CACHE"))?;
    let (entries, verb) = match args.action {
        Action::Ls => (cache.entries()?, "has"),
        Action::Clear => (cache.clear()?, "no longer has"),
    };
    let (folder, count) = (cache.folder().to_string_lossy(), entries.len());
    let bytes: u64 = entries.iter().map(Entry::bytes).sum();
    *report = json!({
        "folder": folder,
        "bytes": bytes,
        "entries": entries.iter().map(to_json).collect::<Vec<_>>(),
    });
    let listed = entries.iter().filter(|_| matches!(args.action, Action::Ls));
    let lines: String = listed.map(to_line).collect();
    let noun = if count == 1 { "entry" } else { "entries" };
    let (folder, size) = (escape(&folder), ByteSize(bytes));
    shared.print(format_args!(
        "{lines}{folder} {verb} {count} {noun} of {size} in all"
    ))
}

fn fact<'a>(entry: &'a Entry, name: &str) -> Option<&'a str> {
    entry.facts().find(|it| it.0 == name).map(|it| it.1)
}

fn backend(entry: &Entry) -> Option<&str> {
    fact(entry, "backend")?.split(' ').next()
}

fn last_used(entry: &Entry) -> String {
    // The format has no other years.
    let latest = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(entry.last_used().clamp(UNIX_EPOCH, latest)).to_string()
}

fn to_line(entry: &Entry) -> String {
    let what = match (entry.label(), backend(entry), fact(entry, "device")) {
        (Some(model), Some(backend), Some(device)) => format!("{backend} on {device}  {model}"),
        (model, ..) => model.unwrap_or("(damaged)").to_owned(),
    };
    let size = ByteSize(entry.bytes()).to_string();
    format!("{}  {size:>10}  {}\n", last_used(entry), escape(&what))
}

fn to_json(entry: &Entry) -> Value {
    let facts = entry
        .facts()
        .map(|(name, value)| json!({ "name": name, "value": value }));
    json!({
        "path": entry.path().to_string_lossy(),
        "model": entry.label(),
        "backend": backend(entry),
        "device": fact(entry, "device"),
        "bytes": entry.bytes(),
        "last_used": last_used(entry),
        "key": facts.collect::<Vec<_>>(),
    })
}
