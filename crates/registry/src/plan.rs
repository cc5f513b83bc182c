//! A signature compiled into a flat check.
//!
//! It answers only "fits" or "ask [`Arguments::check`](crate::check::Arguments::check)", which has the
//! messages and the rare cases.

use std::ops::Range;

use opdock_schema::{Dim, Element, Signature, TensorParam};
use opdock_tensor::{DType, DeviceId, DeviceKind, MAX_RANK, TensorRef, class};

use crate::check::{choices, is_variable, params, rank};

/// An op with more tensors has no plan. It does enough work not to notice the general check.
pub(crate) const WIDTH: usize = 6;
const PAIRS: usize = WIDTH * (WIDTH - 1) / 2;

/// Masks, so that a call takes one branch for all its types and sizes. The default accepts nothing.
#[derive(Default)]
pub(crate) struct Plan {
    /// The [`form`] of a call on the CPU that supplies every output. For other devices, 0.
    form: u32,
    /// How many tensors a call may give: every input, and any number of outputs.
    counts: Range<usize>,
    /// A bit for each tensor that is an output.
    outputs: u32,
    /// A bit for each tensor that is written.
    written: u32,
    /// For each tensor, the bits of its class that rule it out.
    forbidden: [u64; WIDTH],
    /// For each [`pair`], the bits of the two classes that must be equal.
    same_class: [u64; PAIRS],
    /// For each [`pair`], all ones if the two shapes must be equal.
    same_shape: [u64; PAIRS],
    /// What the masks cannot say, each with the tensor that it is about.
    links: Vec<(u8, Link)>,
    has_attrs: bool,
}

enum Link {
    Fixed(Axis, usize),
    Size(Axis, u8, Axis),
    Group(Margins, u8, Margins),
}

/// A position from the front or, when negative, from the back.
#[derive(Clone, Copy)]
struct Axis(i8);

/// How many dimensions stand before and after a group.
#[derive(Clone, Copy)]
struct Margins(u8, u8);

impl Plan {
    /// `None` when an output has a `?`, a variable is first given by an optional input, or the
    /// device's pointers are opaque handles.
    pub(crate) fn compile(signature: &Signature, device: DeviceKind) -> Option<Self> {
        let params: Vec<_> = params(signature).collect();
        require(params.len() <= WIDTH && class::has_addresses(device))?;
        let mut plan = Self {
            counts: signature.inputs().len()..params.len() + 1,
            has_attrs: !signature.attrs().is_empty(),
            ..Self::default()
        };
        for (index, param) in params.iter().enumerate() {
            let is_output = index >= signature.inputs().len();
            plan.outputs |= u32::from(is_output) << index;
            plan.written |= u32::from(is_output || param.is_mut()) << index;
            plan.add(signature, &params[..=index])?;
        }
        if device == DeviceKind::CPU {
            plan.form = form(params.len(), plan.outputs, plan.written);
        } else {
            plan.forbidden = plan.forbidden.map(|bits| bits & !class::OFF_CPU);
        }
        Some(plan)
    }

    /// Adds what the last of `params` must satisfy.
    fn add(&mut self, signature: &Signature, params: &[&TensorParam]) -> Option<()> {
        let (param, earlier) = params.split_last()?;
        let index = earlier.len();
        let (least, open) = rank(param);
        let ranks = (least..=if open { MAX_RANK } else { least }).map(class::of_rank);
        let allowed = choices(signature, param)
            // Only the general check looks at values, which it must for these.
            .filter(|&dtype| dtype != DType::Bool)
            .map(class::of)
            .chain(ranks)
            .fold(class::NO_KEY, |all, bit| all | bit)
            | if index < signature.inputs().len() && !param.is_mut() {
                class::READ_ONLY
            } else {
                0
            }
            | if param.is_optional() {
                class::ABSENT
            } else {
                0
            };
        self.forbidden[index] = !allowed;

        // An absent anchor would leave the later tensors to be compared with each other.
        let anchor = |position: usize| {
            (position == index || !params[position].is_optional()).then_some(position)
        };
        if matches!(param.element(), Element::Var(_))
            && let Some(position) = earlier
                .iter()
                .position(|other| other.element() == param.element())
        {
            self.same_class[pair(anchor(position)?, index)] |= class::DTYPES;
        }

        let determined = param
            .dims()
            .iter()
            .all(|dim| is_variable(dim) || matches!(dim, Dim::Fixed(_)));
        let is_twin = |other: &&TensorParam| {
            determined && !other.is_optional() && other.dims() == param.dims()
        };
        if let Some(twin) = earlier.iter().position(is_twin) {
            self.same_class[pair(twin, index)] |= class::RANKS | class::NO_KEY;
            self.same_shape[pair(twin, index)] = u64::MAX;
            self.forbidden[index] |= class::NO_KEY;
            return Some(());
        }
        for (at, dim) in param.dims().iter().enumerate() {
            let link = match dim {
                Dim::Fixed(size) => Link::Fixed(Axis::of(param, at), *size),
                Dim::Named(_) | Dim::Group(_) if is_variable(dim) => {
                    let position = params.iter().position(|other| other.dims().contains(dim))?;
                    let source = params[position];
                    let source_at = source.dims().iter().position(|other| other == dim)?;
                    if (position, source_at) == (index, at) {
                        continue;
                    }
                    let position = anchor(position)? as u8;
                    match dim {
                        Dim::Group(_) => Link::Group(
                            Margins::of(param, at),
                            position,
                            Margins::of(source, source_at),
                        ),
                        _ => Link::Size(Axis::of(param, at), position, Axis::of(source, source_at)),
                    }
                }
                Dim::Any | Dim::Group(_) => continue,
                _ => return None,
            };
            self.links.push((index as u8, link));
        }
        Some(())
    }

