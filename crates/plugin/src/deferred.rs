//! Outputs that an op asks the host for while it runs.
#![allow(unsafe_code, reason = "calls through the host's table")]

use std::marker::PhantomData;
use std::ptr;

use opdock_abi::{DLTensor, OpdockOutput, OpdockStr};
use opdock_tensor::Element;

use crate::error::{ask_host, offered};
use crate::tensors::FromOutput;
use crate::{Context, DeviceSlice, OnCpu, OnDevice, Output, Result};

/// An output with a `?` in its shape, which the op must allocate once it knows the size. An output
/// of `str` is a `Deferred<String>`, whatever its shape.
#[derive(Debug)]
pub struct Deferred<'a, T, Place = OnCpu> {
    call: &'a Context<'a>,
    output: usize,
    item: usize,
    marker: PhantomData<*mut (T, Place)>,
}

impl<'a, T: Element> Deferred<'a, T, OnCpu> {
    /// Has the host allocate the output with this whole shape.
    pub fn allocate(self, shape: &[usize]) -> Result<Output<'a, T>> {
        // SAFETY: the host made it just now, on the CPU, with elements `T`.
        unsafe { FromOutput::<T, OnCpu>::write(self.request(shape)?) }
    }
}

impl<'a, T: Element> Deferred<'a, T, OnDevice> {
    /// Has the host allocate the output with this whole shape.
    pub fn allocate(self, shape: &[usize]) -> Result<DeviceSlice<'a, T>> {
        // SAFETY: the host made it just now, on the device, with elements `T`.
        unsafe { FromOutput::<T, OnDevice>::write(self.request(shape)?) }
    }
}

impl Deferred<'_, String, OnCpu> {
    /// Gives the output its whole shape and its texts, in row-major order. The host copies them.
    pub fn set(self, strings: &[impl AsRef<str>], shape: &[usize]) -> Result<()> {
        if shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size))
            != Some(strings.len())
        {
            return Err(format!("{} texts do not have the shape {shape:?}", strings.len()).into());
        }
        let texts: Vec<_> = strings
            .iter()
            .map(|text| OpdockStr::new(text.as_ref()))
            .collect();
        request(self.call, self.output, self.item, shape, Some(&texts)).map(drop)
    }
}

impl<'a, T: Element, Place> Deferred<'a, T, Place> {
    fn request(self, shape: &[usize]) -> Result<&'a DLTensor> {
        // The caller's buffer chooses the type when only an absent input shares it.
        let tensor = request(self.call, self.output, self.item, shape, None)?;
        let tensor = tensor.filter(|tensor| tensor.dtype == T::DTYPE.to_dlpack());
        Ok(tensor.ok_or_else(|| {
            format!(
                "the output is not {}, and no input gives its type",
                T::DTYPE
            )
        })?)
    }
}

/// `OpdockHost::request_output`. `strings` has as many texts as `shape` has elements.
pub(crate) fn request<'a>(
    call: &Context<'a>,
    index: usize,
    item: usize,
    shape: &[usize],
    strings: Option<&[OpdockStr]>,
) -> Result<Option<&'a DLTensor>> {
    let (host, mut output) = (call.host().0, ptr::null());
    // A size beyond `i64` reads as negative, which the host refuses.
    let (shape, rank, strings) = (
        shape.as_ptr().cast(),
        shape.len(),
        strings.map_or(ptr::null(), <[_]>::as_ptr),
    );
    match host.request_output {
        Some(ask) => {
            let request = OpdockOutput {
                index,
                item,
                shape,
                rank,
                strings,
                ..OpdockOutput::EMPTY
            };
            // SAFETY: the call is running, on this thread, and the request outlives this.
            ask_host(|error| unsafe { ask(call.call, &request, &mut output, error) })?;
        }
        // A host with ABI 1.0 loads no op that has lists, `str` or a `check`.
        None => {
            let allocate = offered(host.allocate_output, "allocate_output")?;
            // SAFETY: as above.
            ask_host(|error| unsafe {
                allocate(call.call, index, shape, rank, &mut output, error)
            })?;
        }
    }
    // SAFETY: on success the host stored null or a tensor that lasts for the call.
    Ok(unsafe { output.as_ref() })
}

/// # Safety
///
/// The op's output `output` must be one that it asks for, with elements `T` in `Place`.
#[inline(always)]
pub unsafe fn deferred<'a, T, Place>(
    call: &'a Context<'a>,
    output: usize,
) -> Deferred<'a, T, Place> {
    Deferred {
        call,
        output,
        item: 0,
        marker: PhantomData,
    }
}

/// # Safety
///
/// As for [`deferred`], for a list that is tensor `index` of the op.
pub unsafe fn deferred_list<'a, T, Place>(
    call: &'a Context<'a>,
    output: usize,
    index: usize,
) -> Vec<Deferred<'a, T, Place>> {
    // SAFETY: the caller's promise.
    let len = unsafe { call.items(index) }.len();
    (0..len)
        .map(|item| Deferred {
            call,
            output,
            item,
            marker: PhantomData,
        })
        .collect()
}
