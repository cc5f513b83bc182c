//! Tells ONNX Runtime the shape of our op's result, which it needs to optimise the nodes after it.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opdock_plugin::Result;

use super::Divisions;
use crate::element_types;
use crate::sys::{Api, Owned, ShapeInferContext};

/// A size, which is negative if it varies, and the name of one that varies, which may be empty.
type Dim<'a> = (i64, &'a CStr);

/// # Safety
///
/// `context` must be what ONNX Runtime lends for the inference of one of `op`'s nodes.
pub(crate) unsafe fn infer_shape(
    api: Api,
    op: &Divisions,
    context: *mut ShapeInferContext,
) -> Result<()> {
    // SAFETY: the caller's promise, and the node has two inputs.
    let mut shapes = unsafe { [input(api, context, 0)?, input(api, context, 1)?] };
    // The library reports an unknown rank as 0.
    if (shapes.iter().zip(op.scalars)).any(|(shape, is_scalar)| shape.is_empty() && !is_scalar) {
        return Ok(());
    }
    shapes.sort_by_key(Vec::len);
    let [shorter, mut shape] = shapes;
    for (dim, other) in shape.iter_mut().rev().zip(shorter.into_iter().rev()) {
        *dim = match (*dim, other) {
            (one, other) if one == other => one,
            ((1, _), dim) | (dim, (1, _)) => dim,
            // The run fails, and names the node.
            ((0.., _), (0.., _)) => return Ok(()),
            (dim @ (0.., _), _) | (_, dim @ (0.., _)) => dim,
            _ => (-1, c""),
        };
    }

    // The library would take a size without a name as fixed, and two with one name as equal.
    static NAMES: AtomicU64 = AtomicU64::new(0);
    let name = |&(size, name): &Dim<'_>| match size < 0 && name.is_empty() {
        true => CString::new(format!("opdock size {}", NAMES.fetch_add(1, Relaxed))),
        false => Ok(name.to_owned()),
    };
    let names = shape.iter().map(name).collect::<Result<Vec<_>, _>>()?;
    let mut raw_names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let sizes: Vec<_> = shape.iter().map(|dim| dim.0).collect();
    // SAFETY: the first call stores a new description. The others copy arrays of the given length.
    unsafe {
        let info = Owned::make(api, |out| api.CreateTensorTypeAndShapeInfo(out))?;
        api.SetTensorElementType(info.raw(), element_types::code(op.dtype)?)?;
        api.SetDimensions(info.raw(), sizes.as_ptr(), sizes.len())?;
        api.SetSymbolicDimensions(info.raw(), raw_names.as_mut_ptr(), raw_names.len())?;
        api.ShapeInferContext_SetOutputTypeShape(context, 0, info.raw())
    }
}

/// # Safety
///
/// `context` must be live for `'a`, and its node must have this input.
unsafe fn input<'a>(
    api: Api,
    context: *mut ShapeInferContext,
    index: usize,
) -> Result<Vec<Dim<'a>>> {
    let (mut info, mut rank) = (ptr::null_mut(), 0);
    // SAFETY: the context owns the description and its names, and each array has room for the rank.
    unsafe {
        api.ShapeInferContext_GetInputTypeShape(context, index, &mut info)?;
        api.GetDimensionsCount(info, &mut rank)?;
        let (mut sizes, mut names) = (vec![0; rank], vec![c"".as_ptr(); rank]);
        api.GetDimensions(info, sizes.as_mut_ptr(), rank)?;
        api.GetSymbolicDimensions(info, names.as_mut_ptr(), rank)?;
        let names = names.into_iter().map(|name| CStr::from_ptr(name));
        Ok(sizes.into_iter().zip(names).collect())
    }
}
