//! Views, owned tensors, device ids and DLPack exchange.
#![allow(unsafe_code, reason = "raw constructors and DLPack")]

use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, DeviceKind, Error, RawParts, Tensor, View, ViewMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn tensors_have_a_shape_and_reshape_without_a_copy() {
    let tensor = Tensor::new(vec![1i32, 2, 3, 4, 5, 6], &[2, 3]).unwrap();
    let address = tensor.raw_parts().data;
    assert_eq!(tensor.reshaped(&[6]).unwrap().shape(), [6]);
    assert_eq!(
        tensor.reshaped(&[4]).unwrap_err().to_string(),
        "shape [4] has 4 elements, but the data has 6"
    );
    let tensor = tensor.reshape(&[3, 1, 2]).unwrap();
    assert_eq!(
        (tensor.shape(), tensor.raw_parts().data),
        (&[3, 1, 2][..], address)
    );
    assert_eq!(tensor.as_slice::<i32>().unwrap(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn scalars_and_empty_tensors_are_tensors() {
    assert_eq!(View::new(&[7u8], &[]).unwrap().len(), 1);
    let empty = Tensor::zeros(DType::F64, &[3, 0]).unwrap();
    assert_eq!(empty.as_slice::<f64>().unwrap(), []);
    assert_eq!(
        View::from_bytes(&[1u8][1..], DType::F64, &[0])
            .unwrap()
            .as_slice::<f64>()
            .unwrap(),
        []
    );
}

#[test]
fn sizes_that_overflow_are_refused_even_beside_a_zero() {
    for shape in [
        &[usize::MAX][..],
        &[1 << 32, 1 << 32],
        &[0, 1 << 40, 1 << 40],
        &[1 << 61],
    ] {
        assert!(
            matches!(
                Tensor::zeros(DType::F32, shape),
                Err(Error::TooLarge { .. })
            ),
            "{shape:?}"
        );
    }
    assert!(matches!(
        Tensor::zeros(DType::U8, &[1; 33]),
        Err(Error::TooManyDimensions { rank: 33, .. })
    ));
    assert!(matches!(
        Tensor::zeros(DType::U8, &[1 << 62]),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
fn a_slice_needs_the_right_type_alignment_and_device() {
    let words = Tensor::new(vec![0x0101_0101u32; 3], &[3]).unwrap();
    assert!(matches!(
        words.as_slice::<f32>(),
        Err(Error::WrongType { .. })
    ));
    let shifted = View::from_bytes(&words.as_bytes().unwrap()[1..9], DType::U32, &[2]).unwrap();
    assert!(matches!(
        shifted.as_slice::<u32>(),
        Err(Error::Misaligned { .. })
    ));
    assert_eq!(shifted.to_vec::<u32>().unwrap(), [0x0101_0101; 2]);

    let parts = RawParts::new(
        words.raw_parts().data,
        DType::U32,
        DeviceKind::CUDA.into(),
        &[3],
    );
    // SAFETY: nothing reads through the view, as the assertions show.
    let remote = unsafe { View::from_raw(parts) }.unwrap();
    assert!(matches!(remote.as_bytes(), Err(Error::NotOnCpu { .. })));
    assert!(matches!(
        remote.to_contiguous(),
        Err(Error::NotOnCpu { .. })
    ));
}

#[test]
fn safe_code_cannot_make_an_invalid_bool() {
    let mut flags = Tensor::zeros(DType::Bool, &[2]).unwrap();
    flags.as_bytes_mut().unwrap()[1] = 2;
    assert!(matches!(
        flags.as_slice::<bool>(),
        Err(Error::InvalidBool {
            index: 1,
            byte: 2,
            ..
        })
    ));
    assert_eq!(
        ViewMut::new(&mut [true], &[1]).unwrap().as_bytes_mut(),
        Err(Error::BoolAsBytes)
    );
}

#[test]
fn handles_overlap_only_with_themselves() {
    let view = |handle: usize, offset| {
        let mut parts = RawParts::new(
            handle as *mut _,
            DType::F32,
            DeviceKind::OPENCL.into(),
            &[100],
        );
        parts.byte_offset = offset;
        // SAFETY: the handle is only compared.
        unsafe { View::from_raw(parts) }.unwrap()
    };
    assert!(!view(64, 0).overlaps(&view(72, 0)));
    assert!(view(64, 0).overlaps(&view(64, 396)));
    assert!(!view(64, 0).overlaps(&view(64, 400)));
}

#[test]
fn device_ids_parse_and_print() {
    for (text, printed) in [
        ("cpu", "cpu"),
        ("CUDA", "cuda:0"),
        ("hip:3", "hip:3"),
        ("my_npu2:1", "my_npu2:1"),
    ] {
        assert_eq!(text.parse::<DeviceId>().unwrap().to_string(), printed);
    }
    for text in [
        "",
        ":0",
        "cuda:",
        "cuda:-1",
        "cuda:+1",
        "cuda:0:0",
        "2d",
        "é",
        "cuda:4294967296",
        "a2345678901234567",
    ] {
        assert!(text.parse::<DeviceId>().is_err(), "{text}");
    }
    let npu: DeviceId = "npu:2".parse().unwrap();
    assert_eq!(
        DeviceId::from_dlpack(npu.to_dlpack(), Some(npu.kind())),
        Some(npu)
    );
    assert_eq!(
        DeviceId::from_dlpack(npu.to_dlpack(), Some(DeviceKind::CPU)),
        None
    );
}

/// A tensor of 0..6 whose owner holds a clone of `witness`.
fn watched(witness: &Arc<()>) -> Tensor {
    let mut data: Vec<i32> = (0..6).collect();
    let parts = RawParts::new(data.as_mut_ptr().cast(), DType::I32, DeviceId::CPU, &[2, 3]);
    // SAFETY: the owner holds the six elements.
    unsafe { Tensor::from_raw(parts, (data, Arc::clone(witness))) }.unwrap()
}

#[test]
fn dlpack_keeps_the_pointer_and_honours_strides_offset_and_read_only() {
    let witness = Arc::new(());
    let tensor = watched(&witness);
    let address = tensor.raw_parts().data;
    let mut managed = tensor.into_dlpack();
    let (mut shape, mut strides) = ([2i64, 2], [1i64, 3]);
    // SAFETY: we own it, and the new description stays inside the six elements.
    let mut back = unsafe {
        let exported = managed.as_mut();
        assert_eq!(
            std::slice::from_raw_parts(exported.dl_tensor.strides, 2),
            [3, 1]
        );
        exported.dl_tensor.shape = shape.as_mut_ptr();
        exported.dl_tensor.strides = strides.as_mut_ptr();
        exported.dl_tensor.byte_offset = 4;
        exported.flags = 1;
        Tensor::from_dlpack(managed, None)
    }
    .unwrap();
    assert_eq!(back.raw_parts().data, address.wrapping_byte_add(4));
    assert_eq!(back.to_vec::<i32>().unwrap(), [1, 4, 2, 5]);
    assert!(back.is_read_only() && back.view_mut().is_read_only());
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(back);
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn a_refused_dlpack_tensor_is_still_deleted() {
    type Managed = opdock_abi::DLManagedTensorVersioned;
    let faults: [fn(&mut Managed); 6] = [
        |it| it.version.major = 2,
        |it| it.dl_tensor.dtype.lanes = 4,
        |it| it.dl_tensor.device.device_type = 999,
        |it| it.dl_tensor.ndim = -1,
        |it| it.dl_tensor.shape = std::ptr::null_mut(),
        |it| it.dl_tensor.data = std::ptr::null_mut(),
    ];
    for fault in faults {
        let witness = Arc::new(());
        let mut managed = watched(&witness).into_dlpack();
        // SAFETY: we own it, and each fault is one that the import detects.
        let result = unsafe {
            fault(managed.as_mut());
            Tensor::from_dlpack(managed, None)
        };
        assert!(result.is_err());
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_strided_view_is_accepted_exactly_when_it_stays_inside(
        first in 0usize..30,
        axes in prop::collection::vec((0usize..4, prop_oneof![9 => -8i64..9, 1 => any::<i64>()]), 0..4),
    ) {
        let base = Tensor::new((0..24).collect::<Vec<i64>>(), &[24]).unwrap();
        let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        let positions = axes.iter().fold(vec![first as i128], |starts, &(size, stride)| {
            starts.iter().flat_map(|start| (0..size).map(move |index| start + index as i128 * i128::from(stride))).collect()
        });
        let inside = positions.iter().all(|position| (0..24).contains(position));
        let expected = inside.then(|| positions.iter().map(|&position| position as i64).collect::<Vec<_>>());
        let view = View::strided(&base, first, &shape, &strides);
        prop_assert_eq!(view.ok().map(|view| view.to_vec::<i64>().unwrap()), expected);
    }
}
