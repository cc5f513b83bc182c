//! From a call's arguments to the frame that its kernel gets. Every call comes this way.

use opdock_schema::TensorParam;
use opdock_tensor::{DType, DeviceId, StreamRef, TensorRef, class};

use crate::call::{ELSEWHERE, UNPLACED};
use crate::error::{Refusal, join, refuse};
use crate::frame::{Frame, Room, Tensors};
use crate::op::kernel_for;
use crate::plan::{
    Arguments, Facts, Fault, Given, Placed, Plan, Registers, Storage, Values, param, params,
};
use crate::stages::Goal;
use crate::{Call, Error, KernelInfo, Mismatch, PreparedOp, memory};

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

/// A call whose kernel is chosen, and whose tensors are at their places.
#[derive(Clone, Copy)]
struct Placement<'a> {
    info: &'a KernelInfo,
    /// `None` if it is the CPU, and so is that of every tensor.
    device: Option<DeviceId>,
    tensors: Placed<'a>,
    roles: Roles,
    prepared: Option<&'a PreparedOp>,
    seen: u64,
}

impl Call<'_> {
    /// Checks the call and runs it. The error is boxed, so that the result fits a register.
    #[inline(never)]
    pub(crate) fn execute(&self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        let info = &*self.kernels.first;
        let (places, seen) = (&info.plan.places, self.seen | info.marks);
        let is_placed = seen & (ELSEWHERE | UNPLACED | memory::VALUED) == 0
            && self.outputs == places.outputs
            && places.written & !self.writable == 0;
        let Some(tensors) = self
            .tensors
            .whole()
            .filter(|tensors| is_placed && tensors.len() == info.plan.arity())
        else {
            return self.place_and_execute(goal);
        };
        // It gave every tensor in order, so there is nothing to place.
        let roles = Roles {
            writable: u32::MAX,
            to_make: 0,
            unwanted: 0,
        };
        let placement = Placement {
            info,
            device: None,
            tensors,
            roles,
            prepared: None,
            seen,
        };
        self.check(placement, &mut Values::new(), &mut Storage::new(), false)?
            .launch(goal)
    }

    #[inline(never)]
    fn place_and_execute(&self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        self.place_and_check(&mut Room::new(), false)?.launch(goal)
    }

    #[inline(always)]
    pub(crate) fn place_and_check<'r>(
        &'r self,
        room: &'r mut Room<'r>,
        preparing: bool,
    ) -> Result<Frame<'r>, Box<Error>> {
        let (mut info, mut device) = (&*self.kernels.first, None);
        if (self.seen | info.marks) & ELSEWHERE != 0 {
            info = self.locate(&mut device)?;
        }
        let (plan, seen, placed) = (
            &*info.plan,
            self.seen | info.marks,
            room.tensors.write([None; _]),
        );
        let roles = match (seen & UNPLACED == 0 && !preparing)
            .then(|| self.place_in_order(plan, placed))
            .flatten()
        {
            Some(roles) => roles,
            None => self
                .arrange(plan, preparing, placed)
                .map_err(|refusal| refusal.boxed(info.signature()))?,
        };
        let placement = Placement {
            info,
            device,
            tensors: &placed[..plan.arity()],
            roles,
            prepared: self.prepared,
            seen,
        };
        self.check(placement, &mut room.values, &mut room.registers, preparing)
    }

    /// Every mistake in the call is reported before a device is touched or memory is taken.
    #[inline(always)]
    fn check<'r>(
        &'r self,
        placement: Placement<'r>,
        values: &'r mut Values<'r>,
        storage: &'r mut Storage,
        preparing: bool,
    ) -> Result<Frame<'r>, Box<Error>> {
        let Placement {
            info,
            device,
            tensors,
            roles,
            prepared,
            seen,
        } = placement;
        let plan = &*info.plan;
        let refused = |refusal: Refusal| refusal.boxed(info.signature());
        if let Some(device) = device {
            memory::check_devices(plan, tensors, device).map_err(refused)?;
        }
        let registers = plan.registers(storage);
        let arguments = Arguments {
            tensors,
            to_make: roles.to_make,
            preparing,
        };
        if let Err(fault) = plan.check(arguments, &self.attrs, values, registers) {
            self.reconsider(fault, info, Arguments { ..arguments }, values, registers)
                .map_err(refused)?;
        }
        if plan.places.written & !roles.writable != 0 {
            return Err(refused(unwritable(plan, roles.writable)));
        }
        if seen & memory::VALUED != 0 {
            memory::check_values(plan, tensors).map_err(refused)?;
        }
        if seen & class::RAW != 0 {
            memory::check_overlap(plan, tensors).map_err(refused)?;
        }
        let stream = device
            .map(|device| self.stream_on(device, info))
            .transpose()?;
        Ok(Frame {
            registry: self.registry,
            info,
            tensors,
            values,
            registers,
            roles,
            state: prepared.map(PreparedOp::state),
            ordinal: stream.map_or(0, |stream| stream.device().ordinal()),
            stream: stream.map_or(std::ptr::null_mut(), |stream| stream.as_raw()),
            has_bools: seen & class::of(DType::Bool) != 0,
        })
    }

    /// Explains `fault`, unless the call only sets attributes that a later version of the op than
    /// this kernel's has appended, and gives them the values that they would have anyway.
    #[cold]
    #[inline(never)]
    fn reconsider<'r>(
        &'r self,
        mut fault: Fault,
        info: &'r KernelInfo,
        arguments: Arguments<'r>,
        values: &mut Values<'r>,
        registers: Registers<'r>,
    ) -> Result<(), Refusal> {
        let (plan, mut known, mut given) = (&*info.plan, Given::new(), &self.attrs);
        if let (Fault::Attrs, Some(settings)) = (fault, self.attrs.whole()) {
            let appended = self
                .kernels
                .iter()
                .flat_map(|kernel| kernel.signature().attrs().iter().skip(plan.attr_count()));
            for setting in settings {
                let Some(param) = appended.clone().find(|param| param.name() == setting.name)
                else {
                    known.push(*setting);
                    continue;
                };
                if !setting.is_default_of(param) {
                    let (name, device) = (setting.name, info.device);
                    refuse!(
                        UnknownAttr,
                        name,
                        "its kernel for {device} is of an earlier version, which has no attribute {name}"
                    );
                }
            }
            given = &known;
            match plan.check(arguments, given, values, registers) {
                Ok(()) => return Ok(()),
                Err(later) => fault = later,
            }
        }
        let facts = Facts {
            plan,
            tensors: arguments.tensors,
            registers,
        };
        Err(facts.explain(fault, given, arguments.preparing))
    }

    /// [`Self::arrange`] for a call that is in order, and only leaves out tensors at the end.
    #[inline(always)]
    fn place_in_order<'r>(&'r self, plan: &Plan, placed: &mut Tensors<'r>) -> Option<Roles> {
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
    fn locate(&self, found: &mut Option<DeviceId>) -> Result<&KernelInfo, Box<Error>> {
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
    fn arrange<'r>(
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

    #[inline(never)]
    fn stream_on(&self, device: DeviceId, info: &KernelInfo) -> Result<StreamRef<'_>, Box<Error>> {
        if let Some(stream) = self.stream.filter(|stream| stream.device() != device) {
            let message = format!(
                "the stream is on {}, but the call runs on {device}",
                stream.device()
            );
            return Err(Refusal::new(Mismatch::Device, "", message).boxed(info.signature()));
        }
        let default = self.registry.default_stream(device, info.signature())?;
        Ok(self.stream.unwrap_or(default))
    }
}

#[cold]
fn unwritable(plan: &Plan, writable: u32) -> Refusal {
    let param = param(
        &plan.signature,
        (plan.places.written & !writable).trailing_zeros() as usize,
    );
    let (name, method) = (
        param.name(),
        param.list_len().map_or("input_mut", |_| "input_list_mut"),
    );
    Refusal::new(
        Mismatch::ReadOnly,
        name,
        format!("{name} is changed in place, so it must be passed with `{method}`"),
    )
}
