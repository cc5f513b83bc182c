//! Turns a run's values into tensors, most of which keep the engine's own buffers.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ops::Range;
use std::sync::Arc;

use opdock_plugin::backend::TensorInfo;
use opdock_plugin::once::fork;
use opdock_plugin::tensor::RawParts;
use opdock_plugin::{DType, DeviceId, Result, Tensor, TensorRef};

use crate::device::DeviceMemory;
use crate::sys::{Api, Owned, Value};
use crate::value::{self, Contents};
use crate::{exit, turns};

/// A result this small is copied, which costs next to nothing. A buffer of the engine keeps a whole
/// region of its arena from being given back, and the arena from going with its model.
const COPIED_BYTES: usize = 16 << 10;

pub(crate) struct Results {
    api: Api,
    /// The addresses of the inputs, and of the results so far. An output may be one of those again.
    taken: Vec<Range<usize>>,
}

/// Keeps a tensor's memory.
struct Holder {
    parts: Option<(Owned<Value>, Option<Arc<DeviceMemory>>)>,
    generation: u64,
}

impl Results {
    pub(crate) fn new(api: Api, inputs: &[&TensorRef]) -> Self {
        let taken = inputs.iter().map(|input| span(input.raw_parts())).collect();
        Self { api, taken }
    }

    /// # Safety
    ///
    /// `value` must be a tensor from a run that has ended, on `device` or else in host memory.
    pub(crate) unsafe fn tensor(
        &mut self,
        value: Owned<Value>,
        device: Option<&Arc<DeviceMemory>>,
    ) -> Result<Tensor> {
        // SAFETY: the value is live.
        let (dtype, shape) = unsafe { value::describe(self.api, value.raw()) }?;
        // SAFETY: it is in host memory, and nothing writes to it any more.
        let copy = || unsafe { Contents::of(self.api, value.raw()) }?.into_tensor();
        let is_small = dtype == DType::Str || dtype.byte_len(&shape)? <= COPIED_BYTES;
        if device.is_none() && is_small {
            return copy();
        }
        // SAFETY: the value is live.
        let data = unsafe { value::data(self.api, value.raw()) }?.cast();
        let parts = RawParts::new(
            data,
            dtype,
            device.map_or(DeviceId::CPU, |it| it.id),
            &shape,
        );
        let span = span(parts);
        if (self.taken.iter()).any(|other| other.start < span.end && span.start < other.end) {
            let shared = "it is an input or another output, so it cannot be kept on the device";
            return if device.is_none() {
                copy()
            } else {
                Err(shared.into())
            };
        }
        self.taken.push(span);
        let holder = Holder {
            parts: Some((value, device.cloned())),
            generation: fork::generation(),
        };
        // SAFETY: the holder keeps the memory, which the run has filled and which no input or other
        // result shares. The engine copies a weight that is an output. The holder waits for the device.
        Ok(unsafe { Tensor::from_raw(parts, holder) }?)
    }

    /// The items of a sequence, or the keys and the values of a map. The engine copies each.
    ///
    /// # Safety
    ///
    /// `whole` must be a live sequence or map.
    pub(crate) unsafe fn parts(&self, whole: &Owned<Value>) -> Result<Vec<Owned<Value>>> {
        let (api, allocator, mut count) = (self.api, self.api.allocator()?, 0);
        // SAFETY: the value has this many parts, and each call stores a new one.
        unsafe {
            api.GetValueCount(whole.raw(), &mut count)?;
            let part =
                |index| Owned::make(api, |out| api.GetValue(whole.raw(), index, allocator, out));
            (0..count.try_into()?).map(part).collect()
        }
    }

    /// The values and the keys of a map.
    ///
    /// # Safety
    ///
    /// `map` must be a live map.
    pub(crate) unsafe fn map(&self, map: &Owned<Value>) -> Result<[Tensor; 2]> {
        // SAFETY: a map's parts are two new tensors in host memory.
        unsafe {
            let copy = |part: &Owned<Value>| Contents::of(self.api, part.raw())?.into_tensor();
            match &self.parts(map)?[..] {
                [keys, values] => Ok([copy(values)?, copy(keys)?]),
                _ => Err("it is not a map".into()),
            }
        }
    }

    /// A row of values for each map in a sequence, and the keys of the columns. `infos` describes both.
    ///
    /// # Safety
    ///
    /// `maps` must be a live sequence of maps.
    pub(crate) unsafe fn maps(
        &self,
        maps: &Owned<Value>,
        infos: &[TensorInfo],
    ) -> Result<[Tensor; 2]> {
        let (mut rows, mut first) = (Vec::new(), None);
        // SAFETY: the caller's promise.
        let maps = unsafe { self.parts(maps) }?;
        for map in &maps {
            // SAFETY: each item is a live map.
            let [values, keys] = unsafe { self.map(map) }?;
            rows.extend_from_slice(values.as_bytes()?);
            match &first {
                Some(first) if !are_equal(first, &keys)? => {
                    return Err("its maps differ in their keys".into());
                }
                Some(_) => {}
                None => first = Some(keys),
            }
        }
        let keys = match (first, infos[1].dtype()) {
            (Some(keys), _) => keys,
            (None, DType::Str) => Tensor::from_strings(Vec::<String>::new(), &[0])?,
            (None, dtype) => Tensor::zeros(dtype, &[0])?,
        };
        Ok([
            Tensor::from_bytes(&rows, infos[0].dtype(), &[maps.len(), keys.len()])?,
            keys,
        ])
    }
}

fn are_equal(a: &Tensor, b: &Tensor) -> Result<bool> {
    Ok(match a.dtype() {
        DType::Str => a.strings()? == b.strings()?,
        _ => a.as_bytes()? == b.as_bytes()?,
    })
}

/// The addresses of a tensor's data. A handle stands for itself alone.
fn span(parts: RawParts<'_>) -> Range<usize> {
    let (start, length) = (
        parts.data.addr(),
        parts.dtype.byte_len(parts.shape).unwrap_or(0),
    );
    start..start.saturating_add(if parts.device == DeviceId::CPU {
        length
    } else {
        length.min(1)
    })
}

impl Drop for Holder {
    fn drop(&mut self) {
        let parts = self.parts.take();
        // A forked child may have inherited the arena's lock held.
        let device = parts.iter().find_map(|(_, device)| device.as_ref());
        let enter = || {
            Some((
                exit::enter().ok()?,
                turns::on(device.map_or("", |it| &it.provider)).ok()?,
            ))
        };
        match (self.generation == fork::generation())
            .then(enter)
            .flatten()
        {
            Some(_inside) => {
                device.inspect(|device| device.synchronize());
                drop(parts);
            }
            None => std::mem::forget(parts),
        }
    }
}
