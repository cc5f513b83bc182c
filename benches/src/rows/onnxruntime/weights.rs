//! The peak memory of a process that loads and runs a model with 1 GiB of weights in another file.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use opdock::{ModelSpec, View};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{ModelBuilder, Type};

use super::{builder, on_one_thread, runtime};
use crate::child::{self, Job};
use crate::{Pair, Side, Unit};

const LAYERS: usize = 64;
const WIDTH: usize = 2048;
const LAYER_BYTES: usize = WIDTH * WIDTH * size_of::<f32>();
const MODEL: &str = "model.onnx";
/// Each layer takes a weighted mean of these, so they come out as they go in.
const ONES: [f32; WIDTH] = [1.0; WIDTH];

pub(crate) const JOBS: &[Job] = &[("weights", through_opdock), ("weights-directly", directly)];

pub(crate) fn pairs() -> Result<Vec<Pair>> {
    let folder = Rc::new(Folder::new());
    let mut file = File::create(folder.path().join("weights"))?;
    let mut model = ModelBuilder::new().input("0", Type::F32, &[1, WIDTH as i64]);
    for index in 0..LAYERS {
        // No two layers are equal, or ONNX Runtime would keep them once.
        let step = index as f32 / LAYERS as f32;
        let rows = [1.0 + step, 1.0 - step]
            .map(|share| (share / WIDTH as f32).to_le_bytes().repeat(WIDTH));
        file.write_all(&rows.concat().repeat(WIDTH / 2))?;
        let (name, offset) = (format!("w{index}"), (index * LAYER_BYTES).to_string());
        let length = LAYER_BYTES.to_string();
        let entries = [
            ("location", "weights"),
            ("offset", &offset),
            ("length", &length),
        ];
        model = model.external(&name, &[WIDTH as i64; 2], &entries);
        model = model.node(
            "MatMul",
            &[&index.to_string(), &name],
            &[&(index + 1).to_string()],
            &[],
        );
    }
    folder.write(MODEL, model.output(&LAYERS.to_string(), Type::F32).build());

    let size = Side::new("their size", |count| {
        (count as usize * LAYERS * LAYER_BYTES) as f64
    });
    let direct = child::side("ort called directly", "weights-directly", &folder);
    let pair = |(peer, target)| {
        let ours = child::side("opdock", "weights", &folder);
        let mut pair = Pair::new("the peak with 1 GiB of external weights", ours, [peer]);
        pair.unit = Unit::Bytes;
        pair.at_most(target).paced(0, 0)
    };
    Ok([(size, Some(1.2)), (direct, None)].map(pair).into())
}

fn through_opdock(folder: &Path) -> Result<f64> {
    let model = runtime()?.load_model_with(&on_one_thread(ModelSpec::file(folder.join(MODEL))))?;
    let outputs = model.run(&[("0", &*View::new(&ONES, &[1, WIDTH])?)])?;
    ensure!(outputs[&*LAYERS.to_string()].as_slice::<f32>()? == ONES);
    peak()
}

fn directly(folder: &Path) -> Result<f64> {
    let mut session = builder()?.commit_from_file(folder.join(MODEL))?;
    let x = ort::value::Tensor::from_array(([1, WIDTH], ONES.to_vec()))?;
    ensure!(
        session.run(ort::inputs![x])?[0]
            .try_extract_tensor::<f32>()?
            .1
            == ONES
    );
    peak()
}

/// The most bytes that this process has had resident, those of mapped files included.
fn peak() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.context("no peak is listed")?.parse::<f64>()? * 1024.0)
}
