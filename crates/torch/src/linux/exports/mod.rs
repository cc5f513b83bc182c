//! The C functions that a library imports from PyTorch, as `torch/csrc/stable/c/shim.h` and
//! `torch/csrc/inductor/aoti_torch/c/shim.h` declare them.
//!
//! The types of their parameters carry the promises of those headers. Only a library's call makes a
//! [`Handle`], a [`Name`] or an [`Out`], so using one is safe.
#![allow(unsafe_code, reason = "functions that libraries call")]

/// Defines `symbols`, which lists these functions. Each returns 0, or else 1 after recording its error.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) $body:block)+) => {
        pub(super) fn symbols() -> Vec<super::Symbol> {
            $(
                #[allow(non_snake_case, reason = "PyTorch's name")]
                unsafe extern "C" fn $name($($argument: $ty),*) -> i32 {
                    super::answer(move || $body)
                }
            )+
            vec![$((stringify!($name), $name as *const () as usize)),+]
        }
    };
}

mod calls;
mod constants;
mod cuda;
mod lacking;
mod tensors;
mod values;

use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

pub(super) use lacking::stub;
use opdock_dynlib::escape;
use opdock_once::catch_panic;

use super::tensor::{Layout, Tensor};
use super::{Result, context, cxx};

/// A function's name and address.
pub(super) type Symbol = (&'static str, usize);

thread_local! {
    /// The last failure's message, and the same with a line break, which is how a library prints it.
    static FAILURE: RefCell<[CString; 2]> = RefCell::default();
}

/// Every function that the shim has.
pub(super) fn all() -> Vec<Symbol> {
    let others = [
        ("aoti_torch_check", cxx::check as *const ()),
        ("aoti_torch_warn", warn as _),
        ("torch_c10_cuda_free_error_msg", cuda::free_message as _),
        ("torch_exception_get_what", what::<1> as _),
        ("torch_exception_get_what_without_backtrace", what::<0> as _),
        (
            "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm",
            cxx::replace_cold as _,
        ),
        // A library only names this, to ask for streams that are ready, as `cxx::start` makes them.
        ("_ZSt21ios_base_library_initv", nothing as _),
    ];
    let others = others
        .map(|(name, function)| (name, function as usize))
        .into();
    [
        others,
        calls::symbols(),
        constants::symbols(),
        cuda::symbols(),
        tensors::symbols(),
        values::symbols(),
    ]
    .concat()
}

/// The body of a function that a library calls: nothing unwinds out of it.
#[inline]
fn answer(body: impl FnOnce() -> Result) -> i32 {
    match catch_panic(body) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => fail(error.to_string()),
        Err(message) => fail(message),
    }
}

#[cold]
fn fail(message: String) -> i32 {
    let text = |end| CString::new(message.replace('\0', " ") + end).unwrap_or_default();
    // A library's destructors may run after this thread's.
    let _ = FAILURE.try_with(|failure| failure.replace([text(""), text("\n")]));
    context::with(|call| call.map(|call| call.changes().failure = Some(message)));
    1
}

extern "C" fn what<const FORM: usize>() -> *const c_char {
    let text = FAILURE.try_with(|failure| failure.borrow()[FORM].as_ptr());
    text.unwrap_or(c"".as_ptr())
}

extern "C" fn warn(_function: Name, _file: Name, _line: u32, message: Name) {
    let _ = catch_panic(|| tracing::warn!("a PyTorch op warns: {}", escape(&message.text())));
}

extern "C" fn nothing() {}

/// A tensor that the library lends.
#[repr(transparent)]
struct Handle(*const Layout);

impl Handle {
    #[inline]
    fn peek(&self) -> Result<&Layout> {
        // SAFETY: a handle is null or what `Arc::into_raw` gave, and the library has not deleted it.
        Ok(unsafe { self.0.as_ref() }.ok_or("a tensor's handle is null")?)
    }

    fn get(&self) -> Result<Tensor> {
        self.peek()?;
        // SAFETY: as in `peek`, and the new count is the result's.
        unsafe {
            Arc::increment_strong_count(self.0);
            Ok(Tensor(Arc::from_raw(self.0)))
        }
    }
}

/// A C string that the library lends. A null one is empty.
#[repr(transparent)]
struct Name(*const c_char);

impl Name {
    fn bytes(&self) -> &[u8] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: it is a C string for the length of the call.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }

    fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }
}

/// Where the library wants a result.
#[repr(transparent)]
struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    #[inline]
    fn set(self, value: T) -> Result {
        self.0.ok_or("the place for a result is null")?.write(value);
        Ok(())
    }
}

impl Out<'_, Handle> {
    fn give(self, tensor: Tensor) -> Result {
        self.set(Handle(Arc::into_raw(tensor.0)))
    }
}

/// The start of an array that the library lends, whose length is another argument.
#[repr(transparent)]
struct Array<T>(*const T);

impl<T> Array<T> {
    /// # Safety
    ///
    /// `len` must be the argument that gives its length.
    unsafe fn items(&self, len: i64) -> Result<&[T]> {
        match usize::try_from(len) {
            Ok(0) => Ok(&[]),
            // SAFETY: the caller's promise.
            Ok(len) if !self.0.is_null() => Ok(unsafe { std::slice::from_raw_parts(self.0, len) }),
            _ => Err("an array is null, or its length is negative".into()),
        }
    }
}
