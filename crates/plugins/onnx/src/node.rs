use std::fmt;

use opdock_plugin::DType;

use crate::schema::{Kind, attribute, attribute_type, node, tensor as field};
use crate::{Field, Message, tensor};

/// A node's message, for reading. It prints as an error would name it.
#[derive(Debug, Clone, Copy)]
pub struct Node<'m, 'a>(pub &'m Message<'a>);

impl<'m, 'a> Node<'m, 'a> {
    /// Such as `Add`.
    pub fn op_type(self) -> &'m str {
        self.0.text(node::OP_TYPE)
    }

    /// Empty for ONNX's standard ops.
    pub fn domain(self) -> &'m str {
        match self.0.text(node::DOMAIN) {
            "ai.onnx" => "",
            domain => domain,
        }
    }

    /// `Add` for a standard op, and otherwise its name in opdock's registry: `domain::type`.
    pub fn op(self) -> String {
        match self.domain() {
            "" => self.op_type().to_owned(),
            domain => format!("{domain}::{}", self.op_type()),
        }
    }

    /// Names, which are empty where an optional input is absent.
    pub fn inputs(self) -> impl Iterator<Item = &'m str> {
        self.0.texts(node::INPUT)
    }

    /// Names, which are empty where an optional output is not wanted.
    pub fn outputs(self) -> impl Iterator<Item = &'m str> {
        self.0.texts(node::OUTPUT)
    }

    /// Each attribute with its name.
    pub fn attributes(self) -> impl Iterator<Item = (&'m str, &'m Message<'a>)> {
        self.0
            .children(node::ATTRIBUTE)
            .map(|message| (message.text(attribute::NAME), message))
    }

    /// The attribute of this name.
    pub fn attribute(self, name: &str) -> Option<&'m Message<'a>> {
        self.attributes()
            .find_map(|(other, held)| (other == name).then_some(held))
    }

    /// An attribute that is an integer.
    pub fn int(self, name: &str) -> Option<i64> {
        Some(self.attribute(name)?.int(attribute::I).unwrap_or(0))
    }

    /// A copy that reads `name` as its input at `position`.
    pub fn with_input(self, position: usize, name: &str) -> Message<'a> {
        let mut copy = self.0.clone();
        copy.remove(node::INPUT);
        for (index, input) in self.inputs().enumerate() {
            copy.push(node::INPUT, if index == position { name } else { input });
        }
        copy
    }
}

impl fmt::Display for Node<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.text(node::NAME) {
            "" => write!(
                f,
                "the {} node that makes {:?}",
                self.op().escape_debug(),
                self.outputs().next().unwrap_or("")
            ),
            name => write!(f, "the {} node {name:?}", self.op().escape_debug()),
        }
    }
}

/// A node with one output, and integer attributes.
pub fn new_node<'a>(
    op_type: &str,
    inputs: &[&str],
    output: &str,
    attributes: &[(&str, i64)],
) -> Message<'a> {
    let mut message = Message::new(Kind::Node)
        .with(node::OP_TYPE, op_type)
        .with(node::OUTPUT, output);
    for &input in inputs {
        message.push(node::INPUT, input);
    }
    for &(name, value) in attributes {
        let named = Message::new(Kind::Attribute).with(attribute::NAME, name);
        message.push(
            node::ATTRIBUTE,
            named
                .with(attribute::TYPE, attribute_type::INT)
                .with(attribute::I, value),
        );
    }
    message
}

/// A `Constant` node, in the form that every opset has. `data` is little-endian.
pub fn new_constant<'a>(output: &str, dtype: DType, shape: &[i64], data: &[u8]) -> Message<'a> {
    let stored = shape
        .iter()
        .fold(Message::new(Kind::Tensor), |stored, &size| {
            stored.with(field::DIMS, size)
        })
        .with(field::DATA_TYPE, tensor::code(dtype))
        .with(field::RAW_DATA, Field::Bytes(data.to_vec().into()));
    let value = Message::new(Kind::Attribute)
        .with(attribute::NAME, "value")
        .with(attribute::TYPE, attribute_type::TENSOR)
        .with(attribute::T, stored);
    new_node("Constant", &[], output, &[]).with(node::ATTRIBUTE, value)
}

/// An attribute that is a list of integers.
pub fn ints_attribute<'a>(name: &str, values: &[i64]) -> Message<'a> {
    let named = Message::new(Kind::Attribute)
        .with(attribute::NAME, name)
        .with(attribute::TYPE, attribute_type::INTS);
    values
        .iter()
        .fold(named, |list, &value| list.with(attribute::INTS, value))
}
