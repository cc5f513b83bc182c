use opdock_plugin::{Context, op};

#[op("demo::attribute(*, alpha: float) -> ()")]
fn attribute(_alpha: i64) {}

#[op("demo::size(x: f32[n]) -> ()")]
fn size(_x: &[f32], _n: u32) {}

#[op("demo::group(x: f32[..s]) -> ()")]
fn group(_x: &[f32], _s: usize) {}

#[op("demo::context() -> ()")]
fn context(_context: Context) {}

#[op("demo::returns(x: f32[n]) -> ()")]
fn returns(x: &[f32]) -> Vec<f32> {
    x.to_vec()
}

fn main() {}
