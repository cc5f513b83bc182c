//! The work around a kernel: its `prepare` and `check`, and making and returning its outputs.
#![allow(
    unsafe_code,
    reason = "vouches for the kernel's promise, and for its having returned"
)]

use std::mem::MaybeUninit;

use opdock_abi::OpdockCall;
use opdock_schema::MAX_TENSORS;
use opdock_tensor::{DType, Tensor};

use crate::args::Args;
use crate::error::Refusal;
use crate::frame::{Frame, Tensors, raw};
use crate::inline::Inline;
use crate::kernel::State;
use crate::newer_std::{push_mut, write_copy};
use crate::outputs::{self, Output, Outputs};
use crate::plan::{Placed, Sizes, param};
use crate::{Error, Foreign, Mismatch, bools, lists};

/// What the caller wants back.
pub(crate) enum Goal<'g> {
    All(&'g mut Vec<Tensor>),
    One(&'g mut Option<Tensor>),
    /// Each tensor with the index of its output.
    Indexed(&'g mut Vec<(usize, Tensor)>),
    /// The shapes of the supplied outputs that have a `?`.
    Filled(&'g mut Vec<Vec<usize>>),
    /// The shapes of what would be allocated, without running.
    Shapes(&'g mut Vec<Option<Vec<usize>>>),
}

impl Goal<'_> {
    /// Returns a tensor of the output at `index` to the caller.
    #[inline(always)]
    fn take(&mut self, index: usize, tensor: Tensor) {
        match self {
            Self::All(all) => all.push(tensor),
            Self::One(one) => **one = Some(tensor),
            Self::Indexed(all) => all.push((index, tensor)),
            Self::Filled(_) | Self::Shapes(_) => {}
        }
    }
}

#[inline(never)]
pub(crate) fn run(frame: &Frame<'_>, goal: Goal<'_>) -> Result<(), Box<Error>> {
    let info = frame.info;
    let refused = |refusal: Refusal| refusal.boxed(info.signature());
    let mut outputs = Outputs::new();
    outputs::gather(frame, &mut outputs).map_err(refused)?;
    check_goal(frame, &outputs, &goal).map_err(refused)?;

    let body = info.body()?;
    let mut attrs = Inline::new();
    body.lift_attrs(frame, &mut attrs);
    let mut args = Args::new(
        frame,
        attrs.as_slice(),
        &outputs,
        matches!(goal, Goal::Filled(_)),
    );
    let own_state = match frame.state {
        Some(_) => State::None,
        None => body.prepare(&mut args)?,
    };
    args.state = frame.state.unwrap_or(&own_state);
    body.check(&mut args)?;

    let mut has_bools = frame.has_bools;
    for output in &outputs {
        has_bools |= output.dtype == Some(DType::Bool);
        let mut room = Sizes::new();
        let shape = output.shape(frame, &mut room).map_err(refused)?;
        match (&goal, shape) {
            (Goal::Shapes(_), _) | (_, None) => {}
            // The kernel gives the texts together with the shape.
            (_, Some(_)) if output.dtype == Some(DType::Str) => {}
            (_, Some(shape)) => {
                let zeroed = !body.writes_all(output.place - info.signature().inputs().len());
                // SAFETY: the kernel promises to write it, and only a success delivers it.
                unsafe { output.make(frame, shape, args.roomy, zeroed) }?;
            }
        }
    }
    if let Goal::Shapes(shapes) = goal {
        for output in outputs.iter().filter(|output| output.supplied.is_none()) {
            shapes.push(
                output
                    .shape(frame, &mut Sizes::new())
                    .map_err(refused)?
                    .map(<[usize]>::to_vec),
            );
        }
        return Ok(());
    }

    let (mut placed, lists);
    if !outputs.is_empty() {
        (placed, lists) = ([None; MAX_TENSORS], describe_lists(frame, &outputs));
        args.tensors = place(frame, &outputs, &lists, &mut placed);
    }
    let outcome = body.run(&mut args);
    let repaired = if has_bools {
        repair(frame, &outputs)
    } else {
        Ok(())
    };
    // What the host refused the kernel says more than the kernel's own report of it.
    outcome
        .map_err(|error| args.refusal.take().unwrap_or(error))
        .and(repaired)?;
    deliver(frame, &mut outputs, goal)
}

/// [`run`] for a kernel that needs nothing but its outputs made. Tensors that are returned whole
/// go straight to the caller, since for a small op that is half the cost of the call.
#[inline(always)]
pub(crate) fn run_allocating(
    frame: Frame<'_>,
    foreign: &Foreign,
    mut goal: Goal<'_>,
) -> Result<(), Box<Error>> {
    let (plan, to_make) = (&frame.info.plan, frame.roles.to_make);
    match &mut goal {
        _ if to_make & !frame.info.plan.places.plain != 0 => return run(&Frame { ..frame }, goal),
        Goal::All(all) => all.reserve_exact(to_make.count_ones() as usize),
        Goal::Indexed(all) => all.reserve_exact(to_make.count_ones() as usize),
        Goal::One(_) if to_make.is_power_of_two() => {}
        _ => return run(&Frame { ..frame }, goal),
    }
    let mut room = [MaybeUninit::uninit(); MAX_TENSORS];
    let placed = write_copy(&mut room[..frame.tensors.len()], raw(frame.tensors));
    let mut rest = to_make;
    while rest != 0 {
        let place = rest.trailing_zeros() as usize;
        rest &= rest - 1;
        let mut shape = Sizes::new();
        let dtype = plan
            .shape(place, frame.registers, &mut shape)
            .and(plan.dtype(place, frame.registers));
        let dtype = dtype.ok_or_else(|| {
            frame
                .facts()
                .unmakeable(place)
                .boxed(frame.info.signature())
        })?;
        let index = place - plan.signature.inputs().len();
        let zeroed = !foreign.writes_all(index);
        // SAFETY: the kernel promises to write it, and the caller drops it unread after a failure.
        let tensor =
            unsafe { outputs::allocate(&frame, place, None, dtype, shape.as_slice(), zeroed) }?;
        // The room is reserved, so no later tensor moves this one.
        placed[place] = match &mut goal {
            Goal::All(all) => push_mut(all, tensor).as_dlpack(),
            Goal::Indexed(all) => push_mut(all, (index, tensor)).1.as_dlpack(),
            Goal::One(one) => one.insert(tensor).as_dlpack(),
            _ => unreachable!("the other goals took the long way"),
        };
    }
    let call = OpdockCall {
        tensors: placed.as_ptr(),
        ..frame.to_foreign(foreign)
    };
    // SAFETY: it is the frame's call, with each output that was missing made as the plan says.
    unsafe { foreign.run_as_is(&call) }.map_err(|cause| frame.info.failed(cause))
}

pub(crate) fn is_returned(frame: &Frame<'_>, output: &Output<'_>) -> bool {
    output.supplied.is_none() && frame.info.plan.places.scratch >> output.place & 1 == 0
}

#[inline]
fn check_goal(frame: &Frame<'_>, outputs: &[Output<'_>], goal: &Goal<'_>) -> Result<(), Refusal> {
    let mut returned = outputs.iter().filter(|output| is_returned(frame, output));
    match goal {
        Goal::One(_) if outputs.iter().any(|output| output.is_open) => Err(Refusal::new(
            Mismatch::Count,
            "",
            "`run_one` needs one output to return, but the op returns a list of any length"
                .to_owned(),
        )),
        Goal::One(_) => match returned.count() {
            1 => Ok(()),
            count => Err(Refusal::new(
                Mismatch::Count,
                "",
                format!("`run_one` needs one output to return, but there are {count}"),
            )),
        },
        Goal::Filled(_) => returned.next().map_or(Ok(()), |output| {
            Err(unsupplied(frame, output.place, "to `run_into`"))
        }),
        _ => Ok(()),
    }
}

#[cold]
pub(crate) fn unsupplied(frame: &Frame<'_>, place: usize, purpose: &str) -> Refusal {
    let name = param(frame.info.signature(), place).name();
    Refusal::new(
        Mismatch::Missing,
        name,
        format!("output {name} must be supplied {purpose}"),
    )
}

/// A tensor for each list among the outputs that the caller's own does not serve, with its place.
#[inline]
fn describe_lists(frame: &Frame<'_>, outputs: &[Output<'_>]) -> Vec<(usize, Tensor)> {
    let places = &frame.info.plan.places;
    let lists = places.lists & (frame.roles.to_make | places.dynamic & !frame.roles.unwanted);
    let describe = |place| {
        let items = outputs.iter().filter(|output| output.place == place);
        (
            place,
            lists::describe(items.map(|output| output.made.get().map(|made| &**made))),
        )
    };
    match lists {
        0 => Vec::new(),
        _ => (0..frame.tensors.len())
            .filter(|place| lists >> place & 1 != 0)
            .map(describe)
            .collect(),
    }
}

/// The tensors of the frame, with what has been made. An output that is still to come is `None`.
#[inline]
fn place<'a>(
    frame: &Frame<'a>,
    outputs: &'a [Output<'_>],
    lists: &'a [(usize, Tensor)],
    placed: &'a mut Tensors<'a>,
) -> Placed<'a> {
    let placed = &mut placed[..frame.tensors.len()];
    placed.copy_from_slice(frame.tensors);
    for output in outputs {
        placed[output.place] = output.made.get().map(|made| &**made);
    }
    for (place, list) in lists {
        placed[*place] = Some(list);
    }
    placed
}

