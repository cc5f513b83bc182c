//! A process that gets a PyTorch of its own, which it then has for good.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "loads trusted fixtures")]

use opdock_fixtures::torch::{bare, double};
use opdock_torch::{Error, Library, Options};

#[test]
fn it_takes_its_own_name_after_the_stand_ins_and_is_then_left_alone() {
    let name = "libtorch_cpu.so";
    // SAFETY: these are our fixtures.
    unsafe {
        let load = |macros| Library::read(bare(macros, &[name]))?.load(&Options::new());
        load(&[]).unwrap();
        assert!(opdock_dynlib::Library::open(name).is_err());
        opdock_dynlib::Library::open(double(name)).unwrap();
        assert!(
            opdock_dynlib::Library::open(name)
                .unwrap()
                .has_symbol("double_of_a_real_library")
        );
        assert!(matches!(
            load(&["ANOTHER"]),
            Err(Error::PyTorchIsLoaded { .. })
        ));
    }
}
