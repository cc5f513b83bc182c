//! Ops that are written on `opdock.hpp`.

use opdock::host::Failure;
use opdock::registry::Error;
use opdock::{Call, DType, DeviceId, DeviceKind, Runtime, Tensor, TensorRef, View, ViewMut};
use opdock_abi::OpdockStatus;
use opdock_fixtures::{Cc, c_device, cpp_plugin};

use crate::plugins::{bare, load, logged};

fn with(plugin: &str) -> Runtime {
    let runtime = Runtime::builder().built_ins(false).threads(3).build();
    let runtime = runtime.unwrap();
    load(&runtime, cpp_plugin(plugin)).unwrap();
    runtime
}

fn call<'a>(runtime: &'a Runtime, op: &str) -> Call<'a> {
    runtime.call(&format!("cpp::{op}")).unwrap()
}

fn vector<T: opdock::tensor::Element>(values: &[T]) -> Tensor {
    Tensor::new(values.to_vec(), &[values.len()]).unwrap()
}

fn values<T: opdock::tensor::Element>(tensor: &TensorRef) -> Vec<T> {
    tensor.to_vec().unwrap()
}

#[test]
fn strided_tensors_are_read_and_written_with_and_without_gaps() {
    let runtime = with("probe");
    let base = Tensor::new((0..6).collect(), &[2, 3]).unwrap();
    let y = call(&runtime, "transpose").input(&base).run_one().unwrap();
    assert_eq!(values::<i32>(&y), [0, 3, 1, 4, 2, 5]);

    let backwards = View::strided(&base, 5, &[2, 2], &[-3, -2]).unwrap();
    let mut room = vector(&[9; 6]);
    let mut y = ViewMut::strided(&mut room, 0, &[2, 2], &[4, 1]).unwrap();
    let mut transpose = call(&runtime, "transpose");
    transpose.input(&backwards).output(&mut y).run().unwrap();
    drop(transpose);
    assert_eq!(values::<i32>(&room), [5, 2, 9, 9, 3, 0]);

    // The kernel treats this one as if it had no strides.
    let repeated = View::strided(&base, 0, &[9, 3], &[0, 1]).unwrap();
    let error = call(&runtime, "transpose").input(&repeated).run();
    assert!(error.unwrap_err().to_string().ends_with("as one without"));
}

#[test]
fn optional_tensors_are_there_only_when_given_or_wanted() {
    let runtime = with("probe");
    let (mut x, by) = (vector(&[1, 2]), vector(&[10, 20]));
    let made = call(&runtime, "bump").input_mut(&mut x).run().unwrap();
    assert!(made.is_empty());
    for (output, expected) in [("old", &[2, 3][..]), ("first", &[12])] {
        let mut bump = call(&runtime, "bump");
        let made = bump.input_mut(&mut x).input(&by).want(output).run_one();
        assert_eq!(values::<i32>(&made.unwrap()), expected);
    }
    assert_eq!(values::<i32>(&x), [22, 43]);
}

#[test]
fn a_list_chooses_the_function_and_each_output_of_a_list_has_its_own_size() {
    let runtime = with("probe");
    let xs = [vector(&[1, -2, 3]), vector(&[-4]), vector(&[5])];
    let mut positives = call(&runtime, "positives");
    let made = positives.input_list(xs.iter().map(|x| &**x)).run().unwrap();
    assert_eq!(values::<i64>(&made[0]), [3]);
    let ys: Vec<Vec<i32>> = made[1..].iter().map(|y| values(y)).collect();
    assert_eq!(ys, [vec![1, 3], vec![], vec![5]]);
}

#[test]
fn strings_go_in_and_out() {
    let runtime = with("probe");
    for (lines, words) in [(["a bc", "é"], &["a", "bc", "é"][..]), (["", " "], &[])] {
        let lines = Tensor::from_strings(lines, &[2]).unwrap();
        let found = call(&runtime, "words").input(&lines).run_one().unwrap();
        assert_eq!(found.strings().unwrap(), words);
    }
}