#[cold]
fn repair(frame: &Frame<'_>, outputs: &[Output<'_>]) -> Result<(), Box<Error>> {
    let (plan, signature) = (&frame.info.plan, frame.info.signature());
    let given = lists::each(&plan.places, frame.tensors)
        .filter(|(place, ..)| plan.places.written >> place & 1 != 0);
    let made = outputs.iter().filter(|output| output.supplied.is_none());
    let made = made.filter_map(|output| Some((output.place, output.item, &**output.made.get()?)));
    let written = given
        .chain(made)
        .map(|(place, item, tensor)| (param(signature, place), item, tensor));
    // SAFETY: these are the tensors that the kernel was to write, and it has returned.
    unsafe { bools::repair(written) }.map_err(|cause| frame.info.failed(cause))
}

#[inline]
fn deliver(
    frame: &Frame<'_>,
    outputs: &mut [Output<'_>],
    mut goal: Goal<'_>,
) -> Result<(), Box<Error>> {
    if let Goal::All(all) = &mut goal {
        all.reserve_exact(
            outputs
                .iter()
                .filter(|output| is_returned(frame, output))
                .count(),
        );
    }
    for output in outputs
        .iter_mut()
        .filter(|output| frame.info.plan.places.scratch >> output.place & 1 == 0)
    {
        let index = output.place - frame.info.signature().inputs().len();
        if let Some(given) = output.given.take() {
            given
                .into_iter()
                .for_each(|tensor| goal.take(index, tensor));
            continue;
        }
        let Some(tensor) = output.made.take() else {
            let forgot = format!(
                "the kernel did not allocate its output {}",
                output.name(frame)
            );
            return Err(frame.info.failed(forgot.into()));
        };
        match &mut goal {
            Goal::Filled(shapes) => shapes.push(tensor.shape().to_vec()),
            _ if output.supplied.is_some() => {}
            _ => goal.take(index, tensor),
        }
    }
    Ok(())
}
