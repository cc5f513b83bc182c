//! torchvision's ops as nodes of a model, with no PyTorch.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::Command;

use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};
use opdock_fixtures::{Folder, installed};
use serde_json::{Value, json};

/// The data of the first output, or else the error.
fn run(model: ModelBuilder, arguments: &[&str]) -> Result<Value, String> {
    let (folder, mut command) = (Folder::new(), Command::new(env!("CARGO_BIN_EXE_opdock")));
    command
        .args(["run", "--json"])
        .arg(folder.write("m.onnx", model.build()))
        .args(arguments);
    for library in ["_C_stable.so", "image_stable.so"] {
        command
            .arg("--plugin")
            .arg(installed("TORCH_WHEELS").join("torchvision").join(library));
    }
    command
        .env_clear()
        .env("OPDOCK_ONNXRUNTIME_LIBRARY", installed("TORCH_ONNXRUNTIME"));
    let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    match &report["error"] {
        Value::Null => Ok(report["outputs"][0]["data"].clone()),
        error => Err(error.to_string()),
    }
}

const INPUTS: [&str; 4] = [
    "-i",
    "boxes=[[0,0,4,4],[0,0,4,5],[9,9,11,11]]",
    "-i",
    "scores=[0.5,0.9,0.1]",
];

fn nms() -> ModelBuilder {
    let model = ModelBuilder::new()
        .input("boxes", Type::F32, &[3, 4])
        .input("scores", Type::F32, &[3]);
    model.node(
        "torchvision::nms",
        &["boxes", "scores"],
        &["kept"],
        &[("iou_threshold", Attr::Float(0.5))],
    )
}

#[test]
#[ignore = "needs torchvision; run by cargo xtask test-interop"]
fn a_model_reaches_only_the_ops_that_are_allowed_by_name() {
    let run_with = |allowed| {
        run(
            nms().output("kept", Type::I64),
            &[&INPUTS[..], &["--allow-op", allowed]].concat(),
        )
    };
    assert_eq!(run_with("torchvision::nms").unwrap(), json!([1, 2]));
    assert!(
        run_with("torchvision::roi_align")
            .unwrap_err()
            .contains("--allow-op torchvision::nms")
    );

    let folder = Folder::new();
    let file = folder.path().join("written");
    let name = [("filename", Attr::Text(file.to_str().unwrap()))];
    let model = ModelBuilder::new().input("x", Type::U8, &[1]).node(
        "image::write_file",
        &["x"],
        &["y"],
        &name,
    );
    let error = run(model.output("y", Type::U8), &["-i", "x=[1]"]).unwrap_err();
    assert!(
        error.contains("has not allowed") && !file.exists(),
        "{error}"
    );
}

#[test]
#[ignore = "needs torchvision; run by cargo xtask test-interop"]
fn a_results_type_comes_from_the_model_or_from_a_signature() {
    let arguments = [&INPUTS[..], &["--allow-op", "torchvision::nms"]].concat();
    let error = run(nms().output("kept", Type::F32), &arguments).unwrap_err();
    assert!(
        error.contains("returned i64 where the model has f32"),
        "{error}"
    );
    let best = || {
        nms()
            .node("Gather", &["scores", "kept"], &["best"], &[])
            .output("best", Type::F32)
    };
    assert!(run(best(), &arguments).unwrap_err().contains("value_info"));
    let signature = "torchvision::nms(dets: f32[n, 4], scores: f32[n], *, iou_threshold: float) -> (kept: i64[?])";
    assert_eq!(
        run(
            best(),
            &[&arguments[..], &["--signature", signature]].concat()
        )
        .unwrap(),
        json!([0.9, 0.1])
    );
}

#[test]
#[ignore = "needs torchvision; run by cargo xtask test-interop"]
fn a_result_may_be_strided_or_unread() {
    let sizes = [
        ("spatial_scale", Attr::Float(1.0)),
        ("pooled_height", Attr::Int(1)),
        ("pooled_width", Attr::Int(1)),
    ];
    let model = ModelBuilder::new()
        .input("x", Type::F32, &[1, 1, 2, 2])
        .floats("rois", &[1, 5], &[0.0, 0.0, 0.0, 1.0, 1.0]);
    let model = model
        .node("torchvision::roi_pool", &["x", "rois"], &["y"], &sizes)
        .output("y", Type::F32);
    let arguments = [
        "-i",
        "x=[[[[1,7],[3,4]]]]",
        "--allow-op",
        "torchvision::roi_pool",
    ];
    assert_eq!(run(model, &arguments).unwrap(), json!([7.0]));

    let signature =
        "image::encode_png(data: u8[..], *, compression_level: int = 6) -> (png: u8[?])";
    let model = ModelBuilder::new().input("x", Type::U8, &[3, 1, 2]).node(
        "image::encode_png",
        &["x"],
        &["png"],
        &[],
    );
    let model = model
        .node(
            "image::decode_png",
            &["png"],
            &["y"],
            &[("mode", Attr::Int(0))],
        )
        .output("y", Type::U8);
    let allowed = [
        "--allow-op",
        "image::encode_png",
        "--allow-op",
        "image::decode_png",
    ];
    let arguments = [
        &allowed[..],
        &[
            "-i",
            "x=[[[1,2]],[[3,4]],[[5,6]]]",
            "--signature",
            signature,
        ],
    ]
    .concat();
    assert_eq!(run(model, &arguments).unwrap(), json!([1, 2, 3, 4, 5, 6]));
}
