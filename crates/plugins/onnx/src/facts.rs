//! What simple rules say about a model's values, for the backends that add nodes to it.

use std::collections::HashMap;

use opdock_plugin::DType;

use crate::schema::{attribute, graph, tensor as field, value_info};
use crate::{Message, Node, describe, tensor};

/// The most elements of a [literal](Known::literal).
const MAX_LITERAL: usize = 64;

/// What is known of one value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Facts {
    /// The type of its elements, or of those of its tensors if it is a sequence.
    pub dtype: Option<DType>,
    /// Known for inputs, weights and constants, and through the ops that compute sizes.
    pub rank: Option<usize>,
    /// What it is computed from.
    pub origin: Origin,
}

/// What a value is computed from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Weights and constants alone.
    Constants,
    /// The sizes of tensors, and constants.
    Sizes,
    /// Anything.
    #[default]
    Data,
}

/// The facts so far, by name. Nodes are in an order in which inputs come first.
#[derive(Debug, Default)]
pub struct Known {
    /// One for each graph that has been entered and not left.
    scopes: Vec<HashMap<String, Entry>>,
    /// The types of the outputs of the graph that was left last.
    results: Vec<Option<DType>>,
}

type Entry = (Facts, Option<Vec<i64>>);

impl Known {
    /// The facts of a value of the current graph, or of one around it.
    pub fn of(&self, name: &str) -> Facts {
        self.entry(name).map(|entry| entry.0).unwrap_or_default()
    }

    /// The elements of a small constant of `i64` or `i32`.
    pub fn literal(&self, name: &str) -> Option<&[i64]> {
        self.entry(name)?.1.as_deref()
    }

    /// The types that a node passes to its subgraphs, which need not declare them.
    pub fn arguments(&self, node: Node<'_, '_>) -> Vec<Option<DType>> {
        let given = node.inputs().map(|input| self.of(input).dtype);
        match node.op_type() {
            "Loop" => [Some(DType::I64), Some(DType::Bool)]
                .into_iter()
                .chain(given.skip(2))
                .collect(),
            _ => given.collect(),
        }
    }

    /// Notes a graph's inputs and weights.
    pub fn enter(&mut self, body: &Message<'_>, arguments: &[Option<DType>]) {
        let inputs = body.children(graph::INPUT).zip(0..).map(|(input, index)| {
            let mut facts = declared(input);
            facts.dtype = facts.dtype.or(arguments.get(index).copied().flatten());
            (input.text(value_info::NAME), (facts, None))
        });
        let weights = body
            .children(graph::INITIALIZER)
            .map(|weight| (weight.text(field::NAME), stored(weight)));
        let entries = inputs.chain(weights);
        self.scopes.push(
            entries
                .map(|(name, entry)| (name.to_owned(), entry))
                .collect(),
        );
    }

    /// Forgets a graph's values.
    pub fn leave(&mut self, body: &Message<'_>) {
        let outputs = body.children(graph::OUTPUT).map(|output| {
            let found = self.of(output.text(value_info::NAME));
            declared(output).dtype.or(found.dtype)
        });
        self.results = outputs.collect();
        self.scopes.pop();
    }

    /// Notes a node's outputs, after its subgraphs have been entered and left.
    pub fn learn(&mut self, node: Node<'_, '_>) {
        let origins = node
            .inputs()
            .filter(|input| !input.is_empty())
            .map(|input| self.of(input).origin);
        let origin = match node.op_type() {
            "Shape" | "Size" => Origin::Sizes,
            "If" | "Loop" | "Scan" => Origin::Data,
            _ => origins.max().unwrap_or(Origin::Constants),
        };
        let first = node.inputs().next().unwrap_or_default();
        let rank = self.rank(node);
        for (position, output) in node.outputs().enumerate() {
            let dtype = self.dtype(node, position);
            let literal = match (&*node.op(), dtype) {
                ("Constant", _) => constant(node).1,
                ("Identity" | "Reshape" | "Squeeze" | "Unsqueeze", _)
                | ("Cast", Some(DType::I64)) => self.literal(first).map(<[_]>::to_vec),
                _ => None,
            };
            let facts = Facts {
                dtype,
                rank,
                origin,
            };
            self.insert(output, (facts, literal));
        }
    }

    /// Notes a value that has been added to the current graph.
    pub fn note(&mut self, name: &str, facts: Facts) {
        self.insert(name, (facts, None));
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.scopes.iter().rev().find_map(|scope| scope.get(name))
    }

    fn insert(&mut self, name: &str, entry: Entry) {
        if let Some(scope) = self.scopes.last_mut().filter(|_| !name.is_empty()) {
            scope.insert(name.to_owned(), entry);
        }
    }

