//! A sentence encoder through a backend plugin, and on the same engine called directly.
//!
//! Each side has one thread: an idle pool spins for a while, and would slow the other's turn.

use std::hint::black_box;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use opdock::{Model, ModelSpec, View};

use crate::cxx::installed;
use crate::libraries::runtime_with;
use crate::pair::{Pair, Side, time};

const INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];

#[derive(Clone)]
struct Batch {
    shape: [usize; 2],
    /// In the order of [`INPUTS`].
    inputs: [Vec<i64>; 3],
}

/// Runs a batch, and lends the output to a reader.
type Run = Box<dyn FnMut(&mut dyn FnMut(&[f32])) -> Result<()>>;

#[cfg(feature = "rten")]
pub(super) fn rten() -> Result<Vec<Pair>> {
    use std::rc::Rc;
    use std::sync::Arc;

    use rten::{RunOptions, ThreadPool, ValueView};

    let model = Rc::new(rten::Model::load_file(file()?)?);
    let pool = Arc::new(ThreadPool::with_num_threads(1));
    let ids = INPUTS.map(|name| model.node_id(name).unwrap());
    pairs("rten", "rten called directly", |Batch { shape, inputs }| {
        // rten's own type for them, so that it has nothing to convert.
        let inputs = inputs.map(|input| Vec::from_iter(input.iter().map(|&id| id as i32)));
        let (model, pool) = (Rc::clone(&model), Arc::clone(&pool));
        Box::new(move |read| {
            let views = inputs
                .each_ref()
                .map(|input| ValueView::from_shape(shape, input));
            let given = ids.into_iter().zip(views.map(|view| view.unwrap().into()));
            let mut options = RunOptions::default();
            options.thread_pool = Some(Arc::clone(&pool));
            let [output] = model.run_n(given.collect(), [model.output_ids()[0]], Some(options))?;
            read(&output.into_shape_vec::<f32, 3>()?.1);
            Ok(())
        })
    })
}

#[cfg(feature = "ort")]
pub(super) fn onnxruntime() -> Result<Vec<Pair>> {
    use std::cell::RefCell;
    use std::rc::Rc;

    use ort::value::TensorRef;

    let mut builder = super::onnxruntime::builder()?;
    let session = Rc::new(RefCell::new(builder.commit_from_file(file()?)?));
    pairs(
        "onnxruntime",
        "ort called directly",
        |Batch { shape, inputs }| {
            let session = Rc::clone(&session);
            Box::new(move |read| {
                let view = |index: usize| TensorRef::from_array_view((shape, &inputs[index][..]));
                let mut session = session.borrow_mut();
                let outputs = session.run(ort::inputs![view(0)?, view(1)?, view(2)?])?;
                read(outputs[0].try_extract_tensor()?.1);
                Ok(())
            })
        },
    )
}

fn file() -> Result<PathBuf> {
    installed("OPDOCK_TEST_MINILM")
}

fn pairs(backend: &str, peer: &str, direct: impl Fn(Batch) -> Run) -> Result<Vec<Pair>> {
    let runtime = runtime_with(&format!("opdock_plugin_{backend}"))?;
    let spec = ModelSpec::file(file()?).backend(backend);
    let model = runtime.load_model_with(&spec.option("threads", "1"))?;
    let pair = |(shape, duration): ([usize; 2], u64)| {
        let len = shape[0] * shape[1];
        let tokens = (0..len as i64).map(|index| 1000 + index * 37 % 20_000);
        let inputs = [tokens.collect(), vec![1; len], vec![0; len]];
        let batch = Batch { shape, inputs };
        let (mut ours, mut theirs) = (through(model.clone(), batch.clone()), direct(batch));

        let (mut found, mut expected) = (Vec::new(), Vec::new());
        ours(&mut |output| found.extend_from_slice(output))?;
        theirs(&mut |output| expected.extend_from_slice(output))?;
        let agree = found
            .iter()
            .zip(&expected)
            .all(|(a, b)| (a - b).abs() < 1e-4);
        ensure!(found.len() == expected.len() && agree, "the outputs differ");

        let work = format!("MiniLM on {backend}, {} x {} tokens", shape[0], shape[1]);
        let pair = Pair::new(work, side("opdock", ours), [side(peer, theirs)]);
        Ok(pair.at_most(1.02).paced(0, duration))
    };
    [([1, 16], 3000), ([8, 128], 12_000)]
        .map(pair)
        .into_iter()
        .collect()
}

fn through(model: Model, Batch { shape, inputs }: Batch) -> Run {
    Box::new(move |read| {
        let view = |index: usize| View::new(&inputs[index], &shape);
        let views = [view(0)?, view(1)?, view(2)?];
        let outputs = model.run(&[0, 1, 2].map(|index| (INPUTS[index], &*views[index])))?;
        for (_, output) in outputs.iter() {
            read(output.as_slice()?);
        }
        Ok(())
    })
}

fn side(name: &str, mut run: Run) -> Side {
    Side::new(name, move |count| {
        time(count, || run(&mut |output| _ = black_box(output)).unwrap())
    })
}
