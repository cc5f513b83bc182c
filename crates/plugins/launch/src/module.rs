//! A file of kernels.

use std::fmt;

use opdock_plugin::{DeviceKind, Error, Result, Status, StreamRef};

use crate::argument::Argument;
use crate::{Grid, cuda_or_hip, opencl};

/// Kernels for one kind of device. Keep it in a `static`.
///
/// The first launch on each device compiles and loads it, and it is never unloaded. If that fails,
/// the next launch tries again.
pub struct Module {
    kind: DeviceKind,
    code: Code,
    loaded: Loaded,
}

#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub bytes: &'static [u8],
    pub options: &'static [&'static str],
}

enum Loaded {
    CudaOrHip(cuda_or_hip::Modules),
    OpenCl(opencl::Programs),
}

impl Module {
    /// PTX, a cubin or a fatbin, as `nvcc` writes them. The kernels must be `extern "C"`.
    pub const fn cuda(image: &'static [u8]) -> Self {
        let loaded = Loaded::CudaOrHip(cuda_or_hip::Modules::new());
        Self::new(DeviceKind::CUDA, image, loaded)
    }

    /// HIP C++, which hiprtc compiles for each device. The kernels must be `extern "C"`.
    pub const fn hip(source: &'static str) -> Self {
        let loaded = Loaded::CudaOrHip(cuda_or_hip::Modules::new());
        Self::new(DeviceKind::HIP, source.as_bytes(), loaded)
    }

    /// OpenCL C, which the driver compiles for each device.
    pub const fn opencl(source: &'static str) -> Self {
        let loaded = Loaded::OpenCl(opencl::Programs::new());
        Self::new(DeviceKind::OPENCL, source.as_bytes(), loaded)
    }

    const fn new(kind: DeviceKind, bytes: &'static [u8], loaded: Loaded) -> Self {
        let options = &[];
        let code = Code { bytes, options };
        Self { kind, code, loaded }
    }

    /// Options for the compiler of HIP or OpenCL source, such as `-DTILE=16`. CUDA takes none.
    #[must_use]
    pub const fn options(mut self, options: &'static [&'static str]) -> Self {
        self.code.options = options;
        self
    }

    /// Queues the kernel `name` on a stream, which is usually `call.stream()`. A grid with no blocks
    /// does nothing.
    ///
    /// The arguments are compared with the kernel's parameters as far as the driver describes them:
    /// their number and types on OpenCL, and their number and sizes from CUDA 12.4. HIP cannot.
    ///
    /// # Safety
    ///
    /// - The module must be whole and the arguments must fit the kernel's parameters.
    /// - On this grid, the kernel must stay inside its tensors, and write only those that the op may.
    /// - The stream's device must be current. A host with ABI 1.1 sees to that for an op's call.
    pub unsafe fn launch(
        &self,
        stream: StreamRef<'_>,
        name: &str,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let device = stream.device();
        let launched = match &self.loaded {
            _ if device.kind() != self.kind => {
                let message = format!("its module is for {}", self.kind);
                Err(Error::new(Status::INVALID_ARGUMENT, message))
            }
            _ if grid.blocks.contains(&0) => Ok(()),
            // SAFETY: the caller's promises, and the stream is of the module's kind.
            Loaded::CudaOrHip(modules) => unsafe {
                modules.launch(self.code, stream, name, grid, arguments)
            },
            // SAFETY: as above.
            Loaded::OpenCl(programs) => unsafe {
                programs.launch(self.code, stream, name, grid, arguments)
            },
        };
        launched.map_err(|error| {
            let message = format!("cannot launch {name} on {device}: {error}");
            Error::new(error.status(), message)
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

pub(crate) fn no_such_kernel(hint: &str) -> Error {
    let message = format!("its module has no such kernel; {hint}");
    Error::new(Status::NOT_FOUND, message)
}
