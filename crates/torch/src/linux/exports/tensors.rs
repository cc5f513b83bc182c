//! Reading, making and changing tensors.

use std::ffi::c_void;
use std::sync::Arc;

use opdock_tensor::DType;

use super::{Array, Handle, Name, Out};
use crate::platform::Result;
use crate::platform::aten::{Number, Placement};
use crate::platform::codes::{self, Device};
use crate::platform::storage::{Deleter, Owner, Storage};
use crate::platform::tensor::{Dims, Tensor, measure, row_major, wrap};

type Ints = Array<i64>;
/// An optional element type, layout, device type or flag.
type Code<'a> = Option<&'a i32>;

fn placement(dtype: Code<'_>, layout: Code<'_>, device: Code<'_>, index: i32) -> Result<Placement> {
    Placement::new(
        dtype.copied(),
        layout.copied(),
        device.map(|&kind| Device(kind, index)),
    )
}

/// Sizes and strides. Without strides, they are row-major.
///
/// # Safety
///
/// `rank` must be the length of both.
unsafe fn dims(rank: i64, sizes: &Ints, strides: &Ints) -> Result<(Dims, Dims)> {
    // SAFETY: the caller's promise.
    unsafe {
        let sizes = sizes.items(rank)?;
        let strides = if strides.0.is_null() {
            row_major(sizes)
        } else {
            strides.items(rank)?.into()
        };
        Ok((sizes.into(), strides))
    }
}

/// # Safety
///
/// The tensor's memory must last until the deleter is called, or else for as long as the library uses it.
unsafe fn from_blob(
    data: *mut c_void,
    (sizes, strides): (Dims, Dims),
    offset: i64,
    dtype: i32,
    device: Device,
    deleter: Option<(usize, u64)>,
) -> Result<Tensor> {
    let (dtype, device) = (codes::dtype(dtype)?, device.id()?);
    let count = match measure(dtype, &sizes, &strides)?.1 {
        0 => 0,
        _ if data.is_null() => return Err("from_blob got a null pointer".into()),
        span => span.saturating_add(offset).try_into()?,
    };
    let len = dtype.byte_len(&[count])?;
    let deleter = deleter
        .map(|(function, context)| Deleter(function, [data.expose_provenance() as u64, context]));
    // SAFETY: the caller's promise.
    let storage = unsafe { Storage::over(data, len, device, Owner::Library(deleter)) };
    Tensor::new(storage, dtype, offset, sizes, strides)
}

/// The only element of a tensor.
fn item(tensor: &Handle) -> Result<Number> {
    match tensor.get()? {
        tensor if tensor.count == 1 => Ok(tensor.numbers()?.next().ok_or("it has no element")?),
        tensor => Err(format!(
            "a Tensor with {} elements cannot be converted to Scalar",
            tensor.count
        )
        .into()),
    }
}

fn scalar(dtype: DType, number: Number) -> Result<Tensor> {
    Tensor::from_numbers(dtype, &[], [number])
}

