//! Whether a device's result is the CPU's.

use anyhow::{Result, bail, ensure};
use opdock::{DType, TensorRef};

use crate::tensors::describe;
use crate::tensors::scalar::{Scalar, elements, part};

/// Floats may differ by their type's tolerance, relative to the expected element or, for those near
/// zero, to a hundredth of the largest. Other types must be equal.
pub fn compare(found: &TensorRef, expected: &TensorRef) -> Result<()> {
    ensure!(
        (found.dtype(), found.shape()) == (expected.dtype(), expected.shape()),
        "it is {}, but the CPU's is {}",
        describe(found.dtype(), found.shape()),
        describe(expected.dtype(), expected.shape())
    );
    let (dtype, len) = (found.dtype(), found.len());
    if dtype == DType::Bool {
        found.as_slice::<bool>()?;
    }
    let (found, expected) = (elements(found)?, elements(expected)?);
    let tolerance = match part(dtype) {
        DType::F64 => 1e-10,
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        DType::Bf16 => 3e-2,
        // The narrow floats may differ by one step.
        DType::F8E4M3Fn => 0.125,
        DType::F8E5M2 => 0.25,
        DType::F4E2M1 => 0.5,
        DType::F8E8M0 => 1.0,
        _ => {
            if let Some(index) = (0..len).find(|&index| found(index) != expected(index)) {
                bail!("element {index} is not the CPU's");
            }
            return Ok(());
        }
    };
    let all = (0..len).flat_map(|index| parts(expected(index)));
    let finite = all.filter(|value| value.is_finite());
    let floor = finite.fold(0.0, |top: f64, value| top.max(value.abs())) / 100.0;
    for index in 0..len {
        let (found, expected) = (parts(found(index)), parts(expected(index)));
        let finite = expected.into_iter().filter(|part| part.is_finite());
        let size = finite.fold(floor, |size, part| size.max(part.abs()));
        for (found, expected) in found.into_iter().zip(expected) {
            let is_close = if expected.is_finite() {
                (found - expected).abs() <= tolerance * size
            } else {
                found == expected || found.is_nan() && expected.is_nan()
            };
            ensure!(
                is_close,
                "element {index} {} {found:?}, but the CPU's is {expected:?}",
                if part(dtype) == dtype {
                    "is"
                } else {
                    "has a part that is"
                }
            );
        }
    }
    Ok(())
}

/// The real and the imaginary part of an element of a float or complex type.
fn parts(element: Scalar) -> [f64; 2] {
    match element {
        Scalar::Complex(parts) => parts,
        Scalar::Float(real) => [real, 0.0],
        other => unreachable!("{other:?} has no tolerance"),
    }
}

#[cfg(test)]
mod tests {
    use opdock::tensor::{C64, Tensor, U4x2};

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

    #[test]
    fn packed_complex_and_string_elements_are_compared_one_by_one() {
        let fault = |[found, expected]: [Tensor; 2]| {
            (super::compare(&found, &expected).err()).map(|error| error.to_string())
        };
        let packed = |bytes: [u8; 2]| Tensor::new(bytes.map(U4x2).into(), &[3]).unwrap();
        let complex = |im| Tensor::new(vec![C64 { re: 1.0, im }], &[]).unwrap();
        let texts = |last| Tensor::from_strings(["a", last], &[2]).unwrap();
        // The upper half of the last byte is no element.
        assert_eq!(fault([[0x21, 0xf3], [0x21, 0x03]].map(packed)), None);
        assert_eq!(fault([1e-5, 0.0].map(complex)), None);
        for (pair, message) in [
            ([[0x21, 3], [0x31, 3]].map(packed), "element 1 is not"),
            ([0.5, 0.25].map(complex), "element 0 has a part that is 0.5"),
            (["b", "c"].map(texts), "element 1 is not"),
        ] {
            assert!(fault(pair).unwrap().starts_with(message));
        }
    }
}
