//! An ONNX backend on rten, as an opdock plugin.
