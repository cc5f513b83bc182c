//! Walks a model, and lets `corrections` replace each node.

use std::collections::HashSet;

use opdock_onnx::schema::{Kind, attribute, graph, node, value_info};
use opdock_onnx::{Message, Model, Node, new_node, tensor};
use opdock_plugin::{DType, Result};

use crate::facts::Known;
use crate::guard::{Condition, Guard};

/// Edits `model`, and returns a guard for each output that it has gained.
pub(crate) fn correct(model: &mut Model<'_>) -> Result<Vec<Guard>> {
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
    let main = model.graph_mut();
    editor.graph(main)?;
    let (guards, evidence): (_, Vec<String>) = editor.guards.into_iter().unzip();
    for name in evidence {
        main.push(
            graph::OUTPUT,
            Message::new(Kind::ValueInfo).with(value_info::NAME, &*name),
        );
    }
    Ok(guards)
}

#[derive(Default)]
pub(crate) struct Editor<'a> {
    pub(crate) opset: i64,
    /// The inputs of the integer products of a quantised model.
    pub(crate) multiplied: HashSet<String>,
    /// The values that may be rounded, so that their last bit matters.
    pub(crate) rounded: HashSet<String>,
    pub(crate) known: Known,
    /// The nodes so far of the graph that is being edited, and how deep that is.
    nodes: Vec<Message<'a>>,
    depth: usize,
    /// Each with the name of its evidence.
    guards: Vec<(Guard, String)>,
    names: usize,
}

impl<'a> Editor<'a> {
    fn graph(&mut self, body: &mut Message<'a>) -> Result<()> {
        self.known.enter(body);
        let outer = std::mem::take(&mut self.nodes);
        self.depth += 1;
        for mut message in body.take_children(graph::NODE) {
            for held in message.children_mut(node::ATTRIBUTE) {
                held.children_mut(attribute::G)
                    .try_for_each(|inner| self.graph(inner))?;
            }
            self.known.learn(Node(&message));
            if !self.replace(Node(&message))? {
                self.push(message);
            }
        }
        self.depth -= 1;
        for message in std::mem::replace(&mut self.nodes, outer) {
            body.push(graph::NODE, message);
        }
        Ok(())
    }

    /// A subgraph has no way to hand out evidence.
    pub(crate) fn can_guard(&self) -> bool {
        self.depth == 1
    }

    pub(crate) fn guard(&mut self, node: Node<'_, '_>, condition: Condition, evidence: String) {
        self.guards.push((
            Guard {
                node: node.to_string(),
                condition,
            },
            evidence,
        ));
    }

    /// Appends a node. rten's errors give only a node's name, so each gets one.
    pub(crate) fn push(&mut self, mut message: Message<'a>) {
        if message.text(node::NAME).is_empty() {
            let name = format!("{} #{}", Node(&message).op_type(), self.nodes.len());
            message.set(node::NAME, &*name);
        }
        self.nodes.push(message);
    }

    /// Appends a new node, and returns the name of its output.
    pub(crate) fn add(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let name = self.fresh_name();
        self.push(new_node(op, inputs, &name, attributes));
        name
    }

    pub(crate) fn int(&mut self, value: i64) -> String {
        self.add("Constant", &[], &[("value_int", value)])
    }

    pub(crate) fn float(&mut self, value: i64) -> String {
        let int = self.int(value);
        self.cast_to_float(&int)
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
