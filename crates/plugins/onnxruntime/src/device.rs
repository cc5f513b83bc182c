//! The memory of the device that a session's provider runs on.
#![allow(unsafe_code, reason = "calls the C API and a vendor's runtime")]

use std::ffi::c_int;
use std::sync::Arc;

use opdock_dynlib::Library;
use opdock_plugin::{DeviceId, DeviceKind, Result};

use crate::engine::memory_info;
use crate::provider::Provider;
use crate::sys::code::memory::{
    OrtArenaAllocator, OrtDeviceAllocator, OrtDeviceMemoryType_DEFAULT,
};
use crate::sys::{MemoryInfo, Owned, Session};

/// Tensors on the device hold it, as their memory needs the session's provider.
pub(crate) struct DeviceMemory {
    pub(crate) id: DeviceId,
    pub(crate) provider: String,
    info: Info,
    runtime: Option<Runtime>,
    _session: Arc<Owned<Session>>,
}

enum Info {
    Own(Owned<MemoryInfo>),
    /// The address of one that a provider plugin's device has, and that is never freed.
    Lent(usize),
}

/// Functions that CUDA's runtime and HIP's both have.
struct Runtime {
    get_device: unsafe extern "C" fn(*mut c_int) -> c_int,
    set_device: unsafe extern "C" fn(c_int) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
}

impl DeviceMemory {
    /// It is `None` if tensors cannot be passed on this device.
    pub(crate) fn new(
        provider: &Provider,
        id: DeviceId,
        session: &Arc<Owned<Session>>,
    ) -> Result<Option<Self>> {
        let api = provider.engine.api;
        let named = |name, allocator| memory_info(api, name, allocator, id.ordinal()).ok();
        let info = match (provider.device(id.ordinal())?, id.kind().name()) {
            (_, "cpu") => None,
            (Some(device), _) => {
                // SAFETY: the device is live.
                let lent =
                    unsafe { api.EpDevice_MemoryInfo(device.0, OrtDeviceMemoryType_DEFAULT) };
                (!lent.is_null()).then(|| Info::Lent(lent.expose_provenance()))
            }
            (_, "cuda") => named(c"Cuda", OrtArenaAllocator).map(Info::Own),
            (_, "hip") => named(c"Hip", OrtArenaAllocator).map(Info::Own),
            (_, "dml") => named(c"DML", OrtDeviceAllocator).map(Info::Own),
            // Versions differ in its name.
            _ => ([c"WebGPU_Buf", c"WebGPU_Buffer"].into_iter())
                .find_map(|name| named(name, OrtDeviceAllocator).map(Info::Own)),
        };
        // opdock can queue work on these two kinds, which must end before its memory is used again.
        let is_shared = [DeviceKind::CUDA, DeviceKind::HIP].contains(&id.kind());
        let runtime = is_shared
            .then(|| Runtime::of(provider, id.kind()))
            .flatten();
        Ok(info
            .filter(|_| runtime.is_some() || !is_shared)
            .map(|info| Self {
                id,
                provider: provider.name.clone(),
                info,
                runtime,
                _session: Arc::clone(session),
            }))
    }

    /// It is live for as long as this is.
    pub(crate) fn info(&self) -> *const MemoryInfo {
        match &self.info {
            Info::Own(info) => info.raw(),
            Info::Lent(address) => std::ptr::with_exposed_provenance(*address),
        }
    }

    /// Waits for all work on the device that anyone has queued.
    pub(crate) fn synchronize(&self) {
        let (Some(runtime), mut before) = (&self.runtime, 0) else {
            return;
        };
        let ours = self.id.ordinal().cast_signed();
        // SAFETY: the functions have these types. If they fail, the device runs nothing any more.
        unsafe {
            (runtime.get_device)(&mut before);
            (runtime.set_device)(ours);
            (runtime.synchronize)();
            if before != ours {
                (runtime.set_device)(before);
            }
        }
    }
}

impl Runtime {
    /// The runtime that the provider's library depends on.
    fn of(provider: &Provider, kind: DeviceKind) -> Option<Self> {
        // SAFETY: the engine has loaded this file, and both vendors' headers give these types.
        unsafe {
            let library = Library::open(provider.file.as_ref()?).ok()?;
            Some(Self {
                get_device: library.get(&format!("{kind}GetDevice")).ok()?,
                set_device: library.get(&format!("{kind}SetDevice")).ok()?,
                synchronize: library.get(&format!("{kind}DeviceSynchronize")).ok()?,
            })
        }
    }
}
