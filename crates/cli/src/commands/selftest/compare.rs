//! Whether a device's result is the CPU's.

use anyhow::{Result, ensure};
use half::{bf16, f16};
use opdock::{DType, TensorRef};

/// Floats may differ by their type's tolerance, relative to the expected element or, for those near
/// zero, to a hundredth of the largest. Other types must be equal.
pub fn compare(found: &TensorRef, expected: &TensorRef) -> Result<()> {
    ensure!(
        (found.dtype(), found.shape()) == (expected.dtype(), expected.shape()),
        "it is {}{:?}, but the CPU's is {}{:?}",
        found.dtype(),
        found.shape(),
        expected.dtype(),
        expected.shape()
    );
    let (dtype, found, expected) = (found.dtype(), found.as_bytes()?, expected.as_bytes()?);
    let (tolerance, decode): (f64, fn(&[u8]) -> f64) = match dtype {
        DType::F64 => (1e-10, |bytes| f64::from_ne_bytes(array(bytes))),
        DType::F32 => (1e-4, |bytes| f32::from_ne_bytes(array(bytes)).into()),
        DType::F16 => (4e-3, |bytes| f16::from_ne_bytes(array(bytes)).into()),
        DType::Bf16 => (3e-2, |bytes| bf16::from_ne_bytes(array(bytes)).into()),
        _ => {
            let differing = found.iter().zip(expected).position(|(a, b)| a != b);
            let index = differing.unwrap_or_default() / dtype.size();
            ensure!(differing.is_none(), "element {index} is not the CPU's");
            return Ok(());
        }
    };
    let [found, expected] = [found, expected].map(|bytes| bytes.chunks(dtype.size()).map(decode));
    let finite = expected.clone().filter(|value| value.is_finite());
    let floor = finite.fold(0.0, |top: f64, value| top.max(value.abs())) / 100.0;
    for (index, (found, expected)) in found.zip(expected).enumerate() {
        let is_close = if expected.is_finite() {
            (found - expected).abs() <= tolerance * expected.abs().max(floor)
        } else {
            found == expected || found.is_nan() && expected.is_nan()
        };
        ensure!(
            is_close,
            "element {index} is {found:?}, but the CPU's is {expected:?}"
        );
    }
    Ok(())
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.try_into().expect("a chunk is one element")
}

#[cfg(test)]
mod tests {
    use opdock::Tensor;

    fn agree(found: f32, expected: f32) -> bool {
        let tensor = |value| Tensor::new(vec![value, 1.0], &[2]).unwrap();
        super::compare(&tensor(found), &tensor(expected)).is_ok()
    }

    #[test]
    fn only_rounding_is_forgiven() {
        assert!(agree(0.500_01, 0.5) && agree(1e-7, 0.0));
        assert!(agree(f32::NAN, f32::NAN) && agree(f32::INFINITY, f32::INFINITY));
        assert!(!agree(0.501, 0.5) && !agree(1e-5, 0.0));
        assert!(!agree(f32::NAN, 0.5) && !agree(0.5, f32::NAN) && !agree(f32::MAX, f32::INFINITY));
    }
}
