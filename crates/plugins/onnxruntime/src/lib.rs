//! ONNX models on ONNX Runtime 1.18 or later, as an opdock plugin.
//!
//! The library is opened at run time, so its absence is only a reason to use another backend. A node
//! with the domain `demo` and the type `scale_rows` runs the host's op `demo::scale_rows`.
//!
//! | Plugin option | Meaning |
//! |---|---|
//! | `library` | The exact library. Otherwise `OPDOCK_ONNXRUNTIME_LIBRARY`, or else a search |
//! | `telemetry` | `on` or `off`, which is the default |
//!
//! A process has one ONNX Runtime: the first that loads.
//!
//! | Model option | Meaning |
//! |---|---|
//! | `threads` | How many threads one run may use |
//! | `optimization` | `none`, `basic`, `extended` or `all`, which is the default |
//! | `session.*` | A configuration entry of ONNX Runtime's |

mod attributes;
mod backend;
mod custom_op;
mod division;
mod element_types;
mod engine;
mod environment;
mod exit;
#[cfg(target_os = "linux")]
mod imports;
mod kernel;
mod library;
mod options;
mod plugin_ops;
mod provider;
mod session;
mod sys;
mod value;
mod wheels;

opdock_plugin::plugin! {
    name: "onnxruntime",
    description: "ONNX models on ONNX Runtime, with plugin ops as nodes",
    init: |settings| options::PluginOptions::read(settings).map(drop),
    backends: [backend::OnnxRuntime],
}
