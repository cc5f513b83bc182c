#[opdock_plugin::op("demo::f(x: f16[n]) -> ()")]
fn f(_x: &[u16]) {}

fn main() {}
