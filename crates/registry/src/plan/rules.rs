//! What each tensor of a call must satisfy.
//!
//! A rule holds the function that applies it, which is compiled for its numbers of dimensions and
//! ends by calling the next rule's. The compiler turns those calls into jumps, and a tensor then
//! costs half of what it does in a loop.
#![allow(
    unsafe_code,
    reason = "walks a call's tensors and their rules together"
)]

use std::slice;

use opdock_tensor::{TensorRef, class};

use super::registers::{Reg, Registers};
use crate::newer_std::cold_path;

/// The kinds of call that must have a tensor.
pub(super) const TO_RUN: u8 = 1;
pub(super) const TO_PREPARE: u8 = 2;

/// How many registers of single dimensions a rule holds in itself.
const NEAR: usize = 4;
/// In place of a number of dimensions: the rule says how many.
const ANY: usize = usize::MAX;

/// Returns the first rule, from this one on, that its tensor breaks, or null.
///
/// It needs a tensor or `None` for each rule up to the one that ends the chain.
type Apply =
    for<'a> unsafe fn(*const Rule, *const Option<&'a TensorRef>, Registers<'a>, u8) -> *const Rule;

/// The demands of one parameter.
pub(super) struct Demands {
    /// The bits of a class that rule the tensor out: other types, gaps and the like.
    pub(super) forbidden: u64,
    /// The register of its type variable, if it has one.
    pub(super) ty: Option<Reg>,
    /// The registers of its single dimensions, of which `front` stand before its group.
    pub(super) dims: Vec<Reg>,
    pub(super) front: usize,
    pub(super) group: Option<Reg>,
    pub(super) needed: u8,
}

// Invariant: `forbidden` has every rank that is below `front + back`, and without a group every
// other. `apply` is compiled for these numbers. `far` holds the registers unless `near` can.
#[repr(C)]
pub(super) struct Rule {
    apply: Apply,
    pub(super) forbidden: u64,
    near: [Reg; NEAR],
    pub(super) ty: Option<Reg>,
    pub(super) group: Option<Reg>,
    front: u8,
    back: u8,
    needed: u8,
    #[expect(
        clippy::box_collection,
        reason = "nearly always `None`, so it is kept to one word"
    )]
    far: Option<Box<Vec<Reg>>>,
}

impl Rule {
    fn new(
        Demands {
            forbidden,
            ty,
            dims,
            front,
            group,
            needed,
        }: Demands,
    ) -> Self {
        macro_rules! compiled_for {
            ($front:expr, $group:expr, $back:expr) => {
                match ty {
                    Some(_) => apply::<true, { $front }, $group, { $back }> as Apply,
                    None => apply::<false, { $front }, $group, { $back }>,
                }
            };
        }
        let back = dims.len() - front;
        let apply = match (front, group.is_some(), back) {
            (1, false, _) => compiled_for!(1, false, 0),
            (2, false, _) => compiled_for!(2, false, 0),
            (3, false, _) => compiled_for!(3, false, 0),
            (4, false, _) => compiled_for!(4, false, 0),
            (_, false, _) => compiled_for!(ANY, false, 0),
            (0, true, 0) => compiled_for!(0, true, 0),
            (0, true, 1) => compiled_for!(0, true, 1),
            (0, true, 2) => compiled_for!(0, true, 2),
            _ => compiled_for!(ANY, true, ANY),
        };
        let ranks = (dims.len()..=group.map_or(dims.len(), |_| opdock_tensor::MAX_RANK))
            .map(class::of_rank);
        Self {
            apply,
            forbidden: forbidden | class::RANKS & !ranks.fold(0, |all, bit| all | bit),
            near: std::array::from_fn(|index| dims.get(index).copied().unwrap_or(Reg::UNUSED)),
            ty,
            group,
            front: front as u8,
            back: back as u8,
            needed,
            far: (dims.len() > NEAR).then(|| dims.into()),
        }
    }

    /// The registers of its single dimensions: those before its group, and those after it.
    #[inline(always)]
    pub(super) fn dims(&self) -> (&[Reg], &[Reg]) {
        let all = self.far.as_deref().map_or(&self.near[..], Vec::as_slice);
        all[..usize::from(self.front + self.back)].split_at(self.front.into())
    }
}

/// A rule for each of some tensors, and then one that ends the chain.
pub(super) struct Rules(Box<[Rule]>);

impl FromIterator<Demands> for Rules {
    fn from_iter<I: IntoIterator<Item = Demands>>(demands: I) -> Self {
        let nothing = Demands {
            forbidden: 0,
            ty: None,
            dims: Vec::new(),
            front: 0,
            group: None,
            needed: 0,
        };
        let end = Rule {
            apply: |_, _, _, _| std::ptr::null(),
            ..Rule::new(nothing)
        };
        Self(demands.into_iter().map(Rule::new).chain([end]).collect())
    }
}

impl Rules {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.len() - 1
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> &Rule {
        &self.0[index]
    }

    /// The index of the first tensor that breaks its rule, or that is absent though `purpose` needs it.
    #[inline(always)]
    pub(super) fn first_misfit<'a>(
        &self,
        tensors: &[Option<&'a TensorRef>],
        registers: Registers<'a>,
        purpose: u8,
    ) -> Option<usize> {
        assert!(tensors.len() == self.len());
        let first = self.0.as_ptr();
        // SAFETY: there is a tensor or `None` for each rule before the last, which ends the chain.
        unsafe {
            let broken = ((*first).apply)(first, tensors.as_ptr(), registers, purpose);
            (!broken.is_null()).then(|| broken.offset_from_unsigned(first))
        }
    }
}

/// An [`Apply`].
///
/// # Safety
///
/// `rule` must be one that [`Rule::new`] chose this function for, in a [`Rules`].
unsafe fn apply<'a, const TYPED: bool, const FRONT: usize, const GROUP: bool, const BACK: usize>(
    rule: *const Rule,
    tensors: *const Option<&'a TensorRef>,
    registers: Registers<'a>,
    purpose: u8,
) -> *const Rule {
    // SAFETY: the caller's promise.
    let (own, tensor) = unsafe { (&*rule, *tensors) };
    let fits = match tensor {
        None => own.needed & purpose == 0,
        Some(tensor) if tensor.class() & own.forbidden != 0 => false,
        // SAFETY: by the invariant the shape is long enough, and the rule has the registers that the
        // parameters of this function say. Each size of a tensor fits an `i64`.
        Some(tensor) => unsafe {
            let (front, back) = if FRONT == ANY {
                own.dims()
            } else {
                own.near[..FRONT.wrapping_add(BACK)].split_at(FRONT)
            };
            let (sizes, rank) = (tensor.shape().as_ptr().cast::<i64>(), tensor.shape().len());
            let unify = |regs: &[Reg], sizes: *const i64| {
                (0..regs.len()).all(|axis| registers.unify(regs[axis], *sizes.add(axis)))
            };
            let open =
                || slice::from_raw_parts(sizes.add(front.len()), rank - front.len() - back.len());
            (!TYPED || registers.unify(own.ty.unwrap_unchecked(), tensor.dtype() as i64))
                && unify(front, sizes)
                && (!GROUP
                    || registers.unify_group(own.group.unwrap_unchecked(), open())
                        && unify(back, sizes.add(rank - back.len())))
        },
    };
    if !fits {
        cold_path();
        return rule;
    }
    // SAFETY: this rule does not end the chain, so another follows, and its tensor if it takes one.
    unsafe { ((*rule.add(1)).apply)(rule.add(1), tensors.add(1), registers, purpose) }
}
