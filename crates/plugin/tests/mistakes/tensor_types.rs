use opdock_plugin::{Deferred, op};

#[op("demo::element(x: f32[n]) -> (y: f32[n])")]
fn element(_x: &[f64], _y: &mut [f32]) {}

#[op("demo::unwritable(x: f32[n]) -> (y: f32[n])")]
fn unwritable(_x: &[f32], _y: &[f32]) {}

#[op("demo::writes_input(x: f32[n]) -> ()")]
fn writes_input(_x: &mut [f32]) {}

#[op("demo::on_gpu(x: f32[n]) -> ()", device = "cuda")]
fn on_gpu(_x: &[f32]) {}

#[op("demo::not_generic<T: f32 | f64>(x: T[n]) -> ()")]
fn not_generic(_x: &[f32]) {}

#[op("demo::optional(x?: f32[n]) -> ()")]
fn optional(_x: &[f32]) {}

#[op("demo::required(x: f32[n]) -> ()")]
fn required(_x: Option<&[f32]>) {}

#[op("demo::open() -> (y: f32[?])")]
fn open(_y: &mut [f32]) {}

#[op("demo::open_element() -> (y: f32[?])")]
fn open_element(_y: Deferred<i64>) {}

fn main() {}
