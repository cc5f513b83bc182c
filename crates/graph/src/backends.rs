use std::fmt;
use std::sync::Arc;

use opdock_once::fork::Mutex;
use opdock_once::{Reservations, Reserved};

use crate::{Backend, CompiledGraph, Error, Program, RegisteredBackend, Target};

/// Backends by name, in the order in which they are tried.
#[derive(Default)]
pub struct Backends {
    backends: Mutex<Vec<RegisteredBackend>>,
    reservations: Reservations<RegisteredBackend>,
}

/// Backends to register together or not at all.
#[derive(Debug)]
#[must_use = "a batch does nothing until it is registered"]
pub struct Batch {
    owner: String,
    backends: Vec<RegisteredBackend>,
    overriding: bool,
}

/// A [`Batch`] whose names are reserved. Dropping it frees them.
#[derive(Debug)]
#[must_use = "nothing is registered until `commit`"]
pub struct Prepared<'a> {
    registry: &'a Backends,
    reserved: Reserved<RegisteredBackend>,
}

impl Batch {
    /// An empty batch. Conflicts name its `owner`.
    pub fn new(owner: impl Into<String>) -> Self {
        Self {
            owner: owner.into(),
            backends: Vec::new(),
            overriding: false,
        }
    }

    /// Adds a backend for programs in these formats. None of its code runs until it is used.
    pub fn backend(
        &mut self,
        name: impl Into<String>,
        formats: &[impl AsRef<str>],
        backend: impl Backend,
    ) -> &mut Self {
        let formats = formats
            .iter()
            .map(|format| format.as_ref().to_owned())
            .collect();
        self.backends.push(RegisteredBackend::new(
            name.into(),
            self.owner.clone(),
            formats,
            Box::new(backend),
        ));
        self
    }

    /// Whether to replace backends of the same names. Graphs that they compiled go on working.
    pub fn overriding(&mut self, overriding: bool) -> &mut Self {
        self.overriding = overriding;
        self
    }
}

impl Backends {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers one backend, with its name as its owner.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], if a name is taken.
    pub fn register(
        &self,
        name: &str,
        formats: &[&str],
        backend: impl Backend,
    ) -> Result<(), Error> {
        let mut batch = Batch::new(name);
        batch.backend(name, formats, backend);
        self.prepare(batch).map(Prepared::commit)
    }

    /// Reserves the names of `batch`, so that it can be committed together with other registries.
    ///
    /// # Errors
    ///
    /// [`Error::Conflict`], if a name is taken or reserved.
    pub fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, Error> {
        let check = |new: &RegisteredBackend, rivals: &[Arc<RegisteredBackend>]| {
            let backends = self.backends.lock();
            let old = backends.iter().find(|old| old.name() == new.name());
            let staying = old.filter(|_| !batch.overriding);
            match staying.or(rivals.first().map(|rival| &**rival)) {
                None => Ok(()),
                Some(rival) => Err(Error::Conflict {
                    name: new.name().to_owned(),
                    owner: rival.owner().to_owned(),
                    newcomer: new.owner().to_owned(),
                }),
            }
        };
        let reservations = &self.reservations;
        Ok(Prepared {
            registry: self,
            reserved: reservations.reserve(batch.backends, RegisteredBackend::name, check)?,
        })
    }

    /// Every backend, in order of registration.
    pub fn list(&self) -> Vec<RegisteredBackend> {
        self.backends.lock().clone()
    }

    /// The backend of this name.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownBackend`], which lists the names.
    pub fn get(&self, name: &str) -> Result<RegisteredBackend, Error> {
        let all = self.list();
        all.iter()
            .find(|backend| backend.name() == name)
            .cloned()
            .ok_or_else(|| Error::UnknownBackend {
                name: name.to_owned(),
                known: all
                    .iter()
                    .map(|backend| backend.name().to_owned())
                    .collect(),
            })
    }

    /// The backends for a format, in order of registration: at least one.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownFormat`], which lists the formats.
    pub fn for_format(&self, format: &str) -> Result<Vec<RegisteredBackend>, Error> {
        let (readers, others): (Vec<_>, Vec<_>) = self
            .list()
            .into_iter()
            .partition(|backend| backend.reads(format));
        if !readers.is_empty() {
            return Ok(readers);
        }
        let mut known: Vec<_> = others
            .iter()
            .flat_map(RegisteredBackend::formats)
            .cloned()
            .collect();
        known.sort();
        known.dedup();
        Err(Error::UnknownFormat {
            format: format.to_owned(),
            known,
        })
    }

    /// Compiles `program` with the first backend that accepts it. The reasons of those before it
    /// are in [`CompiledGraph::refusals`].
    ///
    /// # Errors
    ///
    /// An error of [`Program::check`] or [`Self::for_format`], or [`Error::Refused`] with the reasons.
    pub fn compile(
        &self,
        program: &Program<'_>,
        target: impl Into<Target>,
    ) -> Result<CompiledGraph, Error> {
        let target = target.into();
        program.check()?;
        let mut refusals = Vec::new();
        for backend in self.for_format(program.format())? {
            match backend.build(program, target.clone()) {
                Ok(graph) => return graph.with_refusals(refusals).serving(program),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Err(Error::Refused(refusals))
    }
}

impl Prepared<'_> {
    /// Makes the batch's backends visible, all at once.
    pub fn commit(self) {
        self.reserved.commit(|batch| {
            let (mut backends, mut replaced) = (self.registry.backends.lock(), Vec::new());
            for new in batch.iter().map(|new| RegisteredBackend::clone(new)) {
                match backends.iter_mut().find(|old| old.name() == new.name()) {
                    Some(old) => replaced.push(std::mem::replace(old, new)),
                    None => backends.push(new),
                }
            }
            replaced
        });
    }
}

impl fmt::Debug for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list()).finish()
    }
}
