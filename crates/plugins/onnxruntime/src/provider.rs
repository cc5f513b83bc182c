//! The execution provider for a device.
#![allow(unsafe_code, reason = "calls the C API")]

use opdock_onnx::unsupported;
use opdock_plugin::{DeviceId, DeviceKind, Result};

use crate::engine::Engine;
use crate::sys::{Owned, SessionOptions, c_string};

pub(crate) fn register(
    engine: &Engine,
    device: DeviceId,
    options: &Owned<SessionOptions>,
) -> Result<()> {
    let (api, has) = (engine.api, |name| {
        engine.providers.iter().any(|known| known == name)
    });
    let lacks = |provider, wheel| {
        unsupported(format_args!(
            "this build of ONNX Runtime {} has no {provider} execution provider\nhelp: install {wheel} in its place",
            engine.version
        ))
    };
    let ordinal = c_string(&device.ordinal().to_string())?;
    let (key, value) = (c"device_id".as_ptr(), ordinal.as_ptr());
    // SAFETY: each object is live, and each call gets one key and one value.
    unsafe {
        match device.kind() {
            _ if device == DeviceId::CPU => Ok(()),
            DeviceKind::CUDA if has("CUDAExecutionProvider") => {
                let own = Owned::make(api, |out| api.CreateCUDAProviderOptions(out))?;
                api.UpdateCUDAProviderOptions(own.raw(), &key, &value, 1)?;
                api.SessionOptionsAppendExecutionProvider_CUDA_V2(options.raw(), own.raw())
            }
            DeviceKind::CUDA => Err(lacks("CUDA", "onnxruntime-gpu")),
            DeviceKind::HIP if has("ROCMExecutionProvider") => {
                let own = Owned::make(api, |out| api.CreateROCMProviderOptions(out))?;
                api.UpdateROCMProviderOptions(own.raw(), &key, &value, 1)?;
                api.SessionOptionsAppendExecutionProvider_ROCM(options.raw(), own.raw())
            }
            DeviceKind::HIP if has("MIGraphXExecutionProvider") => api
                .SessionOptionsAppendExecutionProvider(
                    options.raw(),
                    c"MIGraphX".as_ptr(),
                    &key,
                    &value,
                    1,
                ),
            DeviceKind::HIP => Err(lacks("ROCm or MIGraphX", "AMD's build")),
            _ => Err(unsupported(format_args!(
                "it has no execution provider for {device}"
            ))),
        }
    }
}
