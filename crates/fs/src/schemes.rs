//! Who provides which scheme.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use opdock_once::fork::Mutex;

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
    schemes: Vec<Scheme>,
}

impl Prepared<'_> {
    /// Registers all of the batch's filesystems at once.
    pub fn commit(mut self) {
        let mut replaced = Vec::new();
        let mut state = self.table.0.lock();
        for scheme in self.schemes.drain(..) {
            state.reserved.remove(&scheme.name);
            replaced.extend(state.active.insert(scheme.name.clone(), scheme));
        }
        // Their destructors are foreign code.
        drop(state);
        drop(replaced);
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        for scheme in &self.schemes {
            self.table.0.lock().reserved.remove(&scheme.name);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Schemes(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    active: BTreeMap<String, Scheme>,
    /// The owner of each scheme that is prepared and not committed.
    reserved: BTreeMap<String, String>,
}

impl Default for Schemes {
    fn default() -> Self {
        let file = Scheme {
            name: "file".to_owned(),
            owner: "opdock itself".to_owned(),
            filesystem: Arc::new(Local),
        };
        let active = BTreeMap::from([(file.name.clone(), file)]);
        Self(Mutex::new(State {
            active,
            ..State::default()
        }))
    }
}

impl Schemes {
    pub(crate) fn find(&self, name: &str) -> Option<Arc<dyn FileSystem>> {
        Some(self.0.lock().active.get(name)?.filesystem.clone())
    }

    pub(crate) fn all(&self) -> Vec<Scheme> {
        self.0.lock().active.values().cloned().collect()
    }

    pub(crate) fn prepare(&self, batch: Batch) -> Result<Prepared<'_>, RegisterError> {
        self.reserve(&batch)?;
        Ok(Prepared {
            table: self,
            schemes: batch.schemes,
        })
    }

    fn reserve(&self, batch: &Batch) -> Result<(), RegisterError> {
        let mut state = self.0.lock();
        for (index, Scheme { name, owner, .. }) in batch.schemes.iter().enumerate() {
            if !is_scheme(name.as_bytes()) {
                return Err(RegisterError::InvalidScheme {
                    scheme: name.clone(),
                    owner: owner.clone(),
                });
            }
            let active = state
                .active
                .get(name)
                .filter(|_| !batch.overriding || name == "file");
            let twin = batch.schemes[..index]
                .iter()
                .find(|twin| twin.name == *name);
            let rival = active.or(twin).map(|rival| &rival.owner);
            if let Some(existing) = rival.or(state.reserved.get(name)) {
                return Err(RegisterError::Conflict {
                    scheme: name.clone(),
                    owner: existing.clone(),
                    newcomer: owner.clone(),
                });
            }
        }
        let names = batch
            .schemes
            .iter()
            .map(|scheme| (scheme.name.clone(), scheme.owner.clone()));
        state.reserved.extend(names);
        Ok(())
    }
}
