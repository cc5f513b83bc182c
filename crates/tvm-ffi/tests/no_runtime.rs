//! A process in which TVM FFI's runtime library is not installed.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "loading a library is unsafe")]

use opdock_fixtures::tvm_ffi;
use opdock_tvm_ffi::{Error, Library, Options};

#[test]
fn a_host_that_reads_no_variables_is_not_told_to_set_one() {
    let library = Library::read(tvm_ffi::kernels(&[])).unwrap();
    // SAFETY: it is our fixture.
    let error = unsafe { library.load(&Options::new()) }.unwrap_err();
    assert!(matches!(error, Error::NoRuntime { .. }), "{error}");
    let text = error.to_string();
    assert!(
        !text.contains("OPDOCK_") && text.contains("searched: ") && text.contains("\nhelp: "),
        "{text}"
    );
}
