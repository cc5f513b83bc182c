//! Where rten's result would differ from ONNX's: other nodes that give the right one, or a guard.

use opdock_onnx::facts::Origin;
use opdock_onnx::schema::{attribute, node};
use opdock_onnx::{Node, ints_attribute, new_node, unsupported};
use opdock_plugin::{DType, Result};

use crate::editor::Editor;

impl<'a> Editor<'a> {
    /// Appends the nodes that stand for `node`, or returns false if it can stay as it is.
    pub(crate) fn replace(&mut self, node: Node<'_, 'a>) -> Result<bool> {
        self.check_exact(node)?;
        let (Some(input), Some(output)) = (node.inputs().next(), node.outputs().next()) else {
            return Ok(false);
        };
        let (from, made) = (self.known.of(input), self.known.of(output));
        let second_rank = node
            .inputs()
            .nth(1)
            .and_then(|second| self.known.of(second).rank);
        let is_float = matches!(from.dtype, Some(DType::F32 | DType::F16));

        match node.op_type() {
            "CastLike" if made.dtype.is_none() => {
                return Err(unsupported(format_args!(
                    "{node} casts to a type that rten does not have, or that is not declared"
                )));
            }
            "Cast" | "CastLike" if made.dtype == Some(DType::Bool) && from.dtype != made.dtype => {
                self.cast_to_bool(input, output)
            }
            "Cast" | "CastLike" if made.dtype == Some(DType::F16) => {
                let float = self.cast_to_float(input);
                self.round_to_half(&float, output);
            }
            // rten keeps the vector's axis when the other side is a batch.
            "MatMul" if second_rank == Some(1) => {
                let (vector, last) = (node.inputs().nth(1).unwrap_or_default(), self.list(-1));
                let column = self.add("Unsqueeze", &[vector, &last], &[]);
                let product = self.add("MatMul", &[input, &column], &[]);
                self.push(new_node("Squeeze", &[&product, &last], output, &[]));
            }
            // rten's own give their lower bound for NaN.
            "Relu" => {
                let zero = if is_float {
                    self.float(0.0)
                } else {
                    self.int(0)
                };
                self.push(new_node("Max", &[input, &zero], output, &[]));
            }
            "Clip" if is_float => self.clip(node, input, output),
            "Softmax" | "LogSoftmax" if self.opset < 13 => {
                return Ok(self.old_softmax(node, input, output));
            }
            // rten multiplies by a scalar divisor's reciprocal, and 41 * (1 / 41) is below 1.
            "Div" if is_float && made.origin == Origin::Data && self.rounded.contains(output) => {
                self.divide(input, node.inputs().nth(1).unwrap_or_default(), output);
            }
            // It also folds a quotient of whole constants as if they were integers.
            "Div" if is_float && made.origin != Origin::Data => {
                self.divide_few(input, node.inputs().nth(1).unwrap_or_default(), output);
            }
            // Those would also wrap, and lose the sign of a zero. It does not look through a `Sum`.
            "Add" | "Sub" | "Mul" | "Neg" if is_float && made.origin == Origin::Constants => {
                let hidden = self.add("Sum", &[input], &[]);
                self.push(node.with_input(0, &hidden));
            }
            // And it would fold a choice between scalars to a vector.
            "Where" if made.rank == Some(0) && made.origin != Origin::Data => {
                let hidden = self.add("Sum", &[input], &[]);
                self.push(node.with_input(0, &hidden));
            }
            "ArgMax" | "ArgMin" => self.arg_extreme(node, input, output),
            // rten's sign of a zero is 1 or -1.
            "Sign" if is_float => {
                let zero = self.float(0.0);
                let (is_zero, sign) = (
                    self.add("Equal", &[input, &zero], &[]),
                    self.add("Sign", &[input], &[]),
                );
                self.push(new_node("Where", &[&is_zero, &zero, &sign], output, &[]));
            }
            // The maximum of nothing is `i32::MIN`, which would be true.
            "ReduceMax" if made.dtype == Some(DType::Bool) => {
                let (maximum, zero) = (self.renamed(node.0.clone()), self.int(0));
                self.push(new_node("Greater", &[&maximum, &zero], output, &[]));
            }
            // Before an integer product, a step of difference is noise, and rten fuses the pair.
            "DynamicQuantizeLinear" if !self.multiplied.contains(output) => {
                self.dynamic_quantize(node, input)
            }
            "Conv" | "ConvInteger" | "ConvTranspose" | "MaxPool" | "AveragePool" => {
                self.window_defaults(node, second_rank)
            }
            _ => return Ok(self.guard_size(node) || self.guard_integers(node)),
        }
        Ok(true)
    }

    /// rten would keep 2 as 2, and make 0.5 false.
    fn cast_to_bool(&mut self, input: &str, output: &str) {
        let (float, zero) = (self.cast_to_float(input), self.float(0.0));
        let is_zero = self.add("Equal", &[&float, &zero], &[]);
        self.push(new_node("Not", &[&is_zero], output, &[]));
    }

    /// Before opset 11, the bounds are attributes.
    fn clip(&mut self, node: Node<'_, 'a>, input: &str, output: &str) {
        let [low, high] =
            [(1, "min", f32::MIN), (2, "max", f32::MAX)].map(|(at, name, default)| {
                match node.inputs().nth(at).filter(|bound| !bound.is_empty()) {
                    Some(bound) => bound.to_owned(),
                    None => self.float(node.attribute(name).map_or(default, |held| {
                        held.floats(attribute::F).last().unwrap_or(0.0)
                    })),
                }
            });
        let raised = self.add("Max", &[input, &low], &[]);
        self.push(new_node("Min", &[&raised, &high], output, &[]));
    }

