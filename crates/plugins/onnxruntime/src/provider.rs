//! The execution provider for a device. A GPU's starts or fails, though ONNX Runtime still gives the
//! CPU any node that it lacks.

use opdock_onnx::unsupported;
use opdock_plugin::{DeviceId, DeviceKind, Result};
use ort::ep::{CUDA, ExecutionProvider, ExecutionProviderDispatch, MIGraphX, ROCm};
use ort::session::builder::SessionBuilder;

use crate::library::Started;

/// `None` is the CPU's, which every session has.
pub(crate) struct Provider(Option<ExecutionProviderDispatch>);

impl Provider {
    pub(crate) fn of(device: DeviceId, library: &Started) -> Result<Self> {
        let ordinal = i32::try_from(device.ordinal())?;
        let lacks = |provider, wheel| {
            unsupported(format_args!(
                "this build of ONNX Runtime {} has no {provider} execution provider\nhelp: install {wheel} in its place",
                library.version
            ))
        };
        Ok(Self(match device.kind() {
            _ if device == DeviceId::CPU => None,
            DeviceKind::CUDA if CUDA::is_available()? => {
                Some(CUDA::default().with_device_id(ordinal).build())
            }
            DeviceKind::CUDA => return Err(lacks("CUDA", "onnxruntime-gpu")),
            DeviceKind::HIP if ROCm::is_available()? => {
                Some(ROCm::default().with_device_id(ordinal).build())
            }
            DeviceKind::HIP if MIGraphX::is_available()? => {
                Some(MIGraphX::default().with_device_id(ordinal).build())
            }
            DeviceKind::HIP => return Err(lacks("ROCm or MIGraphX", "AMD's build")),
            _ => {
                return Err(unsupported(format_args!(
                    "it has no execution provider for {device}"
                )));
            }
        }))
    }

    pub(crate) fn register(&self, builder: &mut SessionBuilder) -> Result<()> {
        let Some(provider) = &self.0 else {
            return Ok(());
        };
        // Not `with_execution_providers`, which by default logs a failure and goes on.
        provider
            .register(builder)
            .map_err(|error| format!("its {} does not start: {error}", provider.name()).into())
    }
}
