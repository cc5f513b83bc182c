//! From a call's arguments to the frame that its kernel gets. Every call comes this way.

use opdock_tensor::{DType, DeviceId, StreamRef, class};

use crate::call::{ELSEWHERE, UNPLACED};
use crate::error::{Refusal, refuse};
use crate::frame::{Frame, Room};
use crate::placing::Roles;
use crate::plan::{
    Arguments, Facts, Fault, Given, Placed, Plan, Registers, Storage, Values, param,
};
use crate::stages::Goal;
use crate::{Call, Error, KernelInfo, Mismatch, PreparedOp, memory};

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
        if (self.seen | self.kernels.first.marks) & ELSEWHERE != 0 {
            return self.execute_elsewhere(goal);
        }
        self.place_and_check(&mut Room::new(), false)?.launch(goal)
    }

    #[inline(never)]
    fn execute_elsewhere(&self, goal: Goal<'_>) -> Result<(), Box<Error>> {
        self.place_and_check(&mut Room::new(), false)?
            .launch_on_device(goal)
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
            room.tensors.write([None; opdock_schema::MAX_TENSORS]),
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
        let given = self.stream.filter(|stream| !stream.as_raw().is_null());
        Ok(given.unwrap_or(default))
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
