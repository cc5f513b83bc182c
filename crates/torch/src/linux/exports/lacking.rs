//! Functions that a library imports and the shim lacks. Each fails only the call that reaches it.

use std::io::Write;
use std::sync::OnceLock;

use crate::platform::{context, dispatcher};

/// The function that each stub stands for. Those that come after the stubs have run out share the last.
static NAMES: [OnceLock<&str>; 256] = [const { OnceLock::new() }; 256];

/// A function whose name has one of these returns a code, which no tensor of the shim has.
const CONSTANTS: [&str; 5] = [
    "torch_dtype_",
    "torch_device_type_",
    "torch_layout_",
    "torch_memory_format_",
    "torch_tag_",
];

/// The address of a function that stands for the one of this name. The caller holds the loader's lock.
pub(crate) fn stub(name: &str) -> usize {
    extern "C" fn stub<const INDEX: usize>() -> i32 {
        called(INDEX)
    }
    macro_rules! stubs {
        ($digits:tt) => { stubs!(rows $digits $digits) };
        (rows [$($row:literal)+] $columns:tt) => { [$(stubs!(row $row $columns)),+] };
        (row $row:literal [$($column:literal)+]) => { [$(stub::<{ $row * 16 + $column }>),+] };
    }
    static STUBS: [[extern "C" fn() -> i32; 16]; 16] =
        stubs!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]);

    let last = NAMES.len() - 1;
    let is_its = |slot: &OnceLock<&str>| *slot.get_or_init(|| name.to_owned().leak()) == name;
    let index = NAMES[..last].iter().position(is_its).unwrap_or(last);
    STUBS.as_flattened()[index] as usize
}

fn called(index: usize) -> i32 {
    let name = NAMES[index]
        .get()
        .copied()
        .unwrap_or("one of many functions");
    if CONSTANTS.iter().any(|part| name.contains(part)) {
        return 1000 + index as i32;
    }
    let message = format!("it calls {name}, which opdock's PyTorch shim lacks");
    if dispatcher::during_load(|load| _ = load.fault.get_or_insert(message.clone())) {
        // A failure would be thrown from a constructor, which ends the process. A registration has no
        // result, so it can pretend to succeed. For any other, a trial shows what was printed.
        if name.contains("_library_") {
            return 0;
        }
        let _ = writeln!(std::io::stderr(), "{message}");
    }
    context::with(|call| call.map(|call| call.lacked.set(name)));
    super::fail(message)
}
