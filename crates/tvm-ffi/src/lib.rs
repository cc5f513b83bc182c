//! Runs kernels that were built for [Apache TVM FFI](https://tvm.apache.org/ffi/), unmodified, as
//! ordinary ops. It uses that project's C ABI, and needs neither Python nor anything at build time.
//!
//! Such a function does not describe its tensors, so you give it a signature. The registry then
//! checks each call and allocates the outputs.
//!
//! ```no_run
//! use opdock_registry::{Registry, View};
//! use opdock_tvm_ffi::{Declaration, Library, Options};
//!
//! let mut library = Library::read("kernels.so")?;
//! println!("{:?}", library.functions());
//! library.declare(Declaration::new("ext::add_one(x: f32[n]) -> (y: f32[n])")?)?;
//!
//! let registry = Registry::new();
//! // SAFETY: we trust the library, and its `add_one` reads x and writes y.
//! registry.register(unsafe { library.load(&Options::new().environment(true)) }?)?;
//!
//! let x = View::new(&[1.0f32, 2.0], &[2])?;
//! let y = registry.call("ext::add_one")?.input(&x).run_one()?;
//! assert_eq!(y.as_slice::<f32>()?, [2.0, 3.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! TVM FFI's runtime library is loaded once in a process, with its symbols global, and stays.

mod aligned;
mod declaration;
mod environment;
mod error;
mod kernel;
mod lent;
mod library;
mod module;
mod options;
mod returned;
mod runtime;
mod signals;
mod sys;
mod value;

pub use declaration::Declaration;
pub use error::{Error, Raised};
pub use library::Library;
pub use options::Options;
