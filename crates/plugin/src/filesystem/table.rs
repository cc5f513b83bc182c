//! The C table of a [`FileSystem`].
//!
//! The host calls each function as `OpdockFileSystem` documents: each handle is what `start`, `open`
//! or `create` stored and has not been closed, one thread at a time uses a reader or a writer, and
//! the other pointers are valid for the call. Every safety comment here rests on that.
#![allow(unsafe_code, reason = "the host calls these functions")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::slice;

use opdock_abi::{
    OpdockFileList, OpdockFileSystem, OpdockInit, OpdockSink as Sink, OpdockStr, borrow_slice,
    read_sized,
};
use opdock_schema::MAX_NAME_BYTES;

use super::{FileSystem, Metadata, ReadFile, WriteFile};
use crate::Settings;
use crate::error::{guard, offered};
use crate::manifest::{Line, Provided};
use crate::{Error, Result, Status};

type Handle = *mut c_void;
type Reader = Box<dyn ReadFile>;
/// `None` once it is committed.
type Writer = Option<Box<dyn WriteFile>>;

/// What `plugin!` wraps a filesystem in.
#[derive(Debug)]
pub struct Table<F>(PhantomData<F>);

impl<F: FileSystem> Table<F> {
    const SCHEME: [u8; MAX_NAME_BYTES + 1] = {
        let scheme = F::SCHEME.as_bytes();
        assert!(
            is_scheme(scheme),
            "SCHEME is a lower-case letter, then 1 to 127 of those, digits, `+`, `-` or `.`"
        );
        let mut name = [0; MAX_NAME_BYTES + 1];
        name.split_at_mut(scheme.len()).0.copy_from_slice(scheme);
        name
    };
}

const fn is_scheme(text: &[u8]) -> bool {
    let mut rest = text;
    while let [b'a'..=b'z' | b'0'..=b'9' | b'+' | b'-' | b'.', later @ ..] = rest {
        rest = later;
    }
    rest.is_empty() && text.len() <= MAX_NAME_BYTES && matches!(text, [b'a'..=b'z', _, ..])
}

// SAFETY: each function forwards to the safe traits, with the handles that this table made.
unsafe impl<F: FileSystem> Provided for Table<F> {
    type Table = OpdockFileSystem;

    const LINES: &'static [Line] = &[Line::new("filesystem", F::SCHEME)];

    const TABLE: OpdockFileSystem = OpdockFileSystem {
        scheme: (&Self::SCHEME as &'static [u8]).as_ptr().cast(),
        start: Some(start::<F>),
        stop: Some(free::<F>),
        open: Some(open::<F>),
        read: Some(read),
        close_reader: Some(free::<Reader>),
        stat: Some(stat::<F>),
        list: Some(list::<F>),
        create: Some(create::<F>),
        write: Some(write),
        commit: Some(commit),
        close_writer: Some(free::<Writer>),
        remove: Some(remove::<F>),
        rename: Some(rename::<F>),
        ..OpdockFileSystem::EMPTY
    };
}

fn handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)).cast()
}

unsafe extern "C" fn free<T>(handle: Handle) {
    // SAFETY: `handle` made it from a `T`, and the host frees it once.
    let value = unsafe { Box::from_raw(handle.cast::<T>()) };
    if let Err(message) = opdock_once::catch_panic(|| drop(value)) {
        let _ = opdock_once::catch_panic(|| {
            tracing::warn!("a filesystem's destructor panicked: {message}")
        });
    }
}

/// # Safety
///
/// The host lends `text` for `'a`.
unsafe fn text<'a>(text: OpdockStr) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    str::from_utf8(unsafe { text.as_bytes() })
        .map_err(|cause| Error::new(Status::INVALID_ARGUMENT, cause))
}

/// # Safety
///
/// `found` is what the host passed to the current function.
unsafe fn report(found: OpdockFileList, name: &str, metadata: &Metadata) -> Result<()> {
    // SAFETY: the caller's promise, and the description outlives the call.
    unsafe { offered(found.add, "add")?(found.context, &metadata.to_raw(name)) };
    Ok(())
}

macro_rules! trampolines {
    ($(fn $name:ident $(<$F:ident>)? ($($arg:ident: $ty:ty),*) $body:block)+) => {$(
        unsafe extern "C" fn $name $(<$F: FileSystem>)? ($($arg: $ty,)* error: Sink) -> Status {
            // SAFETY: the table promises each body its handle, its borrowed arguments and a place
            // for each result.
            unsafe { guard(error, || $body) }
        }
    )+};
}

trampolines! {
    fn start<F>(_data: *const c_void, init: *const OpdockInit, filesystem: *mut Handle) {
        filesystem.write(handle(F::start(&Settings::read(&read_sized(init))?)?));
        Ok(())
    }
    fn open<F>(filesystem: Handle, uri: OpdockStr, found: OpdockFileList, reader: *mut Handle) {
        let (file, metadata) = F::open(&*filesystem.cast(), text(uri)?)?;
        report(found, "", &metadata)?;
        reader.write(handle::<Reader>(file));
        Ok(())
    }
    fn read(reader: Handle, offset: u64, to: *mut c_void, size: usize, count: *mut usize) {
        let buffer = slice::from_raw_parts_mut(to.cast(), size);
        count.write((*reader.cast::<Reader>()).read_at(offset, buffer)?);
        Ok(())
    }
    fn stat<F>(filesystem: Handle, uri: OpdockStr, found: OpdockFileList) {
        report(found, "", &F::stat(&*filesystem.cast(), text(uri)?)?)
    }
    fn list<F>(
        filesystem: Handle, uri: OpdockStr, token: OpdockStr, found: OpdockFileList, next: Sink
    ) {
        let token = Some(text(token)?).filter(|token| !token.is_empty());
        let page = F::list(&*filesystem.cast(), text(uri)?, token)?;
        if page.next.as_deref() == Some("") {
            return Err("the plugin gave an empty token for the next page".into());
        }
        next.append(page.next.as_deref().unwrap_or_default());
        page.entries.iter().try_for_each(|(name, metadata)| report(found, name, metadata))
    }
    fn create<F>(filesystem: Handle, uri: OpdockStr, writer: *mut Handle) {
        let file = F::create(&*filesystem.cast(), text(uri)?)?;
        writer.write(handle::<Writer>(Some(file)));
        Ok(())
    }
    fn write(writer: Handle, from: *const c_void, size: usize) {
        let file = (*writer.cast::<Writer>()).as_mut().ok_or("the file is already committed")?;
        file.write(borrow_slice(from.cast(), size))
    }
    fn commit(writer: Handle) {
        (*writer.cast::<Writer>()).take().ok_or("the file is already committed")?.commit()
    }
    fn remove<F>(filesystem: Handle, uri: OpdockStr) {
        F::delete(&*filesystem.cast(), text(uri)?)
    }
    fn rename<F>(filesystem: Handle, from: OpdockStr, to: OpdockStr) {
        F::rename(&*filesystem.cast(), text(from)?, text(to)?)
    }
}
