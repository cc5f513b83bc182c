//! Walks a model, and lets `corrections` replace each node.

use std::collections::HashSet;

use opdock_onnx::facts::Known;
use opdock_onnx::schema::{Kind, attribute, graph, node, value_info};
use opdock_onnx::{Message, Model, Node, ints_attribute, new_constant, new_node, tensor};
use opdock_plugin::{DType, Result};

/// Edits `model`, which may gain a last output that only makes its guards run.
pub(crate) fn correct(model: &mut Model<'_>) -> Result<()> {
    let inputs_of = |ops: &[&str]| {
        let nodes = model.nodes().filter(|node| ops.contains(&node.op_type()));
        nodes.flat_map(Node::inputs).map(str::to_owned).collect()
    };
    let mut editor = Editor {
        opset: model.opset().unwrap_or(i64::MAX),
        multiplied: inputs_of(&["MatMulInteger", "ConvInteger"]),
        rounded: inputs_of(&["Round", "Floor", "Ceil", "Cast"]),
        ..Editor::default()
    };
    editor.graph(model.graph_mut(), &[], false)
}

#[derive(Default)]
pub(crate) struct Editor<'a> {
    pub(crate) opset: i64,
    /// The inputs of the integer products of a quantised model.
    pub(crate) multiplied: HashSet<String>,
    /// The values that may be rounded, so that their last bit matters.
    pub(crate) rounded: HashSet<String>,
    pub(crate) known: Known,
    /// What the graph that is being edited has so far, and how deep it is.
    draft: Draft<'a>,
    depth: usize,
    names: usize,
}

#[derive(Default)]
struct Draft<'a> {
    nodes: Vec<Message<'a>>,
    /// The guards' tokens that no node reads.
    tokens: Vec<String>,
}

impl<'a> Editor<'a> {
    fn graph(
        &mut self,
        body: &mut Message<'a>,
        arguments: &[Option<DType>],
        is_loop: bool,
    ) -> Result<()> {
        self.known.enter(body, arguments);
        let outer = std::mem::take(&mut self.draft);
        self.depth += 1;
        for mut message in body.take_children(graph::NODE) {
            let arguments = self.known.arguments(Node(&message));
            let is_loop = Node(&message).op_type() == "Loop";
            for held in message.children_mut(node::ATTRIBUTE) {
                held.children_mut(attribute::G)
                    .try_for_each(|inner| self.graph(inner, &arguments, is_loop))?;
            }
            self.known.learn(Node(&message));
            self.round_half_inputs(&mut message);
            if !self.replace(Node(&message))? {
                self.push(message);
            }
        }
        self.depth -= 1;
        self.known.leave(body);
        self.output_tokens(body, is_loop);
        for message in std::mem::replace(&mut self.draft, outer).nodes {
            body.push(graph::NODE, message);
        }
        Ok(())
    }

    /// rten computes every output of a graph and nothing else, and an `If` ignores a spare one. A
    /// `Loop` would collect it, so there the tokens, which are 0, are added to the condition.
    fn output_tokens(&mut self, body: &mut Message<'a>, is_loop: bool) {
        let tokens = std::mem::take(&mut self.draft.tokens);
        if tokens.is_empty() {
            return;
        }
        let tokens: Vec<_> = tokens.iter().map(String::as_str).collect();
        let sum = self.add("Sum", &tokens, &[]);
        let output = |name: &str| Message::new(Kind::ValueInfo).with(value_info::NAME, name);
        if !is_loop {
            body.push(graph::OUTPUT, output(&sum));
        } else if let Some(condition) = body.children_mut(graph::OUTPUT).next() {
            *condition = output(&self.add("Add", &[condition.text(value_info::NAME), &sum], &[]));
        }
    }

    pub(crate) fn is_in_main_graph(&self) -> bool {
        self.depth == 1
    }

    /// Has a guard run at some point, though no node reads its token.
    pub(crate) fn keep(&mut self, token: String) {
        self.draft.tokens.push(token);
    }

    /// Appends a node. rten's errors give only a node's name, so each gets one.
    pub(crate) fn push(&mut self, mut message: Message<'a>) {
        if message.text(node::NAME).is_empty() {
            let name = format!("{} #{}", Node(&message).op_type(), self.draft.nodes.len());
            message.set(node::NAME, &*name);
        }
        self.draft.nodes.push(message);
    }

    /// Appends a new node, and returns the name of its output.
    pub(crate) fn add(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        self.renamed(new_node(op, inputs, "", attributes))
    }

    /// Appends a node with a new name for its one output, and returns that.
    pub(crate) fn renamed(&mut self, mut message: Message<'a>) -> String {
        let name = self.fresh_name();
        message.set(node::OUTPUT, &*name);
        self.push(message);
        name
    }

    pub(crate) fn int(&mut self, value: i64) -> String {
        self.add("Constant", &[], &[("value_int", value)])
    }

    /// A constant vector of one integer.
    pub(crate) fn list(&mut self, value: i64) -> String {
        self.ints(&[value])
    }

    pub(crate) fn ints(&mut self, values: &[i64]) -> String {
        let values = ints_attribute("value_ints", values);
        self.renamed(new_node("Constant", &[], "", &[]).with(node::ATTRIBUTE, values))
    }

    pub(crate) fn float(&mut self, value: f32) -> String {
        self.renamed(new_constant("", DType::F32, &[], &value.to_le_bytes()))
    }

    pub(crate) fn cast_to_float(&mut self, input: &str) -> String {
        self.add("Cast", &[input], &[("to", tensor::code(DType::F32))])
    }

    /// `Model::parse` refuses a name with a NUL, so this is none of the model's.
    pub(crate) fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("\0{}", self.names)
    }
}
