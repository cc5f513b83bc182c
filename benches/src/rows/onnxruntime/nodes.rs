//! A chain of nodes that run a plugin's op, and the same chain with the op in `peers/onnxruntime.c`.

use std::hint::black_box;

use anyhow::{Result, anyhow, ensure};
use opdock::{ModelSpec, Tensor};
use opdock_fixtures::Cc;
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use super::{builder, on_one_thread, runtime};
use crate::cxx::installed;
use crate::libraries::{built, source};
use crate::pair::{Pair, Side, time};

/// So many that the cost of starting a run does not count.
const NODES: u32 = 200;

pub(crate) fn pairs() -> Result<Vec<Pair>> {
    let include = installed("OPDOCK_TEST_ORT_INCLUDE")?;
    let native = Cc::new(source("peers/onnxruntime.c"))
        .args(["-O3", &format!("-isystem{}", include.display())])
        .library("onnxruntime_ops");
    // The peer comes first in every row, so that it has the environment that it asks for.
    let builder = builder()?.with_operator_library(native);
    let mut builder = builder.map_err(|error| anyhow!("{error}"))?;
    let runtime = runtime()?;
    // SAFETY: the plugin is built from this repository.
    unsafe { runtime.load(built("bench_plugin")?) }?;

    let eps = [("eps", Attr::Float(0.5))];
    let mut pair = |work: &str, op, (weights, attrs): (&[&str], &[_]), shapes: Vec<Vec<usize>>| {
        let model = ModelBuilder::new()
            .input("0", Type::F32, &vec![-1; shapes[0].len()])
            .floats("weight", &[8], &[1.0; 8])
            .floats("bias", &[8], &[0.5; 8]);
        let model = (0..NODES).fold(model, |model, index| {
            let (from, to) = (index.to_string(), (index + 1).to_string());
            model.node(op, &[&[&*from], weights].concat(), &[&to], attrs)
        });
        let (last, expected) = (NODES.to_string(), NODES as f32);
        let bytes = model.output(&last, Type::F32).build();
        let (mut inputs, mut their_inputs) = (Vec::new(), Vec::new());
        for shape in shapes {
            let zeros = vec![0.0f32; shape.iter().product()];
            inputs.push(Tensor::new(zeros.clone(), &shape)?);
            their_inputs.push(ort::value::Tensor::from_array((shape, zeros))?);
        }

        let mut session = builder.commit_from_memory(&bytes)?;
        let theirs = per_node("a native custom op", their_inputs, move |x| {
            let outputs = session.run(ort::inputs![x])?;
            ensure!(black_box(outputs[0].try_extract_tensor::<f32>()?.1)[0] == expected);
            Ok(())
        });
        let model =
            runtime.load_model_with(&on_one_thread(ModelSpec::bytes("onnx", bytes)).key(work))?;
        let ours = per_node("opdock", inputs, move |x| {
            let outputs = model.run(&[("0", x)])?;
            ensure!(black_box(outputs[&*last].as_slice::<f32>()?)[0] == expected);
            Ok(())
        });
        Ok(Pair::new(work, ours, [theirs]).at_most(1.5).paced(1, 1500))
    };
    let (alone, norm) = ((&[][..], &[][..]), (&["weight", "bias"][..], &eps[..]));
    let varied = (1..=64).map(|size| vec![size]).collect();
    [
        pair(
            "a node with two tensors",
            "bench::first",
            alone,
            vec![vec![8]],
        ),
        pair("a norm-like node", "bench::norm", norm, vec![vec![2, 8]]),
        pair(
            "a node that writes 1 MiB",
            "bench::increment",
            alone,
            vec![vec![1 << 18]],
        ),
        pair(
            "a node, with 64 shapes in turn",
            "bench::first",
            alone,
            varied,
        ),
    ]
    .into_iter()
    .collect()
}

/// A side whose work is one node. It runs whole chains, and gives the time of that many nodes.
fn per_node<T: 'static>(
    name: &str,
    inputs: Vec<T>,
    mut run: impl FnMut(&T) -> Result<()> + 'static,
) -> Side {
    let mut turns = (0..inputs.len()).cycle();
    Side::new(name, move |count| {
        let runs = count.div_ceil(NODES.into());
        let seconds = time(runs, || run(&inputs[turns.next().unwrap()]).unwrap());
        seconds * count as f64 / (runs * u64::from(NODES)) as f64
    })
}
