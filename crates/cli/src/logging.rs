//! Logs from the libraries and from plugins, on stderr.

use std::env;
use std::fmt::{self, Write};

use anyhow::Result;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::problem::usage;
use crate::terminal;

/// Starts logging what `OPDOCK_LOG` asks for: a level, or `TARGET=LEVEL` entries parted by commas.
pub fn install() -> Result<()> {
    let setting = env::var_os("OPDOCK_LOG").unwrap_or_default();
    let setting = setting.to_string_lossy();
    let mut filter = Targets::new().with_default(LevelFilter::WARN);
    // `Targets` would read a misspelt level as the name of a target, and then log nothing.
    for entry in setting
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
    {
        let (target, level) = entry.split_once('=').unwrap_or(("", entry));
        let name = match &*level.trim().to_lowercase() {
            "warning" => "warn",
            "none" => "off",
            _ => level.trim(),
        };
        let level: LevelFilter = name.parse().map_err(|_| {
            usage(format!(
                "OPDOCK_LOG: `{level}` is not a level; use off, error, warn, info, debug or trace"
            ))
        })?;
        filter = match target {
            "" => filter.with_default(level),
            _ => filter.with_target(target, level),
        };
    }
    let subscriber = tracing_subscriber::registry().with(Stderr).with(filter);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

struct Stderr;

impl<S: Subscriber> Layer<S> for Stderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            // If one value fails to print, the rest of the line is still logged.
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::WARN => "warning".to_owned(),
            level => level.as_str().to_lowercase(),
        };
        terminal::note(format_args!("{level}: {message}{fields}"));
    }
}
