//! Moves tensors into a plugin's buffers, and out of them.
#![allow(unsafe_code, reason = "calls the plugin, and wraps its memory")]

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use opdock_graph::{Failure, FailureKind};
use opdock_once::fork;
use opdock_tensor::{DType, DeviceId, DeviceKind, RawParts, Tensor, TensorRef};

use crate::api::{Api, made};
use crate::client::{Client, Device};
use crate::element_types::{is_packed, pack, to_pjrt, unpack};
use crate::signature::{Layout, Port};
use crate::sys::{self, Handle};

/// A buffer that is ours to destroy.
pub(crate) struct Buffer {
    api: Api,
    raw: Handle,
    /// Whether the plugin has been told that its address is in use.
    is_pinned: bool,
    generation: u64,
}

// SAFETY: any thread may use a buffer.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // A forked child lacks the plugin's threads, and may find its locks held.
        if self.generation != fork::generation() {
            return;
        }
        let (api, buffer) = (self.api, self.raw);
        // SAFETY: the buffer is live, and is not used again.
        unsafe {
            if self.is_pinned {
                let _ = api.call(sys::Buffer_DecreaseExternalReferenceCount { buffer });
            }
            let _ = api.call(sys::Buffer_Destroy { buffer });
        }
    }
}

impl Buffer {
    /// # Safety
    ///
    /// `raw` must be null, or a buffer of `api` that nothing else destroys.
    pub(crate) unsafe fn adopt(api: Api, raw: Handle) -> Result<Self, Failure> {
        Ok(Self {
            api,
            raw: made(raw, "buffer")?,
            is_pinned: false,
            generation: fork::generation(),
        })
    }

    /// A copy on the host.
    pub(crate) fn download(&self, port: &Port) -> Result<Tensor, Failure> {
        let mut tensor = Tensor::zeros(port.dtype, &port.shape)?;
        if tensor.is_empty() {
            return Ok(tensor);
        }
        let mut unpacked = is_packed(port.dtype).then(|| vec![0; tensor.len()]);
        let packed = tensor.as_bytes_mut()?;
        let bytes = unpacked.as_deref_mut().unwrap_or(packed);
        let order = Vec::from_iter((0..port.shape.len() as i64).rev());
        let mut layout = self.api.frame(sys::Layout {
            tiled_size: std::mem::offset_of!(sys::Layout, form),
            minor_to_major: order.as_ptr(),
            minor_to_major_size: order.len(),
            ..Default::default()
        });
        // SAFETY: the plugin writes at most `dst_size` bytes, and has finished when the event happens.
        unsafe {
            let copying = self.api.call(sys::Buffer_ToHostBuffer {
                src: self.raw,
                host_layout: &raw mut layout,
                dst: bytes.as_mut_ptr(),
                dst_size: bytes.len(),
                ..Default::default()
            })?;
            self.api.wait(copying.event)?;
        }
        if let Some(elements) = unpacked {
            pack(&elements, tensor.as_bytes_mut()?);
        }
        Ok(tensor)
    }

    /// Where its elements are, if they are laid out as a tensor's and the plugin will say.
    pub(crate) fn address(&mut self, port: &Port) -> Option<Handle> {
        let (api, buffer) = (self.api, self.raw);
        let size = port.dtype.byte_len(&port.shape).ok()?;
        if port.layout != Layout::RowMajor
            || is_packed(port.dtype)
            || size == 0
            || api
                .require::<sys::Buffer_DecreaseExternalReferenceCount>()
                .is_err()
        {
            return None;
        }
        // SAFETY: the buffer is live.
        unsafe {
            let kept = api.call(sys::Buffer_OnDeviceSizeInBytes {
                buffer,
                ..Default::default()
            });
            kept.ok().filter(|it| it.on_device_size_in_bytes == size)?;
            api.call(sys::Buffer_IncreaseExternalReferenceCount { buffer })
                .ok()?;
            self.is_pinned = true;
            let found = api.call(sys::Buffer_OpaqueDeviceMemoryDataPointer {
                buffer,
                ..Default::default()
            });
            Some(found.ok()?.device_memory_ptr).filter(|address| !address.is_null())
        }
    }

    /// A tensor over its memory.
    ///
    /// # Safety
    ///
    /// `address` must be what [`Self::address`] gave for `port`. The buffer must be on `device`, be
    /// complete, and share its memory with nothing else.
    pub(crate) unsafe fn wrap(
        self,
        address: Handle,
        port: &Port,
        device: DeviceId,
    ) -> Result<Tensor, Failure> {
        let parts = RawParts::new(address, port.dtype, device, &port.shape);
        // SAFETY: the caller's promise, and the memory stays until the buffer is dropped.
        Ok(unsafe { Tensor::from_raw(parts, self) }?)
    }

    /// A tensor on a device that has no addresses, which can only be the input of a later run.
    pub(crate) fn keep(
        self,
        client: &Client,
        port: &Port,
        device: DeviceId,
    ) -> Result<Tensor, Failure> {
        let parts = RawParts::new(self.raw, port.dtype, device, &port.shape);
        let kept = Arc::new(Kept {
            buffer: self,
            client: client.raw.addr(),
            shape: port.shape.clone(),
        });
        KEPT.lock().insert(parts.data.addr(), Arc::downgrade(&kept));
        // SAFETY: the data is a handle of that device, which stays valid until `kept` is dropped.
        Ok(unsafe { Tensor::from_raw(parts, kept) }?)
    }
}

/// An output that has stayed on a device without addresses. Its tensor's data is the buffer's handle.
struct Kept {
    buffer: Buffer,
    client: usize,
    shape: Vec<usize>,
}

