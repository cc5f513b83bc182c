//! A signature compiled into a flat check, for calls on the CPU whose outputs are supplied.
//!
//! It answers only "fits" or "ask [`Arguments::check`](crate::check::Arguments::check)", which has the
//! messages and the rare cases.

use opdock_schema::{Dim, Element, Signature, TensorParam};
use opdock_tensor::{MAX_RANK, TensorRef, class};

use crate::check::{choices, is_variable, params, rank};

pub(crate) struct Plan {
    slots: Box<[Slot]>,
    /// The number of tensors, above a bit for each that is an output.
    form: u64,
    /// Bit `i` is set when the kernel writes tensor `i`.
    written: u32,
    /// What the slots cannot say, each with the tensor that it is about.
    links: Box<[(u8, Link)]>,
    pub(crate) has_attrs: bool,
}

/// What one tensor must satisfy, given that the earlier ones fit.
struct Slot {
    /// The bits of `TensorRef::class` that rule it out.
    forbidden: u64,
    /// The earlier tensor whose element type it must have, or a position beyond any.
    type_of: u8,
    /// The earlier tensor whose whole shape it must have, or a position beyond any.
    shape_of: u8,
    optional: bool,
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
        let mut links = Vec::new();
        let slots = (0..params.len())
            .map(|index| Slot::compile(signature, &params[..=index], written, &mut links));
        Some(Self {
            slots: slots.collect::<Option<_>>()?,
            form: form(params.len(), bits(&|index| index >= inputs)),
            written,
            links: links.into(),
            has_attrs: !signature.attrs().is_empty(),
        })
    }

    /// Whether `tensors` are every input and then every output, and fit.
    ///
    /// At a call site the length and both masks are usually constants, so the loops unroll.
    #[inline(always)]
    pub(crate) fn accepts(
        &self,
        tensors: &[Option<&TensorRef>],
        outputs: u32,
        writable: u32,
    ) -> Option<()> {
        require(self.form == form(tensors.len(), outputs) && self.written & !writable == 0)?;
        let slots = self.slots.get(..tensors.len())?;
        for (index, slot) in slots.iter().enumerate() {
            let Some(tensor) = tensors[index] else {
                require(slot.optional)?;
                continue;
            };
            require(tensor.class() & slot.forbidden == 0)?;
            for (position, other) in tensors[..index].iter().enumerate() {
                let Some(other) = other else { continue };
                if position == usize::from(slot.type_of) {
                    require(tensor.dtype() == other.dtype())?;
                }
                if position == usize::from(slot.shape_of) {
                    require(
                        tensor.shape_key() == other.shape_key()
                            && tensor.shape().len() == other.shape().len(),
                    )?;
                    require(other.class() & class::NO_KEY == 0)?;
                }
                if writable & (1 << index | 1 << position) != 0 {
                    require(disjoint(tensor, other))?;
                }
            }
        }
        if self.links.is_empty() {
            Some(())
        } else {
            self.accepts_links(tensors)
        }
    }

    #[inline(never)]
    fn accepts_links(&self, tensors: &[Option<&TensorRef>]) -> Option<()> {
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

#[inline(always)]
fn form(tensors: usize, outputs: u32) -> u64 {
    (tensors as u64) << 32 | u64::from(outputs)
}

#[inline(always)]
fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

impl Slot {
    /// The slot of the last of `params`.
    fn compile(
        signature: &Signature,
        params: &[&TensorParam],
        written: u32,
        all_links: &mut Vec<(u8, Link)>,
    ) -> Option<Self> {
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
        all_links.extend(links.into_iter().map(|link| (index as u8, link)));
        let ranks = least_rank..=if open { MAX_RANK } else { least_rank };
        let allowed = ranks.fold(allowed, |bits, rank| bits | class::of_rank(rank))
            | if is_written { 0 } else { class::READ_ONLY }
            | if shape_of.is_some() { 0 } else { class::NO_KEY };
        Some(Self {
            forbidden: !allowed,
            type_of: type_of.unwrap_or(u8::MAX),
            shape_of: shape_of.unwrap_or(u8::MAX),
            optional: param.is_optional(),
        })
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
