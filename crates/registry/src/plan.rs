//! A signature compiled into a flat check, for calls on the CPU whose outputs are supplied.
//!
//! It answers only "fits" or "ask [`Bound::check`](crate::check::Bound::check)", which has the
//! messages and the rare cases.

use opdock_schema::{Dim, Element, Signature, TensorParam};
use opdock_tensor::{TensorRef, class};

use crate::check::{choices, is_variable, params, rank};

pub(crate) struct Plan {
    slots: Box<[Slot]>,
    /// Bit `i` is set when tensor `i` is an output.
    outputs: u32,
    /// Bit `i` is set when the kernel writes tensor `i`.
    written: u32,
}

/// What one tensor must satisfy, given that the earlier ones fit.
struct Slot {
    /// The bits of `TensorRef::class` that rule it out.
    forbidden: u32,
    optional: bool,
    least_rank: u8,
    extra_rank: u8,
    /// The earlier tensor whose element type it must have.
    type_of: Option<u8>,
    /// The earlier tensor whose whole shape it must have.
    shape_of: Option<u8>,
    /// The earlier tensors that it must not overlap.
    apart: u32,
    links: Box<[Link]>,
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
    /// `None` when an output has a `?`, or a variable is first given by an optional input.
    pub(crate) fn compile(signature: &Signature) -> Option<Self> {
        let params: Vec<_> = params(signature).collect();
        let inputs = signature.inputs().len();
        let bits = |test: &dyn Fn(usize) -> bool| {
            (0..params.len())
                .filter(|&index| test(index))
                .fold(0, |bits, index| bits | 1 << index)
        };
        let written = bits(&|index| index >= inputs || params[index].is_mut());
        let slots =
            (0..params.len()).map(|index| Slot::compile(signature, &params[..=index], written));
        Some(Self {
            slots: slots.collect::<Option<_>>()?,
            outputs: bits(&|index| index >= inputs),
            written,
        })
    }

    /// Whether `tensors` are every input and then every output, and fit.
    #[inline(always)]
    pub(crate) fn accepts(
        &self,
        tensors: &[Option<&TensorRef>],
        outputs: u32,
        writable: u32,
    ) -> bool {
        tensors.len() == self.slots.len()
            && outputs == self.outputs
            && self.written & !writable == 0
            && self
                .slots
                .iter()
                .zip(tensors)
                .all(|(slot, tensor)| match tensor {
                    Some(tensor) => slot.accepts(tensor, tensors).is_some(),
                    None => slot.optional,
                })
    }
}

impl Slot {
    /// The slot of the last of `params`.
    fn compile(signature: &Signature, params: &[&TensorParam], written: u32) -> Option<Self> {
        let (param, earlier) = params.split_last()?;
        let index = earlier.len();
        let is_written = written & 1 << index != 0;
        let allowed = choices(signature, param).fold(0, |bits, dtype| bits | class::of(dtype));
        let (least_rank, open) = rank(param);
        // `None` when the anchor may be absent, for then a later tensor would take its place.
        let anchor = |position: usize| {
            (position == index || !params[position].is_optional()).then_some(position as u8)
        };

        let same_type = |other: &&TensorParam| other.element() == param.element();
        let type_of = match earlier.iter().position(same_type) {
            Some(position) if matches!(param.element(), Element::Var(_)) => Some(anchor(position)?),
            _ => None,
        };
        let determined = param
            .dims()
            .iter()
            .all(|dim| is_variable(dim) || matches!(dim, Dim::Fixed(_)));
        let twin = |other: &&TensorParam| {
            determined && !other.is_optional() && other.dims() == param.dims()
        };
        let shape_of = earlier.iter().position(twin).map(|position| position as u8);

        let mut links = Vec::new();
        for (at, dim) in param
            .dims()
            .iter()
            .enumerate()
            .filter(|_| shape_of.is_none())
        {
            match dim {
                Dim::Fixed(size) => links.push(Link::Fixed(Axis::of(param, at), *size)),
                Dim::Named(_) | Dim::Group(_) if is_variable(dim) => {
                    let position = params.iter().position(|other| other.dims().contains(dim))?;
                    let source = params[position];
                    let source_at = source.dims().iter().position(|other| other == dim)?;
                    if (position, source_at) == (index, at) {
                        continue;
                    }
                    let position = anchor(position)?;
                    links.push(match dim {
                        Dim::Group(_) => Link::Group(
                            Margins::of(param, at),
                            position,
                            Margins::of(source, source_at),
                        ),
                        _ => Link::Size(Axis::of(param, at), position, Axis::of(source, source_at)),
                    });
                }
                Dim::Any | Dim::Group(_) => {}
                _ => return None,
            }
        }
        Some(Self {
            forbidden: !(allowed | if is_written { 0 } else { class::READ_ONLY }),
            optional: param.is_optional(),
            least_rank: least_rank as u8,
            extra_rank: if open { u8::MAX } else { 0 },
            type_of,
            shape_of,
            apart: ((1 << index) - 1) & if is_written { u32::MAX } else { written },
            links: links.into(),
        })
    }

    #[inline(always)]
    fn accepts(&self, tensor: &TensorRef, tensors: &[Option<&TensorRef>]) -> Option<()> {
        let require = |holds: bool| holds.then_some(());
        let other = |position: u8| *tensors.get(usize::from(position))?;
        let shape = tensor.shape();
        require(tensor.class() & self.forbidden == 0)?;
        if let Some(position) = self.type_of {
            require(other(position)?.dtype() == tensor.dtype())?;
        }
        if let Some(position) = self.shape_of {
            require(same_sizes(shape, other(position)?.shape()))?;
        } else {
            require(shape.len().wrapping_sub(self.least_rank.into()) <= self.extra_rank.into())?;
            for link in &self.links {
                require(match *link {
                    Link::Fixed(axis, size) => axis.size(shape)? == size,
                    Link::Size(axis, position, source) => {
                        axis.size(shape)? == source.size(other(position)?.shape())?
                    }
                    Link::Group(margins, position, source) => same_sizes(
                        margins.sizes(shape)?,
                        source.sizes(other(position)?.shape())?,
                    ),
                })?;
            }
        }
        let mut apart = self.apart;
        while apart != 0 {
            require(
                other(apart.trailing_zeros() as u8).is_none_or(|other| disjoint(tensor, other)),
            )?;
            apart &= apart - 1;
        }
        Some(())
    }
}

/// For contiguous CPU tensors.
#[inline(always)]
fn disjoint(a: &TensorRef, b: &TensorRef) -> bool {
    let (start, other) = (a.as_dlpack().data.addr(), b.as_dlpack().data.addr());
    start + a.byte_len() <= other || other + b.byte_len() <= start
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
