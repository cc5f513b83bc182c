//! Calling one of the host's ops many times, on an engine's own memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use opdock_abi::{
    DLManagedTensorVersioned, DLTensor, OpdockLend, OpdockOpRequest, OpdockPreparedOp, OpdockSink,
    borrow_slice,
};
use opdock_schema::{MAX_TENSORS, Value};
use opdock_tensor::{DType, DeviceId, RawParts, StreamRef, Tensor, View};

use super::{HostOp, Prepared, adopt, expect_on};
use crate::error::{ask_host, guard};
use crate::{Error, Result, Status};

impl<'a> HostOp<'a> {
    /// Fixes the device and the attributes for many calls, which then look up and convert nothing.
    /// The result keeps its kernel, even if another overrides it later.
    pub fn hold(&self, device: DeviceId, attrs: &[(&str, Value)]) -> Result<HeldOp<'a>> {
        let table = self.ops.table();
        let (Some(hold), Some(run), Some(release)) =
            (table.hold_op, table.run_op, table.release_op)
        else {
            let attrs = attrs
                .iter()
                .map(|(name, value)| ((*name).to_owned(), value.clone()));
            return Ok(HeldOp(
                device,
                Holder::Plugin(self.clone(), attrs.collect()),
            ));
        };
        let (mut held, output_count) = (ptr::null_mut(), self.outputs);
        self.request(StreamRef::null(device), &[], attrs, |request| {
            let request = OpdockOpRequest {
                output_count,
                ..request
            };
            // SAFETY: the context is this host's, and all that the request points at outlives the call.
            ask_host(|error| unsafe { hold(self.ops.context, &request, &mut held, error) })
        })?;
        Ok(HeldOp(
            device,
            Holder::Host(Prepared(held, release), run, output_count),
        ))
    }
}

/// One of the host's ops with its device and attributes, from [`HostOp::hold`].
#[derive(Debug)]
pub struct HeldOp<'a>(DeviceId, Holder<'a>);

#[derive(Debug)]
enum Holder<'a> {
    /// With the number of outputs, which the host has checked.
    Host(Prepared, RunOp, usize),
    /// For a host that has no `hold_op`.
    Plugin(HostOp<'a>, Vec<(String, Value)>),
}

type RunOp = unsafe extern "C" fn(
    *const OpdockPreparedOp,
    *mut c_void,
    *const *const DLTensor,
    usize,
    *mut *mut DLManagedTensorVersioned,
    OpdockLend,
    *mut c_void,
    OpdockSink,
) -> Status;

impl HeldOp<'_> {
    /// [`HostOp::call`] on another library's memory, for an engine that runs ops as nodes.
    ///
    /// `input` describes each of `count` inputs. `lend` gets an output's index, type and shape, and
    /// gives the memory for it. The outputs that it is not asked about are returned, each with its
    /// index: those that have a `?`, hold `str` or are off the CPU, and in a host of ABI 1.0 all.
    ///
    /// # Safety
    ///
    /// Until this returns, each input must meet the terms of [`View::from_raw`], and the memory for each
    /// output must be large enough and used by nothing else. That need not be initialised.
    #[inline(always)]
    pub unsafe fn run<'i, F>(
        &self,
        stream: StreamRef<'_>,
        count: usize,
        mut input: impl FnMut(usize) -> Result<Option<RawParts<'i>>>,
        mut lend: F,
    ) -> Result<Vec<(usize, Tensor)>>
    where
        F: FnMut(usize, DType, &[usize]) -> Result<*mut c_void>,
    {
        let device = self.0;
        if stream.device() != device || count > MAX_TENSORS {
            return Err(unfit(device));
        }
        let (held, run, wanted) = match &self.1 {
            Holder::Host(held, run, wanted) => (held.0, run, *wanted),
            Holder::Plugin(op, attrs) => {
                // SAFETY: the caller's promise.
                return unsafe { call_unheld(op, stream, (0..count).map(input), attrs) };
            }
        };
        let mut described = [MaybeUninit::<DLTensor>::uninit(); MAX_TENSORS];
        let mut inputs = [MaybeUninit::<*const DLTensor>::uninit(); MAX_TENSORS];
        for ((index, room), raw) in (0..count).zip(&mut described).zip(&mut inputs) {
            raw.write(match input(index)? {
                Some(parts) => room.write(describe(parts, device)?),
                None => ptr::null(),
            });
        }
        let mut outputs = [MaybeUninit::<*mut DLManagedTensorVersioned>::uninit(); MAX_TENSORS];
        // SAFETY: it is the `run_op` of the host that stored `held`, `data` is an `F`, and all outlives
        // the call. On success the host has written each output, and given it to us to own.
        unsafe {
            let (stream, inputs, data) = (
                stream.as_raw(),
                inputs.as_ptr().cast(),
                (&raw mut lend).cast(),
            );
            let (room, lend) = (outputs.as_mut_ptr().cast(), lend_with::<F>);
            ask_host(|error| run(held, stream, inputs, count, room, Some(lend), data, error))?;
            match &*(&raw const outputs[..wanted] as *const [*mut DLManagedTensorVersioned]) {
                outputs if outputs.iter().all(|output| output.is_null()) => Ok(Vec::new()),
                outputs => adopt(outputs, self.0),
            }
        }
    }
}

