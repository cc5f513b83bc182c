use opdock_plugin::Result;
use opdock_plugin::backend::{Dim, TensorInfo};

use crate::schema::value_info;
use crate::{Message, tensor, unsupported};

/// Describes a graph's input or output (its `role`), or gives `None` if it declares no type.
///
/// # Errors
///
/// It is of a type that opdock cannot pass.
pub fn describe(value: &Message<'_>, role: &str) -> Result<Option<TensorInfo>> {
    let name = value.text(value_info::NAME);
    let refuse = |what: &str| {
        unsupported(format_args!(
            "its {role} {name:?} is {what}, which opdock cannot pass"
        ))
    };
    let Some(declared) = value
        .child(value_info::TYPE)
        .filter(|declared| !declared.fields.is_empty())
    else {
        return Ok(None);
    };
    let declared = declared
        .child(value_info::TENSOR_TYPE)
        .ok_or_else(|| refuse("a sequence, map, optional or sparse tensor"))?;
    let Some(code) = declared
        .int(value_info::ELEM_TYPE)
        .filter(|&code| code != 0)
    else {
        return Ok(None);
    };
    let dtype = tensor::dtype(code)
        .ok_or_else(|| refuse(&format!("a tensor of {}", tensor::type_name(code))))?;

    let info = TensorInfo::new(name, dtype);
    Ok(Some(match declared.child(value_info::SHAPE) {
        Some(shape) => info.with_shape(shape.children(value_info::DIM).map(dimension)),
        None => info,
    }))
}

fn dimension(dim: &Message<'_>) -> Dim {
    // Some exporters write -1 for a size that varies.
    let size = dim
        .int(value_info::DIM_VALUE)
        .and_then(|size| usize::try_from(size).ok());
    match (size, dim.text(value_info::DIM_PARAM)) {
        (Some(size), _) => Dim::Fixed(size),
        (None, "") => Dim::Any,
        (None, label) => Dim::Named(label.to_owned()),
    }
}
