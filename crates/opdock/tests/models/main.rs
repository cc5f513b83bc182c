//! Models through the facade, on rten and on backends from C and from the SDK.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

mod c_backend;
mod cache;
mod choosing;
#[path = "../onnx/every_backend/mod.rs"]
mod every_backend;
mod keys;
mod log;
mod policy;
mod probing;
mod rten;
mod rten_guards;
mod serving;

use opdock::Runtime;

/// Marks the tests that are shared with ONNX Runtime, where they are ignored by default.
#[macro_export]
macro_rules! backend_tests {
    ($($test:item)*) => { $(#[test] $test)* };
}

/// A runtime whose only backend is rten.
fn runtime() -> Runtime {
    with_rten(Runtime::builder())
}

fn with_rten(builder: opdock::Builder) -> Runtime {
    let runtime = builder.built_ins(false).build().unwrap();
    runtime.link(opdock_plugin_rten::PLUGIN).unwrap();
    runtime
}