    fn rank(&self, node: Node<'_, '_>) -> Option<usize> {
        let mut ranks = node.inputs().map(|input| self.of(input).rank);
        match node.op_type() {
            _ if !matches!(node.domain(), "" | "com.microsoft") => None,
            "Constant" => constant(node).0.rank,
            "Shape" => Some(1),
            "Size" => Some(0),
            "Identity" | "Cast" | "DequantizeLinear" | "Neg" => ranks.next()?,
            "Gather" => ranks.next()??.checked_add(ranks.next()??)?.checked_sub(1),
            "Add" | "Sub" | "Mul" | "Div" | "Equal" | "Where" => {
                ranks.try_fold(0, |most, rank| Some(most.max(rank?)))
            }
            _ => None,
        }
    }

    fn dtype(&self, node: Node<'_, '_>, position: usize) -> Option<DType> {
        let like = |position| self.of(node.inputs().nth(position)?).dtype;
        let named = |name, default| node.int(name).map_or(default, tensor::dtype);
        match node.domain() {
            "" => {}
            // Nearly all of these that take floats first give such floats first.
            "com.microsoft" if !node.op_type().contains("Quantize") => {
                return like(0).filter(|dtype| matches!(dtype, DType::F32 | DType::F16));
            }
            "com.microsoft" if node.op_type() == "DynamicQuantizeLSTM" => return like(0),
            _ => return None,
        }
        match (node.op_type(), position) {
            ("Constant" | "ConstantOfShape", _) => constant(node).0.dtype,
            ("If" | "Scan" | "SequenceMap", _) => *self.results.get(position)?,
            ("Loop", _) => *self.results.get(position + 1)?,
            (
                "Shape" | "Size" | "NonZero" | "ArgMax" | "ArgMin" | "SequenceLength"
                | "NonMaxSuppression",
                _,
            )
            | ("TopK" | "MaxPool" | "Unique", 1..) => Some(DType::I64),
            (
                "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsInf" | "IsNaN"
                | "OptionalHasElement",
                _,
            )
            | ("Dropout", 1) => Some(DType::Bool),
            ("MatMulInteger" | "ConvInteger", _) => Some(DType::I32),
            ("DynamicQuantizeLinear", 0 | 2) => Some(DType::U8),
            ("Cast" | "BitCast", _) => named("to", None),
            ("CastLike" | "Where" | "SequenceInsert", _) => like(1),
            ("DequantizeLinear", _) => named("output_dtype", None).or(like(1)),
            ("QuantizeLinear", _) => like(2).or(named("output_dtype", Some(DType::U8))),
            ("QLinearConv" | "QLinearMatMul", _) => like(7),
            ("OneHot", _) => like(2),
            ("Multinomial", _) => named("dtype", Some(DType::I32)),
            ("RandomNormal" | "RandomUniform" | "SequenceEmpty" | "TfIdfVectorizer", _) => {
                named("dtype", Some(DType::F32))
            }
            ("BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix", _) => {
                named("output_datatype", Some(DType::F32))
            }
            _ => named("dtype", like(0)),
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

fn stored(weight: &Message<'_>) -> Entry {
    let facts = Facts {
        dtype: tensor::dtype_of(weight),
        rank: Some(weight.ints(field::DIMS).count()),
        origin: Origin::Constants,
    };
    let literal = match facts.dtype {
        Some(DType::I64) => small(tensor::i64_values(weight)),
        Some(DType::I32) => {
            let raw = weight
                .byte_strings(field::RAW_DATA)
                .flat_map(|bytes| bytes.as_chunks().0)
                .map(|bytes| i32::from_le_bytes(*bytes).into());
            small(raw.chain(weight.ints(field::INT32_DATA)))
        }
        _ => None,
    };
    let count = tensor::shape(weight).ok().map(|(_, count)| count);
    (facts, literal.filter(|values| Some(values.len()) == count))
}

fn constant(node: Node<'_, '_>) -> Entry {
    let (dtype, rank, literal) = match node.attributes().next() {
        Some(("value", held)) => return held.child(attribute::T).map(stored).unwrap_or_default(),
        Some(("value_int", _)) => (DType::I64, 0, small(node.int("value_int").into_iter())),
        Some(("value_ints", held)) => (DType::I64, 1, small(held.ints(attribute::INTS))),
        Some(("value_floats", _)) => (DType::F32, 1, None),
        Some(("value_float", _)) | None => (DType::F32, 0, None),
        Some(_) => return Entry::default(),
    };
    let facts = Facts {
        dtype: Some(dtype),
        rank: Some(rank),
        origin: Origin::Constants,
    };
    (facts, literal)
}

fn small(values: impl Iterator<Item = i64>) -> Option<Vec<i64>> {
    let values: Vec<_> = values.take(MAX_LITERAL + 1).collect();
    (values.len() <= MAX_LITERAL).then_some(values)
}
