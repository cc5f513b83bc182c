//! Calls of `fixtures/tvm-ffi/kernels.c`. They run against the double and against the real runtime.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_fixtures::tvm_ffi::kernels;
use opdock_registry::{
    Allocator, BoxError, DType, DeviceId, DeviceKind, Error, Registry, StreamRef, Tensor, View,
    ViewMut,
};
use opdock_tensor::RawParts;
use opdock_tvm_ffi::{Declaration, Library, Options, Raised};

/// Makes a test of each function below. The caller defines `runtime()`.
macro_rules! tests {
    ($(#[$attribute:meta])?) => {
        calls::tests! { @ [$(#[$attribute])?]
            tensors_are_aligned_for_the_function_wherever_they_start
            a_declared_alignment_of_one_passes_the_callers_own_memory
            a_call_is_checked_before_the_function_sees_it
            arguments_can_be_reordered_and_include_sizes
            attributes_of_every_type_follow_the_tensors
            a_letter_passes_its_value_however_it_is_solved
            what_is_absent_is_none_and_scratch_follows_the_outputs
            a_list_is_an_array_of_tensors
            a_strided_tensor_keeps_its_strides_and_its_gaps_wherever_it_starts
            packed_and_complex_elements_make_a_round_trip
            a_host_tensor_stays_on_the_cpu
            a_returned_value_must_fit_its_output
            a_raised_error_arrives_with_its_kind_and_message
            a_function_that_keeps_a_tensor_is_reported
            the_stream_is_set_for_the_call_and_then_put_back
            a_misaligned_gpu_tensor_is_refused
            a_function_allocates_on_its_device_through_the_host
        }
    };
    (@ $attribute:tt $($name:ident)+) => { $(calls::tests! { @one $attribute $name })+ };
    (@one [$($attribute:tt)*] $name:ident) => {
        #[test]
        $($attribute)*
        fn $name() {
            calls::$name();
        }
    };
}
pub(crate) use tests;

const GPU: DeviceId = DeviceId::new(DeviceKind::CUDA, 1);

pub fn declare(signature: &str) -> Declaration {
    Declaration::new(signature).unwrap()
}

pub fn options() -> Options {
    Options::new().runtime(crate::runtime())
}

pub fn load(
    library: &Path,
    options: &Options,
    declarations: impl IntoIterator<Item = Declaration>,
) -> Registry {
    let mut library = Library::read(library).unwrap();
    for declaration in declarations {
        library.declare(declaration).unwrap();
    }
    let registry = Registry::new();
    // SAFETY: the fixtures are ours, and each test declares what its function does.
    registry
        .register(unsafe { library.load(options) }.unwrap_or_else(|error| panic!("{error}")))
        .unwrap();
    registry
}

fn ops(declarations: impl IntoIterator<Item = Declaration>) -> Registry {
    load(&kernels(&[]), &options(), declarations)
}

fn text(tensor: Result<Tensor, Error>) -> String {
    String::from_utf8(tensor.unwrap().to_vec().unwrap()).unwrap()
}

/// Host memory that poses as a GPU's.
#[repr(align(64))]
#[derive(Default)]
struct PretendGpu([i64; 2]);

impl PretendGpu {
    fn element(&mut self, index: usize) -> ViewMut<'_> {
        let data = std::ptr::from_mut(&mut self.0[index]).cast();
        // SAFETY: the fixtures that get this tensor treat it as host memory.
        unsafe { ViewMut::from_raw(RawParts::new(data, DType::I64, GPU, &[])) }.unwrap()
    }
}

pub fn tensors_are_aligned_for_the_function_wherever_they_start() {
    let ops = ops([declare("ext::add_one(x: f32[..s, n]) -> (y: f32[..s, n])")]);
    let data: Vec<f32> = (0..24u8).map(f32::from).collect();
    for start in 0..16 {
        let x = View::new(&data[start..start + 6], &[2, 3]).unwrap();
        let expected: Vec<_> = data[start..start + 6].iter().map(|x| x + 1.0).collect();
        let y = ops
            .call("ext::add_one")
            .unwrap()
            .input(&x)
            .run_one()
            .unwrap();
        assert_eq!(
            (y.shape(), y.as_slice().unwrap()),
            (&[2, 3][..], &expected[..])
        );

        let mut supplied = [-1.0f32; 24];
        let mut y = ViewMut::new(&mut supplied[start..start + 6], &[2, 3]).unwrap();
        ops.call("ext::add_one")
            .unwrap()
            .input(&x)
            .output(&mut y)
            .run()
            .unwrap();
        assert_eq!(supplied[start..start + 6], expected);
        assert_eq!(supplied.iter().filter(|&&y| y == -1.0).count(), 18);
    }
    let empty = View::new::<f32>(&[], &[0]).unwrap();
    assert!(
        ops.call("ext::add_one")
            .unwrap()
            .input(&empty)
            .run_one()
            .unwrap()
            .is_empty()
    );
}

pub fn a_declared_alignment_of_one_passes_the_callers_own_memory() {
    let ops = ops([declare("ext::address(x: u8[n]) -> (at: i64[])")
        .arguments(["x"])
        .alignment(1)]);
    assert_passed_in_place(&ops, &[0u8; 3]);
}

/// `ext::address` sees each of the first two elements of `data` where it is.
pub fn assert_passed_in_place<T: opdock_tensor::Element>(ops: &Registry, data: &[T]) {
    for start in 0..2 {
        let x = View::new(&data[start..=start], &[1]).unwrap();
        let at = ops
            .call("ext::address")
            .unwrap()
            .input(&x)
            .run_one()
            .unwrap();
        assert_eq!(
            at.as_slice::<i64>().unwrap(),
            [data[start..].as_ptr().addr() as i64]
        );
    }
}

pub fn a_call_is_checked_before_the_function_sees_it() {
    let ops = ops([declare("ext::add_one(x: f32[n]) -> (y: f32[n])")]);
    let x = View::new(&[1i32], &[1]).unwrap();
    let error = ops
        .call("ext::add_one")
        .unwrap()
        .input(&x)
        .run()
        .unwrap_err();
    assert!(matches!(error, Error::Argument { .. }), "{error}");
}

pub fn arguments_can_be_reordered_and_include_sizes() {
    let ops = ops([
        declare("ext::update(mut y: f32[n], x?: f32[n], *, alpha: float) -> ()")
            .function("axpy")
            .arguments(["n", "alpha", "x", "y"]),
        declare("ext::echo(x: u8[a, ..s, b, c]) -> (text: u8[?])").arguments(["c", "b", "x", "a"]),
    ]);
    let mut data = [0.0f32, 1.0, 2.0];
    let mut y = ViewMut::new(&mut data[1..], &[2]).unwrap();
    let x = View::new(&[10.0f32, 20.0], &[2]).unwrap();
    ops.call("ext::update")
        .unwrap()
        .input_mut(&mut y)
        .input(&x)
        .attr("alpha", 2.0)
        .run()
        .unwrap();
    ops.call("ext::update")
        .unwrap()
        .input_mut(&mut y)
        .attr("alpha", 0.5)
        .run()
        .unwrap();
    assert_eq!(data, [0.0, 21.5, 42.5]);

    let x = Tensor::zeros(DType::U8, &[2, 1, 1, 3, 5]).unwrap();
    assert_eq!(
        text(ops.call("ext::echo").unwrap().input(&x).run_one()),
        "5 3 tensor(30) 2 "
    );
}

pub fn attributes_of_every_type_follow_the_tensors() {
    let ops = ops([declare(
        r"ext::echo(x: f32[], *, i: int, f: float = 0.5, b: bool = true, short: string = 'a\u{0}b', long: string = 'over seven bytes',
          is: int[] = [1, 2], fs: float[] = [], bs: bool[] = [false], ss: string[] = ['', 'also over seven']) -> (text: u8[?])",
    )]);
    let x = View::new(&[0.0f32], &[]).unwrap();
    assert_eq!(
        text(
            ops.call("ext::echo")
                .unwrap()
                .input(&x)
                .attr("i", i64::MIN)
                .run_one()
        ),
        "tensor(1) -9223372036854775808 0.50 true a\0b over seven bytes [ 1 2 ] [ ] [ false ] [  also over seven ] "
    );
}

pub fn a_letter_passes_its_value_however_it_is_solved() {
    let ops = ops([declare(
        "com.acme::echo(x: u8[..~s, n], xs: [u8[2 * d]; k]) -> (text: u8[?]) where d > 1",
    )
    .arguments(["n", "d", "k", "x", "xs"])]);
    let zeros = |shape: &[usize]| Tensor::zeros(DType::U8, shape).unwrap();
    let echo = |item: Tensor| {
        let x = zeros(&[2, 1, 5]);
        ops.call("com.acme::echo")?
            .input(&x)
            .input_list([&*item])
            .run_one()
    };
    assert_eq!(text(echo(zeros(&[6]))), "5 3 1 tensor(10) [ tensor(6) ] ");
    let error = echo(zeros(&[2])).unwrap_err().to_string();
    assert!(error.contains("it needs d > 1"), "{error}");
}

pub fn what_is_absent_is_none_and_scratch_follows_the_outputs() {
    let ops = ops([declare(
        "ext::echo<O: f16 | i4>(xs?: [u8[]; n], *, cap?: float, key: bytes = 'ab', const block: int = 8, dtype: O = f16) \
         -> (text: u8[?], y?: O[3], scratch t: u8[block])",
    )]);
    let echo = ops.op("ext::echo").unwrap();
    assert_eq!(
        text(echo.call().run_one()),
        "none none tensor(8) none bytes:ab 8 dtype(2, 16) "
    );

    let prepared = echo.call().attr("block", 4).prepare().unwrap();
    let mut call = prepared.call();
    call.want("y").attr("cap", 0.5).attr("dtype", DType::I4);
    let outputs = call.attr("key", "over seven bytes").run();
    assert_eq!(
        text(outputs.map(|mut outputs| outputs.remove(0))),
        "none tensor(3) tensor(4) 0.50 bytes:over seven bytes 4 dtype(0, 4) "
    );
}

pub fn a_list_is_an_array_of_tensors() {
    let ops = ops([declare(
        "ext::add_one(xs: [f32[n]; k]) -> (ys: [f32[n]; k])",
    )]);
    let data = [1.0f32, 2.0, 3.0];
    let xs = [&data[..2], &data[1..]].map(|x| View::new(x, &[2]).unwrap());
    let mut call = ops.call("ext::add_one").unwrap();
    let ys = call.input_list(xs.iter().map(|x| &**x)).run().unwrap();
    let ys: Vec<_> = ys.iter().map(|y| y.as_slice::<f32>().unwrap()).collect();
    assert_eq!(ys, [[2.0, 3.0], [3.0, 4.0]]);
}

pub fn a_strided_tensor_keeps_its_strides_and_its_gaps_wherever_it_starts() {
    let ops = ops([
        declare("ext::axpy(strided x: f32[n], strided mut y: f32[n], *, alpha: float = 1) -> ()")
            .arguments(["n", "alpha", "x", "y"]),
        declare("ext::same(strided x: f32[n, m]) -> (y: f32[..?])"),
    ]);
    let base = Tensor::new((0..32u8).map(f32::from).collect(), &[32]).unwrap();
    for start in 0..16 {
        let at = |index: usize| (start + index) as f32;
        let x = View::strided(&base, start + 6, &[3], &[-3]).unwrap();
        let mut all = Tensor::new(vec![100.0f32; 32], &[32]).unwrap();
        let mut y = ViewMut::strided(&mut all, start, &[3], &[2]).unwrap();
        ops.call("ext::axpy")
            .unwrap()
            .input(&x)
            .input_mut(&mut y)
            .run()
            .unwrap();
        let mut expected = [100.0; 32];
        for (index, x) in [at(6), at(3), at(0)].into_iter().enumerate() {
            expected[start + 2 * index] += x;
        }
        assert_eq!(all.as_slice::<f32>().unwrap(), expected);

        let x = View::strided(&base, start + 1, &[2, 3], &[-1, 4]).unwrap();
        let y = ops.call("ext::same").unwrap().input(&x).run_one().unwrap();
        assert_eq!(y.shape(), [2, 3]);
        assert_eq!(y.as_slice::<f32>().unwrap(), [1, 5, 9, 0, 4, 8].map(at));
    }
}

pub fn packed_and_complex_elements_make_a_round_trip() {
    let ops = ops([
        declare("ext::same<T: i4 | f4e2m1 | f8e5m2 | c128>(x: T[n]) -> (y?: T[?])").alignment(4096),
    ]);
    let source = Tensor::new((0..48u8).collect(), &[48]).unwrap();
    for dtype in [DType::I4, DType::F4E2M1, DType::F8E5M2, DType::C128] {
        let bytes = &source.as_bytes().unwrap()[..dtype.byte_len(&[3]).unwrap()];
        let x = Tensor::from_bytes(bytes, dtype, &[3]).unwrap();
        let same = ops.op("ext::same").unwrap();
        let y = same.call().input(&x).want("y").run_one().unwrap();
        assert_eq!((y.dtype(), y.as_bytes().unwrap()), (dtype, bytes));
        assert!(same.call().input(&x).run().unwrap().is_empty());
    }
}

pub fn a_host_tensor_stays_on_the_cpu() {
    let ops =
        ops(
            [
                declare("ext::add_one(host x: f32[n]) -> (host y: f32[n])")
                    .device(DeviceKind::CUDA),
            ],
        );
    let x = View::new(&[1.0f32, 2.0], &[2]).unwrap();
    let mut call = ops.call("ext::add_one").unwrap();
    let y = call.input(&x).device(GPU).run_one().unwrap();
    assert_eq!(y.as_slice::<f32>().unwrap(), [2.0, 3.0]);
}

pub fn a_returned_value_must_fit_its_output() {
    let returning = |signature: &str| {
        let declaration = declare(signature).function("same").arguments(["x"]);
        let has_input = !declaration.signature().inputs().is_empty();
        let (ops, x) = (ops([declaration]), View::new(&[true, false], &[2]).unwrap());
        let mut call = ops.call("a::f").unwrap();
        if has_input {
            call.input(&x);
        }
        call.run_one()
            .map(|y| y.as_bytes().unwrap().to_vec())
            .map_err(|error| error.to_string())
    };
    assert_eq!(
        returning("a::f(x: bool[n]) -> (y: bool[n])").unwrap(),
        [1, 0]
    );
    assert_eq!(
        returning("a::f(x: bool[n]) -> (y: bool[?])").unwrap(),
        [1, 0]
    );
    assert_eq!(
        returning("a::f(*, x: bool = true) -> (y: bool[])").unwrap(),
        [1]
    );
    assert_eq!(
        returning("a::f(*, x: int = -2) -> (y: i32[])").unwrap(),
        (-2i32).to_ne_bytes()
    );
    assert_eq!(
        returning("a::f(*, x: float = 1.5) -> (y: f32[])").unwrap(),
        1.5f32.to_ne_bytes()
    );
    for (signature, problem) in [
        (
            "a::f(x: bool[n]) -> (y: bool[3])",
            "returned shape [2], but y has shape [3]",
        ),
        (
            "a::f(x: bool[n]) -> (y: bool[?, 1])",
            "with shape [2], but declares [?, 1]",
        ),
        (
            "a::f(x: bool[n]) -> (y: u8[n])",
            "returned a tensor of bool, but y holds u8",
        ),
        (
            "a::f(*, x: int = 4294967296) -> (y: i32[])",
            "returned the integer 4294967296, but y holds i32",
        ),
        (
            "a::f(*, x: float = 1e39) -> (y: f32[])",
            "returned the float 1e39, but y holds f32",
        ),
        (
            "a::f(*, x: int[] = []) -> (y: f32[])",
            "neither a tensor nor a number",
        ),
        (
            "a::f(*, x: int = 1) -> (y: i64[1])",
            "returned shape [], but y has shape [1]",
        ),
    ] {
        let error = returning(signature).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}

pub fn a_raised_error_arrives_with_its_kind_and_message() {
    let ops = ops([
        declare("ext::fail(x?: f32[]) -> (y: f32[2])"),
        declare("ext::fail_silently() -> ()"),
    ]);
    let error = ops.call("ext::fail").unwrap().run().unwrap_err();
    assert_eq!(
        error.to_string(),
        "ext::fail failed: ValueError: the answer is not 42"
    );
    let Error::Kernel { cause, .. } = error else {
        panic!("{error:?}")
    };
    assert_eq!(cause.downcast_ref::<Raised>().unwrap().kind(), "ValueError");

    // The earlier error is not reported again.
    let error = ops
        .call("ext::fail_silently")
        .unwrap()
        .run()
        .unwrap_err()
        .to_string();
    assert!(
        error.ends_with("the function returned -7, but raised no error"),
        "{error}"
    );
}

pub fn a_function_that_keeps_a_tensor_is_reported() {
    let ops = ops([declare("ext::keep(x: f32[]) -> ()")]);
    let x = View::new(&[0.0f32], &[]).unwrap();
    let error = ops
        .call("ext::keep")
        .unwrap()
        .input(&x)
        .run()
        .unwrap_err()
        .to_string();
    assert!(error.contains("kept a reference to x"), "{error}");
}

pub fn the_stream_is_set_for_the_call_and_then_put_back() {
    let ops = ops([
        declare("ext::stream() -> (stream: i64[])").device(DeviceKind::CUDA),
        declare("ext::current_stream(*, type: int = 2, id: int = 1) -> (stream: i64[])")
            .arguments(["type", "id"]),
    ]);
    let mut gpu = PretendGpu::default();
    // SAFETY: the fixture only reads the handle.
    let stream = unsafe { StreamRef::from_raw(GPU, std::ptr::without_provenance_mut(0x5714)) };
    ops.call("ext::stream")
        .unwrap()
        .output(&mut gpu.element(0))
        .stream(stream)
        .run()
        .unwrap();
    assert_eq!(gpu.0[0], 0x5714);
    let afterwards = ops.call("ext::current_stream").unwrap().run_one().unwrap();
    assert_eq!(afterwards.as_slice::<i64>().unwrap(), [0]);
}

pub fn a_misaligned_gpu_tensor_is_refused() {
    let ops = ops([declare("ext::stream() -> (stream: i64[])").device(DeviceKind::CUDA)]);
    let error = ops
        .call("ext::stream")
        .unwrap()
        .output(&mut PretendGpu::default().element(1))
        .run()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("stream does not start at a multiple of 64 bytes"),
        "{error}"
    );
}

pub fn a_function_allocates_on_its_device_through_the_host() {
    #[derive(Default)]
    struct Counting(AtomicUsize, Arc<()>);

    impl Allocator for Counting {
        fn prepare(&self, device: DeviceId) -> Result<StreamRef<'_>, BoxError> {
            Ok(StreamRef::null(device))
        }

        fn allocate(
            &self,
            device: DeviceId,
            dtype: DType,
            shape: &[usize],
        ) -> Result<Tensor, BoxError> {
            self.0.fetch_add(1, Ordering::Relaxed);
            let memory = Tensor::zeros(dtype, shape)?;
            let parts = RawParts::new(memory.raw_parts().data, dtype, device, shape);
            // SAFETY: the fixture never touches the memory.
            Ok(unsafe { Tensor::from_raw(parts, (memory, Arc::clone(&self.1))) }?)
        }
    }

    let call = |options: &Options| {
        let ops = load(
            &kernels(&[]),
            options,
            [declare("ext::workspace(x: i64[]) -> ()").device(DeviceKind::CUDA)],
        );
        ops.call("ext::workspace")
            .unwrap()
            .input(&PretendGpu::default().element(0))
            .run()
    };
    let allocator = Arc::new(Counting::default());
    call(&options().allocator(allocator.clone())).unwrap();
    assert_eq!(
        (
            allocator.0.load(Ordering::Relaxed),
            Arc::strong_count(&allocator.1)
        ),
        (1, 1)
    );
    let error = call(&options()).unwrap_err().to_string();
    assert!(
        error.ends_with("MemoryError: the library was loaded without an allocator for cuda:1"),
        "{error}"
    );
}
