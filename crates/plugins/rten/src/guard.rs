//! Nodes that stop a run which would go wrong.
//!
//! rten takes no custom ops, so a guard is a `Gather` from a list of one 0, at the number of faults.
//! With none it gives that 0, its token. Otherwise it fails, and its name says why. A node that reads
//! the token runs only after the guard has passed.

use std::fmt::Display;

use opdock_onnx::schema::node;
use opdock_onnx::{Node, new_node, unsupported};
use opdock_plugin::Error;

use crate::editor::Editor;

/// On both sides of the reason, in a guard's name.
const MARK: &str = "\0\0";

impl Editor<'_> {
    /// Fails the run if an element of `faults` is true, and returns the token.
    pub(crate) fn guard(&mut self, about: Node<'_, '_>, faults: &str, problem: &str) -> String {
        let count = self.add("ReduceSum", &[faults], &[("keepdims", 0)]);
        let zero = self.list(0);
        let name = format!("{}{MARK}{about} {problem}{MARK}", self.fresh_name());
        self.renamed(new_node("Gather", &[&zero, &count], "", &[]).with(node::NAME, &*name))
    }

    /// Whether each float's magnitude is `limit` or more, or is NaN.
    pub(crate) fn reaches(&mut self, floats: &str, limit: f32) -> String {
        let (magnitudes, limit) = (self.add("Abs", &[floats], &[]), self.float(limit));
        let is_within = self.add("Less", &[&magnitudes, &limit], &[]);
        self.add("Not", &[&is_within], &[])
    }

    /// The same integers, once a guard has passed. rten can no longer infer shapes from them.
    pub(crate) fn after(&mut self, token: &str, integers: &str) -> String {
        self.add("Add", &[integers, token], &[])
    }
}

/// The reason, if rten's error is a guard's. One that reads only constants fails at the load.
pub(crate) fn failed(error: &impl Display) -> Option<Error> {
    let error = error.to_string();
    let reason = error.split(MARK).nth(1)?;
    Some(unsupported(format_args!(
        "{reason}\nhelp: use the onnxruntime backend"
    )))
}
