//! Keeps integer divisions from the processor's trap, which would end the process.
//!
//! A division becomes one node of our own [`op`], as even one more node for each would make a load
//! several times slower. ONNX Runtime folds only standard ops, so a division that it may fold stays,
//! behind a [`guard`] of those.

mod guard;
mod op;
mod shape;

use opdock_onnx::facts::{Known, Origin};
use opdock_onnx::schema::{attribute, graph, node};
use opdock_onnx::{Message, Model, Node};
use opdock_plugin::{DType, Error, Status};

use self::op::Operation;
pub(crate) use self::op::{Division, Divisions};
pub(crate) use self::shape::infer_shape;
use crate::custom_op::{self, Op};

/// On both sides of a fault's reason, which reaches us inside a message of ONNX Runtime's.
const MARK: &str = "<opdock guard>";

/// Rewrites the divisions that may trap, and returns the ops that the model then needs. Unless it
/// `may_replace` them they all stay, as another provider than the CPU's may want to run them.
pub(crate) fn guard(model: &mut Model<'_>, may_replace: bool) -> Vec<Op<'static>> {
    let mut editor = Editor {
        may_replace,
        ..Editor::default()
    };
    // Earlier opsets broadcast only on request.
    if model.opset().is_some_and(|version| version >= 7) {
        editor.graph(model.graph_mut(), &[]);
    }
    if !editor.ops.is_empty() {
        custom_op::import(model);
    }
    editor.ops.into_iter().map(Op::Division).collect()
}

/// The reason if `error` is a division's, and otherwise itself.
pub(crate) fn explain(error: Error) -> Error {
    match error.message().split(MARK).nth(1) {
        Some(reason) => Error::new(Status::INVALID_ARGUMENT, reason),
        None => error,
    }
}

fn by_zero(node: impl std::fmt::Display) -> String {
    format!("{MARK}{node} divides an integer by 0{MARK}")
}

fn overflow(node: impl std::fmt::Display, dtype: DType) -> String {
    format!("{MARK}{node} divides the smallest {dtype} by -1, which overflows{MARK}")
}

#[derive(Default)]
struct Editor<'a> {
    may_replace: bool,
    known: Known,
    guards: guard::Guards<'a>,
    ops: Vec<Divisions>,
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
            self.division(&mut message);
            for message in self.guards.added.drain(..).chain([message]) {
                body.push(graph::NODE, message);
            }
        }
        self.known.leave(body);
    }

    /// Rewrites `message`, if it is a division that may trap.
    fn division(&mut self, message: &mut Message<'a>) -> Option<()> {
        let node = Node(message);
        if !matches!((node.domain(), node.op_type()), ("", "Div" | "Mod")) {
            return None;
        }
        let (dividend, divisor) = (node.inputs().next()?, node.inputs().nth(1)?);
        let facts = [dividend, divisor].map(|name| self.known.of(name));
        let dtype = facts[1].dtype.or(facts[0].dtype)?;
        let kernel = op::kernel(dtype)?;
        let is_safe = |values: &[i64]| !values.contains(&0) && !values.contains(&-1);
        if self.known.literal(divisor).is_some_and(is_safe) {
            return None;
        }

        let may_fold = facts.iter().all(|facts| facts.origin != Origin::Data);
        let agree = facts[0].dtype.is_none_or(|other| other == dtype);
        // A malformed node stays too, so that ONNX Runtime refuses it in its own words.
        let Some(operation) =
            Operation::of(node).filter(|_| self.may_replace && agree && !may_fold)
        else {
            *message = self.guards.around(node, dividend, divisor, dtype);
            return Some(());
        };
        let scalars = facts.map(|facts| facts.rank == Some(0));
        let is_alike = |op: &Divisions| (op.dtype, op.scalars) == (dtype, scalars);
        let place = self.ops.iter().position(is_alike).unwrap_or_else(|| {
            self.ops.push(Divisions::new(dtype, scalars));
            self.ops.len() - 1
        });
        let op = &mut self.ops[place];
        op.nodes.push(Division::new(node, operation, dtype, kernel));
        custom_op::redirect(message, &op.name, op.nodes.len() - 1);
        Some(())
    }
}
