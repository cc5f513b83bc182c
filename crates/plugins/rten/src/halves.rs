//! rten holds `f16` as `f32`, and never rounds it. These nodes do, where more than precision is at stake.

use opdock_onnx::schema::node;
use opdock_onnx::{Message, Node, new_node, tensor};
use opdock_plugin::DType;

use crate::editor::Editor;

/// Ops whose result can jump, or shows more digits, if an input is not rounded.
const SENSITIVE: [&str; 19] = [
    "ArgMax",
    "ArgMin",
    "Cast",
    "CastLike",
    "Ceil",
    "Equal",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "Less",
    "LessOrEqual",
    "Mod",
    "NonZero",
    "QuantizeLinear",
    "Range",
    "Round",
    "Sign",
    "TopK",
];

impl<'a> Editor<'a> {
    /// Has a sensitive node read its `f16` inputs rounded.
    pub(crate) fn round_half_inputs(&mut self, message: &mut Message<'a>) {
        if !SENSITIVE.contains(&Node(message).op_type()) {
            return;
        }
        let inputs: Vec<_> = message.texts(node::INPUT).map(str::to_owned).collect();
        for (position, input) in inputs.iter().enumerate() {
            let facts = self.known.of(input);
            if facts.dtype == Some(DType::F16) {
                let rounded = self.fresh_name();
                self.round_to_half(input, &rounded);
                self.known.note(&rounded, facts);
                *message = Node(message).with_input(position, &rounded);
            }
        }
    }

    /// Each float's nearest `f16`, with ties to even.
    pub(crate) fn round_to_half(&mut self, input: &str, output: &str) {
        let power = |exponent: i32| f32::from_bits((127 + exponent).cast_unsigned() << 23);
        let magnitude = self.add("Abs", &[input], &[]);

        // The power of two at or below the magnitude, within the exponents of `f16`.
        let (least, most) = (self.float(power(-14)), self.float(power(16)));
        let clipped = self.add("Clip", &[&magnitude, &least, &most], &[]);
        let bits = self.add("BitCast", &[&clipped], &[("to", tensor::code(DType::I32))]);
        let (unit, spare_bits) = (self.int(1 << 23), self.int(13));
        let exponent = self.add("Div", &[&bits, &unit], &[]);

        // A sum with 2^13 times that power has no room for the 13 bits that `f16` lacks.
        let exponent = self.add("Add", &[&exponent, &spare_bits], &[]);
        let bits = self.add("Mul", &[&exponent, &unit], &[]);
        let large = self.add("BitCast", &[&bits], &[("to", tensor::code(DType::F32))]);
        let sum = self.add("Add", &[&magnitude, &large], &[]);
        let rounded = self.add("Sub", &[&sum, &large], &[]);

        // From 2^16 up, this overflows to infinity.
        let (up, down) = (self.float(power(112)), self.float(power(-112)));
        let raised = self.add("Mul", &[&rounded, &up], &[]);
        let limited = self.add("Mul", &[&raised, &down], &[]);
        // rten's sign of a zero is 1 or -1, so -0 stays.
        let sign = self.add("Sign", &[input], &[]);
        self.push(new_node("Mul", &[&limited, &sign], output, &[]));
    }
}
