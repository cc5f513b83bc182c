//! Turns C++ and Rust symbols back into names.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A short symbol can expand exponentially, so longer results are given up on.
const LIMIT: usize = 8 << 10;

/// The readable form of a C++ or Rust symbol. Any other symbol is returned as it is.
///
/// ```
/// assert_eq!(opdock_dynlib::demangle("_ZN4demo5scaleEPfi"), "demo::scale(float*, int)");
/// ```
pub fn demangle(symbol: &str) -> String {
    rust(symbol)
        .or_else(|| cxx(symbol, &DemangleOptions::new()))
        .unwrap_or_else(|| symbol.to_owned())
}

/// The name without parameters or ABI tags, which is what two overloads share.
pub(crate) fn bare_name(symbol: &str) -> String {
    let name =
        rust(symbol).or_else(|| cxx(symbol, &DemangleOptions::new().no_params().no_return_type()));
    name.map_or_else(
        || symbol.to_owned(),
        |name| name.replace("[abi:cxx11]", "").replace("__cxx11::", ""),
    )
}

fn rust(symbol: &str) -> Option<String> {
    let mut text = Bounded(String::new());
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cxx(symbol: &str, options: &DemangleOptions) -> Option<String> {
    // Without the prefix, a C name such as `i` would be read as the type `int`.
    if symbol.len() > LIMIT || !(symbol.starts_with("_Z") || symbol.starts_with("__Z")) {
        return None;
    }
    let mut text = Bounded(String::new());
    Symbol::new(symbol)
        .ok()?
        .structured_demangle(&mut text, options)
        .ok()?;
    Some(text.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LIMIT {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