/// # Safety
///
/// Each input must meet the terms of [`View::from_raw`].
#[cold]
unsafe fn call_unheld<'i>(
    op: &HostOp<'_>,
    stream: StreamRef<'_>,
    inputs: impl Iterator<Item = Result<Option<RawParts<'i>>>>,
    attrs: &[(String, Value)],
) -> Result<Vec<(usize, Tensor)>> {
    // SAFETY: the caller's promise.
    let view = |parts| unsafe { View::from_raw(parts) };
    let views = inputs.map(|input| Ok(input?.map(view).transpose()?));
    let views = views.collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = views.iter().map(Option::as_deref).collect();
    let attrs = attrs.iter().map(|(name, value)| (&**name, value.clone()));
    let outputs = op.call(stream, &inputs, &attrs.collect::<Vec<_>>())?;
    Ok(outputs.into_iter().enumerate().collect())
}

/// An input of a call on `device`, as the ABI passes it. The host checks the rest.
#[inline(always)]
fn describe(parts: RawParts<'_>, device: DeviceId) -> Result<DLTensor> {
    expect_on(parts.device, device)?;
    let strides = match parts.strides {
        Some(strides) if strides.len() != parts.shape.len() => {
            return Err("an input does not have a stride for each axis".into());
        }
        strides => strides.map_or(ptr::null(), <[i64]>::as_ptr),
    };
    Ok(DLTensor {
        data: parts.data,
        device: parts.device.to_dlpack(),
        ndim: i32::try_from(parts.shape.len()).unwrap_or(i32::MAX),
        dtype: parts.dtype.to_dlpack(),
        shape: parts.shape.as_ptr().cast_mut().cast(),
        strides: strides.cast_mut(),
        byte_offset: parts.byte_offset as u64,
    })
}

/// The `lend` of `OpdockHost::run_op`, whose `data` is an `F`.
unsafe extern "C" fn lend_with<F>(
    data: *mut c_void,
    index: usize,
    output: *mut DLTensor,
    error: OpdockSink,
) -> Status
where
    F: FnMut(usize, DType, &[usize]) -> Result<*mut c_void>,
{
    // SAFETY: `HeldOp::run` lends the `F`, and the host lends a valid description and its sink. A
    // `usize` has the layout of an `i64`.
    unsafe {
        guard(error, || {
            let (lend, output) = (&mut *data.cast::<F>(), &mut *output);
            let dtype = DType::from_dlpack(output.dtype).ok_or("the output's type is unknown")?;
            output.data = lend(
                index,
                dtype,
                borrow_slice(output.shape.cast(), output.ndim as usize),
            )?;
            Ok(())
        })
    }
}

#[cold]
fn unfit(device: DeviceId) -> Error {
    let message = format!("it takes a stream of {device}, and at most {MAX_TENSORS} inputs");
    Error::new(Status::INVALID_ARGUMENT, message)
}

#[cfg(test)]
mod tests {
    use opdock_abi::{OpdockContext, OpdockHost};

    use super::*;
    use crate::HostOps;

    /// Returns the first input's length and the first attribute.
    unsafe extern "C" fn call_op(
        _: *const OpdockContext,
        request: *const OpdockOpRequest,
        _: OpdockSink,
    ) -> Status {
        // SAFETY: the test sends one input and one integer, with room for one output.
        unsafe {
            let request = &*request;
            let seen = vec![
                *(**request.inputs).shape,
                (*request.attrs).value.value.integer,
            ];
            *request.outputs = Tensor::new(seen, &[2]).unwrap().into_dlpack().as_ptr();
        }
        Status::OK
    }

    #[test]
    fn a_host_that_cannot_hold_an_op_gets_its_attributes_each_time_and_allocates() {
        let host = OpdockHost {
            size: std::mem::offset_of!(OpdockHost, request_output),
            call_op: Some(call_op),
            ..OpdockHost::EMPTY
        };
        let op = HostOp {
            // SAFETY: this host reads no context.
            ops: unsafe { HostOps::from_raw(&host, ptr::null()) },
            signature: "a::b(x: u8[n], *, c: int) -> (y: i64[2])".parse().unwrap(),
            outputs: 1,
            prepared: None,
        };
        let held = op.hold(DeviceId::CPU, &[("c", Value::Int(7))]).unwrap();
        let (stream, x) = (
            StreamRef::null(DeviceId::CPU),
            View::new(&[0u8; 3], &[3]).unwrap(),
        );
        let lend = |_, _, _: &[usize]| Err("it is not asked".into());
        // SAFETY: the input is borrowed, and nothing is lent.
        let outputs = unsafe { held.run(stream, 1, |_| Ok(Some(x.raw_parts())), lend) }.unwrap();
        assert_eq!(
            (outputs[0].0, outputs[0].1.to_vec::<i64>().unwrap()),
            (0, vec![3, 7])
        );
    }
}
