//! How the elements of a `strided` tensor lie in memory.

use opdock_schema::{Expr, Function, Operator};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Dense,
    /// With a gap after each row.
    Padded,
    /// With the axes in reverse order, and a gap after each element.
    Transposed,
}

impl Layout {
    /// The strides of the tensor `name`. If a constraint wants a stride of 1, rows run along that axis.
    pub fn strides(self, name: &str, shape: &[usize], constraints: &[Expr]) -> Vec<i64> {
        let mut axes: Vec<_> = (0..shape.len()).rev().collect();
        if let Some(axis) = constraints.iter().find_map(|one| unit_axis(one, name)) {
            let axis = isize::from(axis).rem_euclid(shape.len().max(1) as isize);
            axes.sort_by_key(|&other| other != axis as usize);
        }
        let (mut step, mut gap) = match self {
            Self::Dense => (1, 0),
            Self::Padded => (1, 16),
            Self::Transposed => {
                axes.reverse();
                (2, 0)
            }
        };
        let mut strides = vec![0; shape.len()];
        for axis in axes {
            strides[axis] = step as i64;
            step = step * shape[axis] + std::mem::take(&mut gap);
        }
        strides
    }
}

/// The axis of the first `stride(tensor, axis) == 1` in a constraint.
fn unit_axis(constraint: &Expr, tensor: &str) -> Option<i8> {
    let Expr::Binary(operator, sides) = constraint else {
        return None;
    };
    match (operator, &**sides) {
        (Operator::Equal, [Expr::Call(Function::Stride(axis), name), Expr::Number(1)]) => {
            (**name == *tensor).then_some(*axis)
        }
        _ => sides.iter().find_map(|side| unit_axis(side, tensor)),
    }
}
