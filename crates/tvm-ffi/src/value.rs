//! Values of TVM FFI that we own, and calls that make them.
#![allow(unsafe_code, reason = "calls TVM FFI's runtime")]

use std::ffi::c_int;
use std::ptr;

use opdock_abi::borrow_slice;
use opdock_registry::{Attr, DType};

use crate::Raised;
use crate::sys::{Any, Api, Bytes, ErrorObject, Function, Object, Payload, type_index};

pub(crate) const NONE: Any = int_like(type_index::NONE, 0);

pub(crate) const fn int(value: i64) -> Any {
    int_like(type_index::INT, value)
}

pub(crate) fn dtype(dtype: DType) -> Any {
    // The rest of the payload must be zero.
    let mut any = int_like(type_index::DATA_TYPE, 0);
    any.payload.dtype = dtype.to_dlpack();
    any
}

const fn int_like(type_index: i32, int: i64) -> Any {
    Any {
        type_index,
        small_len: 0,
        payload: Payload { int },
    }
}

/// A value that holds one reference if it is an object, and releases it when dropped.
pub(crate) struct Owned {
    api: &'static Api,
    any: Any,
}

impl Owned {
    /// # Safety
    ///
    /// `object` must have this type, and the caller must give up one reference to it.
    pub(crate) unsafe fn object(api: &'static Api, type_index: i32, object: *mut Object) -> Self {
        Self {
            api,
            any: Any {
                type_index,
                small_len: 0,
                payload: Payload { object },
            },
        }
    }

    pub(crate) fn string(api: &'static Api, text: &[u8]) -> Result<Self, Raised> {
        let mut any = NONE;
        // SAFETY: the runtime copies the bytes, and gives us the result.
        api.check(unsafe { (api.string)(&Bytes::of(text), &mut any) })?;
        Ok(Self { api, any })
    }

    pub(crate) fn array<'a>(
        api: &'static Api,
        items: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Self, Raised> {
        api.call_global("ffi.Array", items)
    }

    pub(crate) fn attr(api: &'static Api, attr: Attr<'_>) -> Result<Self, Raised> {
        let list = |items: &mut dyn Iterator<Item = Attr<'_>>| {
            let items = items
                .map(|item| Self::attr(api, item))
                .collect::<Result<Vec<_>, _>>()?;
            Self::array(api, &items)
        };
        let any = match attr {
            Attr::Absent(_) => NONE,
            Attr::Int(value) => int(value),
            Attr::Bool(value) => int_like(type_index::BOOL, value.into()),
            Attr::Float(float) => Any {
                type_index: type_index::FLOAT,
                small_len: 0,
                payload: Payload { float },
            },
            Attr::String(text) => return Self::string(api, text.as_bytes()),
            Attr::Bytes(bytes) => {
                let mut any = NONE;
                // SAFETY: the runtime copies the bytes, and gives us the result.
                api.check(unsafe { (api.bytes)(&Bytes::of(bytes), &mut any) })?;
                any
            }
            Attr::Ints(items) => return list(&mut items.iter().map(|&item| item.into())),
            Attr::Floats(items) => return list(&mut items.iter().map(|&item| item.into())),
            Attr::Bools(items) => return list(&mut items.iter().map(|&item| item.into())),
            Attr::Strings(items) => {
                return list(&mut items.iter().map(|item| item.as_str().into()));
            }
            _ => {
                return Err(own_error(format!(
                    "cannot pass an attribute of type {}",
                    attr.ty()
                )));
            }
        };
        Ok(Self { api, any })
    }

    /// The value as an argument, valid while `self` is.
    pub(crate) fn view(&self) -> Any {
        self.any
    }

    pub(crate) fn as_object(&self) -> Option<*mut Object> {
        // SAFETY: the type says which member is set.
        (self.any.type_index >= type_index::FIRST_OBJECT)
            .then_some(unsafe { self.any.payload.object })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(object) = self.as_object() {
            // SAFETY: we hold this reference.
            unsafe { (self.api.release)(object) };
        }
    }
}

impl Api {
    /// # Safety
    ///
    /// It must be sound to call `function` with `handle` and these arguments.
    pub(crate) unsafe fn invoke(
        &'static self,
        function: Function,
        handle: *mut Object,
        arguments: &[Any],
    ) -> Result<Owned, Raised> {
        let count = i32::try_from(arguments.len())
            .map_err(|_| own_error("too many values for one call".into()))?;
        let mut result = Owned {
            api: self,
            any: NONE,
        };
        // SAFETY: the caller vouches for the call, and the result starts as None, as the ABI asks.
        self.check(unsafe { function(handle, arguments.as_ptr(), count, &mut result.any) })?;
        Ok(result)
    }

    /// Calls one of the runtime's own functions, which check their arguments.
    pub(crate) fn call_global<'a>(
        &'static self,
        name: &str,
        arguments: impl IntoIterator<Item = &'a Owned>,
    ) -> Result<Owned, Raised> {
        let mut handle = ptr::null_mut();
        // SAFETY: the name is borrowed for the call.
        self.check(unsafe { (self.global)(&Bytes::of(name.as_bytes()), &mut handle) })?;
        if handle.is_null() {
            return Err(own_error(format!(
                "this build of TVM FFI's runtime has no function {name}"
            )));
        }
        let arguments: Vec<_> = arguments.into_iter().map(Owned::view).collect();
        // SAFETY: the lookup gave us a reference to a function, which lasts for the call.
        unsafe {
            let _function = Owned::object(self, type_index::FUNCTION, handle);
            self.invoke(self.call, handle, &arguments)
        }
    }

    /// Turns a failed status into the error that was raised on this thread.
    pub(crate) fn check(&self, status: c_int) -> Result<(), Raised> {
        if status == 0 {
            return Ok(());
        }
        let mut error = ptr::null_mut();
        // SAFETY: the runtime stores null or a reference to an error object, which we copy and release.
        unsafe {
            (self.take_error)(&mut error);
            let Some(ErrorObject {
                kind,
                message,
                backtrace,
                ..
            }) = error.cast::<ErrorObject>().as_ref()
            else {
                return Err(own_error(format!(
                    "the function returned {status}, but raised no error"
                )));
            };
            let [kind, message, backtrace] = [kind, message, backtrace].map(|text| {
                String::from_utf8_lossy(borrow_slice(text.data, text.size)).into_owned()
            });
            (self.release)(error);
            Err(Raised {
                kind,
                message,
                backtrace,
            })
        }
    }
}

fn own_error(message: String) -> Raised {
    Raised {
        kind: "RuntimeError".to_owned(),
        message,
        backtrace: String::new(),
    }
}
