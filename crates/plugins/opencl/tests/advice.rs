//! Advice names only the settings that the host reads. This is the only test in its process.
#![allow(unsafe_code, reason = "sets a variable and names a library")]

use opdock::{AddOptions, DeviceKind, Runtime};

#[test]
fn only_a_host_that_reads_the_environment_is_told_of_the_variable() {
    // SAFETY: no other thread uses the environment.
    unsafe { std::env::set_var("OPENCL_DYLIB_PATH", "other.so") };
    for (environment, setting) in [
        (false, "the option `library`"),
        (true, "OPDOCK_OPENCL_LIBRARY"),
    ] {
        let builder = Runtime::builder().built_ins(false).environment(environment);
        let runtime = builder.build().unwrap();
        // SAFETY: the plugin refuses to go on before it calls this library, which is our own.
        let options = unsafe { AddOptions::new().library(opdock_fixtures::c_sample()) };
        runtime
            .link_with(opdock_plugin_opencl::PLUGIN, &options)
            .unwrap();
        let error = runtime.devices().list(DeviceKind::OPENCL).unwrap_err();
        assert!(
            error
                .to_string()
                .contains(&format!("unset it, and use {setting}")),
            "{error}"
        );
    }
}
