//! Recognises the sanitizers of GCC and Clang.

use std::ffi::OsStr;

/// A sanitizer whose runtime a process must start with.
#[derive(Clone, Copy)]
pub(crate) struct Sanitizer {
    /// As in `libasan.so` and `__asan_init`.
    stem: &'static str,
    /// As in `-fsanitize=address`.
    pub option: &'static str,
    pub name: &'static str,
}

const fn sanitizer(stem: &'static str, option: &'static str, name: &'static str) -> Sanitizer {
    Sanitizer { stem, option, name }
}

const ALL: [Sanitizer; 6] = [
    sanitizer("asan", "address", "AddressSanitizer (ASan)"),
    sanitizer("tsan", "thread", "ThreadSanitizer (TSan)"),
    sanitizer("lsan", "leak", "LeakSanitizer (LSan)"),
    sanitizer("msan", "memory", "MemorySanitizer (MSan)"),
    sanitizer("hwasan", "hwaddress", "HWAddressSanitizer (HWASan)"),
    sanitizer("ubsan", "undefined", "UndefinedBehaviorSanitizer (UBSan)"),
];

impl Sanitizer {
    /// The sanitizer whose runtime has this file name.
    pub fn of_library(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?;
        let rest = (name.strip_prefix("libclang_rt.")).or_else(|| name.strip_prefix("lib"))?;
        let stem = rest.split(['.', '-']).next()?;
        ALL.into_iter().find(|known| known.stem == stem)
    }

    /// The sanitizer that defines this symbol. Clang does not link a shared library to the runtime,
    /// so an undefined symbol is the only sign.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        let (stem, _) = symbol.strip_prefix("__")?.split_once('_')?;
        ALL.into_iter().find(|known| known.stem == stem)
    }

    pub fn name_of(option: &str) -> &str {
        let known = ALL.into_iter().find(|known| known.option == option);
        known.map_or(option, |known| known.name)
    }
}