    /// Whether `tensors` are every input and then every output of a call on the CPU, and fit as far
    /// as masks can say.
    ///
    /// At a call site the length and both masks are usually constants, so the loops unroll.
    #[inline(always)]
    pub(crate) fn accepts(
        &self,
        tensors: &[Option<&TensorRef>],
        outputs: u32,
        writable: u32,
    ) -> Option<()> {
        require(tensors.len() <= WIDTH)?;
        require(self.form == form(tensors.len(), outputs, writable))?;
        self.accepts_classes(tensors, writable)
    }

    /// The whole check, for every input and then the first outputs of a call on `device`, which is
    /// of the kind that the plan was compiled for.
    pub(crate) fn accepts_on(
        &self,
        device: DeviceId,
        tensors: &[Option<&TensorRef>],
        outputs: u32,
        writable: u32,
    ) -> Option<()> {
        require(self.counts.contains(&tensors.len()))?;
        let given = (1 << tensors.len()) - 1;
        require(outputs == self.outputs & given && writable == self.written & given)?;
        require(
            tensors
                .iter()
                .flatten()
                .all(|tensor| tensor.device() == device),
        )?;
        self.accepts_classes(tensors, writable)?;
        self.accepts_links(tensors)
    }

    #[inline(always)]
    fn accepts_classes(&self, tensors: &[Option<&TensorRef>], writable: u32) -> Option<()> {
        let mut faults = 0;
        for (index, tensor) in tensors.iter().enumerate() {
            faults |= tensor.map_or(class::ABSENT, TensorRef::class) & self.forbidden[index];
            for (position, other) in tensors[..index].iter().enumerate() {
                let (Some(tensor), Some(other)) = (tensor, other) else {
                    continue;
                };
                let pair = pair(position, index);
                faults |= (tensor.class() ^ other.class()) & self.same_class[pair];
                faults |= (tensor.shape_key() ^ other.shape_key()) & self.same_shape[pair];
                if writable & (1 << index | 1 << position) != 0 {
                    require(!overlap(tensor, other))?;
                }
            }
        }
        require(faults == 0)
    }

    /// Whether a call without attributes that [`Self::accepts`] needs nothing more.
    pub(crate) fn is_complete(&self) -> bool {
        self.links.is_empty() && !self.has_attrs
    }

    /// The rest of the check.
    #[inline]
    pub(crate) fn accepts_links(&self, tensors: &[Option<&TensorRef>]) -> Option<()> {
        let shape = |position: u8| Some(tensors.get(usize::from(position))?.as_ref()?.shape());
        for (position, link) in &self.links {
            let Some(own) = shape(*position) else {
                continue;
            };
            require(match *link {
                Link::Fixed(axis, size) => axis.size(own)? == size,
                Link::Size(axis, other, source) => axis.size(own)? == source.size(shape(other)?)?,
                Link::Group(margins, other, source) => {
                    same_sizes(margins.sizes(own)?, source.sizes(shape(other)?)?)
                }
            })?;
        }
        Some(())
    }
}

/// A bit for each tensor that is an output, below one that marks the end. Above those, a bit for
/// each that is written.
#[inline(always)]
fn form(tensors: usize, outputs: u32, written: u32) -> u32 {
    written << (WIDTH + 1) | 1 << tensors | outputs
}

/// Numbers the pairs of tensors.
#[inline(always)]
fn pair(earlier: usize, later: usize) -> usize {
    later * (later - 1) / 2 + earlier
}

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    if !holds {
        std::hint::cold_path();
        return None;
    }
    Some(())
}

/// For contiguous tensors in one address space, in one comparison. It may say yes for empty ones.
#[inline(always)]
fn overlap(a: &TensorRef, b: &TensorRef) -> bool {
    let last = a
        .as_dlpack()
        .data
        .addr()
        .wrapping_add(a.byte_len())
        .wrapping_sub(1);
    last.wrapping_sub(b.as_dlpack().data.addr()) < (a.byte_len() + b.byte_len()).wrapping_sub(1)
}

/// `==` on slices calls `memcmp`, which costs more than the two or three sizes that it compares.
#[inline(always)]
fn same_sizes(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

impl Axis {
    fn of(param: &TensorParam, at: usize) -> Self {
        let after_group = param.dims()[..at]
            .iter()
            .any(|dim| matches!(dim, Dim::Group(_)));
        Self(
            at as i8
                - if after_group {
                    param.dims().len() as i8
                } else {
                    0
                },
        )
    }

    #[inline(always)]
    fn size(self, shape: &[usize]) -> Option<usize> {
        let base = if self.0 < 0 { shape.len() } else { 0 };
        shape.get(base.wrapping_add_signed(self.0.into())).copied()
    }
}

impl Margins {
    fn of(param: &TensorParam, at: usize) -> Self {
        Self(at as u8, (param.dims().len() - 1 - at) as u8)
    }

    #[inline(always)]
    fn sizes(self, shape: &[usize]) -> Option<&[usize]> {
        shape.get(self.0.into()..shape.len().checked_sub(self.1.into())?)
    }
}
