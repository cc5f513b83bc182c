//! One step of a decoder, which takes its key-value cache and returns it one token longer.
//!
//! Its layers have attention and no feed-forward block, so the cache is a large part of the work.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;

use anyhow::{Result, ensure};
use opdock::{ModelSpec, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};
use ort::memory::Allocator;
use ort::value::Tensor as OrtTensor;

use super::{builder, on_one_thread, runtime, values};
use crate::pair::{Pair, Side, time};

const LAYERS: usize = 12;
const HEADS: usize = 8;
const HEAD: usize = 64;
const WIDTH: usize = HEADS * HEAD;
/// With the step's own token, the cache has 48 MiB.
const PAST: usize = 1023;

pub(crate) fn pairs() -> Result<Vec<Pair>> {
    let bytes = model();
    let mut session = builder()?.commit_from_memory(&bytes)?;
    let caches = (0..LAYERS).flat_map(|layer| ["k", "v"].map(|kind| format!("past {kind}{layer}")));
    let shapes = [("x0".to_owned(), vec![1, WIDTH])].into_iter();
    let shapes = shapes.chain(caches.map(|name| (name, vec![HEADS, PAST, HEAD])));
    let (mut inputs, mut their_inputs) = (Vec::new(), Vec::new());
    for (seed, (name, shape)) in shapes.enumerate() {
        let values = || values(shape.iter().product(), seed);
        their_inputs.push((
            name.clone(),
            OrtTensor::from_array((shape.clone(), values()))?,
        ));
        inputs.push((name, Tensor::new(values(), &shape)?));
    }
    let model = runtime()?.load_model_with(&on_one_thread(ModelSpec::bytes("onnx", bytes)))?;
    let ours = move || {
        let given: Vec<_> = inputs
            .iter()
            .map(|(name, input)| (&**name, &**input))
            .collect();
        model.run(&given).unwrap()
    };

    // The peer's quickest form may be to bind its inputs, and outputs of its own, once.
    let mut binding = session.create_binding()?;
    for (name, input) in &their_inputs {
        binding.bind_input(name, input)?;
    }
    let (found, expected) = (ours(), session.run(lend(&their_inputs))?);
    ensure!(
        found.iter().count() == 1 + 2 * LAYERS,
        "an output is missing"
    );
    for (name, found) in found.iter() {
        let values = expected[name].try_extract_tensor::<f32>()?.1;
        ensure!(found.as_slice::<f32>()? == values, "the outputs differ");
        let room = OrtTensor::<f32>::new(&Allocator::default(), found.shape().to_vec())?;
        binding.bind_output(name, room)?;
    }
    drop(expected);

    let session = Rc::new(RefCell::new(session));
    let other = Rc::clone(&session);
    let theirs = [
        Side::new("ort called directly", move |count| {
            let session = &mut session.borrow_mut();
            time(count, || {
                _ = black_box(session.run(lend(&their_inputs)).unwrap())
            })
        }),
        Side::new("ort with bound outputs", move |count| {
            let session = &mut other.borrow_mut();
            time(count, || {
                _ = black_box(session.run_binding(&binding).unwrap())
            })
        }),
    ];
    let ours = Side::new("opdock", move |count| time(count, || _ = black_box(ours())));
    let pair = Pair::new("a decoder's step, with a cache of 48 MiB", ours, theirs);
    Ok(vec![pair.at_most(1.05).paced(0, 8000)])
}

fn lend(inputs: &[(String, OrtTensor<f32>)]) -> Vec<(&str, &OrtTensor<f32>)> {
    inputs
        .iter()
        .map(|(name, input)| (&**name, input))
        .collect()
}

fn model() -> Vec<u8> {
    let [heads, head, width] = [HEADS, HEAD, WIDTH].map(|size| size as i64);
    let mut model = ModelBuilder::new()
        .input("x0", Type::F32, &[1, width])
        .ints("split", &[3], &[heads, 1, head])
        .ints("joined", &[2], &[1, width]);
    for layer in 0..LAYERS {
        let name = |what: &str| format!("{what}{layer}");
        let node = |model: ModelBuilder, op, inputs: &[&str], output: &str, attrs: &[_]| {
            let shared = |input: &&str| match *input {
                "split" | "joined" => (*input).to_owned(),
                _ => name(input),
            };
            let inputs: Vec<_> = inputs.iter().map(shared).collect();
            let inputs: Vec<_> = inputs.iter().map(String::as_str).collect();
            model.node(op, &inputs, &[&name(output)], attrs)
        };
        for (seed, kind) in ["q", "k", "v", "o"].into_iter().enumerate() {
            let mut weight = values(WIDTH * WIDTH, 4 * layer + seed);
            weight.iter_mut().for_each(|value| *value /= WIDTH as f32);
            model = model.floats(&name(&format!("w{kind}")), &[width, width], &weight);
        }
        for kind in ["q", "k", "v"] {
            let flat = format!("flat {kind}");
            model = node(model, "MatMul", &["x", &format!("w{kind}")], &flat, &[]);
            model = node(model, "Reshape", &[&flat, "split"], kind, &[]);
        }
        for kind in ["k", "v"] {
            let (past, present) = (format!("past {kind}"), format!("present {kind}"));
            model = model.input(&name(&past), Type::F32, &[heads, -1, head]);
            model = node(
                model,
                "Concat",
                &[&past, kind],
                &present,
                &[("axis", Attr::Int(1))],
            );
            model = model.output(&name(&present), Type::F32);
        }
        model = node(
            model,
            "Transpose",
            &["present k"],
            "keys",
            &[("perm", Attr::Ints(&[0, 2, 1]))],
        );
        model = node(model, "MatMul", &["q", "keys"], "scores", &[]);
        model = node(model, "Softmax", &["scores"], "shares", &[]);
        model = node(model, "MatMul", &["shares", "present v"], "heads", &[]);
        model = node(model, "Reshape", &["heads", "joined"], "mixed", &[]);
        model = node(model, "MatMul", &["mixed", "wo"], "change", &[]);
        let next = format!("x{}", layer + 1);
        model = model.node("Add", &[&name("x"), &name("change")], &[&next], &[]);
    }
    model.output(&format!("x{LAYERS}"), Type::F32).build()
}
