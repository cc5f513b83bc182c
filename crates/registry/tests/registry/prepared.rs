//! State that a kernel prepares once, and the checks that it adds.

use std::any::Any;
use std::sync::Arc;

use opdock_registry::{
    Args, Batch, BoxError, DeviceKind, Kernel, Mismatch, Op, Registry, Signature, Tensor,
};

use crate::{assert_refused, idle, only_op, zeros};

/// Each state holds a clone of the `Arc`, which therefore counts them.
struct Scale(Arc<()>);

impl Kernel for Scale {
    fn prepare_state(
        &self,
        args: &Args<'_>,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>, BoxError> {
        assert!(args.input("x").is_err() && args.attr::<i64>("keep").is_err());
        assert!(args.size("n").is_ok() && args.size("m").is_err());
        let times = args.attr::<f64>("times")? as f32;
        let packed = args
            .input("w")?
            .as_slice::<f32>()?
            .iter()
            .map(|w| w * times);
        Ok(Some(Box::new((packed.collect::<Vec<_>>(), self.0.clone()))))
    }

    fn check_args(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let keep = args.attr::<i64>("keep")? as usize;
        if keep > args.size("n")? {
            return Err("keep is too large".into());
        }
        args.set_shape("y", &[keep])
    }

    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        assert!(args.input("w").is_err());
        let (packed, _) = args.state::<(Vec<f32>, Arc<()>)>()?;
        let products = args.input("x")?.as_slice::<f32>()?.iter().zip(packed);
        for (y, (x, w)) in args
            .output("y")?
            .into_slice::<f32>()?
            .iter_mut()
            .zip(products)
        {
            *y = x * w;
        }
        Ok(())
    }
}

fn scale() -> (Op, impl Fn() -> usize) {
    let text = "t::f(const w: f32[n], x: f32[n], unread?: f32[m], *, const times: float = 1.0, keep: int = 2) -> (y: f32[?])";
    let (mut batch, states) = (Batch::new("test"), Arc::new(()));
    batch.add(
        Signature::parse(text).unwrap(),
        DeviceKind::CPU,
        Scale(states.clone()),
    );
    (only_op(Registry::new(), batch), move || {
        Arc::strong_count(&states) - 2
    })
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new(values.to_vec(), &[values.len()]).unwrap()
}

#[test]
fn one_state_serves_many_threads_and_outlives_its_inputs() {
    let ((op, states), x) = (scale(), floats(&[1.0, 10.0]));
    let prepared = op
        .call()
        .input(&floats(&[2.0, 3.0]))
        .attr("times", 2.0)
        .prepare()
        .unwrap();
    drop(op);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let y = prepared.call().input(&x).run_one().unwrap();
                assert_eq!(
                    (y.as_slice::<f32>().unwrap(), states()),
                    (&[4.0, 60.0][..], 1)
                );
            });
        }
    });
}

#[test]
fn a_call_with_every_input_prepares_and_releases_its_own_state() {
    let ((op, states), x) = (scale(), floats(&[2.0, 3.0]));
    let y = op.call().input(&x).input(&x).input(&x).run_one().unwrap();
    assert_eq!(
        (y.as_slice::<f32>().unwrap(), states()),
        (&[4.0, 9.0][..], 0)
    );
}

#[test]
fn calls_are_checked_against_what_was_prepared() {
    let ((op, _), x) = (scale(), zeros(&[2]));
    let prepared = op.call().input(&x).prepare().unwrap();
    assert_refused(
        prepared.call().input(&zeros(&[3])).run(),
        Mismatch::Shape,
        "x has 3 elements, but n = 2 (from w, dimension 0)",
    );
    assert_refused(
        prepared.call().input(&x).attr("times", 2.0).run(),
        Mismatch::Count,
        "attribute times is given twice; a prepared op has its `const` attributes already",
    );
    assert_refused(
        op.call().input(&x).input(&x).prepare(),
        Mismatch::Count,
        "too many `const` inputs: 2 given, but it has 1 (w)",
    );
}

#[test]
fn the_kernel_refuses_a_call_and_sizes_an_output_before_it_runs() {
    let ((op, _), x) = (scale(), zeros(&[2]));
    let shapes = |keep| op.call().input(&x).input(&x).attr("keep", keep).shapes();
    assert_eq!(shapes(1).unwrap(), [Some(vec![1])]);
    assert_refused(shapes(3), Mismatch::Constraint, "keep is too large");
}

#[test]
fn preparing_refuses_const_inputs_that_no_call_could_broadcast() {
    let fits = |inputs: &str, a: &[usize], b: &[usize]| {
        let op = idle(&format!("t::f({inputs}) -> ()"));
        op.call()
            .input(&zeros(a))
            .input(&zeros(b))
            .prepare()
            .is_ok()
    };
    let given = "const a: f32[..s], const b: f32[..~s]";
    assert!(fits(given, &[3], &[1]) && !fits(given, &[3], &[2]) && !fits(given, &[1], &[3]));
    let open = "const a: f32[..~s], const b: f32[..~s], x: f32[..s]";
    assert!(fits(open, &[1], &[3]) && !fits(open, &[3], &[2]));
}
