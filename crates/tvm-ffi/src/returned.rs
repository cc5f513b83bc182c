//! A function's return value as an output.
#![allow(unsafe_code, reason = "reads a tagged union and a foreign tensor")]

use opdock_registry::Args;
use opdock_schema::TensorParam;
use opdock_tensor::{BoxError, DType, Element, RawParts, TensorRef, View, ViewMut};

use crate::sys::{TensorObject, type_index};
use crate::value::Owned;

pub(crate) fn store(
    result: &Owned,
    output: &TensorParam,
    args: &mut Args<'_>,
) -> Result<(), BoxError> {
    let (name, value) = (output.name(), result.view());
    let mut target = |shape: &[usize]| -> Result<ViewMut<'_>, BoxError> {
        let target = if output.is_dynamic() {
            args.allocate(name, shape)
        } else {
            args.output(name)
        }?;
        match target.shape() {
            declared if declared == shape => Ok(target),
            declared => Err(format!(
                "the function returned shape {shape:?}, but {name} has shape {declared:?}"
            )
            .into()),
        }
    };
    let unfit = |what: String, dtype: DType| {
        format!("the function returned {what}, but {name} holds {dtype}").into()
    };
    match value.type_index {
        type_index::TENSOR => {
            // SAFETY: by its type this is a tensor object, which `result` keeps alive.
            let tensor = unsafe { View::from_raw(RawParts::from_dlpack(&(*value.payload.object.cast::<TensorObject>()).tensor, None)?) }?;
            let target = target(tensor.shape())?;
            if target.dtype() != tensor.dtype() {
                return Err(unfit(format!("a tensor of {}", tensor.dtype()), target.dtype()));
            }
            copy(&tensor, target)
        }
        type_index::INT | type_index::BOOL => {
            // SAFETY: an integer and a bool both use this member of the union.
            let int = unsafe { value.payload.int };
            let target = target(&[])?;
            match (value.type_index, target.dtype(), i32::try_from(int)) {
                (type_index::BOOL, DType::Bool, _) => set(target, int != 0),
                (type_index::BOOL, dtype, _) => Err(unfit("a bool".to_owned(), dtype)),
                (_, DType::I64, _) => set(target, int),
                (_, DType::I32, Ok(narrow)) => set(target, narrow),
                (_, dtype, _) => Err(unfit(format!("the integer {int}"), dtype)),
            }
        }
        type_index::FLOAT => {
            // SAFETY: a float uses this member of the union.
            let float = unsafe { value.payload.float };
            let target = target(&[])?;
            match target.dtype() {
                DType::F64 => set(target, float),
                DType::F32 if (float as f32).is_finite() == float.is_finite() => set(target, float as f32),
                dtype => Err(unfit(format!("the float {float:?}"), dtype)),
            }
        }
        type_index::NONE => Err(format!("the function was not given {name}, and returned nothing").into()),
        other => Err(format!("the function returned a value of type {other} for {name}, which is neither a tensor nor a number").into()),
    }
}

fn set<T: Element>(target: ViewMut<'_>, value: T) -> Result<(), BoxError> {
    target.into_slice()?[0] = value;
    Ok(())
}

/// Copies `tensor` into `target`, which must be contiguous and have the same type and shape.
fn copy(tensor: &TensorRef, mut target: ViewMut<'_>) -> Result<(), BoxError> {
    if !tensor.is_contiguous() {
        return copy(&*tensor.to_contiguous()?, target);
    }
    match target.dtype() {
        DType::Bool => target
            .into_slice::<bool>()?
            .copy_from_slice(tensor.as_slice()?),
        _ => target.as_bytes_mut()?.copy_from_slice(tensor.as_bytes()?),
    }
    Ok(())
}
