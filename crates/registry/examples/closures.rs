//! Registers a closure as a kernel, and calls it by name and by a held handle.

use opdock_registry::{Batch, DeviceKind, Registry, View, ViewMut};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut batch = Batch::new("example");
    let signature = "demo::scale_rows(x: f32[n, m], scale: f32[n]) -> (y: f32[n, m])";
    batch.kernel(signature, DeviceKind::CPU, |args| {
        let x = args.input("x")?;
        let scale = args.input("scale")?.as_slice::<f32>()?;
        let y = args.output("y")?.into_slice::<f32>()?;
        for (index, (y, value)) in y.iter_mut().zip(x.as_slice::<f32>()?).enumerate() {
            *y = value * scale[index / x.shape()[1]];
        }
        Ok(())
    })?;
    let registry = Registry::new();
    registry.register(batch)?;

    let x = View::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
    let scale = View::new(&[10.0f32, 100.0], &[2])?;
    let y = registry
        .call("demo::scale_rows")?
        .input(&x)
        .input(&scale)
        .run_one()?;
    println!("by name, output allocated: {:?}", y.as_slice::<f32>()?);

    let op = registry.op("demo::scale_rows")?;
    let mut buffer = [0.0f32; 4];
    op.call()
        .input(&x)
        .input(&scale)
        .output(&mut ViewMut::new(&mut buffer, &[2, 2])?)
        .run()?;
    println!("held handle, output supplied: {buffer:?}");

    let short = View::new(&[1.0f32], &[1])?;
    println!("{}", op.call().input(&x).input(&short).run().unwrap_err());
    println!("{}", registry.op("demo::scale_row").unwrap_err());
    Ok(())
}
