//! Outputs for which a kernel has made tensors of its own.

use opdock_schema::{Element, Memory};
use opdock_tensor::{BoxError, DType, DeviceId, RawParts, Tensor, TensorRef};

use crate::args::Stage;
use crate::{Args, lists};

impl<'a> Args<'a> {
    /// For adapters: the tensor of the input at `index`, or those of a list. Only a `mut` input may
    /// be written.
    #[doc(hidden)]
    pub fn tensors_at(&self, index: usize) -> impl Iterator<Item = RawParts<'a>> + use<'a> {
        let places = &self.frame.info.plan.places;
        let single = self.tensors[index].filter(|_| places.lists >> index & 1 == 0);
        let tensors = lists::items(places, self.tensors, index).chain(single);
        tensors.map(TensorRef::raw_parts)
    }

    /// For adapters: makes `tensors` the output at `index`, and copies nothing. There is one of them
    /// unless the output is a list. If the caller supplied the output, `copy` gets each tensor with
    /// the memory that it must fill, which has the same type and shape.
    #[doc(hidden)]
    pub fn hand_over(
        &mut self,
        index: usize,
        tensors: impl ExactSizeIterator<Item = Tensor>,
        copy: &mut dyn FnMut(Tensor, RawParts<'_>) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        let (frame, signature) = (self.frame, self.signature());
        let param = (signature.results().get(index))
            .filter(|_| self.stage == Stage::Run)
            .ok_or_else(|| format!("the kernel cannot hand over output {index} here"))?;
        let (place, is_list) = (signature.inputs().len() + index, param.list_len().is_some());
        let start = self.outputs.partition_point(|output| output.place < place);
        let pending = &self.outputs[start..self.outputs.partition_point(|it| it.place <= place)];
        let mut supplied = lists::items(&frame.info.plan.places, frame.tensors, place)
            .chain(frame.tensors[place].filter(|_| !is_list));
        let open = pending.first().filter(|output| output.is_open);
        let (found, count) = (tensors.len(), pending.len().max(supplied.clone().count()));
        if open.is_none() && found != count {
            let name = param.name();
            return Err(format!("the op returned {found} tensors for {name}, not {count}").into());
        }

        let (mut listed, mut pending) = (Vec::new(), pending.iter());
        for (item, tensor) in tensors.enumerate() {
            let (output, buffer) = (open.or_else(|| pending.next()), supplied.next());
            let name = || lists::label(param, is_list.then_some(item));
            let dtype = (buffer.map(|buffer| buffer.dtype())).or(output.and_then(|it| it.dtype));
            if let Some(dtype) = dtype.filter(|&dtype| dtype != tensor.dtype()) {
                let (name, found) = (name(), tensor.dtype());
                return Err(format!("the op returned {found}, but {name} holds {dtype}").into());
            }
            (frame.facts()).check_request(place, param.name(), tensor.shape())?;
            let (output, buffer) = match (output, buffer) {
                (Some(output), None) => (output, None),
                // It has a `?`, so its shape is compared with the buffer only now.
                (Some(output), Some(_)) => (output, self.request(output, tensor.shape(), None)?),
                (None, buffer) => {
                    buffer.map_or(Ok(()), |buffer| copy(tensor, buffer.raw_parts()))?;
                    continue;
                }
            };
            if let Some(buffer) = buffer {
                copy(tensor, buffer.raw_parts())?;
                continue;
            }
            let device = match param.memory() {
                Memory::Host => DeviceId::CPU,
                _ => frame.device(),
            };
            let has_layout = tensor.is_contiguous() || param.element() == Element::Dynamic;
            if tensor.device() != device || !has_layout {
                let name = name();
                return Err(
                    format!("the kernel handed over {tensor:?}, which {name} cannot be").into(),
                );
            }
            if open.is_some() {
                listed.push(tensor);
            } else if output.made.get().is_some() || tensor.dtype() == DType::Bool {
                // Each `bool` in `made` is repaired in place, as if it were contiguous and writable.
                output.given.set(Some(Box::new([tensor])));
            } else {
                _ = output.made.set(tensor);
            }
        }
        open.inspect(|output| output.given.set(Some(listed.into())));
        Ok(())
    }
}
