//! rten ends the process when it cannot allocate a tensor, so values that become sizes are guarded.

use opdock_onnx::facts::Origin;
use opdock_onnx::schema::node;
use opdock_onnx::{Node, new_node, tensor};
use opdock_plugin::DType;

use crate::editor::Editor;

const MAX_ELEMENTS: f32 = (1 << 30) as f32;
const TOO_LARGE: &str = "would make a tensor of over 2^30 elements, \
                         and rten ends the process when it cannot allocate one";
/// How many of the last axes of an `Expand` are counted.
const MAX_RANK: usize = 32;

impl<'a> Editor<'a> {
    /// Appends `node` after a guard, or returns false if it needs none.
    pub(crate) fn guard_size(&mut self, node: Node<'_, 'a>) -> bool {
        let position = match node.op_type() {
            "Range" => return self.range(node),
            "ConstantOfShape" => 0,
            "Expand" | "OneHot" | "Tile" => 1,
            _ => return false,
        };
        let (Some(input), Some(sizes)) = (node.inputs().next(), node.inputs().nth(position)) else {
            return false;
        };
        let is_small =
            |sizes: &[i64]| sizes.iter().map(|&size| size as f32).product::<f32>() <= MAX_ELEMENTS;
        // A guard would hide these from rten's inference of shapes, which some fusions need.
        if self.known.of(sizes).origin == Origin::Sizes
            || self.known.literal(sizes).is_some_and(is_small)
        {
            return false;
        }

        let count = match node.op_type() {
            "ConstantOfShape" => self.product(sizes),
            "Expand" => {
                let shape = self.broadcast(input, sizes);
                self.product(&shape)
            }
            _ => {
                let (each, copies) = (self.count(input), self.product(sizes));
                self.add("Mul", &[&each, &copies], &[])
            }
        };
        let token = self.guard_count(node, &count);
        let sizes = self.after(&token, sizes);
        self.push(node.with_input(position, &sizes));
        true
    }

    /// The number of a tensor's elements, as a float.
    pub(crate) fn count(&mut self, tensor: &str) -> String {
        let shape = self.add("Shape", &[tensor], &[]);
        self.product(&shape)
    }

    fn product(&mut self, sizes: &str) -> String {
        let floats = self.cast_to_float(sizes);
        self.add("ReduceProd", &[&floats], &[("keepdims", 0)])
    }

    /// The shape of `input` when it is expanded to `sizes`, after some sizes of 1.
    fn broadcast(&mut self, input: &str, sizes: &str) -> String {
        let (own, ones) = (self.add("Shape", &[input], &[]), self.ints(&[1; MAX_RANK]));
        let (start, end) = (self.list(-(MAX_RANK as i64)), self.list(i32::MAX.into()));
        let [own, sizes] = [&own, sizes].map(|shape| {
            let padded = self.add("Concat", &[&ones, shape], &[("axis", 0)]);
            self.add("Slice", &[&padded, &start, &end], &[])
        });
        let is_one = self.add("Equal", &[&sizes, &ones], &[]);
        self.add("Where", &[&is_one, &own, &sizes], &[])
    }

    fn guard_count(&mut self, node: Node<'_, 'a>, count: &str) -> String {
        let most = self.float(MAX_ELEMENTS);
        let is_more = self.add("Greater", &[count, &most], &[]);
        self.guard(node, &is_more, TOO_LARGE)
    }

    /// rten adds the step until it passes the limit. An integer that wraps never does, and nor does a
    /// float that is too large for the step to change it.
    fn range(&mut self, node: Node<'_, 'a>) -> bool {
        let [start, limit, step] = node.inputs().collect::<Vec<_>>()[..] else {
            return false;
        };
        let output = node.0.text(node::OUTPUT);
        let made = self.known.of(output);
        let is_safe = match [start, limit, step].map(|name| self.known.literal(name)) {
            [Some(&[start]), Some(&[limit]), Some(&[step])] => {
                i32::try_from(limit.saturating_add(step)).is_ok()
                    && (limit as f32 - start as f32) / step as f32 <= MAX_ELEMENTS
            }
            [_, _, Some([1 | -1])] => made.origin == Origin::Sizes,
            _ => false,
        };
        if is_safe {
            return false;
        }

        let [from, to, by] = [start, limit, step].map(|name| self.cast_to_float(name));
        let zero = self.float(0.0);
        let is_zero = self.add("Equal", &[&by, &zero], &[]);
        let token = self.guard(node, &is_zero, "has a step of 0");
        let token = self.cast_to_float(&token);
        let by = self.add("Add", &[&by, &token], &[]);
        let (span, steps) = (self.add("Sub", &[&to, &from], &[]), self.fresh_name());
        self.divide_few(&span, &by, &steps);
        let count = self.add("Ceil", &[&steps], &[]);
        let token = self.guard_count(node, &count);

        if matches!(made.dtype, Some(DType::F32 | DType::F16)) {
            let count = self.add("Cast", &[&count], &[("to", tensor::code(DType::I32))]);
            let (count, one) = (self.after(&token, &count), self.int(1));
            let zero = self.int(0);
            let indices = self.add("Range", &[&zero, &count, &one], &[]);
            let indices = self.cast_to_float(&indices);
            let offsets = self.add("Mul", &[&indices, step], &[]);
            self.push(new_node("Add", &[&offsets, start], output, &[]));
            return true;
        }
        let limit = self.after(&token, limit);
        let sum = new_node("Add", &[&limit, step], "", &[]);
        let beyond = self.renamed(sum.clone());
        let faults = self.has_wrapped(Node(&sum), |_| true, &beyond);
        let problem =
            "has a limit and a step whose sum does not fit the 32 bits that rten has for integers";
        let token = self.guard(node, &faults, problem);
        let limit = self.after(&token, &limit);
        self.push(node.with_input(1, &limit));
        true
    }
}
