mod bad_name {
    opdock_plugin::plugin! { name: "My Plugin" }
}

mod no_name {
    opdock_plugin::plugin! { version: "1" }
}

mod unknown_field {
    opdock_plugin::plugin! { name: "a", kernels: [] }
}

mod plain_function {
    fn scale() {}
    opdock_plugin::plugin! { name: "b", ops: [scale] }
}

mod listed_twice {
    #[opdock_plugin::op("c::f() -> ()")]
    fn f() {}
    opdock_plugin::plugin! { name: "c", ops: [f, f] }
}

mod not_a_driver {
    struct Npu;
    opdock_plugin::plugin! { name: "d", devices: [Npu] }
}

fn main() {}
