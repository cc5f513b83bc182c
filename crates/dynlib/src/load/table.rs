//! Declares a table of a library's symbols.
#![allow(unsafe_code, reason = "gives addresses their types")]

/// Declares a struct of a library's functions and variables, with a constructor `bind` that looks
/// them all up. Its error names every one that is missing.
///
/// A field's symbol has its name, unless names follow `=`. Of several, the first that exists is
/// taken, and each is read as by [`Library::get`](crate::Library::get). A field whose type is an
/// `Option` may be missing. The table keeps its library loaded.
///
/// ```no_run
/// opdock_dynlib::symbols! {
///     /// A part of CUDA's driver API.
///     pub struct Cuda {
///         pub init: unsafe extern "C" fn(u32) -> i32 = "cuInit",
///         pub allocate: unsafe extern "C" fn(*mut u64, usize) -> i32 = "cuMemAlloc_v2" | "cuMemAlloc",
///         pub cuProfilerStart: Option<unsafe extern "C" fn() -> i32>,
///     }
/// }
///
/// // SAFETY: this is NVIDIA's driver, and the types are those of its header.
/// let cuda = unsafe { Cuda::bind(&opdock_dynlib::Library::open("libcuda.so.1")?) }?;
/// # Ok::<(), opdock_dynlib::Error>(())
/// ```
#[macro_export]
macro_rules! symbols {
    (
        $(#[$meta:meta])*
        $vis:vis struct $table:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty $(= $($name:literal)|+)?),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case, reason = "a field may be named as its symbol is")]
        $vis struct $table {
            $($(#[$field_meta])* $field_vis $field: $type,)+
            _library: $crate::Library,
        }

        impl $table {
            /// Looks up every symbol.
            ///
            /// # Safety
            /// Each field must have the true type of its symbol in this library, or an `Option`
            /// of it. No copy of a field may be used after the library is unloaded.
            #[allow(non_snake_case, reason = "a field may be named as its symbol is")]
            $vis unsafe fn bind(library: &$crate::Library) -> ::core::result::Result<Self, $crate::Error> {
                #[allow(unused_imports, reason = "a table may have only optional fields")]
                use $crate::__support::Required as _;
                let mut binder = $crate::__support::Binder::new(library);
                $(
                    let names: &[&str] = &[$($($name),+)?];
                    let absent = $crate::__support::Field::<$type>::absent();
                    // SAFETY: the caller vouches for the type.
                    let $field = unsafe { binder.bind::<$type>(names, ::core::stringify!($field), absent) };
                )+
                match ($($field,)+) {
                    ($(::core::option::Option::Some($field),)+) => {
                        ::core::result::Result::Ok(Self { $($field,)+ _library: library.clone() })
                    }
                    _ => ::core::result::Result::Err(binder.error()),
                }
            }
        }
    };
}

/// What the macro's code uses. It is no part of the API.
#[doc(hidden)]
pub mod support {
    use std::marker::PhantomData;

    use crate::diagnose::{self, Error};
    use crate::load::Library;

    /// Gives the value of a field whose symbol is missing. An inherent function wins over a trait's,
    /// which is how an `Option` is told from any other type.
    #[derive(Debug)]
    pub struct Field<T>(PhantomData<T>);

    impl<T> Field<Option<T>> {
        pub fn absent() -> Option<Option<T>> {
            Some(None)
        }
    }

    pub trait Required<T> {
        fn absent() -> Option<T> {
            None
        }
    }

    impl<T> Required<T> for Field<T> {}

    #[derive(Debug)]
    pub struct Binder<'a>(&'a Library, Vec<String>);

    impl<'a> Binder<'a> {
        pub fn new(library: &'a Library) -> Self {
            Self(library, Vec::new())
        }

        /// # Safety
        /// The caller must meet the contract of [`Library::get`].
        pub unsafe fn bind<T: Copy>(
            &mut self,
            names: &[&str],
            field: &str,
            absent: Option<T>,
        ) -> Option<T> {
            let field = [field.trim_start_matches("r#")];
            let names = if names.is_empty() { &field } else { names };
            // SAFETY: the caller vouches for `T`.
            let value = unsafe { self.0.find(names) }.or(absent);
            self.1.extend(value.is_none().then(|| names.join(" or ")));
            value
        }

        pub fn error(self) -> Error {
            diagnose::missing_exports(self.1, self.0.path())
        }
    }
}