#[test]
fn every_type_of_attribute_arrives_and_a_narrow_integer_is_checked() {
    let runtime = with("probe");
    let attrs = || runtime.call("com.acme::attrs").unwrap();
    assert_eq!(
        attrs().run().unwrap()[0].strings().unwrap(),
        [r#"-3 4 0.5 1 a", b: ) 1 2 2.5 0 1 x] y 97 98 -1 f32 1"#]
    );
    let made = attrs().attr("cap", 8.0).attr("dtype", DType::I8).run();
    assert!(made.unwrap()[0].strings().unwrap()[0].ends_with(" 8 i8 0"));
    for (name, value) in [("small", 128), ("count", -1)] {
        let error = attrs().attr(name, value).run().unwrap_err().to_string();
        let expected = format!("{name} is out of range: {value}");
        assert!(error.ends_with(&expected), "{error}");
    }
}

#[test]
fn letters_are_found_by_name_among_groups_attributes_and_arithmetic() {
    let runtime = with("probe");
    let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap();
    let (a, b, c) = (zeros(&[1, 4, 9, 3]), zeros(&[6, 1, 5, 8, 7]), zeros(&[11]));
    let mut letters = call(&runtime, "letters");
    let y = letters.input(&a).input(&b).attr("g", 9).run_one().unwrap();
    let y = values::<i64>(&y);
    assert!(y[..3] == [2, 7, 5] && y[3] < 0, "{y:?}");
    let y = letters.input_list([&*c; 3]).run_one().unwrap();
    assert_eq!(values::<i64>(&y), [2, 7, 5, 11, 3]);
}

#[test]
fn each_element_type_reaches_its_own_function() {
    let runtime = with("probe");
    let names = "bool i8 u8 u64 f16 bf16 f8e4m3fn f8e5m2 f8e8m0 i4 u4 f4e2m1 c64 c128";
    for (number, name) in (0..).zip(names.split(' ')) {
        let dtype: DType = name.parse().unwrap();
        let x = Tensor::zeros(dtype, &[3]).unwrap();
        let y = call(&runtime, "which").input(&x).run_one().unwrap();
        let items = if dtype.bits() == 4 { 2 } else { 3 };
        assert_eq!(values::<i64>(&y), [number, items], "{name}");
    }
}

#[test]
fn check_refuses_calls_and_shapes_lists_optional_outputs_and_scratch() {
    let runtime = with("probe");
    let ends = vector(&[3i64, 1]);
    let mut ranges = call(&runtime, "ranges");
    let made = ranges.input(&ends).attr("step", 2).run().unwrap();
    let ys: Vec<Vec<i64>> = made.iter().map(|y| values(y)).collect();
    assert_eq!(ys, [vec![0, 2, 4], vec![0]]);
    let made = ranges.want("marks").run().unwrap();
    assert_eq!(values::<bool>(&made[2]), [false, false, true, false]);

    let error = call(&runtime, "ranges").input(&vector(&[10i64])).shapes();
    assert!(error.unwrap_err().to_string().ends_with("is above 9"));
}

#[test]
fn prepared_state_chooses_the_function_and_is_destroyed_once() {
    let runtime = with("probe");
    let live = || values::<i64>(&call(&runtime, "live").run_one().unwrap())[0];
    let prepared = [vector(&[0.0f32, 1.5]), vector(&[0, 7])].map(|table| {
        let mut look_up = call(&runtime, "look_up");
        look_up.input(&table).attr("skip", 1).prepare().unwrap()
    });
    assert_eq!(live(), 2);
    for (op, expected) in prepared.into_iter().zip([1.5, 7.0]) {
        let y = op.call().attr("index", 0).run_one().unwrap();
        assert_eq!(values::<f64>(&y), [expected]);
        let error = op.call().attr("index", 1).run().unwrap_err();
        assert!(error.to_string().ends_with("no such entry"), "{error}");
    }
    assert_eq!(live(), 0);
}

#[test]
fn nested_parallel_loops_visit_each_item_once() {
    let runtime = with("probe");
    for (count, grain) in [(0, 1), (5, 100), (1000, 1), (1000, -1), (1001, 64)] {
        let mut cover = call(&runtime, "cover");
        let made = cover.attr("count", count).attr("grain", grain).run();
        let made = made.unwrap();
        assert_eq!(values::<i32>(&made[0]), vec![1; count as usize]);
        assert_eq!(values::<i64>(&made[1]), [3]);
    }
}

#[test]
fn an_op_logs_under_its_name_and_has_a_kernel_for_each_device() {
    let runtime = with("probe");
    let (_, log) = logged(|| call(&runtime, "say").run().unwrap());
    assert!(
        log.contains("WARN opdock::plugin: cpp::say: quiet"),
        "{log}"
    );
    load(&runtime, c_device("cuda", &[])).unwrap();
    let gpu = DeviceId::new(DeviceKind::CUDA, 1);
    let error = call(&runtime, "say").device(gpu).run().unwrap_err();
    assert!(
        error.to_string().ends_with("device 1, no stream"),
        "{error}"
    );
}

#[test]
fn every_exception_in_every_place_becomes_an_error() {
    let runtime = with("probe");
    let thrown = [
        ("error", OpdockStatus::TIMED_OUT, "too slow"),
        ("ok", OpdockStatus::FAILED, "not ok"),
        ("invalid", OpdockStatus::INVALID_ARGUMENT, "bad input"),
        ("memory", OpdockStatus::OUT_OF_MEMORY, "out of memory"),
        ("standard", OpdockStatus::FAILED, "too far"),
        ("int", OpdockStatus::PANICKED, "not a std::exception"),
    ];
    for (what, status, message) in thrown {
        let trap = |at| {
            call(&runtime, "trap")
                .attr("at", at)
                .attr("what", what)
                .run()
        };
        for at in ["prepare", "check", "run", "task", "local"] {
            let error = trap(at).unwrap_err();
            assert!(error.to_string().ends_with(message), "{error}");
            match error {
                Error::Kernel { cause, .. } => {
                    assert_eq!(cause.downcast_ref::<Failure>().unwrap().status(), status);
                }
                _ => assert_eq!(at, "check", "{error:?}"),
            }
        }
        let (_, log) = logged(|| trap("destructor").unwrap());
        assert!(log.contains("ERROR") && log.contains(message), "{log}");
    }
}

#[test]
fn a_mistake_in_a_kernel_is_an_error() {
    let runtime = with("probe");
    let x = vector(&[2.0f32]);
    let misuse = |how| call(&runtime, "misuse").input(&x).attr("how", how).run();
    assert_eq!(values::<f32>(&misuse("none").unwrap()[0]), [2.0]);
    let mistyped = |x: Tensor| call(&runtime, "mistyped").input(&x).run();
    for (result, expected) in [
        (misuse("as"), "took a tensor as the wrong element type"),
        (misuse("axis"), "an axis that a tensor lacks"),
        (misuse("indices"), "the wrong number of indices"),
        (misuse("letter"), "how is not a letter"),
        (misuse("output"), "x is not an output"),
        (misuse("set_shape"), "only in `check`"),
        (misuse("rank"), "y with shape [1, 1]"),
        (misuse("strings"), "does not fit their shape"),
        (misuse("twice"), "already allocated"),
        (
            mistyped(Tensor::zeros(DType::F32, &[]).unwrap()),
            "x has a type that the kernel's function does not take",
        ),
        (
            mistyped(Tensor::zeros(DType::F64, &[]).unwrap()),
            "by has a type that",
        ),
        (call(&runtime, "unshaped").run(), "y has no shape yet"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_manifest_has_the_docs_and_survives_strip_lto_and_garbage_collection() {
    let squeeze = "-O2 -flto -s -fvisibility=hidden -fdata-sections -Wl,--gc-sections";
    let library = Cc::new("cpp/sample.cpp").strict_cxx();
    let module = load(&bare(), library.args(squeeze.split(' ')).library("small")).unwrap();
    let docs: Vec<_> = module.manifest().ops().iter().map(|op| op.doc()).collect();
    assert_eq!(docs, ["Multiplies each element by a factor.", ""]);
}

#[test]
fn roi_align_averages_a_ramp_through_any_strides() {
    let runtime = with("roi_align");
    // On a ramp, the mean of a bin is the value at its centre.
    let ramp = Tensor::new((0..16).map(f64::from).collect(), &[1, 1, 4, 4]).unwrap();
    let turned = View::strided(&ramp, 0, &[1, 1, 4, 4], &[16, 16, 1, 4]).unwrap();
    let pool = |x: &TensorRef, roi: [f64; 5]| {
        let rois = View::new(&roi, &[1, 5]).unwrap();
        let mut call = runtime.call("torchvision::roi_align").unwrap();
        call.input(x).input(&rois).attr("ph", 1).attr("pw", 2);
        call.attr("samples", 2).attr("scale", 0.5);
        let y = call.attr("aligned", false).run_one();
        y.map(|y| values::<f64>(&y)).map_err(|it| it.to_string())
    };
    let roi = [0.0, 0.0, 2.0, 4.0, 6.0];
    assert_eq!(pool(&ramp, roi).unwrap(), [8.5, 9.5]);
    assert_eq!(pool(&turned, roi).unwrap(), [4.0, 8.0]);
    for (place, value, expected) in [
        (0, 1.0, "names no image"),
        (0, -1.0, "names no image"),
        (0, f64::NAN, "names no image"),
        (3, f64::INFINITY, "is not finite"),
    ] {
        let mut roi = roi;
        roi[place] = value;
        assert!(pool(&ramp, roi).unwrap_err().contains(expected), "{roi:?}");
    }
}
