//! Guards integer divisions, as the processor's trap would end the process.
//!
//! A guard is a `Gather` from a list of one 0, at 1 where there is a fault. It then fails, and its name
//! says why. Otherwise its zeros are added to the divisor, so the division waits for it.

use opdock_onnx::facts::Known;
use opdock_onnx::schema::{attribute, graph, node};
use opdock_onnx::{Message, Model, Node, new_constant, new_node, tensor};
use opdock_plugin::{DType, Error, Status};

/// On both sides of the reason, in a guard's name.
const MARK: &str = "<opdock guard>";

pub(crate) fn guard(model: &mut Model<'_>) {
    // Earlier opsets broadcast only on request.
    if model.opset().is_some_and(|version| version >= 7) {
        Editor::default().graph(model.graph_mut(), &[]);
    }
}

/// The reason if `error` is a guard's, and otherwise itself.
pub(crate) fn explain(error: Error) -> Error {
    match error.message().split(MARK).nth(1) {
        Some(reason) => Error::new(Status::INVALID_ARGUMENT, reason),
        None => error,
    }
}

#[derive(Default)]
struct Editor<'a> {
    known: Known,
    /// The nodes to put before the current one.
    added: Vec<Message<'a>>,
    names: usize,
}

impl<'a> Editor<'a> {
    fn graph(&mut self, body: &mut Message<'a>, arguments: &[Option<DType>]) {
        self.known.enter(body, arguments);
        for mut message in body.take_children(graph::NODE) {
            let arguments = self.known.arguments(Node(&message));
            for held in message.children_mut(node::ATTRIBUTE) {
                held.children_mut(attribute::G)
                    .for_each(|inner| self.graph(inner, &arguments));
            }
            self.known.learn(Node(&message));
            let message = self.guarded(Node(&message)).unwrap_or(message);
            for message in self.added.drain(..).chain([message]) {
                body.push(graph::NODE, message);
            }
        }
        self.known.leave(body);
    }

    /// What stands for `node`, if it is a division that may trap.
    fn guarded(&mut self, node: Node<'_, 'a>) -> Option<Message<'a>> {
        if !matches!(&*node.op(), "Div" | "Mod") {
            return None;
        }
        let (dividend, divisor) = (node.inputs().next()?, node.inputs().nth(1)?);
        let dtype = (self.known.of(divisor).dtype).or(self.known.of(dividend).dtype)?;
        // Narrower integers are widened before they are divided.
        let smallest = match dtype {
            DType::I64 => Some(i64::MIN),
            DType::I32 => Some(i32::MIN.into()),
            DType::I8 | DType::I16 | DType::U8 | DType::U16 | DType::U32 | DType::U64 => None,
            _ => return None,
        };
        let is_safe = |values: &[i64]| !values.contains(&0) && !values.contains(&-1);
        if self.known.literal(divisor).is_some_and(is_safe) {
            return None;
        }

        let mut by = self.cast(divisor, DType::I64);
        let is_zero = self.equals(&by, 0);
        by = self.unless(&is_zero, &by, format!("{node} divides an integer by 0"));
        if let Some(smallest) = smallest {
            let wide = self.cast(dividend, DType::I64);
            let (is_smallest, is_minus_one) = (self.equals(&wide, smallest), self.equals(&by, -1));
            let faults = self.add(new_node("And", &[&is_smallest, &is_minus_one], "", &[]));
            let reason = format!("{node} divides the smallest {dtype} by -1, which overflows");
            by = self.unless(&faults, &by, reason);
        }
        Some(node.with_input(1, &self.cast(&by, dtype)))
    }

    /// `values`, broadcast to the shape of `faults`, none of which may be true.
    fn unless(&mut self, faults: &str, values: &str, reason: String) -> String {
        let (indices, zero) = (self.cast(faults, DType::I64), self.constant(&[1], 0));
        let name = format!("{MARK}{reason}{MARK}{}", self.names);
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
