//! The symbols by which a Mach-O or PE file links to others. Each import names its library.

use std::collections::HashMap;

use super::{Defect, NAMES_LIMIT};

#[derive(Default)]
pub(crate) struct Linkage {
    pub imports: Vec<Import>,
    /// By name, and in a PE file also by `#` and the ordinal.
    pub exports: HashMap<String, Export>,
}

pub(crate) struct Import {
    /// Empty if any library may define it.
    pub library: String,
    pub name: String,
    /// Whether the load fails without it. It does not for a weak or a delayed one.
    pub is_required: bool,
}

pub(crate) struct Export {
    /// The library and the name that a PE file passes the request on to.
    pub forward: Option<(String, String)>,
    /// Whether this is the ordinal of an export that also has a name.
    pub is_alias: bool,
}

/// Counts the names that are read, since a small table can expand to a huge list of them.
#[derive(Default)]
pub(super) struct Budget(u64);

impl Budget {
    pub fn keep(&mut self, name: String) -> Result<String, Defect> {
        self.0 += (name.len() + 4 * size_of::<String>()) as u64;
        Defect::limit("symbol names", self.0, NAMES_LIMIT).map(|()| name)
    }
}
