//! Loading and calling a library that needs none of PyTorch's headers.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "loads trusted fixtures")]

use opdock_device::Devices;
use opdock_fixtures::Folder;
use opdock_fixtures::torch::bare;
use opdock_registry::Registry;
use opdock_tensor::{DType, DeviceKind, Tensor, View, ViewMut};
use opdock_torch::{Error, Library, Ops, Options};

const PYTORCH: [&str; 3] = ["libc10.so", "libtorch.so", "libtorch_cpu.so"];

fn load(macros: &[&str], needed: &[&str], options: &Options) -> Result<Ops, Error> {
    // SAFETY: it is one of our fixtures.
    unsafe { Library::read(bare(macros, needed))?.load(options) }
}

fn registry_with(signature: Option<&str>) -> Result<Registry, Error> {
    let signature = signature.map(|it| it.parse().unwrap()).into_iter();
    let registry = Registry::new();
    let ops = load(
        &[],
        &PYTORCH,
        &signature.fold(Options::new(), Options::signature),
    )?;
    registry.register(ops.batch).unwrap();
    Ok(registry)
}

fn matrix() -> Tensor {
    Tensor::new(vec![1, 2, 3, 4, 5, 6], &[2, 3]).unwrap()
}

#[test]
fn a_library_runs_whichever_of_pytorchs_libraries_it_names() {
    for needed in [&PYTORCH[..], &PYTORCH[2..], &[]] {
        let registry = Registry::new();
        registry
            .register(load(&[], needed, &Options::new()).unwrap().batch)
            .unwrap();
        for name in ["bare::transpose", "bare::transpose_by_name"] {
            let y = registry
                .call(name)
                .unwrap()
                .input(&matrix())
                .run_one()
                .unwrap();
            assert_eq!((y.shape(), y.strides()), (&[3, 2][..], Some(&[1, 3][..])));
            assert_eq!(y.to_vec::<i32>().unwrap(), [1, 4, 2, 5, 3, 6]);
        }
    }
}

#[test]
fn threads_that_load_one_file_all_get_its_ops() {
    let folder = Folder::new();
    let library = Library::read(folder.copy(bare(&[], &PYTORCH), "libown.so")).unwrap();
    // SAFETY: it is one of our fixtures.
    let load = || unsafe { library.load(&Options::new()) }.unwrap();
    let count = || load().kernels.len();
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| assert_eq!(count(), 7)))));
}

#[test]
fn schemas_become_signatures_or_reasons() {
    let ops = load(&[], &PYTORCH, &Options::new()).unwrap();
    let signatures: Vec<_> = ops.kernels.iter().map(|(it, _)| it.to_string()).collect();
    for expected in [
        "bare::zero(mut strided x: _[..]) -> ()",
        "bare::forms(mut strided a?: _[..], strided b?: [_[..]; _], *, c: int[] = [1, 1], d: float = 1e-5, \
         e: string = \"x, (y\", f: bool = true, g?: int[], h: string = \"i64\", i: string = \"contiguous_format\") \
         -> (result0: ?[..?], result1: i64[])",
    ] {
        assert!(
            signatures.iter().any(|it| it == expected),
            "{signatures:#?}"
        );
    }
    let reasons: Vec<_> = ops
        .unavailable
        .iter()
        .map(|it| format!("{}: {}", it.op, it.reason))
        .collect();
    assert_eq!(
        reasons,
        [
            "bare::garbled: its schema cannot be read: garbled(Tensor x",
            "bare::on_gpu: it has only a CUDA kernel, and the host gave it no devices",
            "bare::random: its argument `generator` has the type Generator?, which no attribute can hold",
        ]
    );
}

