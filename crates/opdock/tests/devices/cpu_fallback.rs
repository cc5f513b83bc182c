use opdock::DeviceKind;
use opdock::registry::Batch;

use crate::selection::warnings;
use crate::{on, values, with_stand_ins};

#[test]
fn a_missing_kernel_is_an_error_that_lists_the_devices_with_one() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let x = on(&runtime, "cuda", &[0.0f32]);
    let error = runtime
        .call("base::silu")
        .unwrap()
        .input(&x)
        .run()
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "base::silu has no kernel for cuda; it has kernels for cpu"
    );
}

#[test]
fn opting_in_runs_it_on_the_cpu_and_says_so() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let op = runtime.op("base::rms_norm").unwrap();
    let x = on(&runtime, "cuda:1", &[3.0f32]);
    let logged = warnings(|| {
        for _ in 0..2 {
            let call = runtime.call_with_cpu_fallback(&op).input(&x).input(&x);
            let result = call.attr("eps", 27.0).run().unwrap();
            assert!(result.fell_back);
            assert_eq!(result.tensors[0].device(), x.device());
            assert_eq!(values::<f32>(&runtime, &result.tensors[0]), [1.5]);
        }
    });
    assert_eq!(
        logged.matches("running base::rms_norm on the CPU").count(),
        1,
        "{logged}"
    );
}

#[test]
fn it_falls_back_only_for_types_that_the_device_lacks() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let add = runtime.op("base::add").unwrap();
    let run = |a, b| runtime.call_with_cpu_fallback(&add).input(a).input(b).run();
    let (single, double) = (on(&runtime, "cuda", &[1f32]), on(&runtime, "cuda", &[1f64]));
    let (integer, elsewhere) = (on(&runtime, "cuda", &[1i32]), on(&runtime, "cpu", &[1f64]));
    assert!(!run(&single, &single).unwrap().fell_back);
    assert!(run(&double, &double).unwrap().fell_back);
    assert!(run(&integer, &integer).is_err());
    assert!(run(&double, &elsewhere).is_err());
}

#[test]
fn an_input_that_is_changed_in_place_is_copied_back() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let mut batch = Batch::new("test");
    let negate = |args: &mut opdock::registry::Args<'_>| {
        let x = args.output("x")?.into_slice::<i32>()?;
        x.iter_mut().for_each(|x| *x = -*x);
        Ok(())
    };
    batch
        .kernel("test::negate(mut x: i32[n]) -> ()", DeviceKind::CPU, negate)
        .unwrap();
    runtime.registry().register(batch).unwrap();

    let (op, mut x) = (
        runtime.op("test::negate").unwrap(),
        on(&runtime, "cuda", &[1, 2]),
    );
    runtime
        .call_with_cpu_fallback(&op)
        .input_mut(&mut x)
        .run()
        .unwrap();
    assert_eq!(values::<i32>(&runtime, &x), [-1, -2]);
}
