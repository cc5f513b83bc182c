//! Edits a model where rten's reading of it would differ from ONNX's.
//!
//! Where the difference depends on the values, the main graph gains an output: the evidence that a
//! [`Guard`] examines after each run. A subgraph has nowhere to put one.

use std::collections::HashMap;

use opdock_onnx::schema::{Kind, attribute, graph, node, tensor as field, value_info};
use opdock_onnx::{Message, Model, Node, describe, new_node, tensor, unsupported};
use opdock_plugin::{DType, Result};
use rten::Value;
use rten_tensor::{AsView, Layout};

/// Ops whose result on `i64` can be larger than their inputs.
const GROWING: [&str; 13] = [
    "Abs",
    "Add",
    "CumSum",
    "Einsum",
    "MatMul",
    "Mul",
    "Neg",
    "Pow",
    "ReduceL1",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
    "Sub",
];

/// A condition under which a run's results are right.
pub(crate) struct Guard {
    node: String,
    condition: Condition,
}

enum Condition {
    /// The evidence is a shape of this length.
    Rank(i64),
    /// The evidence is floats below 2^31 in size.
    Fits,
}

impl Guard {
    pub(crate) fn check(&self, evidence: Value) -> Result<()> {
        let fits = |value: &f32| (i32::MIN as f32..-(i32::MIN as f32)).contains(value);
        let problem = match (&self.condition, evidence) {
            (Condition::Rank(rank), shape) if shape.len() as i64 == *rank => return Ok(()),
            (Condition::Rank(_), _) => {
                "spans several axes, as it could before opset 13, and rten would use one"
            }
            (Condition::Fits, Value::FloatTensor(values)) if values.iter().all(fits) => {
                return Ok(());
            }
            (Condition::Fits, _) => {
                "has a result that does not fit the 32 bits that rten has for i64"
            }
        };
        Err(unsupported(format_args!(
            "{} {problem}\nhelp: use the onnxruntime backend",
            self.node
        )))
    }
}

/// Edits `model`, and returns a guard for each output that it has gained.
pub(crate) fn adapt(model: &mut Model<'_>) -> Result<Vec<Guard>> {
    let mut editor = Editor {
        old_softmax: model.opset().is_some_and(|opset| opset < 13),
        ..Editor::default()
    };
    editor.graph(model.graph_mut(), true)?;
    Ok(editor.guards)
}

#[derive(Default)]
struct Editor<'a> {
    old_softmax: bool,
    known: HashMap<String, Facts>,
    /// The nodes and added outputs of the graph that is being edited.
    nodes: Vec<Message<'a>>,
    evidence: Vec<String>,
    guards: Vec<Guard>,
    names: usize,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    dtype: Option<DType>,
    origin: Origin,
}

/// Arithmetic on sizes is not guarded: it stays small, and rten's optimiser removes most of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Constant,
    Sizes,
    #[default]
    Data,
}

impl<'a> Editor<'a> {
    fn graph(&mut self, body: &mut Message<'a>, is_main: bool) -> Result<()> {
        for input in body.children(graph::INPUT) {
            let facts = Facts {
                dtype: declared(input),
                origin: Origin::Data,
            };
            self.known
                .insert(input.text(value_info::NAME).to_owned(), facts);
        }
        for stored in body.children(graph::INITIALIZER) {
            let facts = Facts {
                dtype: tensor::dtype_of(stored),
                origin: Origin::Constant,
            };
            self.known
                .insert(stored.text(field::NAME).to_owned(), facts);
        }

        let outer = std::mem::take(&mut self.nodes);
        for mut message in body.take_children(graph::NODE) {
            for held in message.children_mut(node::ATTRIBUTE) {
                held.children_mut(attribute::G)
                    .try_for_each(|inner| self.graph(inner, false))?;
            }
            self.learn(Node(&message));
            self.node(message, is_main)?;
        }
        for message in std::mem::replace(&mut self.nodes, outer) {
            body.push(graph::NODE, message);
        }
        if is_main {
            for name in self.evidence.drain(..) {
                body.push(
                    graph::OUTPUT,
                    Message::new(Kind::ValueInfo).with(value_info::NAME, &*name),
                );
            }
        }
        Ok(())
    }

