//! Which driver provides which kind.

use std::sync::Arc;

use opdock_once::{Reservations, Reserved};
use opdock_tensor::DeviceKind;

use crate::append_only::AppendOnly;
use crate::lazy::Kind;
use crate::usage::Suspension;
use crate::{Driver, Error};

/// Drivers to register together, or not at all.
#[must_use = "a batch does nothing until it is registered"]
pub struct Batch {
    owner: String,
    overriding: bool,
    drivers: Vec<(DeviceKind, Box<dyn Driver>)>,
}

impl Batch {
    /// An empty batch. Conflicts name it by `owner`.
    pub fn new(owner: impl Into<String>) -> Self {
        Self {
            owner: owner.into(),
            overriding: false,
            drivers: Vec::new(),
        }
    }

    /// Adds the driver of one kind, without starting it.
    pub fn driver(&mut self, kind: DeviceKind, driver: impl Driver) -> &mut Self {
        self.drivers.push((kind, Box::new(driver)));
        self
    }

    /// Lets the batch replace other owners' drivers, unless their devices are in use.
    ///
    /// Once the batch is prepared, and unless it is then dropped, those drivers initialise no device.
    pub fn overriding(&mut self, overriding: bool) -> &mut Self {
        self.overriding = overriding;
        self
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kinds: Vec<_> = self.drivers.iter().map(|(kind, _)| kind).collect();
        f.debug_struct("Batch")
            .field("owner", &self.owner)
            .field("overriding", &self.overriding)
            .field("kinds", &kinds)
            .finish()
    }
}

/// A batch whose kinds are reserved. It holds no lock, and dropping it releases them.
#[must_use = "the drivers are not registered until this is committed"]
pub struct Prepared<'a> {
    claims: &'a Claims,
    owner: String,
    // Fields drop in order, so the old drivers resume before another batch can reserve their kinds.
    overridden: Vec<Suspension<'a>>,
    reserved: Reserved<Kind>,
}

impl Prepared<'_> {
    /// Registers all of the batch's drivers at once.
    pub fn commit(self) {
        self.reserved.commit(|kinds| {
            // Most plugins have no driver, and their batches would only slow lookups down.
            if !kinds.is_empty() {
                self.claims.batches.push(kinds.to_vec());
            }
            // This comes second, so that a reader always finds the old driver or the new one.
            self.overridden.into_iter().for_each(Suspension::retire);
        });
    }
}

impl std::fmt::Debug for Prepared<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prepared")
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    /// The drivers of each committed batch, which one push makes visible together.
    batches: AppendOnly<Vec<Arc<Kind>>>,
    reservations: Reservations<Kind>,
}

impl Claims {
    /// The kind's current driver.
    #[inline]
    pub(crate) fn find(&self, kind: DeviceKind) -> Option<&Kind> {
        let is_current = |it: &&Kind| it.backend.kind == kind && !it.backend.usage.is_retired();
        self.batches
            .find_map(|batch| batch.iter().map(|it| &**it).find(is_current))
    }

    /// Every driver that was ever committed, including those that were overridden.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Kind> {
        self.batches.iter().flatten().map(|kind| &**kind)
    }

    pub(crate) fn kinds(&self) -> Vec<DeviceKind> {
        let mut kinds = Vec::new();
        for backend in self.all().map(|kind| &kind.backend) {
            // During a commit, a kind has two drivers that are not retired.
            if !backend.usage.is_retired() && !kinds.contains(&backend.kind) {
                kinds.push(backend.kind);
            }
        }
        kinds
    }

    pub(crate) fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, Error> {
        let check = |new: &Kind, rivals: &[Arc<Kind>]| {
            let staying = self.find(new.backend.kind).filter(|_| !batch.overriding);
            match staying.or(rivals.first().map(|rival| &**rival)) {
                None => Ok(()),
                Some(rival) => Err(Error::Conflict {
                    kind: new.backend.kind,
                    owner: rival.owner.clone(),
                    newcomer: new.owner.clone(),
                }),
            }
        };
        let kinds: Vec<_> = batch.drivers.iter().map(|&(kind, _)| kind).collect();
        let new = |(kind, driver)| Kind::new(kind, driver, batch.owner.clone());
        let drivers = batch.drivers.into_iter().map(new);
        let reserved = self
            .reservations
            .reserve(drivers, |it| it.backend.kind.name(), check)?;
        // The kinds are reserved, so no other batch can suspend or replace these drivers meanwhile.
        let overridden = kinds.into_iter().filter_map(|kind| {
            let old = self.find(kind)?;
            Some(old.backend.usage.suspend().ok_or_else(|| Error::InUse {
                kind,
                owner: old.owner.clone(),
                newcomer: batch.owner.clone(),
            }))
        });
        Ok(Prepared {
            claims: self,
            overridden: overridden.collect::<Result<_, _>>()?,
            owner: batch.owner,
            reserved,
        })
    }
}
