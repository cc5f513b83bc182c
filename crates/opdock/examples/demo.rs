//! The main job, end to end: `cargo xtask demo`.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

use std::env::consts::DLL_SUFFIX;

use opdock::{DeviceId, ModelSpec, Runtime, Trial, View};
use opdock_fixtures::{Folder, c_sample, onnx, rust_sample};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    opdock::trial_main();

    println!("== Build a Rust plugin and a C plugin");
    let folder = Folder::new();
    folder.copy(rust_sample(), &format!("sample_rust{DLL_SUFFIX}"));
    folder.copy(c_sample(), &format!("sample_c{DLL_SUFFIX}"));

    println!("\n== Discover them, without running their code");
    let runtime = Runtime::builder().trial(Trial::this_program()).build()?;
    // SAFETY: the folder holds only the two plugins that were just built.
    for file in unsafe { runtime.add_dir(folder.path()) }? {
        let module = file.result?;
        println!(
            "{} {} ({:?})",
            module.name(),
            module.manifest().version(),
            module.state()
        );
        for op in module.ops() {
            println!("  {}", op.signature());
        }
    }

    println!("\n== Choose a device on this machine");
    let selector = runtime.select_device();
    println!("{}", selector.select()?.report());

    println!("\n== Choose one for the samples, which have only CPU kernels");
    let x = View::new(&[1.0f32, -2.0, 3.0, 4.0], &[2, 2])?;
    let scale = View::new(&[10.0f32, 100.0], &[2])?;
    let scale_rows = runtime.op("demo::scale_rows")?;
    let types = [Some(x.dtype()), Some(scale.dtype())];
    println!(
        "{}",
        selector.for_op(&scale_rows, &types).select()?.report()
    );

    println!("\n== Call an op from each on the CPU, which loads them");
    let y = scale_rows.call().input(&x).input(&scale).run_one()?;
    println!("demo::scale_rows gives {:?}", y.as_slice::<f32>()?);
    let y = runtime
        .call("cdemo::clamp")?
        .input(&x)
        .attr("high", 3.5)
        .run_one()?;
    println!("cdemo::clamp gives {:?}", y.as_slice::<f32>()?);

    println!("\n== Run a small ONNX model, y = x * [2, 3] + 1, twice");
    let path = folder.write("affine.onnx", onnx::affine());
    for _ in 0..2 {
        let model = runtime.load_model_with(&ModelSpec::file(&path).device(DeviceId::CPU))?;
        let outputs = model.run(&[("x", &x)])?;
        println!(
            "{} gives {:?}",
            model.backend().name(),
            outputs["y"].as_slice::<f32>()?
        );
    }
    let stats = runtime.models().stats();
    println!("compiles: {}, reuses: {}", stats.builds, stats.hits);
    Ok(runtime.shutdown()?)
}
