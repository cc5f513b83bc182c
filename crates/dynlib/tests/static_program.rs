//! A program that is linked statically against musl has no loader, and says so.
#![cfg(all(target_env = "musl", target_feature = "crt-static"))]
#![allow(unsafe_code, reason = "the test asks for a load")]

use opdock_dynlib::{Cause, Library, check, inspect};

#[test]
fn it_can_read_a_library_and_says_why_it_cannot_load_one() {
    let path = opdock_fixtures::c_sample();
    inspect(&path).unwrap();
    // SAFETY: it is our own fixture.
    let loaded = unsafe { Library::open(&path) };
    for error in [loaded.unwrap_err(), check(&path).unwrap_err()] {
        assert_eq!(*error.cause(), Cause::StaticProgram);
        let text = error.to_string();
        assert!(
            text.contains("static") && text.contains("-crt-static"),
            "{text}"
        );
    }
}
