//! The way from an attempt to its entry in the cache on disk.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use opdock_cache::{Cache, Entry, Key, Lookup};
use opdock_fs::Location;
use opdock_graph::{CompiledGraph, Fingerprint, Program};
use opdock_tensor::DeviceId;

use super::choice::Attempt;
use super::spec::Source;
use super::{ModelCause, Progress};
use crate::catalog::Catalog;
use crate::{Problem, problem::Indented};

/// What a load found in the [cache on disk](crate::Builder::cache).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheUse {
    /// The graph was restored, and nothing was compiled.
    Hit,
    /// The model was compiled.
    #[non_exhaustive]
    Miss {
        /// Why, such as what differs from the nearest entry.
        reason: String,
    },
}

/// A note of an entry with a caller's key has this name for the model's file. For a file that the
/// model names, a slash and that name follow.
const SOURCE: &str = "source";

pub(super) struct Disk<'a> {
    pub(super) cache: &'a Cache,
    pub(super) catalog: &'a Catalog,
    /// The caller's key, if that stands for the model's files.
    pub(super) key: Option<&'a str>,
    pub(super) warn: &'a dyn Fn(String),
}

impl Disk<'_> {
    /// Restores the graph, or else compiles and saves it. Only a failure to compile is an error.
    pub(super) fn graph(
        &self,
        attempt: &mut Attempt<'_, '_>,
    ) -> Result<(CompiledGraph, Option<CacheUse>), ModelCause> {
        let (backend, target, name) = (attempt.backend, attempt.target, attempt.spec().name());
        let unkept = |cause: &(dyn std::error::Error + 'static)| {
            let cause = Indented(2, Problem::of(cause));
            (self.warn)(format!("{name} is not kept in the cache\n{cause}"));
        };
        let identity = match backend.identity(&attempt.settings(), target.device()) {
            Ok(identity) => identity,
            // If it refuses the model too, that is all there is to say.
            Err(failure) => {
                return attempt
                    .compile()
                    .map(|it| (it, None))
                    .inspect(|_| unkept(&failure));
            }
        };
        let key = self.key(attempt, identity)?;
        let note = |attempt: &Attempt<'_, '_>, source: String| {
            let stamp = self.stamp(attempt, &source)?;
            Some((source, stamp))
        };
        // This comes before any wait for a lock, so a change meanwhile costs only another miss.
        let mut notes = Vec::from_iter(note(attempt, SOURCE.to_owned()));
        attempt.spec().report(Progress::Restoring);
        let restore = |entry: &Entry| {
            let has_changed = |&(source, then): &(&str, &str)| {
                self.stamp(attempt, source)
                    .is_some_and(|now| !then.starts_with(&now))
            };
            if let Some((source, _)) = entry.notes().find(has_changed) {
                return Err(format!("its {source} has changed"));
            }
            let restored = backend.restore(&attempt.settings(), target.clone(), entry.path());
            restored.map_err(|error| error.to_string())
        };
        let miss = match self.cache.look_up(&key, restore) {
            Ok(Lookup::Hit(graph)) => return Ok((graph, Some(CacheUse::Hit))),
            Ok(Lookup::Miss(miss)) => miss,
            Err(error) => {
                (self.warn)(format!("the cache is not used: {error}"));
                return Ok((attempt.compile()?, None));
            }
        };
        let reason = miss.reason;
        tracing::info!("{name} is not in the cache: {reason}");
        let used = Some(CacheUse::Miss { reason });
        let draft = match miss.draft {
            Ok(draft) => draft,
            Err(error) => {
                return attempt
                    .compile()
                    .map(|it| (it, used))
                    .inspect(|_| unkept(&error));
            }
        };

        attempt.gather()?;
        let files = attempt.files().map(|file| format!("{SOURCE}/{file}"));
        notes.extend(files.filter_map(|source| note(attempt, source)));
        let program = attempt.program()?;
        let (graph, saved) = backend.compile_and_save(&program, target.clone(), draft.path())?;
        // An engine reads a large file by its path, long after the key was made from it.
        if self.key.is_none() && attempt.has_changed() {
            (self.warn)(format!(
                "{name} is not kept in the cache, as one of its files has changed"
            ));
            return Ok((graph, used));
        }
        match saved.map(|()| draft.publish(notes)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => unkept(&error),
            Err(failure) => unkept(&failure),
        }
        Ok((graph, used))
    }

    /// All that the map's key covers, and all that can differ between processes.
    fn key(
        &self,
        attempt: &mut Attempt<'_, '_>,
        identity: Vec<(String, String)>,
    ) -> Result<Key, ModelCause> {
        let (spec, backend, device) = (attempt.spec(), attempt.backend, attempt.target.device());
        let mut key = match (self.key, &spec.source) {
            (Some(key), Source::File(_)) => {
                let supplied = spec.complete(Program::new(attempt.settings().format(), b"file"));
                Key::new(&spec.name(), &format!("key {key}"))
                    .with("supplied", &Fingerprint::of(&supplied)?.to_string())
            }
            _ => {
                let content = attempt.content()?;
                let key = Key::new(&spec.name(), &content.to_string());
                match attempt.gather()? {
                    [] => key,
                    ops => key.with(
                        "ops",
                        &super::store::cover(content, ops, self.catalog).to_string(),
                    ),
                }
            }
        };
        let version = backend.probe().map_or("", |info| &info.version);
        let mut facts = vec![
            ("opdock".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
            (
                "backend".to_owned(),
                format!("{} {version}, from {}", backend.name(), backend.owner()),
            ),
            ("options".to_owned(), attempt.options()),
            ("device".to_owned(), device.to_string()),
            ("cpu".to_owned(), processor()),
        ];
        let driven = self.catalog.registries.devices.device(device).ok();
        let driven = driven.filter(|_| device != DeviceId::CPU);
        if let Some(info) = driven.as_ref().and_then(|it| it.info().ok()).cloned() {
            facts.extend(info.driver.map(|it| ("driver".to_owned(), it)));
            facts.extend(info.architecture.map(|it| ("architecture".to_owned(), it)));
        }
        // A backend may repeat a name, or use one of ours.
        let mut joined = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in facts.into_iter().chain(identity) {
            let is_taken = ["model", "ops", "supplied"].contains(&&*name);
            let name = if is_taken {
                format!("engine's {name}")
            } else {
                name
            };
            joined.entry(name).or_default().push(value);
        }
        for (name, values) in joined {
            key = key.with(&name, &values.join("; "));
        }
        Ok(key)
    }

    /// The size and the version of one of the model's files, if a key stands for them and it is there.
    ///
    /// A container image drops the fractions of times. A stamp then ends early, and is a prefix of
    /// the one that the file had before.
    fn stamp(&self, attempt: &Attempt<'_, '_>, source: &str) -> Option<String> {
        let (Some(_), Source::File(model)) = (self.key, &attempt.spec().source) else {
            return None;
        };
        let model = Location::new(model);
        let location = match source.strip_prefix(SOURCE)?.strip_prefix('/') {
            Some(file) => model.parent()?.join(file),
            None => model.clone(),
        };
        let about = self.catalog.registries.filesystems.stat(&location).ok()?;
        let time = about
            .modified()
            .and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let (size, time) = (about.size(), time.unwrap_or_default());
        Some(
            match (
                about.version().filter(|_| model.as_path().is_none()),
                time.subsec_nanos(),
            ) {
                (Some(version), _) => format!("{size} {version} "),
                (None, 0) => format!("{size} {}.", time.as_secs()),
                (None, fraction) => format!("{size} {}.{fraction:09}", time.as_secs()),
            },
        )
    }
}

/// The features of the processor, for which a compiler may have chosen instructions and layouts.
fn processor() -> String {
    let features = opdock_dynlib::cpu::features().join(" ");
    let text = format!("{} {features}", std::env::consts::ARCH);
    // Rust cannot detect AMX yet. Every processor with AVX-512 has this leaf of CPUID.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        let amx = std::arch::x86_64::__cpuid_count(7, 0).edx >> 22 & 0b1101;
        return format!("{text} amx={amx}");
    }
    text
}
