//! The elements of a tensor as the file formats store them.

use std::cmp::Ordering;
use std::io::Read;

use anyhow::{Result, bail};
use opdock::tensor::{DType, Tensor};

use super::scalar::part;
use crate::problem::with_help;

/// Checks that a file has just the data that its header declares, before any is allocated.
pub fn check_data_size(found: u64, declared: u64, what: &str) -> Result<()> {
    match found.cmp(&declared) {
        Ordering::Equal => Ok(()),
        Ordering::Less => {
            bail!("it is truncated: {what} needs {declared} bytes of data, but there are {found}")
        }
        Ordering::Greater => bail!(with_help(
            format!(
                "it has {} bytes of trailing data after {what}",
                found - declared
            ),
            "save each array to a file of its own"
        )),
    }
}

/// Reads row-major elements that are stored in the given byte order.
pub fn read_elements(
    source: &mut dyn Read,
    dtype: DType,
    shape: &[usize],
    big_endian: bool,
) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let bytes = tensor.as_bytes_mut()?;
    source.read_exact(bytes)?;
    swap_order(bytes, dtype, big_endian);
    Ok(tensor)
}

/// Changes elements from the machine's byte order to the given one, or back.
pub fn swap_order(bytes: &mut [u8], dtype: DType, big_endian: bool) {
    if big_endian != cfg!(target_endian = "big") {
        bytes
            .chunks_exact_mut(part(dtype).size())
            .for_each(<[u8]>::reverse);
    }
}
