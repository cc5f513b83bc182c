//! A signature as data, for `opdock._signature`.

use opdock::Signature;
use opdock::schema::{AttrParam, Dim, Element, Expr, Function, Memory, TensorParam, Value};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value as Json, json};

pub(crate) fn to_json(signature: &Signature, doc: &str) -> Json {
    let type_var = |index: usize| signature.type_vars()[index].name();
    let tensor = |param: &TensorParam| {
        json!({
            "name": param.name(),
            "element": match param.element() {
                Element::Var(index) => type_var(index),
                Element::Fixed(ty) => ty.name(),
                Element::Any => "_",
                _ => "?",
            },
            "is_generic": matches!(param.element(), Element::Var(_)),
            "dims": param.dims().iter().map(dim).collect::<Vec<_>>(),
            "length": param.list_len().map(dim),
            "is_optional": param.is_optional(),
            "is_mut": param.is_mut(),
            "is_strided": param.is_strided(),
            "is_host": param.memory() != Memory::Device,
        })
    };
    let attr = |param: &AttrParam| {
        json!({
            "name": param.name(),
            "type": param.ty().name(),
            "type_var": param.type_var().map(type_var),
            "is_optional": param.is_optional(),
        })
    };
    let outputs = signature.outputs().iter().filter(|it| !it.is_scratch());
    json!({
        "name": signature.name(),
        "text": signature.to_string(),
        "doc": doc,
        "inputs": signature.inputs().iter().map(tensor).collect::<Vec<_>>(),
        "attrs": signature.attrs().iter().map(attr).collect::<Vec<_>>(),
        "outputs": outputs.map(tensor).collect::<Vec<_>>(),
    })
}

/// A number, a name, or a list that starts with what it is.
fn dim(dim: &Dim) -> Json {
    match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(name) => json!(name),
        Dim::Computed(computed) => expr(computed),
        Dim::Group(name) => json!(["group", name]),
        Dim::Broadcast(name) => json!(["broadcast", name]),
        Dim::Dynamic => json!(["dynamic"]),
        Dim::DynamicGroup => json!(["dynamic_group"]),
        _ => json!(["any"]),
    }
}

fn expr(computed: &Expr) -> Json {
    match computed {
        Expr::Number(number) => json!(number),
        Expr::Name(name) => json!(name),
        Expr::Call(Function::Index(axis), name) => json!(["Index", name, axis]),
        Expr::Call(function, name) => json!([format!("{function:?}"), name]),
        Expr::Binary(operator, sides) => {
            json!([format!("{operator:?}"), expr(&sides[0]), expr(&sides[1])])
        }
        _ => unreachable!("a size has only arithmetic"),
    }
}

/// JSON would lose infinities and bytes.
pub(crate) fn defaults<'py>(
    py: Python<'py>,
    signature: &Signature,
) -> PyResult<Bound<'py, PyDict>> {
    let defaults = PyDict::new(py);
    for param in signature.attrs() {
        let name = param.name();
        match param.default() {
            Some(Value::Int(value)) => defaults.set_item(name, value),
            Some(Value::Float(value)) => defaults.set_item(name, value),
            Some(Value::Bool(value)) => defaults.set_item(name, value),
            Some(Value::String(value)) => defaults.set_item(name, value),
            Some(Value::Ints(value)) => defaults.set_item(name, value),
            Some(Value::Floats(value)) => defaults.set_item(name, value),
            Some(Value::Bools(value)) => defaults.set_item(name, value),
            Some(Value::Strings(value)) => defaults.set_item(name, value),
            Some(Value::Bytes(value)) => defaults.set_item(name, value),
            _ => Ok(()),
        }?;
    }
    Ok(defaults)
}
