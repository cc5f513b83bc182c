//! Guards a division with standard ops.
//!
//! A guard is a `Gather` from a list of one 0, at 1 where there is a fault. It then fails, and its name
//! says why. Otherwise its zeros are added to the divisor, so the division waits for it.

use opdock_onnx::schema::node;
use opdock_onnx::{Message, Node, new_constant, new_node, tensor};
use opdock_plugin::DType;

use super::{by_zero, overflow};

#[derive(Default)]
pub(super) struct Guards<'a> {
    /// The nodes to put before the current one.
    pub(super) added: Vec<Message<'a>>,
    names: usize,
}

impl<'a> Guards<'a> {
    /// Adds the guards of a division, and returns a copy of it that waits for them.
    pub(super) fn around(
        &mut self,
        node: Node<'_, 'a>,
        dividend: &str,
        divisor: &str,
        dtype: DType,
    ) -> Message<'a> {
        // Narrower integers are widened before they are divided.
        let smallest = match dtype {
            DType::I64 => Some(i64::MIN),
            DType::I32 => Some(i32::MIN.into()),
            _ => None,
        };
        let mut by = self.cast(divisor, DType::I64);
        let is_zero = self.equals(&by, 0);
        by = self.unless(&is_zero, &by, by_zero(node));
        if let Some(smallest) = smallest {
            let wide = self.cast(dividend, DType::I64);
            let (is_smallest, is_minus_one) = (self.equals(&wide, smallest), self.equals(&by, -1));
            let faults = self.add(new_node("And", &[&is_smallest, &is_minus_one], "", &[]));
            by = self.unless(&faults, &by, overflow(node, dtype));
        }
        node.with_input(1, &self.cast(&by, dtype))
    }

    /// `values`, broadcast to the shape of `faults`, none of which may be true.
    fn unless(&mut self, faults: &str, values: &str, reason: String) -> String {
        let (indices, zero) = (self.cast(faults, DType::I64), self.constant(&[1], 0));
        let name = format!("{reason}{}", self.names);
        let zeros =
            self.add(new_node("Gather", &[&zero, &indices], "", &[]).with(node::NAME, &*name));
        self.add(new_node("Add", &[values, &zeros], "", &[]))
    }

    fn equals(&mut self, values: &str, value: i64) -> String {
        let value = self.constant(&[], value);
        self.add(new_node("Equal", &[values, &value], "", &[]))
    }

    fn constant(&mut self, shape: &[i64], value: i64) -> String {
        self.add(new_constant("", DType::I64, shape, &value.to_le_bytes()))
    }

    fn cast(&mut self, input: &str, to: DType) -> String {
        self.add(new_node("Cast", &[input], "", &[("to", tensor::code(to))]))
    }

    /// Adds a node with a new name for its one output, and returns that.
    fn add(&mut self, mut message: Message<'a>) -> String {
        self.names += 1;
        let name = format!("opdock division {}", self.names);
        message.set(node::OUTPUT, &*name);
        self.added.push(message);
        name
    }
}