#[test]
fn a_failure_has_the_ops_words_or_names_what_the_shim_lacks() {
    let registry = registry_with(None).unwrap();
    let (x, packed) = (matrix(), Tensor::zeros(DType::I4, &[2]).unwrap());
    let scalar = Tensor::zeros(DType::F32, &[]).unwrap();
    for (op, input, expected) in [
        ("fail", None, "the op's own words"),
        (
            "no_shim",
            None,
            "it calls aoti_torch_of_a_later_release, which",
        ),
        (
            "no_aten",
            Some(&*x),
            "the dispatcher failed: it calls aten::erfinv, which",
        ),
        ("transpose", Some(&*scalar), "Dimension out of range"),
        (
            "transpose",
            Some(&*packed),
            "x: the shim has no tensors of i4",
        ),
    ] {
        let op = registry.op(&format!("bare::{op}")).unwrap();
        let error = op
            .call()
            .optional_input(input)
            .run()
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn any_strides_are_read_and_written() {
    let registry = registry_with(None).unwrap();
    let mut data = matrix();
    for (start, strides, expected) in [(5, [-3, -2], [6, 3, 4, 1]), (1, [0, 1], [2, 2, 3, 3])] {
        let x = View::strided(&data, start, &[2, 2], &strides).unwrap();
        let y = registry
            .call("bare::transpose")
            .unwrap()
            .input(&x)
            .run_one()
            .unwrap();
        assert_eq!(y.to_vec::<i32>().unwrap(), expected);
    }
    let mut x = ViewMut::strided(&mut data, 5, &[3], &[-2]).unwrap();
    assert!(
        registry
            .call("bare::zero")
            .unwrap()
            .input_mut(&mut x)
            .run()
            .unwrap()
            .is_empty()
    );
    assert_eq!(data.as_slice::<i32>().unwrap(), [1, 0, 3, 0, 5, 0]);
}

#[test]
fn a_result_fits_its_signature_and_any_buffer_that_is_supplied() {
    for signature in [
        None,
        Some("bare::transpose(x: i32[n, m]) -> (y: i32[m, n])"),
        Some("bare::transpose<T: i32 | f32>(x: T[n, m]) -> (y: T[?, n])"),
    ] {
        let (op, x) = (
            registry_with(signature)
                .unwrap()
                .op("bare::transpose")
                .unwrap(),
            matrix(),
        );
        assert_eq!(
            op.call().input(&x).run_one().unwrap().is_contiguous(),
            signature.is_some()
        );
        let mut y = Tensor::zeros(DType::I32, &[3, 2]).unwrap();
        op.call().input(&x).output(&mut y).run().unwrap();
        assert_eq!(y.as_slice::<i32>().unwrap(), [1, 4, 2, 5, 3, 6]);
        for (dtype, shape) in [
            (DType::I32, [2, 3]),
            (DType::I32, [1, 2]),
            (DType::I8, [3, 2]),
        ] {
            let mut y = Tensor::zeros(dtype, &shape).unwrap();
            assert!(op.call().input(&x).output(&mut y).run().is_err());
        }
    }
    for (output, expected) in [
        ("f32[m, n]", "returned i32, but y holds f32"),
        ("i32[n, m]", "declares [2, 3]"),
    ] {
        let registry = registry_with(Some(&format!(
            "bare::transpose(x: i32[n, m]) -> (y: {output})"
        )))
        .unwrap();
        let error = registry
            .call("bare::transpose")
            .unwrap()
            .input(&matrix())
            .run()
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_signature_that_is_not_stricter_is_refused() {
    for (signature, expected) in [
        ("bare::absent() -> ()", "no such op"),
        ("bare::zero(x: f32[n]) -> ()", "`x` is of another form"),
        ("bare::zero(mut x?: f32[n]) -> ()", "`x` is of another form"),
        ("bare::zero(mut y: f32[n]) -> ()", "it lacks `x`"),
        (
            "bare::zero(mut x: f32[n], *, k: int) -> ()",
            "an argument that the op does not",
        ),
        ("bare::zero(mut x: f32[n]) -> (y: f32[n])", "its outputs"),
    ] {
        let error = registry_with(Some(signature)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_library_for_cuda_works_without_it_and_uses_a_runtime_that_is_beside_it() {
    let (folder, runtime) = (Folder::new(), "libcudart.so.99");
    let library = bare(&["CUDA"], &[runtime, PYTORCH[2]]);
    folder.copy(
        opdock_fixtures::torch::double(runtime),
        &format!("with/nvidia/cu99/lib/{runtime}"),
    );
    for (site, status) in [("without", 35), ("with", 0)] {
        let library =
            Library::read(folder.copy(&library, &format!("{site}/package/libops.so"))).unwrap();
        // SAFETY: it is one of our fixtures.
        let ops = unsafe { library.load(&Options::new().devices(Devices::new())) }.unwrap();
        let has_cuda = ops
            .kernels
            .iter()
            .any(|(_, kind)| *kind == DeviceKind::CUDA);
        let is_explained = ops
            .unavailable
            .iter()
            .any(|it| it.reason.ends_with("libcudart.so.99 was not found"));
        assert_eq!((has_cuda, is_explained), (status == 0, status != 0));
        let registry = Registry::new();
        registry.register(ops.batch).unwrap();
        let found = registry
            .call("bare::cuda_status")
            .unwrap()
            .run_one()
            .unwrap();
        assert_eq!(found.as_slice::<i64>().unwrap(), [status]);
    }
}

#[test]
fn a_faulty_library_gives_no_ops_however_often_it_is_loaded() {
    for (fault, needed, expected) in [
        ("TWICE", &PYTORCH[..], "it defines bare::fail twice"),
        (
            "LATER",
            &PYTORCH,
            "it calls torch_library_of_a_later_release",
        ),
        ("UNSTABLE", &PYTORCH, "unstable C++ ABI"),
        ("UNDEFINED", &PYTORCH, "of_no_library"),
        ("UNDEFINED", &[], "of_no_library"),
        (
            "NONE",
            &["libtorch.so", "libabsent.so.1"],
            "it needs libabsent.so.1",
        ),
    ] {
        for _ in 0..2 {
            let error = load(&[fault], needed, &Options::new())
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(expected) && !error.contains("aoti_"),
                "{error}"
            );
        }
    }
}
