#![allow(unused_variables)]

use opdock_plugin::{op, plugin};

#[op("demo::misspelt(x: f32[n], *, alpha: float) -> (y: f32[n])")]
fn misspelt(x: &[f32], alpah: f32, y: &mut [f32]) {}

#[op("demo::forgotten(x: f32[n], *, alpha: float) -> (y: f32[n])")]
fn forgotten(x: &[f32], y: &mut [f32]) {}

#[op("demo::extra(x: f32[n]) -> (y: f32[n])")]
fn extra(x: &[f32], y: &mut [f32], threads: usize) {}

#[op("demo::unsure(x?: f32[n]) -> ()")]
fn unsure(x: Option<&[f32]>, n: usize) {}

#[op("demo::pattern(x: f32[n]) -> ()")]
fn pattern(_: &[f32]) {}

// No further error here.
plugin! { name: "demo", ops: [misspelt, forgotten, extra, unsure, pattern] }

fn main() {}
