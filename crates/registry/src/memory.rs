//! The checks that look beyond a tensor's description: at its device, its values and its neighbours.

use opdock_schema::Memory;
use opdock_tensor::{DType, DeviceId, TensorRef, class};

use crate::error::{Refusal, refuse};
use crate::lists::{each, label};
use crate::plan::{Placed, Plan, param};

/// The classes of tensor whose values may be invalid.
pub(crate) const VALUED: u64 = class::of(DType::Bool) | class::of(DType::Str);

pub(crate) fn check_devices(
    plan: &Plan,
    tensors: Placed<'_>,
    device: DeviceId,
) -> Result<(), Refusal> {
    let places = &plan.places;
    if places.lists | places.on_host == 0
        && tensors
            .iter()
            .flatten()
            .all(|tensor| tensor.device() == device)
    {
        return Ok(());
    }
    for (place, item, tensor) in each(places, tensors) {
        let (param, found) = (param(&plan.signature, place), tensor.device());
        match param.memory() {
            Memory::Host | Memory::Either if found == DeviceId::CPU => {}
            Memory::Host => refuse!(
                Device,
                param.name(),
                "{} is on {found}, but it is a `host` tensor, and must be on the CPU",
                label(param, item)
            ),
            _ if found == device => {}
            _ => refuse!(
                Device,
                param.name(),
                "{} is on {found}, but the call runs on {device}",
                label(param, item)
            ),
        }
    }
    Ok(())
}

/// Checks that each `bool` on the CPU is 0 or 1, and that each `str` is UTF-8.
#[inline(never)]
pub(crate) fn check_values(plan: &Plan, tensors: Placed<'_>) -> Result<(), Refusal> {
    for (place, item, tensor) in each(&plan.places, tensors) {
        let param = param(&plan.signature, place);
        let verdict = match tensor.dtype() {
            _ if tensor.is_empty() || tensor.device() != DeviceId::CPU => continue,
            DType::Bool if tensor.is_contiguous() => tensor.as_slice::<bool>().map(drop),
            DType::Bool if plan.places.written >> place & 1 != 0 => {
                refuse!(
                    NotContiguous,
                    param.name(),
                    "{} is written and holds bool, so it must be contiguous",
                    label(param, item)
                )
            }
            DType::Bool => tensor.check_strided_bools(),
            DType::Str if tensor.class() & class::RAW != 0 => tensor.strings().map(drop),
            _ => continue,
        };
        if let Err(error) = verdict {
            refuse!(
                Type,
                param.name(),
                "{} is invalid: {error}",
                label(param, item)
            );
        }
    }
    Ok(())
}

/// Checks that no written tensor shares memory with another. Only one that was described by raw
/// parts can, since the borrow checker keeps the others apart.
#[inline(never)]
pub(crate) fn check_overlap(plan: &Plan, tensors: Placed<'_>) -> Result<(), Refusal> {
    if plan.places.lists != 0 {
        return check_overlap_in_lists(plan, tensors);
    }
    let mut written = plan.places.written;
    while written != 0 {
        let place = written.trailing_zeros() as usize;
        written &= written - 1;
        let Some(tensor) = tensors[place] else {
            continue;
        };
        for (other_place, other) in tensors.iter().enumerate() {
            if other_place != place && other.is_some_and(|other| tensor.overlaps(other)) {
                return overlapping(plan, (place, None), (other_place, None));
            }
        }
    }
    Ok(())
}

/// Lists have no bound, so this sorts by address and compares only the tensors whose ranges meet.
fn check_overlap_in_lists(plan: &Plan, tensors: Placed<'_>) -> Result<(), Refusal> {
    let mut all: Vec<_> = each(&plan.places, tensors)
        .filter(|(.., tensor)| !tensor.is_empty())
        .collect();
    all.sort_by_cached_key(|(.., tensor)| tensor.span());
    // Those that are only read, and those that are written, whose range has not ended yet.
    let mut open: [Vec<(_, &TensorRef)>; 2] = Default::default();
    for (place, item, tensor) in all {
        let (own, is_written) = ((place, item), plan.places.written >> place & 1 != 0);
        for rivals in &mut open[usize::from(!is_written)..] {
            rivals.retain(|(_, rival)| rival.span().1 > tensor.span().0);
            match rivals.iter().find(|(_, rival)| tensor.overlaps(rival)) {
                Some(&(rival, _)) if is_written => return overlapping(plan, own, rival),
                Some(&(rival, _)) => return overlapping(plan, rival, own),
                None => {}
            }
        }
        open[usize::from(is_written)].push((own, tensor));
    }
    Ok(())
}

#[cold]
fn overlapping(
    plan: &Plan,
    written: (usize, Option<usize>),
    other: (usize, Option<usize>),
) -> Result<(), Refusal> {
    let [name, other] =
        [written, other].map(|(place, item)| label(param(&plan.signature, place), item));
    refuse!(
        Overlap,
        param(&plan.signature, written.0).name(),
        "{name} is written, but shares memory with {other}"
    )
}
