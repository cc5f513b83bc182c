//! The `base::` ops on `f32` rows of 1,024, from the CPU plugin's shared library, on one thread.
//!
//! candle always allocates its result, so opdock is timed both doing that and given an output.

use std::hint::black_box;
use std::rc::Rc;

use anyhow::{Result, ensure};
use opdock::{Call, Op, Tensor};

use crate::libraries::runtime_with;
use crate::pair::{Pair, Side, time};

const ROW: usize = 1024;

type Candle = fn(&[candle_core::Tensor]) -> candle_core::Result<candle_core::Tensor>;

pub(super) fn pairs() -> Result<Vec<Pair>> {
    // A pool of this thread alone, so that candle never waits to hand work to another.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
    pool.use_current_thread().build_global()?;
    let runtime = runtime_with("opdock_plugin_cpu")?;
    let mut pairs = Vec::new();
    for (rows, size, duration) in [(4, "4,096", 300), (4096, "4 million", 700)] {
        let (matrix, vector) = (&[rows, ROW][..], &[ROW][..]);
        let ops: [(_, &[&[usize]], Candle); 4] = [
            ("add", &[matrix, matrix], |x| x[0].add(&x[1])),
            ("silu", &[matrix], |x| x[0].silu()),
            ("softmax", &[matrix], |x| {
                candle_nn::ops::softmax_last_dim(&x[0])
            }),
            ("rms_norm", &[matrix, vector], |x| {
                candle_nn::ops::rms_norm(&x[0], &x[1], 1e-6)
            }),
        ];
        for (name, shapes, candle) in ops {
            let case = Rc::new(Case::new(
                runtime.op(&format!("base::{name}"))?,
                candle,
                shapes,
            )?);
            for (ours, how) in [
                (case.supplied()?, "supplied"),
                (case.allocated(), "allocated"),
            ] {
                let pair = Pair::new(
                    format!("{name}, {size}, output {how}"),
                    ours,
                    [case.candle()],
                );
                pairs.push(pair.at_most(1.0).paced(1, duration));
            }
        }
    }
    Ok(pairs)
}

/// One op, with the same inputs for each side.
struct Case {
    op: Op,
    ours: Vec<Tensor>,
    candle: Candle,
    theirs: Vec<candle_core::Tensor>,
}

impl Case {
    fn new(op: Op, candle: Candle, shapes: &[&[usize]]) -> Result<Self> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for (seed, &shape) in shapes.iter().enumerate() {
            let value = |index: usize| ((index + seed) * 7919 % 2003) as f32 / 250.0 - 4.0;
            let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
            let cpu = &candle_core::Device::Cpu;
            theirs.push(candle_core::Tensor::from_slice(&values, shape, cpu)?);
            ours.push(Tensor::new(values, shape)?);
        }
        let expected = candle(&theirs)?.flatten_all()?.to_vec1::<f32>()?;
        let case = Self {
            op,
            ours,
            candle,
            theirs,
        };
        let found = case.call().run_one()?.to_vec::<f32>()?;
        let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * b.abs();
        ensure!(
            found.len() == expected.len() && found.iter().zip(&expected).all(close),
            "{} differs from candle's",
            case.op.name()
        );
        Ok(case)
    }

    #[inline(always)]
    fn call(&self) -> Call<'_> {
        let mut call = self.op.call();
        self.ours.iter().for_each(|input| _ = call.input(input));
        call
    }

    fn supplied(self: &Rc<Self>) -> Result<Side> {
        let (case, mut y) = (Rc::clone(self), self.call().run_one()?);
        Ok(Side::new("opdock", move |count| {
            time(count, || drop(case.call().output(&mut y).run().unwrap()))
        }))
    }

    fn allocated(self: &Rc<Self>) -> Side {
        let case = Rc::clone(self);
        Side::new("opdock", move |count| {
            time(count, || drop(black_box(case.call().run_one().unwrap())))
        })
    }

    fn candle(self: &Rc<Self>) -> Side {
        let case = Rc::clone(self);
        Side::new("candle", move |count| {
            time(count, || {
                drop(black_box((case.candle)(&case.theirs).unwrap()))
            })
        })
    }
}
