//! Who provides which kind: a log of claims, in which the earlier of two rivals wins.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use once_cell::race::OnceBox;
use opdock_tensor::DeviceKind;

use crate::append_only::AppendOnly;
use crate::lazy::Kind;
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
    ticket: Arc<Ticket>,
    kinds: Vec<(&'a Claim, Box<Kind>)>,
}

impl Prepared<'_> {
    /// Registers all of the batch's drivers at once.
    pub fn commit(mut self) {
        let mut installed = Vec::new();
        for (claim, kind) in self.kinds.drain(..) {
            claim.installed.get_or_init(|| kind);
            let rivals = self
                .claims
                .0
                .iter()
                .filter(|rival| rival.kind == claim.kind);
            installed.extend(rivals.filter(|rival| rival.active().is_some()));
        }
        self.ticket.state.store(COMMITTED, Ordering::SeqCst);
        // Afterwards, so that a reader always finds one of the two.
        for replaced in installed {
            replaced.replaced.store(true, Ordering::SeqCst);
        }
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        if self.ticket.state.load(Ordering::SeqCst) == PENDING {
            self.ticket.state.store(ABANDONED, Ordering::SeqCst);
        }
    }
}

impl std::fmt::Debug for Prepared<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prepared")
            .field("owner", &self.ticket.owner)
            .finish_non_exhaustive()
    }
}

const PENDING: u8 = 0;
const COMMITTED: u8 = 1;
const ABANDONED: u8 = 2;

/// Shared by a batch's claims, so that one store commits them all.
struct Ticket {
    owner: String,
    state: AtomicU8,
}

struct Claim {
    kind: DeviceKind,
    ticket: Arc<Ticket>,
    installed: OnceBox<Kind>,
    replaced: AtomicBool,
}

impl Claim {
    #[inline]
    fn active(&self) -> Option<&Kind> {
        let committed = self.ticket.state.load(Ordering::SeqCst) == COMMITTED;
        let active = committed && !self.replaced.load(Ordering::SeqCst);
        self.installed.get().filter(|_| active)
    }
}

#[derive(Default)]
pub(crate) struct Claims(AppendOnly<Claim>);

impl Claims {
    /// The kind's driver, and its owner.
    #[inline]
    pub(crate) fn find(&self, kind: DeviceKind) -> Option<(&Kind, &str)> {
        self.0.find_map(|claim| {
            let claim = Some(claim).filter(|claim| claim.kind == kind)?;
            Some((claim.active()?, claim.ticket.owner.as_str()))
        })
    }

    /// Every driver that was ever committed, as a replaced one's handles still work.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Kind> {
        self.0.iter().filter_map(|claim| claim.installed.get())
    }

    pub(crate) fn kinds(&self) -> Vec<DeviceKind> {
        let mut kinds = Vec::new();
        for claim in self.0.iter().filter(|claim| claim.active().is_some()) {
            if !kinds.contains(&claim.kind) {
                kinds.push(claim.kind);
            }
        }
        kinds
    }

    pub(crate) fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, Error> {
        let mut prepared = Prepared {
            claims: self,
            ticket: Arc::new(Ticket {
                owner: batch.owner,
                state: AtomicU8::new(PENDING),
            }),
            kinds: Vec::new(),
        };
        let ticket = prepared.ticket.clone();
        // Also checked first, so that a batch that is refused again and again does not grow the log.
        for (kind, _) in &batch.drivers {
            self.check(*kind, usize::MAX, &ticket.owner, batch.overriding)?;
        }
        for (kind, driver) in batch.drivers {
            let index = self.0.push(Claim {
                kind,
                ticket: ticket.clone(),
                installed: OnceBox::new(),
                replaced: AtomicBool::new(false),
            });
            self.check(kind, index, &ticket.owner, batch.overriding)?;
            let claim = self.0.get(index).expect("it was just pushed");
            prepared
                .kinds
                .push((claim, Box::new(Kind::new(kind, driver))));
        }
        Ok(prepared)
    }

    /// Looks for a rival among the first `earlier` claims.
    fn check(
        &self,
        kind: DeviceKind,
        earlier: usize,
        owner: &str,
        overriding: bool,
    ) -> Result<(), Error> {
        for rival in self.0.iter().take(earlier).filter(|c| c.kind == kind) {
            let names = || (rival.ticket.owner.clone(), owner.to_owned());
            let pending = rival.ticket.state.load(Ordering::SeqCst) == PENDING;
            let active = rival.active();
            if pending || (active.is_some() && !overriding) {
                let (owner, newcomer) = names();
                return Err(Error::Conflict {
                    kind,
                    owner,
                    newcomer,
                });
            }
            if active.is_some_and(Kind::is_in_use) {
                let (owner, newcomer) = names();
                return Err(Error::InUse {
                    kind,
                    owner,
                    newcomer,
                });
            }
        }
        Ok(())
    }
}
