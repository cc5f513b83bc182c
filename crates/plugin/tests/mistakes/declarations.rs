use opdock_plugin::op;

#[op("demo::syntax(x: f32[n] -> (y: f32[n])")]
fn syntax(_x: &[f32], _y: &mut [f32]) {}

#[op("demo::unbound(x: f32[n]) -> (y: f32[m])")]
fn unbound(_x: &[f32], _y: &mut [f32]) {}

#[op("demo::long(
    x: f32[n],
    weight: float32[n],
) -> ()")]
fn long(_x: &[f32], _weight: &[f32]) {}

#[op]
fn no_signature() {}

#[op("demo::device() -> ()", device = "CUDA 0")]
fn device() {}

#[op("demo::later() -> ()")]
async fn later() {}

#[op("demo::returns_output(x: f32[n]) -> (y: f32[n])")]
fn returns_output(x: &[f32]) -> Vec<f32> {
    x.to_vec()
}

fn main() {}
