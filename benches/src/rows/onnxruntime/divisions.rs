//! Loading and running a chain of integer divisions, each of which opdock must keep from trapping.

use std::time::Instant;

use anyhow::Result;
use opdock::{ModelSpec, Tensor};
use opdock_fixtures::onnx::{ModelBuilder, Type};

use super::{builder, on_one_thread, runtime};
use crate::pair::{Pair, Side, time};

pub(crate) fn pairs() -> Result<Vec<Pair>> {
    let model = ModelBuilder::new()
        .input("0", Type::I64, &[-1])
        .input("by", Type::I64, &[-1]);
    let model = (0..2000).fold(model, |model, index| {
        let (from, to) = (index.to_string(), (index + 1).to_string());
        model.node("Div", &[&from, "by"], &[&to], &[])
    });
    let bytes = model.output("2000", Type::I64).build();
    let (mut builder, runtime) = (builder()?, runtime()?);
    let spec = on_one_thread(ModelSpec::bytes("onnx", bytes.clone()));

    let (x, by) = (vec![7i64, -8, 9], vec![1i64, -1, 2]);
    let mut session = builder.commit_from_memory(&bytes)?;
    let [their_x, their_by] =
        [&x, &by].map(|values| ort::value::Tensor::from_array(([3], values.clone())));
    let (their_x, their_by) = (their_x?, their_by?);
    let theirs = Side::new("ort called directly", move |count| {
        time(count, || {
            let outputs = session.run(ort::inputs![&their_x, &their_by]).unwrap();
            assert_eq!(
                outputs[0].try_extract_tensor::<i64>().unwrap().1,
                [7, -8, 0]
            );
        })
    });
    let model = runtime.load_model_with(&spec.clone().key("to run"))?;
    let (x, by) = (Tensor::new(x, &[3])?, Tensor::new(by, &[3])?);
    let ours = Side::new("opdock", move |count| {
        time(count, || {
            let outputs = model.run(&[("0", &x), ("by", &by)]).unwrap();
            assert_eq!(outputs["2000"].as_slice::<i64>().unwrap(), [7, -8, 0]);
        })
    });
    let run = Pair::new("run 2,000 integer divisions", ours, [theirs]);

    let theirs = loading(
        "ort called directly",
        move || builder.commit_from_memory(&bytes).unwrap(),
        drop,
    );
    let ours = loading(
        "opdock",
        move || runtime.load_model_with(&spec).unwrap(),
        |model| {
            let (key, models) = (model.key().to_owned(), runtime.models());
            drop(model);
            models.remove(&key);
            assert_eq!(models.stats().hits, 0);
        },
    );
    let load = Pair::new("load 2,000 integer divisions", ours, [theirs]);
    Ok(vec![load.at_most(2.0).paced(0, 4000), run])
}

/// A side that times `load` and not `release`.
fn loading<T>(
    name: &str,
    mut load: impl FnMut() -> T + 'static,
    release: impl Fn(T) + 'static,
) -> Side {
    Side::new(name, move |count| {
        let once = |_| {
            let start = Instant::now();
            let (loaded, elapsed) = (load(), start.elapsed());
            release(loaded);
            elapsed.as_secs_f64()
        };
        (0..count).map(once).sum()
    })
}
