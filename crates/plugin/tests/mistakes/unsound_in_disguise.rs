//! The macro cannot see these lifetimes, so the borrow checker must.

use opdock_plugin::{Deferred, op};

type Forever = &'static mut [f32];
type Later = Deferred<'static, f32>;

#[op("demo::alias() -> (y: f32[4])")]
fn alias(_y: Forever) {}

#[op("demo::deferred() -> (y: f32[?])")]
fn deferred(_y: Later) {}

#[op("demo::bound(x: f32[n]) -> ()")]
fn bound<'a: 'static>(_x: &'a [f32]) {}

fn main() {}
