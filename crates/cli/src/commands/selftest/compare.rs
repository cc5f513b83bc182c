//! Whether a device's result is the CPU's.

use anyhow::{Result, bail, ensure};
use opdock::{DType, TensorRef};

use crate::tensors::describe;
use crate::tensors::scalar::{Scalar, elements, part, shortest};

/// Fails with the first element that is not as expected. The output was filled with `poison`.
pub fn compare(found: &TensorRef, expected: &TensorRef, poison: u8) -> Result<()> {
    ensure!(
        (found.dtype(), found.shape()) == (expected.dtype(), expected.shape()),
        "it is {}, but the CPU's is {}",
        describe(found.dtype(), found.shape()),
        describe(expected.dtype(), expected.shape())
    );
    let dtype = found.dtype();
    if dtype == DType::Bool {
        found.as_slice::<bool>()?;
    }
    let Some(index) = first_difference(found, expected)? else {
        return Ok(());
    };
    let bytes = found.as_bytes().ok().filter(|_| dtype.bits() >= 8);
    let element = bytes.and_then(|bytes| bytes.chunks(dtype.size()).nth(index));
    let is_poison = element.is_some_and(|bytes| bytes.iter().all(|&byte| byte == poison));
    let [found, expected] =
        [elements(found)?(index), elements(expected)?(index)].map(|element| match element {
            Scalar::Bool(value) => value.to_string(),
            Scalar::Int(value) => value.to_string(),
            Scalar::Float(value) => format!("{:?}", shortest(value, dtype)),
            Scalar::Complex([real, imaginary]) => format!("{real:?}{imaginary:+?}j"),
            Scalar::Text(text) => format!("{text:?}"),
        });
    let hint = match is_poison {
        true => "; that is the poison in memory that the kernel has not written",
        false => "",
    };
    bail!("element {index} is {found}, but the CPU's is {expected}{hint}")
}

/// Whether it has no infinity and no NaN.
pub fn is_finite(tensor: &TensorRef) -> bool {
    let is_finite = |element| parts(element).iter().all(|part| part.is_finite());
    tolerance(tensor.dtype()).is_none()
        || elements(tensor).is_ok_and(|element| (0..tensor.len()).map(element).all(is_finite))
}

/// How far a float may be from the expected one, relative to that.
fn tolerance(dtype: DType) -> Option<f64> {
    Some(match part(dtype) {
        DType::F64 => 1e-10,
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        DType::Bf16 => 3e-2,
        // The narrow floats may differ by one step.
        DType::F8E4M3Fn => 0.125,
        DType::F8E5M2 => 0.25,
        DType::F4E2M1 => 0.5,
        DType::F8E8M0 => 1.0,
        _ => return None,
    })
}

/// The tolerance of a float near zero is relative to a hundredth of the largest. Other types must
/// be equal.
fn first_difference(found: &TensorRef, expected: &TensorRef) -> Result<Option<usize>> {
    let (dtype, mut indices) = (found.dtype(), 0..found.len());
    if dtype != DType::Str && found.as_bytes()? == expected.as_bytes()? {
        return Ok(None);
    }
    let (found, expected) = (elements(found)?, elements(expected)?);
    let Some(tolerance) = tolerance(dtype) else {
        return Ok(indices.find(|&index| found(index) != expected(index)));
    };
    let all = indices.clone().flat_map(|index| parts(expected(index)));
    let finite = all.filter(|value| value.is_finite());
    let floor = finite.fold(0.0, |top: f64, value| top.max(value.abs())) / 100.0;
    Ok(indices.find(|&index| {
        let (found, expected) = (parts(found(index)), parts(expected(index)));
        let finite = expected.into_iter().filter(|part| part.is_finite());
        let size = finite.fold(floor, |size, part| size.max(part.abs()));
        let is_close = |(found, expected): (f64, f64)| match expected.is_finite() {
            true => (found - expected).abs() <= tolerance * size,
            false => found == expected || found.is_nan() && expected.is_nan(),
        };
        !found.into_iter().zip(expected).all(is_close)
    }))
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
        super::compare(&tensor(found), &tensor(expected), 0xff).is_ok()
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
            (super::compare(&found, &expected, 0xff).err()).map(|error| error.to_string())
        };
        let packed = |bytes: [u8; 2]| Tensor::new(bytes.map(U4x2).into(), &[3]).unwrap();
        let complex = |im| Tensor::new(vec![C64 { re: 1.0, im }], &[]).unwrap();
        let texts = |last| Tensor::from_strings(["a", last], &[2]).unwrap();
        // The upper half of the last byte is no element.
        assert_eq!(fault([[0x21, 0xf3], [0x21, 0x03]].map(packed)), None);
        assert_eq!(fault([1e-5, 0.0].map(complex)), None);
        for (pair, message) in [
            ([[0x21, 3], [0x31, 3]].map(packed), "element 1 is 2, but"),
            ([0.5, 0.25].map(complex), "element 0 is 1.0+0.5j, but"),
            (["b", "c"].map(texts), "element 1 is \"b\", but"),
        ] {
            assert!(fault(pair).unwrap().starts_with(message));
        }
    }
}
