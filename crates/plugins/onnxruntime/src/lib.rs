//! ONNX models on ONNX Runtime 1.18 or later, as an opdock plugin.
//!
//! The library is opened at run time, so its absence is only a reason to use another backend. A node
//! with the domain `demo` and the type `scale_rows` runs the host's op `demo::scale_rows`.
//!
//! | Plugin option | Meaning |
//! |---|---|
//! | `library` | The exact library. Otherwise `OPDOCK_ONNXRUNTIME_LIBRARY`, or else a search |
//! | `library[cuda]` | The library for one kind of device. Otherwise `OPDOCK_ONNXRUNTIME_CUDA_LIBRARY` |
//! | `telemetry` | `on` or `off`, which is the default |
//!
//! The first host to use the plugin decides these for the whole process.
//!
//! | Model option | Meaning |
//! |---|---|
//! | `provider` | The execution provider, instead of the one for the device |
//! | `provider.*` | An option of that provider |
//! | `threads` | The size of a pool of the model's own, instead of the shared one |
//! | `memory_limit` | The most memory that its runs may use together, such as `512MiB` |
//! | `optimization` | `none`, `basic`, `extended` or `all`, which is the default |
//! | `session.*`, `ep.*`, `optimization.*`, `mlas.*` | A configuration entry of ONNX Runtime's |

mod arena;
mod attributes;
mod backend;
mod cells;
mod choice;
mod compile;
mod custom_op;
mod dependencies;
mod device;
mod division;
mod element_types;
mod engine;
mod engines;
mod environment;
mod exit;
mod extension;
#[cfg(target_os = "linux")]
mod imports;
mod kernel;
mod keys;
mod options;
mod plugin_ops;
mod ports;
mod provider;
mod results;
mod run;
mod saved;
mod session;
mod settings;
mod sys;
mod threads;
mod trial;
mod turns;
mod value;
mod wheels;

pub use trial::answer_trial;

opdock_plugin::plugin! {
    name: "onnxruntime",
    description: "ONNX models on ONNX Runtime, with plugin ops as nodes",
    init: |settings| settings::PluginOptions::read(settings).map(drop),
    backends: [backend::OnnxRuntime],
}
