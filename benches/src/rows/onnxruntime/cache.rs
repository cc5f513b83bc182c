//! The first load of MiniLM in a process: from the cache with a caller's key, and by ONNX Runtime alone.

use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};
use opdock::{Cache, CacheUse, Model, ModelSpec, Runtime, View};
use opdock_fixtures::Folder;

use super::{builder, on_one_thread};
use crate::Pair;
use crate::child::{self, Job};
use crate::cxx::installed;
use crate::libraries::built;

const IDS: [i64; 4] = [101, 7592, 2088, 102];
const INPUTS: [(&str, [i64; 4]); 3] = [
    ("input_ids", IDS),
    ("attention_mask", [1; 4]),
    ("token_type_ids", [0; 4]),
];

pub(crate) const JOBS: &[Job] = &[
    ("restore-by-key", |folder| restore(folder, Some("minilm"))),
    ("restore-by-content", |folder| restore(folder, None)),
    ("load-directly", |_| {
        let (mut builder, file) = (builder()?, installed("OPDOCK_TEST_MINILM")?);
        let start = Instant::now();
        let _session = builder.commit_from_file(file)?;
        Ok(start.elapsed().as_secs_f64())
    }),
];

pub(crate) fn pairs() -> Result<Vec<Pair>> {
    let folder = Rc::new(Folder::new());
    let mut session = builder()?.commit_from_file(installed("OPDOCK_TEST_MINILM")?)?;
    let input = |index: usize| ort::value::Tensor::from_array(([1, 4], INPUTS[index].1.to_vec()));
    let expected = session.run(ort::inputs![input(0)?, input(1)?, input(2)?])?;
    let expected = expected[0].try_extract_tensor::<f32>()?.1;

    let pair = |(work, job, key, target)| {
        load(folder.path(), key)?;
        let view = |index: usize| View::new(&INPUTS[index].1, &[1, 4]);
        let views = [view(0)?, view(1)?, view(2)?];
        let named = [0, 1, 2].map(|index| (INPUTS[index].0, &*views[index]));
        let found = load(folder.path(), key)?.0.run(&named)?;
        let mut pairs = found[0].as_slice::<f32>()?.iter().zip(expected);
        ensure!(
            pairs.all(|(a, b)| (a - b).abs() < 1e-4),
            "the outputs differ"
        );

        let theirs = child::side("ort called directly", "load-directly", &folder);
        let pair = Pair::new(work, child::side("opdock", job, &folder), [theirs]);
        Ok(pair.at_most(target).paced(0, 10_000))
    };
    let rows = [
        (
            "MiniLM from the cache, with a key",
            "restore-by-key",
            Some("minilm"),
            Some(0.5),
        ),
        (
            "MiniLM from the cache, by its content",
            "restore-by-content",
            None,
            None,
        ),
    ];
    rows.into_iter().map(pair).collect()
}

fn restore(folder: &Path, key: Option<&str>) -> Result<f64> {
    let (model, seconds) = load(folder, key)?;
    ensure!(model.cache_use() == Some(&CacheUse::Hit));
    Ok(seconds)
}

/// As on the peer's side, the engine has been started before the clock is.
fn load(folder: &Path, key: Option<&str>) -> Result<(Model, f64)> {
    let builder = Runtime::builder().cache(Cache::new(folder.join("cache")));
    let runtime = builder.environment(true).build()?;
    // SAFETY: the plugin is built from this repository.
    unsafe { runtime.load(built("opdock_plugin_onnxruntime")?) }?;
    runtime.backends().get("onnxruntime")?.probe()?;
    let spec = on_one_thread(ModelSpec::file(installed("OPDOCK_TEST_MINILM")?));
    let spec = key.into_iter().fold(spec, ModelSpec::key);
    let start = Instant::now();
    let model = runtime.load_model_with(&spec)?;
    Ok((model, start.elapsed().as_secs_f64()))
}
