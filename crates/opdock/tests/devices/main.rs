//! Device plugins and the choice among them, with stand-ins for the drivers.
#![cfg(all(feature = "cpu", target_os = "linux"))]
#![allow(unsafe_code, reason = "adds plugins, and forks")]

mod cpu_fallback;
mod fork_and_exit;
mod plugins;
mod selection;

use opdock::{AddOptions, DeviceId, Module, Runtime, Tensor, TensorRef};
use opdock_fixtures::{Folder, c_device, rust_device};

/// Makes this test program its own trial.
#[used]
#[unsafe(link_section = ".init_array")]
static TRIAL_HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        opdock::dynlib::trial_main_with(|task| selection::with_own_driver().answer_trial(task));
    }
    hook
};

/// A runtime with the CPU plugin alone, whichever features the crate has.
fn cpu_only() -> Runtime {
    let runtime = Runtime::builder().built_ins(false).build().unwrap();
    runtime.link(opdock_plugin_cpu::PLUGIN).unwrap();
    runtime
}

/// The CPU, and a stand-in in C for each kind, built with those macros.
fn with_stand_ins(kinds: &[(&str, &[&str])]) -> Runtime {
    let runtime = cpu_only();
    for (kind, macros) in kinds {
        // SAFETY: it is our fixture.
        unsafe { runtime.add(c_device(kind, macros)) }.unwrap();
    }
    runtime
}

/// The CPU, and a copy of the stand-in for HIP in Rust that nothing has started.
fn with_rust_hip(start: &str) -> (Runtime, Module, Folder) {
    let (runtime, folder) = (cpu_only(), Folder::new());
    let file = folder.copy(rust_device(), "libhip.so");
    // SAFETY: it is our fixture.
    let module = unsafe { runtime.add_with(file, &AddOptions::new().option("start", start)) };
    (runtime, module.unwrap(), folder)
}

/// The Rust stand-in's starts, opens and live buffers.
fn counts(runtime: &Runtime) -> Vec<i64> {
    let counts = runtime.call("standin::counts").unwrap().run_one().unwrap();
    counts.to_vec().unwrap()
}

fn on<T: opdock::tensor::Element>(runtime: &Runtime, device: &str, values: &[T]) -> Tensor {
    let tensor = Tensor::new(values.to_vec(), &[values.len()]).unwrap();
    let device: DeviceId = device.parse().unwrap();
    runtime.devices().copy(&tensor, device).unwrap()
}

fn values<T: opdock::tensor::Element>(runtime: &Runtime, tensor: &TensorRef) -> Vec<T> {
    let copy = runtime.devices().copy(tensor, DeviceId::CPU).unwrap();
    copy.to_vec().unwrap()
}
