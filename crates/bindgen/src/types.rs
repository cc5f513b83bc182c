//! The Rust types of elements and attributes.

use opdock_schema::{AttrParam, AttrType, ElementType};

pub(crate) fn scalar(ty: ElementType) -> &'static str {
    match ty {
        ElementType::F16 => "typed::F16",
        ElementType::Bf16 => "typed::Bf16",
        ElementType::Str => "typed::Str",
        ElementType::F8E4M3Fn => "::opdock::tensor::F8E4M3Fn",
        ElementType::F8E5M2 => "::opdock::tensor::F8E5M2",
        ElementType::F8E8M0 => "::opdock::tensor::F8E8M0",
        ElementType::F4E2M1 => "::opdock::tensor::F4E2M1x2",
        ElementType::I4 => "::opdock::tensor::I4x2",
        ElementType::U4 => "::opdock::tensor::U4x2",
        ElementType::C64 => "::opdock::tensor::C64",
        ElementType::C128 => "::opdock::tensor::C128",
        _ => ty.name(),
    }
}

/// `lifetime` follows each `&`.
pub(crate) fn attr_type(attr: &AttrParam, lifetime: &str) -> String {
    let ty = match attr.ty() {
        AttrType::Int => "i64".to_owned(),
        AttrType::Float => "f64".to_owned(),
        AttrType::Bool => "bool".to_owned(),
        AttrType::String => format!("&{lifetime}str"),
        AttrType::Ints => format!("&{lifetime}[i64]"),
        AttrType::Floats => format!("&{lifetime}[f64]"),
        AttrType::Bools => format!("&{lifetime}[bool]"),
        AttrType::Strings => format!("&{lifetime}[&{lifetime}str]"),
        AttrType::Bytes => format!("&{lifetime}[u8]"),
        _ => unreachable!("opdock-schema is pinned to this crate's version"),
    };
    if attr.is_optional() {
        format!("Option<{ty}>")
    } else {
        ty
    }
}
