//! Copies a plugin's arrays of tables, and matches them to its manifest.
#![allow(unsafe_code, reason = "reads a plugin's constant tables")]

use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, c_char};
use std::fmt::Display;

use opdock_abi::{Growable, OpdockTables, read_sized};
use opdock_schema::Manifest;

use crate::Cause;

/// A type of table that a descriptor lists.
pub(crate) trait Table: Growable {
    /// What messages call one, such as "kernel".
    const WHAT: &str;

    /// The keys of the tables that the manifest promises.
    fn declared(manifest: &Manifest) -> Vec<String>;

    /// This table's key, unless a name in it is null.
    ///
    /// # Safety
    ///
    /// `self` must be a copy of a trusted plugin's table.
    unsafe fn key(&self) -> Option<String>;

    /// The name of a required function that is null.
    fn lacks(&self) -> Option<&'static str>;

    /// The ABI version that the manifest must ask for. Older hosts would skip part of this table.
    fn needs_abi(&self) -> (u32, u32) {
        (1, 0)
    }
}

/// Valid tables: exactly one for each key that the manifest declares.
pub(crate) struct Tables<T>(HashMap<String, T>);

// SAFETY: the ABI makes tables constant for the life of the process, and usable from any thread.
unsafe impl<T: Table> Send for Tables<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Table> Sync for Tables<T> {}

impl<T: Table> Tables<T> {
    /// # Safety
    ///
    /// `list` must be a trusted plugin's array of `T`.
    pub(crate) unsafe fn read(list: OpdockTables, manifest: &Manifest) -> Result<Self, Cause> {
        let OpdockTables {
            first,
            count,
            stride,
        } = list;
        let what = T::WHAT;
        if count != 0
            && (first.is_null() || stride == 0 || !stride.is_multiple_of(size_of::<usize>()))
        {
            return Err(invalid(format_args!(
                "its {what} array is null or has a stride of {stride}; use OPDOCK_TABLES"
            )));
        }
        let mut promised = BTreeSet::from_iter(T::declared(manifest));
        let mut tables = HashMap::with_capacity(promised.len());
        // A wrong `count` cannot run far, as the first table that is not declared ends the loop.
        for index in 0..count {
            let source = first
                .wrapping_byte_add(index.wrapping_mul(stride))
                .cast::<T>();
            // SAFETY: the array has `count` tables, `stride` apart, and each starts with its size.
            let size = unsafe { source.cast::<usize>().read_unaligned() };
            if size == 0 || size > stride {
                return Err(invalid(format_args!(
                    "{what} {index} has a `size` of {size}; set it to the table's sizeof"
                )));
            }
            // SAFETY: the table is readable for `size` bytes, and belongs to a trusted plugin.
            let (table, key) = unsafe {
                let table = read_sized(source);
                (table, table.key())
            };
            let key = key.ok_or_else(|| invalid(format_args!("{what} {index} has no name")))?;
            if !promised.remove(&key) {
                let fault = if tables.contains_key(&key) {
                    "is there twice"
                } else {
                    "is not in the manifest"
                };
                return Err(invalid(format_args!("the {what} {key} {fault}")));
            }
            if let Some(function) = table.lacks() {
                return Err(invalid(format_args!(
                    "the {what} {key} has no `{function}`"
                )));
            }
            if let needed @ (major, minor) = table.needs_abi()
                && needed > manifest.abi()
            {
                return Err(invalid(format_args!(
                    "the {what} {key} has a function of ABI {major}.{minor}, which older hosts would skip; \
                     write `abi: {major}.{minor}` in the manifest"
                )));
            }
            tables.insert(key, table);
        }
        match promised.first() {
            Some(key) => Err(invalid(format_args!(
                "the {what} {key} is in the manifest, but has no table"
            ))),
            None => Ok(Self(tables)),
        }
    }

    /// The table for a key that the manifest declares.
    pub(crate) fn get(&self, key: &str) -> &T {
        self.0
            .get(key)
            .expect("every build of a plugin declares the same keys")
    }
}

/// # Safety
///
/// `text` must be null, or point to a NUL-terminated string.
pub(crate) unsafe fn name(text: *const c_char) -> Option<String> {
    // SAFETY: `text` is not null here, so the caller guarantees that it ends with a NUL.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    Some(text.to_string_lossy().into_owned())
}

pub(crate) fn invalid(problem: impl Display) -> Cause {
    Cause::Tables {
        problem: problem.to_string(),
    }
}
