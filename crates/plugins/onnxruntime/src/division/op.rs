//! An integer `Div` or `Mod` that fails where the processor would trap.
#![allow(unsafe_code, reason = "calls the C API")]

use std::cell::OnceCell;
use std::iter::{repeat, zip};
use std::mem::MaybeUninit;
use std::slice;

use opdock_onnx::Node;
use opdock_onnx::schema::{attribute, attribute_type};
use opdock_plugin::{DType, Element, Result, TensorRef, View};
use smallvec::SmallVec;

use super::{MARK, by_zero, overflow};
use crate::sys::{Api, KernelContext};
use crate::value::{self, Contents};

/// The divisions that ONNX Runtime knows as one op.
pub(crate) struct Divisions {
    /// Their type in our domain.
    pub(crate) name: String,
    pub(crate) dtype: DType,
    /// Whether the dividend, and the divisor, are known to be scalars.
    pub(crate) scalars: [bool; 2],
    pub(crate) nodes: Vec<Division>,
}

impl Divisions {
    pub(super) fn new(dtype: DType, scalars: [bool; 2]) -> Self {
        let [dividend, divisor] = scalars.map(|scalar| if scalar { "scalar" } else { "tensor" });
        Self {
            name: format!("{dtype} {dividend} by {divisor}"),
            dtype,
            scalars,
            nodes: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    /// Rounded towards zero.
    Quotient,
    /// With the sign of the dividend.
    Remainder,
    /// With the sign of the divisor.
    Modulus,
}

impl Operation {
    /// What a `Div` or a `Mod` computes, unless it is malformed.
    pub(super) fn of(node: Node<'_, '_>) -> Option<Self> {
        let mut attributes = node.attributes();
        let operation = match (node.op_type(), attributes.next()) {
            ("Div", None) => Self::Quotient,
            ("Mod", None) => Self::Modulus,
            ("Mod", Some(("fmod", held))) if held.int(attribute::TYPE)? == attribute_type::INT => {
                match node.int("fmod")? {
                    0 => Self::Modulus,
                    1 => Self::Remainder,
                    _ => return None,
                }
            }
            _ => return None,
        };
        let mut names = node.inputs().chain(node.outputs());
        let counts = (node.inputs().count(), node.outputs().count());
        (counts == (2, 1) && names.all(|name| !name.is_empty()) && attributes.next().is_none())
            .then_some(operation)
    }
}

/// One node.
pub(crate) struct Division {
    /// As an error names the model's own node.
    node: String,
    operation: Operation,
    dtype: DType,
    kernel: Kernel,
}

impl Division {
    pub(super) fn new(
        node: Node<'_, '_>,
        operation: Operation,
        dtype: DType,
        kernel: Kernel,
    ) -> Self {
        let node = node.to_string();
        Self {
            node,
            operation,
            dtype,
            kernel,
        }
    }

    /// # Safety
    ///
    /// `context` must be what ONNX Runtime lends for a run of this node.
    pub(crate) unsafe fn run(&self, api: Api, context: *mut KernelContext) -> Result<()> {
        let copies = [OnceCell::new(), OnceCell::new()];
        // SAFETY: the node has two inputs, which are in CPU memory and unchanged during the run.
        let input = |index: usize| unsafe {
            let value = value::input(api, context, index)?;
            if let Some(parts) = value::parts(api, value)? {
                return Ok(View::from_raw(parts)?);
            }
            let contents = Contents::of(api, value)?;
            copies[index].get_or_init(|| contents).view()
        };
        let (dividend, divisor) = (input(0)?, input(1)?);
        let shape = self.broadcast(dividend.shape(), divisor.shape())?;
        let bytes = self.dtype.byte_len(&shape)?;
        // SAFETY: the output has that shape and our type, so it has that many bytes, for us alone.
        let output = unsafe {
            match (value::output(api, context, 0, &shape)?, bytes) {
                (_, 0) => &mut [],
                (output, _) => slice::from_raw_parts_mut(value::data(api, output)?.cast(), bytes),
            }
        };
        (self.kernel)(self, [&dividend, &divisor], &shape, output)
    }

    fn broadcast(&self, left: &[usize], right: &[usize]) -> Result<SmallVec<[usize; 8]>> {
        let rank = left.len().max(right.len());
        let size = |shape: &[usize], axis: usize| {
            (axis + shape.len())
                .checked_sub(rank)
                .map_or(1, |own| shape[own])
        };
        let sizes = (0..rank).map(|axis| match (size(left, axis), size(right, axis)) {
            (1, size) | (size, 1) => Some(size),
            (size, other) => (size == other).then_some(size),
        });
        sizes.collect::<Option<_>>().ok_or_else(|| {
            let node = &self.node;
            format!("{MARK}{node} cannot broadcast the shapes {left:?} and {right:?}{MARK}").into()
        })
    }

    fn divide<T: Integer>(
        &self,
        [dividend, divisor]: [&TensorRef; 2],
        shape: &[usize],
        output: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let operands = [
            Operand(dividend.as_slice::<T>()?, dividend.shape()),
            Operand(divisor.as_slice::<T>()?, divisor.shape()),
        ];
        if operands[1].0.contains(&T::default()) {
            return Err(by_zero(&self.node).into());
        }
        // SAFETY: any bytes are a `MaybeUninit`.
        let ([], output, []) = (unsafe { output.align_to_mut::<MaybeUninit<T>>() }) else {
            return Err("ONNX Runtime's output is not aligned".into());
        };
        let outcome = match self.operation {
            _ if output.is_empty() => Some(()),
            Operation::Quotient => fill(output, shape, operands, T::quotient),
            Operation::Remainder => fill(output, shape, operands, T::remainder),
            Operation::Modulus => fill(output, shape, operands, T::modulus),
        };
        outcome.ok_or_else(|| overflow(&self.node, self.dtype).into())
    }
}

/// Elements and their shape.
#[derive(Clone, Copy)]
struct Operand<'a, T>(&'a [T], &'a [usize]);

impl<T> Operand<'_, T> {
    /// The part that goes with position `index` on the first axis of a result of this rank.
    fn part(self, index: usize, rank: usize) -> Self {
        let Self(elements, shape) = self;
        if shape.len() < rank {
            return self;
        }
        let length = elements.len() / shape[0];
        Self(
            &elements[index % shape[0] * length..][..length],
            &shape[1..],
        )
    }
}

/// Fills `output`, which is not empty and has the `shape` that the operands broadcast to.
fn fill<T: Copy>(
    output: &mut [MaybeUninit<T>],
    shape: &[usize],
    operands: [Operand<'_, T>; 2],
    apply: impl Fn(T, T) -> Option<T> + Copy,
) -> Option<()> {
    let write = |(result, (&left, &right)): (&mut MaybeUninit<T>, (&T, &T))| {
        result.write(apply(left, right)?);
        Some(())
    };
    let count = output.len();
    match operands.map(|operand| operand.0) {
        [left, [right]] => zip(output, zip(left, repeat(right))).try_for_each(write),
        [[left], right] => zip(output, zip(repeat(left), right)).try_for_each(write),
        [left, right] if left.len() == count && right.len() == count => {
            zip(output, zip(left, right)).try_for_each(write)
        }
        _ => zip(output.chunks_mut(count / shape[0]), 0..).try_for_each(|(part, index)| {
            let operands = operands.map(|operand| operand.part(index, shape.len()));
            fill(part, &shape[1..], operands, apply)
        }),
    }
}

/// Each [`Operation`], which gives `None` for a division by 0 or one that overflows.
trait Integer: Element + PartialEq {
    fn quotient(self, by: Self) -> Option<Self>;
    fn remainder(self, by: Self) -> Option<Self>;
    fn modulus(self, by: Self) -> Option<Self>;
}

pub(super) type Kernel =
    fn(&Division, [&TensorRef; 2], &[usize], &mut [MaybeUninit<u8>]) -> Result<()>;

macro_rules! integers {
    ($($type:ty as $wide:ty),*) => {
        $(impl Integer for $type {
            fn quotient(self, by: Self) -> Option<Self> {
                Some(<$wide>::from(self).checked_div(by.into())? as Self)
            }

            fn remainder(self, by: Self) -> Option<Self> {
                Some(<$wide>::from(self).checked_rem(by.into())? as Self)
            }

            fn modulus(self, by: Self) -> Option<Self> {
                let rest = self.remainder(by)?;
                Some(if rest != 0 && (rest > 0) != (by > 0) { rest + by } else { rest })
            }
        })*

        /// It is `None` unless a division of this type can trap.
        pub(super) fn kernel(dtype: DType) -> Option<Kernel> {
            match dtype {
                $(<$type>::DTYPE => Some(Division::divide::<$type>),)*
                _ => None,
            }
        }
    };
}

// ONNX Runtime widens the narrow types, as C++ does, so their smallest value by -1 wraps.
integers!(
    i8 as i32, i16 as i32, i32 as i32, i64 as i64, u8 as u32, u16 as u32, u32 as u32, u64 as u64
);