/// By handle, so that the data of a tensor from elsewhere is never taken for a buffer.
static KEPT: fork::Mutex<BTreeMap<usize, Weak<Kept>>> = fork::Mutex::new(BTreeMap::new());

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT.lock().remove(&self.buffer.raw.addr());
    }
}

/// The inputs of one run, as buffers. Dropping it waits until the plugin has let go of their memory.
pub(crate) struct Lent<'a> {
    client: &'a Client,
    device: &'a Device,
    pub(crate) handles: Vec<Handle>,
    owned: Vec<Buffer>,
    /// Each happens when the plugin no longer reads some memory of the host.
    events: Vec<Handle>,
    unpacked: Vec<Vec<u8>>,
    inputs: PhantomData<&'a TensorRef>,
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.owned.clear();
        for event in self.events.drain(..) {
            // SAFETY: the event is ours. If it is a failure, the run has reported that.
            let _ = unsafe { self.client.api.wait(event) };
        }
    }
}

impl<'a> Lent<'a> {
    pub(crate) fn new(client: &'a Client, device: &'a Device) -> Self {
        Self {
            client,
            device,
            handles: Vec::new(),
            owned: Vec::new(),
            events: Vec::new(),
            unpacked: Vec::new(),
            inputs: PhantomData,
        }
    }

    /// Sends a constant to the device, and waits for that.
    pub(crate) fn rehearse(client: &'a Client, device: &'a Device) -> Result<(), Failure> {
        let mut this = Self::new(client, device);
        // SAFETY: the bytes are static, and the event is ours.
        unsafe {
            this.upload(&[0; 4], DType::F32, &[1], sys::UNTIL_TRANSFER_COMPLETES)?;
            client.api.wait(this.events.remove(0))
        }
    }

    /// Adds a contiguous tensor that is on the CPU or on the device.
    pub(crate) fn push(&mut self, tensor: &'a TensorRef) -> Result<(), Failure> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let semantics = match self.client.kind {
            DeviceKind::CPU => sys::IMMUTABLE_ZERO_COPY,
            _ => sys::UNTIL_TRANSFER_COMPLETES,
        };
        let bytes: *const [u8] = match tensor.device() {
            _ if tensor.is_empty() => &[0u8; 0],
            DeviceId::CPU if is_packed(dtype) => {
                (self.unpacked).push(unpack(tensor.as_bytes()?, dtype, tensor.len()));
                &*self.unpacked[self.unpacked.len() - 1]
            }
            DeviceId::CPU => tensor.as_bytes()?,
            _ if self.client.has_addresses() && !is_packed(dtype) => return self.view(tensor),
            _ => return self.find(tensor),
        };
        // SAFETY: the bytes are borrowed for `'a`, or belong to `self`.
        unsafe { self.upload(&*bytes, dtype, shape, semantics) }
    }

    /// # Safety
    ///
    /// `bytes` must be the elements of such a tensor, and must not change until `self` is dropped.
    unsafe fn upload(
        &mut self,
        bytes: &[u8],
        dtype: DType,
        shape: &[usize],
        semantics: i32,
    ) -> Result<(), Failure> {
        let api = self.client.api;
        // SAFETY: the caller's promise, as dropping `self` waits for the event.
        unsafe {
            let made = api.call(sys::Client_BufferFromHostBuffer {
                client: self.client.raw,
                data: bytes.as_ptr(),
                r#type: to_pjrt(dtype),
                dims: shape.as_ptr(),
                num_dims: shape.len(),
                host_buffer_semantics: semantics,
                device: self.device.raw,
                ..Default::default()
            })?;
            self.events.push(made.done_with_host_buffer);
            self.own(Buffer::adopt(api, made.buffer)?);
        }
        Ok(())
    }

    fn view(&mut self, tensor: &'a TensorRef) -> Result<(), Failure> {
        /// The header lets this be null, but XLA's plugin for the CPU calls it regardless.
        extern "C" fn on_delete(_: Handle, _: Handle) {}

        let (api, device, parts) = (self.client.api, self.device.raw, tensor.raw_parts());
        // SAFETY: the tensor is on this device and is borrowed for `'a`, and a run only reads it.
        unsafe {
            let default = api.call(sys::Device_DefaultMemory {
                device,
                ..Default::default()
            });
            let made = api.call(sys::Client_CreateViewOfDeviceBuffer {
                client: self.client.raw,
                device_buffer_ptr: parts.data.wrapping_byte_add(parts.byte_offset),
                dims: parts.shape.as_ptr(),
                num_dims: parts.shape.len(),
                element_type: to_pjrt(tensor.dtype()),
                device,
                on_delete_callback: Some(on_delete),
                memory: default.unwrap_or_default().memory,
                ..Default::default()
            })?;
            self.own(Buffer::adopt(api, made.buffer)?);
        }
        Ok(())
    }

    fn find(&mut self, tensor: &'a TensorRef) -> Result<(), Failure> {
        let parts = tensor.raw_parts();
        let kept = KEPT.lock().get(&parts.data.addr()).and_then(Weak::upgrade);
        let is_whole =
            |kept: &Arc<Kept>| kept.client == self.client.raw.addr() && kept.shape == parts.shape;
        if !kept.as_ref().is_some_and(is_whole) {
            let message = format!(
                "this input on {} must be what a run on this plugin kept there, in the same shape",
                tensor.device()
            );
            return Err(Failure::new(FailureKind::InvalidArgument, message));
        }
        // The tensor is borrowed for `'a`, and keeps its buffer.
        self.handles.push(parts.data);
        Ok(())
    }

    fn own(&mut self, buffer: Buffer) {
        self.handles.push(buffer.raw);
        self.owned.push(buffer);
    }
}
