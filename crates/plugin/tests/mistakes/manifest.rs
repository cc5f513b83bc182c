mod version {
    opdock_plugin::plugin! { name: "a", version: "1.0 beta" }
}

mod two_functions {
    #[opdock_plugin::op("b::f(x: f32[n]) -> ()")]
    fn single(_x: &[f32]) {}

    #[opdock_plugin::op("b::f(x: f64[n]) -> ()")]
    fn double(_x: &[f64]) {}

    opdock_plugin::plugin! { name: "b", ops: [single, double] }
}

fn main() {}
