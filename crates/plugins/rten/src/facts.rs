//! What simple rules say about a model's values, which rten forgets when it narrows them.

use std::collections::HashMap;

use opdock_onnx::schema::{attribute, graph, tensor as field, value_info};
use opdock_onnx::{Message, Node, describe, tensor};
use opdock_plugin::DType;

#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub(crate) dtype: Option<DType>,
    /// Known for inputs, weights and constants.
    pub(crate) rank: Option<usize>,
    pub(crate) origin: Origin,
}

/// What a value is computed from.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Constants,
    /// The sizes of tensors, and constants.
    Sizes,
    #[default]
    Data,
}

/// The facts so far, by name. Nodes are in an order in which inputs come first.
#[derive(Default)]
pub(crate) struct Known(HashMap<String, Facts>);

impl Known {
    pub(crate) fn of(&self, name: &str) -> Facts {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// Notes a graph's inputs and weights.
    pub(crate) fn enter(&mut self, body: &Message<'_>) {
        let inputs = body
            .children(graph::INPUT)
            .map(|input| (input.text(value_info::NAME), declared(input)));
        let weights = body
            .children(graph::INITIALIZER)
            .map(|weight| (weight.text(field::NAME), stored(weight)));
        self.0.extend(
            inputs
                .chain(weights)
                .map(|(name, facts)| (name.to_owned(), facts)),
        );
    }

    /// Notes a node's outputs, after the nodes of its subgraphs.
    pub(crate) fn learn(&mut self, node: Node<'_, '_>) {
        let origins = node
            .inputs()
            .filter(|input| !input.is_empty())
            .map(|input| self.of(input).origin);
        let origin = match node.op_type() {
            "Shape" | "Size" => Origin::Sizes,
            "Range" | "Expand" | "ConstantOfShape" | "If" | "Loop" => Origin::Data,
            _ => origins.max().unwrap_or(Origin::Constants),
        };
        let rank = match node.op_type() {
            "Constant" => constant(node).rank,
            "Identity" | "Cast" | "DequantizeLinear" => {
                node.inputs().next().and_then(|input| self.of(input).rank)
            }
            _ => None,
        };
        for (position, output) in node.outputs().enumerate() {
            let facts = Facts {
                dtype: self.dtype(node, position),
                rank,
                origin,
            };
            self.0.insert(output.to_owned(), facts);
        }
    }

    fn dtype(&self, node: Node<'_, '_>, position: usize) -> Option<DType> {
        let like = |position| self.of(node.inputs().nth(position)?).dtype;
        let named = |name| node.int(name).and_then(tensor::dtype);
        match (node.op_type(), position) {
            ("Constant" | "ConstantOfShape", _) => constant(node).dtype,
            (op @ ("If" | "Loop"), _) => {
                let body = node
                    .attributes()
                    .find_map(|(_, held)| held.child(attribute::G))?;
                let inner = body
                    .children(graph::OUTPUT)
                    .nth(position + usize::from(op == "Loop"))?;
                declared(inner)
                    .dtype
                    .or(self.of(inner.text(value_info::NAME)).dtype)
            }
            ("Shape" | "Size" | "NonZero" | "ArgMax" | "ArgMin" | "SequenceLength", _)
            | ("TopK" | "MaxPool", 1) => Some(DType::I64),
            (
                "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsInf" | "IsNaN",
                _,
            )
            | ("Dropout", 1) => Some(DType::Bool),
            ("MatMulInteger" | "ConvInteger", _) => Some(DType::I32),
            ("DynamicQuantizeLinear", 0 | 2) => Some(DType::U8),
            ("CastLike" | "Where" | "DequantizeLinear", _) => like(1),
            ("OneHot" | "QuantizeLinear", _) => like(2),
            _ => named("to").or(named("dtype")).or(like(0)),
        }
    }
}

fn declared(value: &Message<'_>) -> Facts {
    let Ok(Some(info)) = describe(value, "value") else {
        return Facts::default();
    };
    Facts {
        dtype: Some(info.dtype()),
        rank: info.shape().map(<[_]>::len),
        origin: Origin::Data,
    }
}

fn stored(weight: &Message<'_>) -> Facts {
    Facts {
        dtype: tensor::dtype_of(weight),
        rank: Some(weight.ints(field::DIMS).count()),
        origin: Origin::Constants,
    }
}

fn constant(node: Node<'_, '_>) -> Facts {
    match node.attributes().next() {
        Some(("value", held)) => held.child(attribute::T).map(stored).unwrap_or_default(),
        other => {
            let name = other.map_or("", |(name, _)| name);
            let dtype = if name.starts_with("value_int") {
                DType::I64
            } else {
                DType::F32
            };
            Facts {
                dtype: Some(dtype),
                rank: Some(name.ends_with('s').into()),
                origin: Origin::Constants,
            }
        }
    }
}
