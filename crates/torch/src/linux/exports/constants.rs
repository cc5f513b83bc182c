//! The functions that return a constant. One that is not here gets a value of its own from `lacking`.

use opdock_tensor::DType;

use super::Symbol;
use crate::platform::codes::{self, CPU, CUDA, STRIDED};

extern "C" fn constant<const VALUE: i32>() -> i32 {
    VALUE
}

extern "C" fn dtype<const INDEX: usize>() -> i32 {
    const { codes::DTYPES[INDEX].1 }
}

/// The release whose headers the shim follows, 2.14.
extern "C" fn abi_version() -> u64 {
    2 << 56 | 14 << 48
}

extern "C" fn element_size(code: i32) -> usize {
    codes::dtype(code).map_or(0, DType::size)
}

extern "C" fn no() -> bool {
    false
}

pub(super) fn symbols() -> Vec<Symbol> {
    macro_rules! dtypes {
        ($($index:literal)+) => {
            [$((codes::DTYPES[$index].2, dtype::<$index> as *const ())),+]
        };
    }
    let dtypes: [_; codes::DTYPES.len()] = dtypes!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
    let others = [
        ("aoti_torch_abi_version", abi_version as *const ()),
        ("aoti_torch_dtype_element_size", element_size as _),
        ("aoti_torch_grad_mode_is_enabled", no as _),
        ("aoti_torch_device_type_cpu", constant::<CPU> as _),
        ("aoti_torch_device_type_cuda", constant::<CUDA> as _),
        ("aoti_torch_layout_strided", constant::<STRIDED> as _),
        (
            "aoti_torch_memory_format_contiguous_format",
            constant::<0> as _,
        ),
        (
            "aoti_torch_memory_format_preserve_format",
            constant::<1> as _,
        ),
        ("aoti_torch_memory_format_channels_last", constant::<2> as _),
        (
            "aoti_torch_memory_format_channels_last_3d",
            constant::<3> as _,
        ),
    ];
    let all = dtypes.into_iter().chain(others);
    all.map(|(name, function)| (name, function as usize))
        .collect()
}
