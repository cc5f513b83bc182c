//! Finding a call's device, and the place in the signature of each of its tensors.

use opdock_schema::TensorParam;
use opdock_tensor::{DeviceId, TensorRef};

use crate::error::{Refusal, join, refuse};
use crate::frame::Tensors;
use crate::op::kernel_for;
use crate::plan::{Plan, param, params};
use crate::{Call, Error, KernelInfo, Mismatch};

/// Sets of places in a call whose tensors are at their places.
#[derive(Clone, Copy)]
pub(crate) struct Roles {
    /// Those that are borrowed exclusively or are absent.
    pub(crate) writable: u32,
    /// The outputs that are not supplied, and will be made.
    pub(crate) to_make: u32,
    /// The optional outputs that are neither supplied nor wanted.
    pub(crate) unwanted: u32,
}

impl Call<'_> {
    /// [`Self::arrange`] for a call that is in order, and only leaves out tensors at the end.
    #[inline(always)]
    pub(crate) fn place_in_order<'r>(
        &'r self,
        plan: &Plan,
        placed: &mut Tensors<'r>,
    ) -> Option<Roles> {
        let (places, count) = (&plan.places, self.tensors.pushed());
        let left_out = u32::MAX
            .checked_shl(count as u32)
            .filter(|_| count <= plan.arity())?;
        if self.outputs != places.outputs & !left_out {
            return None;
        }
        placed[..count].copy_from_slice(self.tensors.as_slice());
        let missing = places.outputs & left_out;
        Some(Roles {
            writable: self.writable | left_out,
            to_make: missing & !places.optional,
            unwanted: missing & places.optional,
        })
    }

    /// Finds the device, and returns the kernel for it.
    #[inline(never)]
    pub(crate) fn locate(&self, found: &mut Option<DeviceId>) -> Result<&KernelInfo, Box<Error>> {
        let given = self.tensors.as_slice().iter().flatten().copied();
        #[allow(unsafe_code, reason = "follows the lists of this call")]
        // SAFETY: the call borrows the items of its lists.
        let items = self
            .lists
            .iter()
            .flat_map(|(_, list)| unsafe { crate::lists::follow(list) });
        let mut devices = given
            .chain(items)
            .map(TensorRef::device)
            .chain(self.stream.map(|stream| stream.device()));
        let takes_host_tensors = |device: &DeviceId| {
            (self.kernels.iter())
                .any(|kernel| kernel.device == device.kind() && kernel.plan.places.on_host != 0)
        };
        let device = self.device.unwrap_or_else(|| match devices.next() {
            Some(first) if first != DeviceId::CPU => first,
            _ => devices
                .find(|&device| device != DeviceId::CPU)
                .filter(takes_host_tensors)
                .unwrap_or(DeviceId::CPU),
        });
        let device = match self.prepared.map(|prepared| prepared.device()) {
            Some(prepared) if self.device.is_some_and(|asked| asked != prepared) => {
                let message =
                    format!("it was prepared on {prepared}, so it cannot run on {device}");
                return Err(
                    Refusal::new(Mismatch::Device, "", message).boxed(self.kernels[0].signature())
                );
            }
            prepared => prepared.unwrap_or(device),
        };
        *found = Some(device);
        Ok(kernel_for(self.kernels, device.kind())?)
    }

    /// Puts each tensor at its place in the signature.
    #[inline(never)]
    pub(crate) fn arrange<'r>(
        &'r self,
        plan: &Plan,
        preparing: bool,
        placed: &mut Tensors<'r>,
    ) -> Result<Roles, Refusal> {
        let places = &plan.places;
        let kinds = match (preparing, self.prepared) {
            (true, _) => [places.consts, 0, 0],
            (false, Some(_)) => [
                places.inputs & !places.consts,
                places.outputs & !places.scratch,
                places.scratch,
            ],
            (false, None) => [
                places.inputs,
                places.outputs & !places.scratch,
                places.scratch,
            ],
        };
        let (mut free, mut lists) = (kinds, self.lists.iter().peekable());
        let (mut present, mut listed, mut read_only) = (0, 0, 0);
        for (position, &tensor) in self.tensors.as_slice().iter().enumerate() {
            let free = &mut free
                [((self.outputs >> position & 1) + (self.scratch >> position & 1)) as usize];
            let bit = *free & free.wrapping_neg();
            *free ^= bit;
            let list = lists
                .next_if(|(at, _)| *at == position)
                .map(|(_, list)| &**list);
            // An absent tensor needs no place: it may be one that a later version of the op appends.
            if let Some(tensor) = tensor.or(list) {
                if bit == 0 {
                    return Err(self.surplus(plan, kinds));
                }
                placed[bit.trailing_zeros() as usize] = Some(tensor);
                present |= bit;
                listed |= if list.is_some() { bit } else { 0 };
                read_only |= if self.writable >> position & 1 == 0 {
                    bit
                } else {
                    0
                };
            }
        }
        if self.tensors.pushed() > placed.len() {
            return Err(self.surplus(plan, kinds));
        }
        if let Some(prepared) = self.prepared.filter(|_| !preparing) {
            prepared
                .outlines()
                .for_each(|(place, outline)| placed[place] = Some(outline));
        }
        if (listed ^ places.lists) & present != 0 {
            let param = param(
                &plan.signature,
                ((listed ^ places.lists) & present).trailing_zeros() as usize,
            );
            let (declared, given) = param
                .list_len()
                .map_or(("one tensor", "a list"), |_| ("a list", "one tensor"));
            refuse!(
                Type,
                param.name(),
                "{} is {declared}, but {given} was given",
                param.name()
            );
        }
        let missing = if preparing {
            0
        } else {
            places.outputs & !present
        };
        let unwanted = missing
            & places.optional
            & !if self.wanted.pushed() == 0 {
                0
            } else {
                self.wanted_places(plan)?
            };
        Ok(Roles {
            writable: !read_only,
            to_make: missing & !unwanted,
            unwanted,
        })
    }

    fn wanted_places(&self, plan: &Plan) -> Result<u32, Refusal> {
        let (signature, mut wanted) = (&plan.signature, 0);
        let names = || signature.results().iter().map(TensorParam::name);
        for &name in self.wanted.as_slice() {
            let Some(index) = names().position(|known| known == name) else {
                refuse!(
                    Count,
                    name,
                    "it has no output {name}; its outputs are ({})",
                    join(names())
                );
            };
            wanted |= 1 << (signature.inputs().len() + index);
        }
        if self.wanted.pushed() > self.wanted.as_slice().len() {
            refuse!(
                Count,
                "",
                "{} outputs are wanted, but it has {}",
                self.wanted.pushed(),
                names().len()
            );
        }
        Ok(wanted)
    }

    /// `kinds` has the places for the inputs, the outputs and the scratch.
    #[cold]
    fn surplus(&self, plan: &Plan, kinds: [u32; 3]) -> Refusal {
        let (outputs, scratch) = (
            self.outputs.count_ones() as usize,
            self.scratch.count_ones() as usize,
        );
        let inputs = match kinds[0] {
            all if all == plan.places.inputs => "inputs",
            _ if self.prepared.is_some() => "inputs that are not `const`",
            _ => "`const` inputs",
        };
        let given = [
            (self.tensors.pushed() - outputs, inputs),
            (outputs - scratch, "outputs"),
            (scratch, "scratch tensors"),
        ];
        let too_many = given
            .into_iter()
            .zip(kinds)
            .find(|((given, _), places)| *given > places.count_ones() as usize);
        let ((given, what), places) = too_many.unwrap_or(((self.tensors.pushed(), "tensors"), !0));
        let names = params(&plan.signature)
            .enumerate()
            .filter(|(place, _)| places >> place & 1 != 0);
        let names: Vec<_> = names.map(|(_, param)| param.name()).collect();
        let message = format!(
            "too many {what}: {given} given, but it has {} ({})",
            names.len(),
            join(&names)
        );
        Refusal::new(Mismatch::Count, "", message)
    }
}
