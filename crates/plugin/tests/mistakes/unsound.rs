//! Each of these would let safe code cause undefined behaviour.
#![allow(unused_variables)]

use opdock_plugin::op;

#[op("demo::has_conditions(x: f32[n]) -> ()")]
unsafe fn has_conditions(_x: &[f32]) {}

#[op("demo::keeps(x: f32[n]) -> ()")]
fn keeps(_x: &'static [f32]) {}

#[op("demo::keeps_text(*, text: string) -> ()")]
fn keeps_text(_text: &'static str) {}

#[op("demo::twice() -> (y: f32[4])")]
fn twice(y: &mut [f32], _y: &mut [f32]) {}

#[op("demo::needs_a_cpu(x: f32[n]) -> ()")]
#[target_feature(enable = "aes")]
fn needs_a_cpu(_x: &[f32]) {}

fn main() {}
