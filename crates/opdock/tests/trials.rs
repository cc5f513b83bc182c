//! A host that is its own trial program survives plugins whose `init` does not return.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

use std::time::Duration;

use opdock::{AddOptions, Runtime, Trial};
use opdock_fixtures::{Folder, c_variant};

fn main() {
    opdock::trial_main();
    if std::env::args().any(|arg| arg == "--list" || arg == "--ignored") {
        return;
    }
    let cases = [
        ("INIT_CRASHES", "SIGSEGV", 60),
        ("WILD_DESCRIPTOR", "SIGSEGV", 60),
        ("INIT_EXITS", "exit", 60),
        ("INIT_HANGS", "timed out after 1s", 1),
        (
            "INIT_FAILS=9",
            "its init failed: the licence server is down",
            60,
        ),
    ];
    for (fault, expected, seconds) in cases {
        let trial = Trial::this_program().timeout(Duration::from_secs(seconds));
        let (runtime, folder) = (
            Runtime::builder().trial(trial).build().unwrap(),
            Folder::new(),
        );
        folder.copy(c_variant(&[fault]), "broken.so");
        // SAFETY: the fault stays in the child.
        unsafe { runtime.add_dir(folder.path()) }.unwrap();
        let error = runtime
            .call("variant::state")
            .unwrap()
            .run()
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("broken.so") && error.contains(expected),
            "{fault}: {error}"
        );
    }

    let runtime = Runtime::builder()
        .trial(Trial::this_program())
        .build()
        .unwrap();
    // SAFETY: it is our own fixture.
    unsafe { runtime.add_with(c_variant(&[]), &AddOptions::new().load_now(true)) }.unwrap();
    let state = runtime.call("variant::state").unwrap().run_one().unwrap();
    assert_eq!(
        state.as_slice::<i64>().unwrap(),
        [1, 0],
        "a healthy plugin is initialised once here"
    );
}