exports! {
    fn aoti_torch_new_tensor_handle(x: Handle, out: Out<'_, Handle>) { out.give(x.get()?) }
    fn aoti_torch_new_uninitialized_tensor(out: Out<'_, Handle>) { out.give(Tensor::undefined()?) }
    fn aoti_torch_delete_tensor_object(x: Handle) {
        if !x.0.is_null() {
            // SAFETY: the library gives up a handle, which is what `Arc::into_raw` gave.
            drop(unsafe { Arc::from_raw(x.0) });
        }
        Ok(())
    }

    fn aoti_torch_get_data_ptr(x: Handle, out: Out<'_, *mut u8>) { out.set(x.peek()?.data()?) }
    fn torch_get_const_data_ptr(x: Handle, out: Out<'_, *mut u8>) { out.set(x.peek()?.data()?) }
    fn torch_get_mutable_data_ptr(x: Handle, out: Out<'_, *mut u8>) { out.set(x.peek()?.data()?) }
    fn aoti_torch_get_dim(x: Handle, out: Out<'_, i64>) { out.set(x.peek()?.rank() as i64) }
    fn aoti_torch_get_numel(x: Handle, out: Out<'_, i64>) { out.set(x.peek()?.count) }
    fn aoti_torch_get_sizes(x: Handle, out: Out<'_, *const i64>) { out.set(x.peek()?.sizes.as_ptr()) }
    fn aoti_torch_get_strides(x: Handle, out: Out<'_, *const i64>) { out.set(x.peek()?.strides.as_ptr()) }
    fn aoti_torch_get_size(x: Handle, dim: i64, out: Out<'_, i64>) {
        out.set(x.peek()?.sizes[wrap(dim, x.peek()?.rank())?])
    }
    fn aoti_torch_get_stride(x: Handle, dim: i64, out: Out<'_, i64>) {
        out.set(x.peek()?.strides[wrap(dim, x.peek()?.rank())?])
    }
    fn aoti_torch_get_dtype(x: Handle, out: Out<'_, i32>) { out.set(codes::of_dtype(x.peek()?.dtype)?) }
    fn aoti_torch_get_device_type(x: Handle, out: Out<'_, i32>) { out.set(Device::of(x.peek()?.device()).0) }
    fn aoti_torch_get_device_index(x: Handle, out: Out<'_, i32>) { out.set(Device::of(x.peek()?.device()).1) }
    fn aoti_torch_get_layout(_x: Handle, out: Out<'_, i32>) { out.set(codes::STRIDED) }
    fn aoti_torch_get_storage_offset(x: Handle, out: Out<'_, i64>) { out.set(x.peek()?.offset) }
    fn aoti_torch_get_storage_size(x: Handle, out: Out<'_, i64>) { out.set(x.peek()?.storage.len as i64) }
    fn aoti_torch_is_contiguous(x: Handle, out: Out<'_, bool>) { out.set(x.peek()?.is_contiguous()) }
    fn aoti_torch_is_defined(x: Handle, out: Out<'_, bool>) { out.set(x.peek()?.is_defined) }
    fn torch_has_storage(x: Handle, out: Out<'_, bool>) { out.set(x.peek()?.is_defined) }
    // There is no autograd, so nothing would read the flag.
    fn torch_set_requires_grad(_x: Handle, _is_required: bool) { Ok(()) }

    fn aoti_torch_item_bool(x: Handle, out: Out<'_, bool>) { out.set(item(&x)?.float() != 0.0) }
    fn aoti_torch_item_int32(x: Handle, out: Out<'_, i32>) { out.set(item(&x)?.int().try_into()?) }
    fn aoti_torch_item_int64(x: Handle, out: Out<'_, i64>) { out.set(item(&x)?.int().try_into()?) }
    fn aoti_torch_item_float32(x: Handle, out: Out<'_, f32>) { out.set(item(&x)?.float() as f32) }
    fn aoti_torch_item_float64(x: Handle, out: Out<'_, f64>) { out.set(item(&x)?.float()) }
    fn aoti_torch_scalar_to_tensor_int64(value: i64, out: Out<'_, Handle>) {
        out.give(scalar(DType::I64, Number::Int(value.into()))?)
    }
    fn aoti_torch_scalar_to_tensor_float32(value: f32, out: Out<'_, Handle>) {
        out.give(scalar(DType::F32, Number::Float(value.into()))?)
    }
    fn aoti_torch_scalar_to_tensor_float64(value: f64, out: Out<'_, Handle>) {
        out.give(scalar(DType::F64, Number::Float(value))?)
    }

    fn aoti_torch_empty_strided(rank: i64, sizes: Ints, strides: Ints, dtype: i32, kind: i32, index: i32, out: Out<'_, Handle>) {
        // SAFETY: `rank` is their length.
        let (sizes, strides) = unsafe { dims(rank, &sizes, &strides) }?;
        out.give(placement(Some(&dtype), None, Some(&kind), index)?.strided(&sizes, strides)?)
    }
    fn aoti_torch__reinterpret_tensor(x: Handle, rank: i64, sizes: Ints, strides: Ints, step: i64, out: Out<'_, Handle>) {
        // SAFETY: `rank` is their length.
        let (sizes, strides) = unsafe { dims(rank, &sizes, &strides) }?;
        out.give(x.get()?.restrided(sizes, strides, step)?)
    }
    fn aoti_torch_create_tensor_from_blob(
        data: *mut c_void, rank: i64, sizes: Ints, strides: Ints, offset: i64, dtype: i32, kind: i32, index: i32,
        out: Out<'_, Handle>,
    ) {
        // SAFETY: `rank` is their length, and the library vouches for the memory.
        out.give(unsafe { from_blob(data, dims(rank, &sizes, &strides)?, offset, dtype, Device(kind, index), None) }?)
    }
    fn aoti_torch_create_tensor_from_blob_v2(
        data: *mut c_void, rank: i64, sizes: Ints, strides: Ints, offset: i64, dtype: i32, kind: i32, index: i32,
        out: Out<'_, Handle>, layout: i32, _metadata: usize, _metadata_len: i64,
    ) {
        codes::check_layout(Some(layout))?;
        // SAFETY: `rank` is their length, and the library vouches for the memory.
        out.give(unsafe { from_blob(data, dims(rank, &sizes, &strides)?, offset, dtype, Device(kind, index), None) }?)
    }
    fn torch_from_blob(
        data: *mut c_void, rank: i64, sizes: Ints, strides: Ints, offset: i64, dtype: i32, kind: i32, index: i32,
        out: Out<'_, Handle>, layout: i32, _metadata: usize, _metadata_len: i64, deleter: usize, context: u64,
    ) {
        codes::check_layout(Some(layout))?;
        let deleter = (deleter != 0).then_some((deleter, context));
        // SAFETY: `rank` is their length, and the library vouches for the memory and its deleter.
        out.give(unsafe { from_blob(data, dims(rank, &sizes, &strides)?, offset, dtype, Device(kind, index), deleter) }?)
    }

    fn aoti_torch_clone(x: Handle, out: Out<'_, Handle>) { out.give(x.get()?.to(Placement::default(), None, true)?) }
    fn aoti_torch_copy_(x: Handle, from: Handle, _later: i32) { x.get()?.copy_from(&from.get()?) }
    fn aoti_torch_zero_(x: Handle) { x.get()?.filled(0.0).map(drop) }
    fn aoti_torch_aten_fill__Scalar(x: Handle, value: f64) { x.get()?.filled(value).map(drop) }
    fn aoti_torch_aten_narrow(x: Handle, dim: i64, start: i64, len: i64, out: Out<'_, Handle>) {
        out.give(x.get()?.narrow(dim, start, len)?)
    }
    fn aoti_torch_aten_subtract_Tensor(x: Handle, other: Handle, alpha: f64, out: Out<'_, Handle>) {
        out.give(x.get()?.subtract(&other.get()?, alpha)?)
    }
    fn aoti_torch_aten_amax(x: Handle, dims: Ints, len: i64, keep: i32, out: Out<'_, Handle>) {
        // SAFETY: `len` is its length.
        out.give(x.get()?.amax(unsafe { dims.items(len) }?, keep != 0)?)
    }
    fn aoti_torch_aten_pad(x: Handle, pads: Ints, len: i64, mode: Name, value: Option<&f64>, out: Out<'_, Handle>) {
        if mode.bytes() != b"constant" {
            return Err(format!("the shim's pad has no mode {:?}", mode.text()).into());
        }
        // SAFETY: `len` is its length.
        out.give(x.get()?.pad(unsafe { pads.items(len) }?, value.copied().unwrap_or(0.0))?)
    }
    fn aoti_torch_aten_full(
        sizes: Ints, rank: i64, value: f64, dtype: Code<'_>, layout: Code<'_>, kind: Code<'_>, index: i32, _pin: Code<'_>,
        out: Out<'_, Handle>,
    ) {
        // SAFETY: `rank` is its length.
        out.give(placement(dtype, layout, kind, index)?.full(unsafe { sizes.items(rank) }?, value)?)
    }
    fn aoti_torch_aten_new_empty(
        x: Handle, sizes: Ints, rank: i64, dtype: Code<'_>, layout: Code<'_>, kind: Code<'_>, index: i32, _pin: Code<'_>,
        out: Out<'_, Handle>,
    ) {
        // SAFETY: `rank` is its length.
        out.give(placement(dtype, layout, kind, index)?.or(&x.get()?).empty(unsafe { sizes.items(rank) }?, None)?)
    }
    fn aoti_torch_aten_new_zeros(
        x: Handle, sizes: Ints, rank: i64, dtype: Code<'_>, layout: Code<'_>, kind: Code<'_>, index: i32, _pin: Code<'_>,
        out: Out<'_, Handle>,
    ) {
        // SAFETY: `rank` is its length.
        out.give(placement(dtype, layout, kind, index)?.or(&x.get()?).full(unsafe { sizes.items(rank) }?, 0.0)?)
    }
}