    /// Before opset 13, these span every axis from `axis` on.
    fn old_softmax(&mut self, node: Node<'_, 'a>, input: &str, output: &str) -> bool {
        match node.int("axis").unwrap_or(1) {
            -1 => return false,
            // Exporters mean the last axis by this. It is in attention, which rten fuses if left whole.
            axis @ 2.. if self.is_in_main_graph() => {
                self.push(node.0.clone());
                let shape = self.add("Shape", &[output], &[]);
                let (rank, most) = (
                    self.add("Size", &[&shape], &[]),
                    self.int(axis.saturating_add(1)),
                );
                let has_more = self.add("Greater", &[&rank, &most], &[]);
                let problem =
                    "spans several axes, as it could before opset 13, and rten would use one";
                let token = self.guard(node, &has_more, problem);
                self.keep(token);
            }
            axis => {
                let (rows, shape) = (
                    self.add("Flatten", &[input], &[("axis", axis)]),
                    self.add("Shape", &[input], &[]),
                );
                let result = self.add(node.op_type(), &[&rows], &[("axis", -1)]);
                self.push(new_node(
                    "Reshape",
                    &[&result, &shape],
                    output,
                    &[("allowzero", 1)],
                ));
            }
        }
        true
    }

    /// Of equal elements, rten's `ArgMax` takes the last and its `TopK` the first.
    fn arg_extreme(&mut self, node: Node<'_, 'a>, input: &str, output: &str) {
        let (axis, keep) = (
            node.int("axis").unwrap_or(0),
            node.int("keepdims").unwrap_or(1),
        );
        if node.int("select_last_index").unwrap_or(0) != 0 {
            return self.push(new_node(
                node.op_type(),
                &[input],
                output,
                &[("axis", axis), ("keepdims", keep)],
            ));
        }
        let (one, values, indices) = (self.list(1), self.fresh_name(), self.fresh_name());
        let attributes = [
            ("axis", axis),
            ("largest", (node.op_type() == "ArgMax").into()),
        ];
        let top = new_node("TopK", &[input, &one], &values, &attributes);
        if keep != 0 {
            return self.push(top.with(node::OUTPUT, output));
        }
        self.push(top.with(node::OUTPUT, &*indices));
        let axes = self.list(axis);
        self.push(new_node("Squeeze", &[&indices, &axes], output, &[]));
    }

    /// A true division, as the divisor is no longer a scalar.
    fn divide(&mut self, dividend: &str, divisor: &str, output: &str) {
        let shape = self.add("Shape", &[dividend], &[]);
        let divisors = self.add("Expand", &[divisor, &shape], &[]);
        self.push(new_node("Div", &[dividend, &divisors], output, &[]));
    }

    /// A true division even of one element, for twice the work: each is divided in a pair.
    pub(crate) fn divide_few(&mut self, dividend: &str, divisor: &str, output: &str) {
        let (last, pair, first) = (self.list(-1), self.list(2), self.int(0));
        let [dividend, divisor] =
            [dividend, divisor].map(|name| self.add("Unsqueeze", &[name, &last], &[]));
        let divisors = self.add("Expand", &[&divisor, &pair], &[]);
        let pairs = self.add("Div", &[&dividend, &divisors], &[]);
        self.push(new_node(
            "Gather",
            &[&pairs, &first],
            output,
            &[("axis", -1)],
        ));
    }

    /// rten's own multiplies by the scale's reciprocal, which moves ties, and lets the scale be zero.
    fn dynamic_quantize(&mut self, node: Node<'_, 'a>, input: &str) {
        let mut wanted = node.outputs().map(str::to_owned);
        let [y, scale, zero_point] = [(); 3].map(|()| {
            wanted
                .next()
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| self.fresh_name())
        });
        let (unused, raw_scale) = (self.fresh_name(), self.fresh_name());
        self.push(
            new_node(node.op_type(), &[input], &unused, &[])
                .with(node::OUTPUT, &*raw_scale)
                .with(node::OUTPUT, &*zero_point),
        );

        let (zero, one) = (self.float(0.0), self.float(1.0));
        let is_zero = self.add("Equal", &[&raw_scale, &zero], &[]);
        self.push(new_node(
            "Where",
            &[&is_zero, &one, &raw_scale],
            &scale,
            &[],
        ));
        let steps = self.fresh_name();
        self.divide(input, &scale, &steps);
        self.push(new_node(
            "QuantizeLinear",
            &[&steps, &one, &zero_point],
            &y,
            &[],
        ));
    }

    /// rten needs these optional attributes spelt out.
    fn window_defaults(&mut self, node: Node<'_, 'a>, weight_rank: Option<usize>) {
        let given = |name| node.attribute(name);
        let axes = given("kernel_shape").map(|held| held.ints(attribute::INTS).count());
        let mut message = node.0.clone();
        if let Some(axes) = axes.or(weight_rank.and_then(|rank| rank.checked_sub(2))) {
            let is_automatic =
                given("auto_pad").is_some_and(|held| held.text(attribute::S) != "NOTSET");
            let is_pool = node.op_type().ends_with("Pool");
            for (name, values, applies) in [
                ("strides", vec![1; axes], true),
                ("dilations", vec![1; axes], !is_pool),
                ("pads", vec![0; 2 * axes], !is_automatic),
            ] {
                if applies && given(name).is_none() {
                    message.push(node::ATTRIBUTE, ints_attribute(name, &values));
                }
            }
        }
        self.push(message);
    }
}
