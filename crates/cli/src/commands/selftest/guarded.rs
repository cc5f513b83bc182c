//! A tensor in the middle of a larger buffer, which shows what a kernel wrote outside it.
#![allow(unsafe_code, reason = "describes a part of a buffer as a tensor")]

use std::sync::Arc;

use anyhow::{Result, bail};
use opdock::device::Stream;
use opdock::tensor::RawParts;
use opdock::{DType, Tensor, TensorRef, View};

use super::memory::pattern;

/// The least number of bytes on each side.
const GUARD: usize = 4096;
/// What a GPU's allocator aligns to, and so a kernel may expect.
const ALIGNMENT: usize = 256;

/// What a kernel may do with a tensor.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Change,
    Write,
}

pub struct Guarded {
    buffer: Arc<Tensor>,
    /// What the buffer held before the call.
    image: Vec<u8>,
    /// The bytes before the tensor.
    front: usize,
    /// Where each piece of the tensor starts in the buffer, in row-major order, and its size.
    pieces: (Vec<usize>, usize),
    dtype: DType,
    shape: Vec<usize>,
    access: Access,
    /// The source of a copy that may still be queued.
    _source: Option<Tensor>,
}

impl Guarded {
    /// Copies `contents` to the stream's device. It also returns the tensor to give to a kernel.
    ///
    /// A tensor that is only read has `poison` around it, so that a read outside it spoils the result.
    /// Each `position` in a call gets another offset.
    pub fn new(
        stream: &Stream,
        contents: &TensorRef,
        strides: Option<Vec<i64>>,
        access: Access,
        poison: u8,
        position: usize,
    ) -> Result<(Self, Tensor)> {
        let (dtype, shape) = (contents.dtype(), contents.shape());
        // Odd multiples also differ when they are counted in elements of different sizes.
        let front = GUARD + (2 * position + 1) * ALIGNMENT;
        let (starts, size) = match &strides {
            Some(strides) => (starts(front, shape, strides, dtype.size()), dtype.size()),
            None => (vec![front], contents.byte_len()),
        };
        let len = starts.last().map_or(0, |last| last + size) + GUARD;
        // Poison that a kernel carries from an input to beside an output must show there.
        let mut image = match access {
            Access::Read => vec![poison; len],
            _ => pattern(len),
        };
        for (start, piece) in starts.iter().zip(contents.as_bytes()?.chunks(size.max(1))) {
            image[*start..][..size].copy_from_slice(piece);
        }

        let mut buffer = stream.upload(&*View::new(&image, &[len])?)?;
        let mut source = None;
        if access == Access::Write {
            // This copy is only queued, so it spoils what a kernel on another stream writes before it.
            let copy = stream.upload(&buffer)?;
            source = Some(std::mem::replace(&mut buffer, copy));
        }
        let buffer = Arc::new(buffer);
        let whole = buffer.raw_parts();
        let mut parts = RawParts::new(whole.data, dtype, whole.device, shape);
        (parts.byte_offset, parts.strides) = (whole.byte_offset + front, strides.as_deref());
        // SAFETY: `len` covers every element, and the tensor keeps the buffer. Only `read` touches
        // that otherwise, which it does after the call that was given the tensor.
        let tensor = unsafe { Tensor::from_raw(parts, buffer.clone()) }?;
        let guarded = Self {
            buffer,
            image,
            front,
            pieces: (starts, size),
            dtype,
            shape: shape.to_vec(),
            access,
            _source: source,
        };
        Ok((guarded, tensor))
    }

    /// The elements after the stream's work. It fails if the kernel wrote where it must not.
    pub fn read(&self, stream: &Stream) -> Result<Tensor> {
        let buffer = stream.download(&self.buffer)?;
        let (found, (starts, size)) = (buffer.as_bytes()?, &self.pieces);
        let (mut allowed, mut elements) = (self.image.clone(), Vec::new());
        for piece in starts.iter().map(|&start| start..start + size) {
            elements.extend_from_slice(&found[piece.clone()]);
            if self.access != Access::Read {
                allowed[piece.clone()].copy_from_slice(&found[piece]);
            }
        }
        if found == allowed {
            return Ok(Tensor::from_bytes(&elements, self.dtype, &self.shape)?);
        }
        let end = found.len() - GUARD;
        let changed = (0..found.len()).filter(|&at| found[at] != allowed[at]);
        match changed.clone().next().zip(changed.clone().next_back()) {
            Some((first, _)) if first < self.front => {
                bail!(
                    "the kernel wrote up to {} bytes before its start",
                    self.front - first
                )
            }
            Some((_, last)) if last >= end => {
                bail!(
                    "the kernel wrote up to {} bytes past its end",
                    last + 1 - end
                )
            }
            _ if self.access == Access::Read => bail!("the kernel changed it, but it is not `mut`"),
            _ => bail!("the kernel wrote into the gaps that its strides leave"),
        }
    }
}

fn starts(front: usize, shape: &[usize], strides: &[i64], element_size: usize) -> Vec<usize> {
    let mut starts = vec![front];
    for (&size, &stride) in shape.iter().zip(strides) {
        let along = |&outer| (0..size).map(move |at| outer + at * stride as usize * element_size);
        starts = starts.iter().flat_map(along).collect();
    }
    starts
}