    fn node(&mut self, message: Message<'a>, can_guard: bool) -> Result<()> {
        let node = Node(&message);
        let (input, output) = (
            node.inputs().next().unwrap_or(""),
            node.outputs().next().unwrap_or(""),
        );
        let (from, made) = (self.facts(input), self.facts(output));
        match (node.op_type(), made.dtype) {
            ("CastLike", None) => {
                return Err(unsupported(format_args!(
                    "{node} casts to a type that is not declared"
                )));
            }
            // rten would keep 2 as 2, and make 0.5 false.
            ("Cast" | "CastLike", Some(DType::Bool)) if from.dtype != Some(DType::Bool) => {
                let (float, zero) = (
                    self.as_float(input),
                    self.add("Constant", &[], &[("value_int", 0)]),
                );
                let zero = self.as_float(&zero);
                let is_zero = self.add("Equal", &[&float, &zero], &[]);
                self.nodes.push(new_node("Not", &[&is_zero], output, &[]));
                return Ok(());
            }
            ("Cast" | "CastLike", Some(DType::I64))
                if can_guard
                    && made.origin != Origin::Sizes
                    && matches!(from.dtype, Some(DType::F32 | DType::F16)) =>
            {
                let copy = self.add("Ceil", &[input], &[]);
                self.guard(node, Condition::Fits, copy);
            }
            // An op that wrapped differs from its twin on floats by about a multiple of 2^32.
            (op, Some(DType::I64))
                if can_guard && made.origin != Origin::Sizes && GROWING.contains(&op) =>
            {
                let name = self.fresh_name();
                let mut twin = message.clone();
                twin.remove(node::NAME);
                twin.remove(node::INPUT);
                twin.set(node::OUTPUT, &*name);
                for (position, input) in node.inputs().enumerate() {
                    let is_axes = position > 0 && (op == "CumSum" || op.starts_with("Reduce"));
                    twin.push(
                        node::INPUT,
                        &*if is_axes {
                            input.to_owned()
                        } else {
                            self.as_float(input)
                        },
                    );
                }
                self.nodes.extend([twin, message.clone()]);
                let result = self.as_float(output);
                let difference = self.add("Sub", &[&name, &result], &[]);
                self.guard(node, Condition::Fits, difference);
                return Ok(());
            }
            // Before opset 13 these span every axis from `axis` on. Exporters mostly meant the last,
            // and for attention's sake such a node is left whole, so that rten can fuse it.
            (op @ ("Softmax" | "LogSoftmax"), _) if self.old_softmax => {
                match node.int("axis").unwrap_or(1) {
                    -1 => {}
                    axis @ 2.. if can_guard => {
                        self.nodes.push(message.clone());
                        let shape = self.add("Shape", &[output], &[]);
                        self.guard(node, Condition::Rank(axis.saturating_add(1)), shape);
                        return Ok(());
                    }
                    axis => {
                        let (rows, shape) = (
                            self.add("Flatten", &[input], &[("axis", axis)]),
                            self.add("Shape", &[input], &[]),
                        );
                        let result = self.add(op, &[&rows], &[("axis", -1)]);
                        self.nodes.push(new_node(
                            "Reshape",
                            &[&result, &shape],
                            output,
                            &[("allowzero", 1)],
                        ));
                        return Ok(());
                    }
                }
            }
            _ => {}
        }
        self.nodes.push(message);
        Ok(())
    }

    /// Notes the types of a node's outputs, as far as they follow from simple rules.
    fn learn(&mut self, node: Node<'_, '_>) {
        let like = |position| {
            node.inputs()
                .nth(position)
                .and_then(|input| self.facts(input).dtype)
        };
        let named = |name| node.int(name).and_then(tensor::dtype);
        let mut held = node.attributes().map(|(_, held)| held);
        let (value, subgraph) = (
            node.attributes().next(),
            held.find_map(|held| held.child(attribute::G)),
        );
        let origins = node
            .inputs()
            .filter(|input| !input.is_empty())
            .map(|input| self.facts(input).origin);
        let origin = match node.op_type() {
            "Shape" | "Size" => Origin::Sizes,
            "Range" | "Expand" | "ConstantOfShape" | "If" | "Loop" => Origin::Data,
            _ => origins.max().unwrap_or(Origin::Constant),
        };

        let mut learnt = Vec::new();
        for (position, output) in node.outputs().enumerate() {
            let dtype = match (node.op_type(), position) {
                ("Constant" | "ConstantOfShape", _) => match value {
                    Some(("value", held)) => held.child(attribute::T).and_then(tensor::dtype_of),
                    Some(("value_int" | "value_ints", _)) => Some(DType::I64),
                    _ => Some(DType::F32),
                },
                (op @ ("If" | "Loop"), _) => subgraph
                    .and_then(|body| {
                        body.children(graph::OUTPUT)
                            .nth(position + usize::from(op == "Loop"))
                    })
                    .and_then(|inner| {
                        declared(inner).or(self.facts(inner.text(value_info::NAME)).dtype)
                    }),
                (
                    "Shape" | "Size" | "NonZero" | "ArgMax" | "ArgMin" | "NonMaxSuppression"
                    | "SequenceLength",
                    _,
                )
                | ("TopK" | "MaxPool", 1) => Some(DType::I64),
                (
                    "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsInf"
                    | "IsNaN",
                    _,
                ) => Some(DType::Bool),
                ("MatMulInteger" | "ConvInteger", _) => Some(DType::I32),
                ("CastLike" | "Where" | "DequantizeLinear", _) => like(1),
                ("OneHot" | "QuantizeLinear", _) => like(2),
                _ => named("to").or(named("dtype")).or(like(0)),
            };
            learnt.push((output.to_owned(), Facts { dtype, origin }));
        }
        self.known.extend(learnt);
    }

    fn facts(&self, name: &str) -> Facts {
        self.known.get(name).copied().unwrap_or_default()
    }

    fn guard(&mut self, node: Node<'_, '_>, condition: Condition, evidence: String) {
        self.guards.push(Guard {
            node: node.to_string(),
            condition,
        });
        self.evidence.push(evidence);
    }

    fn as_float(&mut self, input: &str) -> String {
        self.add("Cast", &[input], &[("to", tensor::code(DType::F32))])
    }

    /// Appends a node, and returns the name of its output.
    fn add(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let name = self.fresh_name();
        self.nodes.push(new_node(op, inputs, &name, attributes));
        name
    }

    /// `Model::parse` refuses a name with a NUL, so this is none of the model's.
    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("\0{}", self.names)
    }
}

fn declared(value: &Message<'_>) -> Option<DType> {
    Some(describe(value, "value").ok()??.dtype())
}
