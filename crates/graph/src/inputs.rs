//! Matches a caller's named tensors to a graph's inputs.

use opdock_tensor::{DeviceId, DeviceKind, TensorRef};

use crate::{Error, TensorInfo};

/// Calls `run` with the inputs in the graph's order, checked as [`Graph::run`](crate::Graph::run)
/// promises.
pub(crate) fn bind<R>(
    declared: &[TensorInfo],
    device: DeviceId,
    given: &[(&str, &TensorRef)],
    run: impl FnOnce(&[&TensorRef]) -> Result<R, Error>,
) -> Result<R, Error> {
    let mut slots: Vec<Option<&TensorRef>> = vec![None; declared.len()];
    let mut copies = Vec::new();
    for (position, &(name, tensor)) in given.iter().enumerate() {
        // Try the same position first: callers mostly keep the order, and there may be many inputs.
        let index = match declared.get(position) {
            Some(info) if info.name() == name => Some(position),
            _ => declared.iter().position(|info| info.name() == name),
        };
        let index = index.ok_or_else(|| Error::UnknownInput {
            name: name.to_owned(),
            inputs: declared.to_vec(),
        })?;
        if slots[index].replace(tensor).is_some() {
            return Err(Error::DuplicateInput {
                name: name.to_owned(),
            });
        }
        if !declared[index].admits(tensor) {
            return Err(Error::WrongInput {
                found: TensorInfo::of(name, tensor),
                index,
                inputs: declared.to_vec(),
            });
        }
        if tensor.device().kind() != DeviceKind::CPU && tensor.device() != device {
            return Err(Error::WrongDevice {
                name: name.to_owned(),
                found: tensor.device(),
                expected: device,
            });
        }
        if !is_plain(tensor) {
            let copy = tensor.to_contiguous().map_err(|cause| Error::BadInput {
                name: name.to_owned(),
                cause,
            })?;
            copies.push((index, copy));
        }
    }

    if given.len() != declared.len() {
        let missing = declared
            .iter()
            .zip(&slots)
            .filter(|(_, slot)| slot.is_none());
        let names = missing.map(|(info, _)| info.name().to_owned()).collect();
        return Err(Error::MissingInputs {
            names,
            inputs: declared.to_vec(),
        });
    }
    let mut bound: Vec<&TensorRef> = slots.into_iter().flatten().collect();
    for (index, copy) in &copies {
        bound[*index] = copy;
    }
    run(&bound)
}

/// Whether a backend can use `tensor` as it is.
pub(crate) fn is_plain(tensor: &TensorRef) -> bool {
    let parts = tensor.raw_parts();
    let start = parts.data.addr().wrapping_add(parts.byte_offset);
    tensor.is_contiguous()
        && (tensor.device().kind() != DeviceKind::CPU
            || start.is_multiple_of(tensor.dtype().alignment()))
}
