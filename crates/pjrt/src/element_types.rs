//! The element types that opdock and XLA share.

use opdock_tensor::DType;

/// Each with its `PJRT_Buffer_Type`, its number in HLO and in XLA's FFI, and its name in MLIR.
const TYPES: [(DType, i32, i32, &str); 21] = [
    (DType::Bool, 1, 1, "i1"),
    (DType::I8, 2, 2, "i8"),
    (DType::I16, 3, 3, "i16"),
    (DType::I32, 4, 4, "i32"),
    (DType::I64, 5, 5, "i64"),
    (DType::U8, 6, 6, "ui8"),
    (DType::U16, 7, 7, "ui16"),
    (DType::U32, 8, 8, "ui32"),
    (DType::U64, 9, 9, "ui64"),
    (DType::F16, 10, 10, "f16"),
    (DType::F32, 11, 11, "f32"),
    (DType::F64, 12, 12, "f64"),
    (DType::Bf16, 13, 16, "bf16"),
    (DType::C64, 14, 15, "complex<f32>"),
    (DType::C128, 15, 18, "complex<f64>"),
    (DType::F8E5M2, 16, 19, "f8E5M2"),
    (DType::F8E4M3Fn, 17, 20, "f8E4M3FN"),
    (DType::I4, 21, 21, "i4"),
    (DType::U4, 22, 22, "ui4"),
    (DType::F8E8M0, 28, 33, "f8E8M0FNU"),
    (DType::F4E2M1, 29, 32, "f4E2M1FN"),
];

/// It is PJRT's invalid type for one that XLA lacks.
pub(crate) fn to_pjrt(dtype: DType) -> i32 {
    TYPES.iter().find(|it| it.0 == dtype).map_or(0, |it| it.1)
}

pub(crate) fn from_xla(number: i32) -> Option<DType> {
    TYPES.iter().find(|it| it.2 == number).map(|it| it.0)
}

pub(crate) fn from_mlir(name: &str) -> Option<DType> {
    TYPES.iter().find(|it| it.3 == name).map(|it| it.0)
}

/// Whether opdock has two elements to a byte, where PJRT takes and gives one.
pub(crate) fn is_packed(dtype: DType) -> bool {
    dtype.bits() < 8
}

pub(crate) fn unpack(packed: &[u8], dtype: DType, count: usize) -> Vec<u8> {
    let nibbles = packed.iter().flat_map(|byte| [byte << 4, byte & 0xF0]);
    let widen = |high: u8| match dtype {
        DType::I4 => (high.cast_signed() >> 4).cast_unsigned(),
        _ => high >> 4,
    };
    nibbles.take(count).map(widen).collect()
}

pub(crate) fn pack(elements: &[u8], packed: &mut [u8]) {
    for (byte, pair) in packed.iter_mut().zip(elements.chunks(2)) {
        *byte = pair[0] & 0x0F | pair.get(1).map_or(0, |second| second << 4);
    }
}
