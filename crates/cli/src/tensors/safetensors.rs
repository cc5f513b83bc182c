//! The `.safetensors` format. Only the header and the chosen tensor are read.

use std::borrow::Cow;
use std::io::{SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};
use opdock::tensor::{DType, Tensor, TensorRef};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::elements::{check_data_size, read_elements, swap_order};
use super::file::Wanted;
use crate::location::Source;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const TYPES: &[(DType, Dtype)] = &[
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::F4E2M1, Dtype::F4),
    (DType::F8E4M3Fn, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E8M0, Dtype::F8_E8M0),
    (DType::C64, Dtype::C64),
];

pub fn read(source: &mut dyn Source, size: u64, wanted: Wanted<'_>) -> Result<Tensor> {
    let mut length = [0; 8];
    source.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_HEADER_BYTES,
        "its header has {length} bytes, but the limit is {MAX_HEADER_BYTES}"
    );
    let data_size = size.checked_sub(8 + length).with_context(|| {
        format!("it is truncated: it ends inside its header, after {size} bytes")
    })?;
    let mut header = vec![0; length as usize];
    source.read_exact(&mut header)?;
    let metadata: Metadata = serde_json::from_slice(&header).context("its header is damaged")?;
    check_data_size(data_size, metadata.data_len() as u64, "its list of tensors")?;

    let names = metadata.offset_keys();
    let name = wanted.among(names.iter().map(String::as_str).collect(), "safetensors")?;
    let info = metadata.info(name).context("its header is damaged")?;
    let Some(&(dtype, _)) = TYPES.iter().find(|(_, stored)| *stored == info.dtype) else {
        bail!(
            "its tensor `{name}` has the element type {}, which opdock lacks",
            info.dtype
        );
    };
    source.seek(SeekFrom::Start(8 + length + info.data_offsets.0 as u64))?;
    read_elements(source, dtype, &info.shape, false)
}

/// The format's name for `dtype`, if it can hold such a tensor. A shape that is not known may fit.
pub fn stored_type(dtype: DType, shape: Option<&[usize]>) -> Result<Dtype> {
    let &(_, stored) = TYPES
        .iter()
        .find(|&&(known, _)| known == dtype)
        .with_context(|| format!("a .safetensors file cannot hold {dtype}"))?;
    ensure!(
        dtype.bits() != 4 || shape.is_none_or(|shape| shape.iter().any(|size| size % 2 == 0)),
        "a .safetensors file cannot hold an odd number of {dtype}"
    );
    Ok(stored)
}

/// Writes a file that holds one contiguous CPU tensor.
pub fn write(writer: &mut dyn Write, name: &str, tensor: &TensorRef) -> Result<()> {
    let stored = stored_type(tensor.dtype(), Some(tensor.shape()))?;
    let mut bytes = Cow::from(tensor.as_bytes()?);
    if cfg!(target_endian = "big") {
        swap_order(bytes.to_mut(), tensor.dtype(), false);
    }
    // The format keeps this one key for itself.
    let name = if name == "__metadata__" {
        "metadata"
    } else {
        name
    };
    let info = TensorInfo {
        dtype: stored,
        shape: tensor.shape().to_vec(),
        data_offsets: (0, bytes.len()),
    };
    // The library's own writer would copy the data.
    let mut header = serde_json::to_vec(&Metadata::new(None, vec![(name.into(), info)])?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    let parts = [&(header.len() as u64).to_le_bytes()[..], &header, &bytes];
    Ok(parts.iter().try_for_each(|part| writer.write_all(part))?)
}
