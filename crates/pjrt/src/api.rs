//! Calls through a plugin's table, of which only the part that it says it has is ever read.
#![allow(unsafe_code, reason = "calls the plugin")]

use opdock_dynlib::{Library, escape};
use opdock_graph::{Failure, FailureKind};

use crate::sys::{self, Extension, Framed, Function, Handle, Table};
use crate::{Error, misbehaved, unsupported};

/// Every function of the API has this form.
pub(crate) type Entry = unsafe extern "C" fn(arguments: Handle) -> Handle;

/// No plugin is of use without these.
macro_rules! required {
    ($($name:ident)*) => { &[$((sys::$name::PLACE, sys::$name::NAME)),*] };
}
const REQUIRED: &[(usize, &str)] = required! {
    Error_Destroy Error_Message Error_GetCode Plugin_Initialize Event_Destroy Event_Await
    Client_Create Client_PlatformName Client_AddressableDevices Client_Compile
    Client_BufferFromHostBuffer Executable_NumOutputs LoadedExecutable_Destroy
    LoadedExecutable_GetExecutable LoadedExecutable_Execute Buffer_Destroy Buffer_ToHostBuffer
};

/// The table of a plugin that is loaded for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Api {
    table: *const Table,
    /// How many functions the table has.
    count: usize,
    pub(crate) minor: i32,
}

// SAFETY: the table is constant, and any thread may call its functions.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    /// # Safety
    ///
    /// The library must be a trusted PJRT plugin.
    pub(crate) unsafe fn of(library: &Library) -> Result<Self, Error> {
        let refuse = |reason: String| Err(Error::Table { reason });
        // SAFETY: PJRT gives the symbol this type, and the table starts with its size.
        let (table, size) = unsafe {
            let table = library.get::<unsafe extern "C" fn() -> *const Table>("GetPjrtApi")?();
            if table.is_null() {
                return refuse("its GetPjrtApi gives no table".to_owned());
            }
            (table, table.cast::<usize>().read())
        };
        let Some(rest) = size.checked_sub(size_of::<Table>()) else {
            return refuse(format!("its table has only {size} bytes, and no version"));
        };
        // SAFETY: the table has at least these bytes.
        let Table { major, minor, .. } = unsafe { *table };
        if major != 0 {
            return refuse(format!(
                "it has version {major}.{minor} of the PJRT API, but opdock speaks version 0"
            ));
        }
        let count = rest / size_of::<Entry>();
        let this = Self {
            table,
            count,
            minor,
        };
        match (REQUIRED.iter()).find(|(place, _)| this.entry(*place).is_none()) {
            Some((_, name)) => refuse(this.lacks(name)),
            None => Ok(this),
        }
    }

    fn entry(self, place: usize) -> Option<Entry> {
        if place >= self.count {
            return None;
        }
        // SAFETY: `count` functions or nulls follow the start of the table.
        unsafe { *self.table.add(1).cast::<Option<_>>().add(place) }
    }

    fn lacks(self, name: &str) -> String {
        format!("its table, of PJRT API 0.{}, has no {name}", self.minor)
    }

    /// The function that takes `F`, if the table has it.
    pub(crate) fn require<F: Function>(self) -> Result<Entry, Failure> {
        let lacks = || {
            unsupported(format!(
                "the plugin cannot do this: {}",
                self.lacks(F::NAME)
            ))
        };
        self.entry(F::PLACE).ok_or_else(lacks)
    }

    /// The function at `place` among those of the extension of this kind, if the plugin has it.
    pub(crate) fn extension(self, kind: i32, place: usize) -> Option<Entry> {
        // SAFETY: the links are constants of the plugin, and each has the size that it states.
        unsafe {
            let first = Some((*self.table).extensions);
            let links = std::iter::successors(first, |link| Some(link.as_ref()?.next));
            // The bound ends a chain that is a ring.
            let mut links = links.take(1024).take_while(|link| !link.is_null());
            let link = links.find(|&link| (*link).kind == kind)?;
            let end = size_of::<Extension>() + (place + 1) * size_of::<Entry>();
            ((*link).size >= end).then(|| *link.add(1).cast::<Option<Entry>>().add(place))?
        }
    }

    pub(crate) fn frame<T>(self, fields: T) -> Framed<T> {
        Framed::new(fields, self.minor > sys::MINOR)
    }

    /// Calls the function that takes these arguments, and returns them with what it has stored.
    ///
    /// # Safety
    ///
    /// The arguments must be as the header describes them.
    pub(crate) unsafe fn call<F: Function>(self, arguments: F) -> Result<F, Failure> {
        let (entry, mut framed) = (self.require::<F>()?, self.frame(arguments));
        // SAFETY: the caller's promise, and the result is null or an error that is ours.
        unsafe { self.check(F::NAME, entry((&raw mut framed).cast())) }?;
        Ok(framed.fields)
    }

    /// Turns what the function `name` returned into a result.
    ///
    /// # Safety
    ///
    /// `error` must be null, or an error of this plugin that is not used again.
    pub(crate) unsafe fn check(self, name: &str, error: Handle) -> Result<(), Failure> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the error is live until it is destroyed, and its message is copied before that.
        let (message, code) = unsafe {
            let said = self.ask(sys::Error_Message {
                error,
                ..Default::default()
            });
            let message = text(said.message, said.message_size);
            let code = self.ask(sys::Error_GetCode { error, code: 0 }).code;
            self.ask(sys::Error_Destroy { error });
            (message, code)
        };
        let lines: Vec<_> = message.trim_end().lines().map(escape).collect();
        let message = lines.join("\n");
        Err(match code {
            3 => Failure::new(FailureKind::InvalidArgument, message),
            8 => Failure::new(FailureKind::OutOfMemory, message),
            12 => unsupported(format!("{name} is unimplemented for this: {message}")),
            _ => Failure::new(FailureKind::Other, message),
        })
    }

    /// Calls a function on errors, of which two return nothing.
    ///
    /// # Safety
    ///
    /// As for [`Self::call`].
    unsafe fn ask<F: Function>(self, arguments: F) -> F {
        let mut framed = self.frame(arguments);
        if let Some(entry) = self.entry(F::PLACE) {
            // SAFETY: the caller's promise. In C's calling conventions a pointer may be ignored.
            unsafe {
                let entry = std::mem::transmute::<Entry, unsafe extern "C" fn(Handle)>(entry);
                entry((&raw mut framed).cast());
            }
        }
        framed.fields
    }

    /// Waits for an event and destroys it. A null one has happened.
    ///
    /// # Safety
    ///
    /// `event` must be null, or an event of this plugin that is not used again.
    pub(crate) unsafe fn wait(self, event: Handle) -> Result<(), Failure> {
        if event.is_null() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe {
            let outcome = self.call(sys::Event_Await { event });
            let _ = self.call(sys::Event_Destroy { event });
            outcome.map(drop)
        }
    }
}

/// Refuses the null that a plugin has stored for `what` although it reported success.
pub(crate) fn made(handle: Handle, what: &str) -> Result<Handle, Failure> {
    match handle.is_null() {
        true => Err(misbehaved(format_args!("gave no {what}, and no error"))),
        false => Ok(handle),
    }
}

/// # Safety
///
/// `first` must be null, or point to `count` items that do not change during `'a`.
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    match first.is_null() || count == 0 {
        true => &[],
        // SAFETY: the caller's promise.
        false => unsafe { std::slice::from_raw_parts(first, count) },
    }
}

/// # Safety
///
/// As for [`items`].
pub(crate) unsafe fn text(first: *const u8, count: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { items(first, count) }).into_owned()
}
