//! What a closure can do with its arguments.

use opdock_registry::{Batch, DType, DeviceKind, Error, Mismatch, Tensor, View};

use crate::{assert_refused, op_with as op};

#[test]
fn supplied_allocated_and_kernel_sized_outputs_mix() {
    let op = op(
        "t::f(x: i32[n]) -> (copy: i32[n], sum: i32[], odd: i32[?])",
        |args| {
            let x = args.input("x")?.as_slice::<i32>()?;
            args.output("copy")?.into_slice()?.copy_from_slice(x);
            args.output("sum")?.into_slice::<i32>()?[0] = x.iter().sum();
            let odd: Vec<_> = x.iter().copied().filter(|x| x % 2 != 0).collect();
            args.allocate("odd", &[odd.len()])?
                .into_slice()?
                .copy_from_slice(&odd);
            Ok(())
        },
    );
    let x = View::new(&[1, 2, 3], &[3]).unwrap();
    let [mut copy, mut sum, mut odd] =
        [&[3][..], &[], &[2]].map(|shape| Tensor::zeros(DType::I32, shape).unwrap());
    let rest = op.call().input(&x).output(&mut copy).run().unwrap();
    let values: Vec<_> = rest
        .iter()
        .chain([&copy])
        .map(|tensor| tensor.to_vec::<i32>().unwrap())
        .collect();
    assert_eq!(values, [vec![6], vec![1, 3], vec![1, 2, 3]]);
    let mut call = op.call();
    call.input(&x).output(&mut copy).output(&mut sum);
    assert!(call.output(&mut odd).run().unwrap().is_empty());
    assert_eq!(odd.as_slice::<i32>().unwrap(), [1, 3]);
    assert_refused(
        op.call().input(&x).run_one(),
        Mismatch::Count,
        "`run_one` needs one output to return, but there are 3",
    );
}

#[test]
fn a_kernel_cannot_alias_what_it_writes() {
    let op = op(
        "t::f(x: f32[n], mut state: f32[n]) -> (y: f32[n], z: f32[?])",
        |args| {
            assert!(
                args.output("x").is_err()
                    && args.input("state").is_err()
                    && args.input("y").is_err()
            );
            assert!(args.output("state").is_ok() && args.output("state").is_err());
            assert!(args.allocate("y", &[1]).is_err() && args.allocate("z", &[1, 1]).is_err());
            assert!(args.allocate("z", &[1]).is_ok() && args.allocate("z", &[1]).is_err());
            assert!(args.output("z").is_err());
            Ok(())
        },
    );
    let [x, mut state] = [0, 0].map(|_| Tensor::zeros(DType::F32, &[1]).unwrap());
    assert_eq!(
        op.call()
            .input(&x)
            .input_mut(&mut state)
            .run()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn errors_panics_and_forgotten_outputs_name_the_op() {
    let failing = op("t::f() -> ()", |_| {
        Err(std::io::Error::other("no luck").into())
    });
    let Err(Error::Kernel { cause, .. }) = failing.call().run() else {
        panic!()
    };
    assert!(cause.is::<std::io::Error>());
    let panicking = op("t::f() -> ()", |_| panic!("boom"));
    assert_eq!(
        panicking.call().run().unwrap_err().to_string(),
        "t::f, from test, panicked: boom"
    );
    let forgetful = op("t::f() -> (y: f32[?])", |_| Ok(()));
    assert_eq!(
        forgetful.call().run().unwrap_err().to_string(),
        "t::f failed: the kernel did not allocate its output y"
    );
}

#[test]
fn a_kernel_may_register_and_call_other_ops() {
    let outer = op("t::outer() -> (y: i64[])", |args| {
        let mut batch = Batch::new("inner");
        batch.kernel(
            "t::inner(*, sizes: int[]) -> (y: i64[])",
            DeviceKind::CPU,
            |args| {
                args.output("y")?.into_slice()?[0] =
                    args.attr::<&[i64]>("sizes")?.iter().sum::<i64>();
                Ok(())
            },
        )?;
        args.registry().register(batch)?;
        let mut y = args.output("y")?;
        args.registry()
            .call("t::inner")?
            .attr("sizes", &[3i64, 4])
            .output(&mut y)
            .run()?;
        Ok(())
    });
    assert_eq!(
        outer.call().run_one().unwrap().as_slice::<i64>().unwrap(),
        [7]
    );
}

#[test]
fn a_bound_call_is_checked_once_and_lends_its_tensors_between_runs() {
    let op = op("t::f(x: i32[], step: i32[]) -> (y: i32[])", |args| {
        let [x, step] =
            ["x", "step"].map(|name| args.input(name).unwrap().as_slice::<i32>().unwrap()[0]);
        args.output("y")?.into_slice()?[0] = x + step;
        Ok(())
    });
    let [mut x, step, mut y] = [0, 10, 0].map(|value| Tensor::new(vec![value], &[]).unwrap());
    assert_refused(
        op.call().input(&x).input(&step).bind(),
        Mismatch::Missing,
        "output y must be supplied to bind the call",
    );
    let mut call = op.call();
    let mut bound = call
        .input_mut(&mut x)
        .input(&step)
        .output(&mut y)
        .bind()
        .unwrap();
    assert_refused(call.run(), Mismatch::Missing, "input x is missing");
    assert!(bound.tensor_mut("step").is_none());
    for value in 1..4 {
        bound.tensor_mut("x").unwrap().as_mut_slice().unwrap()[0] = value;
        bound.run().unwrap();
        assert_eq!(
            bound.tensor("y").unwrap().as_slice::<i32>().unwrap(),
            [value + 10]
        );
    }
}
