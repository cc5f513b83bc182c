//! The report as text for people.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use opdock_dynlib::escape;
use opdock_host::Origin;

use super::{BackendStatus, LibraryStatus, Report};
use crate::catalog::kinds::plugin;
use crate::problem::Indented;
use crate::{DriverStatus, Problem};

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, (major, minor)) = (self.version, self.abi);
        write!(f, "opdock {version}, plugin ABI {major}.{minor}")?;
        let failed = self.failed.iter().map(|failed| problem("", &failed.error));
        let shadowed = self.shadowed.iter();
        let shadowed =
            shadowed.map(|entry| format!("{} is shadowed by {}", entry.origin, entry.by));
        section(f, "Plugins", self.libraries.iter().map(library))?;
        section(f, "Plugins that failed", failed)?;
        section(f, "Duplicates", shadowed)?;
        let drivers = self.drivers.iter().flat_map(|driver| {
            let backend = self.backends.iter().find(|it| it.name == driver.owner);
            devices(
                driver,
                &backend.map_or(String::new(), |it| format!(" ({})", it.name)),
            )
        });
        section(f, "Devices", drivers)?;
        section(f, "Choice of device", self.attempts().iter())?;
        section(f, "Backends", self.backends.iter().map(backend))
    }
}

/// Writes nothing if there are no entries.
fn section(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    entries: impl Iterator<Item: Display>,
) -> fmt::Result {
    let mut entries = entries.peekable();
    if entries.peek().is_some() {
        write!(f, "\n\n{title}")?;
    }
    entries.try_for_each(|entry| write!(f, "\n{}", Indented(2, entry)))
}

/// An entry of a section, with its details below it.
fn entry(heading: String, details: impl Iterator<Item = String>) -> String {
    details.fold(heading, |text, detail| {
        format!("{text}\n{}", Indented(2, detail))
    })
}

fn problem(subject: &str, error: &(dyn std::error::Error + 'static)) -> String {
    let problem = Problem::of(error);
    let help = problem.help().iter().map(|help| format!("help: {help}"));
    entry(format!("{subject}{}", problem.message()), help)
}

fn library(library: &LibraryStatus) -> String {
    let LibraryStatus { kind, manifest, .. } = library;
    let mut provides = Vec::new();
    let ops = manifest.ops().iter().map(|op| op.signature().name());
    match ops.collect::<BTreeSet<_>>().len() {
        0 => {}
        1 => provides.push("1 op".to_owned()),
        count => provides.push(format!("{count} ops")),
    }
    provides.extend((manifest.devices().iter()).map(|kind| format!("device {kind}")));
    provides.extend((manifest.backends().iter()).map(|entry| format!("backend {}", entry.name())));
    provides.extend((manifest.filesystems().iter()).map(|scheme| format!("filesystem {scheme}")));
    provides.extend(
        (kind.extends.filter(|_| manifest.backends().is_empty()))
            .map(|backend| format!("part of backend {backend}")),
    );
    if provides.is_empty() {
        provides.push("nothing".to_owned());
    }
    let title = match *kind == plugin::KIND {
        true => format!("{} {}", manifest.name(), manifest.version()),
        false => kind.to_string(),
    };
    let place = match &library.origin {
        Origin::Linked(_) => "built in".to_owned(),
        origin => origin.to_string(),
    };
    let passed_over = (library.passed_over.iter()).map(|(_, why)| format!("passed over: {why}"));
    let warnings = (library.warnings.iter()).map(|warning| format!("warning: {warning}"));
    let heading = format!("{title} ({place}): {}", provides.join(", "));
    entry(heading, passed_over.chain(warnings))
}

/// The `mark` tells a backend's own devices from those of a driver for the same kind.
fn devices(DriverStatus { kind, devices, .. }: &DriverStatus, mark: &str) -> Vec<String> {
    match devices {
        Ok(devices) => (devices.iter().enumerate())
            .map(|(ordinal, info)| format!("{kind}:{ordinal}{mark}: {}", escape(&info.to_string())))
            .collect(),
        Err(reason) => vec![problem(&format!("{kind}{mark}: "), reason)],
    }
}

fn backend(backend: &BackendStatus) -> String {
    let subject = format!("{} ({}): ", backend.name, backend.formats.join(", "));
    let providers = backend.providers.iter().map(|provider| {
        let subject = format!("provider {}: ", escape(&provider.name));
        (provider.failure.as_ref()).map_or(format!("{subject}ready"), |it| problem(&subject, it))
    });
    match &backend.version {
        Ok(version) => entry(
            format!("{subject}ready, version {}", escape(version)),
            providers,
        ),
        Err(failure) => problem(&subject, failure),
    }
}
