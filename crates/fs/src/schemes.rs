//! Who provides which scheme.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use opdock_once::fork::Mutex;
use opdock_once::{Reservations, Reserved};

use crate::local::Local;
use crate::location::is_scheme;
use crate::{FileSystem, RegisterError};

/// A registered scheme.
#[derive(Clone)]
pub struct Scheme {
    name: String,
    owner: String,
    filesystem: Arc<dyn FileSystem>,
}

impl Scheme {
    /// Its name, in lower case and without `://`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Who registered it.
    pub fn owner(&self) -> &str {
        &self.owner
    }
}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheme")
            .field("name", &self.name)
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}

/// Filesystems to register together, or not at all.
#[derive(Debug)]
#[must_use = "a batch does nothing until it is registered"]
pub struct Batch {
    owner: String,
    overriding: bool,
    schemes: Vec<Scheme>,
}

impl Batch {
    /// An empty batch. Conflicts name it by `owner`.
    pub fn new(owner: impl Into<String>) -> Self {
        Self {
            owner: owner.into(),
            overriding: false,
            schemes: Vec::new(),
        }
    }

    /// Adds the filesystem of one scheme.
    pub fn filesystem(&mut self, scheme: &str, filesystem: impl FileSystem) -> &mut Self {
        self.schemes.push(Scheme {
            name: scheme.to_ascii_lowercase(),
            owner: self.owner.clone(),
            filesystem: Arc::new(filesystem),
        });
        self
    }

    /// Lets the batch take other owners' schemes, except `file`. Open files are not affected.
    pub fn overriding(&mut self, overriding: bool) -> &mut Self {
        self.overriding = overriding;
        self
    }
}

/// A batch whose schemes are reserved. It holds no lock, and dropping it releases them.
#[derive(Debug)]
#[must_use = "the filesystems are not registered until this is committed"]
pub struct Prepared<'a> {
    table: &'a Schemes,
    reserved: Reserved<Scheme>,
}

impl Prepared<'_> {
    /// Registers all of the batch's filesystems at once.
    pub fn commit(self) {
        self.reserved.commit(|batch| {
            let mut active = self.table.active.lock();
            let insert = |new: &Arc<Scheme>| active.insert(new.name.clone(), Scheme::clone(new));
            // The replaced filesystems are returned, so that they are dropped with no lock held.
            batch.iter().map(insert).collect::<Vec<_>>()
        });
    }
}

#[derive(Debug)]
pub(crate) struct Schemes {
    active: Mutex<BTreeMap<String, Scheme>>,
    reservations: Reservations<Scheme>,
}

impl Default for Schemes {
    fn default() -> Self {
        let file = Scheme {
            name: "file".to_owned(),
            owner: "opdock itself".to_owned(),
            filesystem: Arc::new(Local),
        };
        Self {
            active: Mutex::new(BTreeMap::from([(file.name.clone(), file)])),
            reservations: Reservations::default(),
        }
    }
}

impl Schemes {
    pub(crate) fn find(&self, name: &str) -> Option<Arc<dyn FileSystem>> {
        Some(self.active.lock().get(name)?.filesystem.clone())
    }

    pub(crate) fn all(&self) -> Vec<Scheme> {
        self.active.lock().values().cloned().collect()
    }

    pub(crate) fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, RegisterError> {
        let check = |new: &Scheme, rivals: &[Arc<Scheme>]| {
            let (scheme, owner) = (new.name.clone(), new.owner.clone());
            if !is_scheme(scheme.as_bytes()) {
                return Err(RegisterError::InvalidScheme { scheme, owner });
            }
            let active = self.active.lock();
            let staying = active
                .get(&scheme)
                .filter(|_| !batch.overriding || scheme == "file");
            match staying.or(rivals.first().map(|rival| &**rival)) {
                None => Ok(()),
                Some(rival) => Err(RegisterError::Conflict {
                    scheme,
                    owner: rival.owner.clone(),
                    newcomer: owner,
                }),
            }
        };
        Ok(Prepared {
            table: self,
            reserved: self
                .reservations
                .reserve(batch.schemes, Scheme::name, check)?,
        })
    }
}
