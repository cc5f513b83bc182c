//! An integer `Div` or `Mod` that fails where the processor would trap.
#![allow(unsafe_code, reason = "calls the C API")]

use std::iter::{repeat, zip};
use std::mem::MaybeUninit;
use std::ptr;

use opdock_onnx::Node;
use opdock_onnx::schema::{attribute, attribute_type};
use opdock_plugin::{DType, Element, Result, TensorRef};
use smallvec::SmallVec;

use super::{MARK, by_zero, overflow};
use crate::sys::{Api, KernelContext};
use crate::value;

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
}

impl Division {
    pub(super) fn new(node: Node<'_, '_>, operation: Operation, dtype: DType) -> Self {
        let node = node.to_string();
        Self {
            node,
            operation,
            dtype,
        }
    }

    /// # Safety
    ///
    /// `context` must be what ONNX Runtime lends for a run of this node.
    pub(crate) unsafe fn run(&self, api: Api, context: *mut KernelContext) -> Result<()> {
        let mut values = [ptr::null(); 2];
        for (index, value) in values.iter_mut().enumerate() {
            // SAFETY: the context is live, and the node has two inputs.
            unsafe { api.KernelContext_GetInput(context, index, value) }?;
        }
        let divide = |inputs: &[Option<&TensorRef>]| {
            let (&[Some(dividend), Some(divisor)], Some(kernel)) = (inputs, kernel(self.dtype))
            else {
                return Err("the model uses opdock's own domain".into());
            };
            let shape = self.broadcast(dividend.shape(), divisor.shape())?;
            // SAFETY: the context is live, and this is the one request for its one output.
            let output = unsafe { value::output(api, context, 0, self.dtype, &shape) }?;
            kernel(self, [dividend, divisor], &shape, output)
        };
        // SAFETY: the context's inputs are in CPU memory, and unchanged during the run.
        unsafe { value::lend(api, &values, divide) }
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

type Kernel = fn(&Division, [&TensorRef; 2], &[usize], &mut [MaybeUninit<u8>]) -> Result<()>;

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

        fn kernel(dtype: DType) -> Option<Kernel> {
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

/// Whether the op divides this type, which is whether a division of it can trap.
pub(super) fn has(dtype: DType) -> bool {
    kernel(dtype).is_some()
}
