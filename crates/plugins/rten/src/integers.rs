//! rten holds `i64` as `i32`. An op that makes one is exact, guarded or refused.

use opdock_onnx::facts::Origin;
use opdock_onnx::schema::{attribute, node};
use opdock_onnx::{Message, Node, new_node, unsupported};
use opdock_plugin::{DType, Result};

use crate::editor::Editor;

const TOO_WIDE: &str = "has a result that does not fit the 32 bits that rten has for i64";
const I32_LIMIT: f32 = (1u32 << 31) as f32;
/// Floats have every integer below this.
const F32_LIMIT: f32 = (1 << f32::MANTISSA_DIGITS) as f32;

/// Whether an op's results are indices, or else fit 32 bits whenever its inputs do.
fn is_exact(op: &str) -> bool {
    let moves = "Concat ConcatFromSequence Constant ConstantOfShape DepthToSpace Expand EyeLike Flatten \
                 Gather GatherElements GatherND Identity If Loop OneHot Pad Reshape ReverseSequence \
                 SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert Slice Split \
                 SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze Where";
    let selects = "ArgMax ArgMin Clip Max MaxPool Min Multinomial NonZero Range Relu SequenceLength \
                   Shape Sign TopK";
    moves
        .split(' ')
        .chain(selects.split(' '))
        .any(|name| name == op)
}

/// How an op's result can fail to fit.
enum Risk {
    /// By arithmetic on the inputs at the positions that this accepts.
    Wraps(fn(usize) -> bool),
    Scatter,
    Cast,
    Quotient,
    Extreme,
    Count,
}

fn risk(op: &str) -> Option<Risk> {
    Some(match op {
        "Abs" | "Add" | "Mul" | "Neg" | "Pow" | "Sub" | "Sum" => Risk::Wraps(|_| true),
        "CumSum" | "ReduceL1" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => {
            Risk::Wraps(|position| position == 0)
        }
        "Scatter" | "ScatterElements" | "ScatterND" => Risk::Scatter,
        "Cast" | "CastLike" => Risk::Cast,
        "Div" | "Mod" => Risk::Quotient,
        "ReduceMax" | "ReduceMin" => Risk::Extreme,
        "Size" => Risk::Count,
        _ => return None,
    })
}

impl<'a> Editor<'a> {
    /// Refuses a node that may make an `i64`, unless it is exact or can be guarded.
    pub(crate) fn check_exact(&self, node: Node<'_, 'a>) -> Result<()> {
        let op = node.op_type();
        for output in node.outputs().filter(|output| !output.is_empty()) {
            let problem = match self.known.of(output).dtype {
                // rten or `replace` names the type that is missing.
                None if matches!(op, "Cast" | "CastLike") => continue,
                None if !node.domain().is_empty() => "is not an op that rten has for such inputs",
                None if !is_exact(op) || matches!(op, "Clip" | "Range" | "Relu" | "Sign") => {
                    "has a type that the nodes before it do not give, so rten's result cannot be checked"
                }
                Some(DType::I64) if !is_exact(op) && risk(op).is_none() => {
                    "computes in i64, which rten does not do exactly for this op"
                }
                _ => continue,
            };
            return Err(unsupported(format_args!(
                "{node} {problem}\nhelp: use the onnxruntime backend"
            )));
        }
        Ok(())
    }

    /// Appends `node` and a guard, or returns false if it needs none.
    pub(crate) fn guard_integers(&mut self, node: Node<'_, 'a>) -> bool {
        let [first, second] = [0, 1].map(|at| node.inputs().nth(at).unwrap_or_default());
        let made = self.known.of(node.0.text(node::OUTPUT));
        let is_float = |name| matches!(self.known.of(name).dtype, Some(DType::F32 | DType::F16));
        let reduction = node.attribute("reduction");
        let reduction = reduction.map(|held| held.text(attribute::S));

        match (risk(node.op_type()), made.dtype) {
            // rten raises to a float's power in `f32`.
            (_, Some(DType::I64 | DType::I32)) if node.op_type() == "Pow" && is_float(second) => {
                let problem =
                    "has a result that is too large for the f32 in which rten computes it";
                self.check_result(node, problem, |this, result| {
                    let result = this.cast_to_float(result);
                    this.reaches(&result, F32_LIMIT)
                });
            }
            // Sizes are never so far below 0.
            (Some(Risk::Quotient), Some(DType::I64 | DType::I32))
                if made.origin == Origin::Data
                    && self.known.literal(second).is_none_or(|by| by.contains(&-1)) =>
            {
                self.guard_quotient(node, first, second);
            }
            (Some(Risk::Wraps(is_operand)), Some(DType::I64)) => {
                self.check_result(node, TOO_WIDE, |this, result| {
                    this.has_wrapped(node, is_operand, result)
                });
            }
            (Some(Risk::Scatter), Some(DType::I64)) if matches!(reduction, Some("add" | "mul")) => {
                self.check_result(node, TOO_WIDE, |this, result| {
                    this.has_wrapped(node, |position| position != 1, result)
                });
            }
            (Some(Risk::Cast), Some(DType::I64)) if is_float(first) => {
                self.check_result(node, TOO_WIDE, |this, _| this.reaches(first, I32_LIMIT));
            }
            // The extreme of no elements is a limit of the type.
            (Some(Risk::Extreme), Some(DType::I64)) => {
                self.check_result(node, TOO_WIDE, |this, result| {
                    let [given, made] = [first, result].map(|name| this.count(name));
                    this.add("Less", &[&given, &made], &[])
                });
            }
            (Some(Risk::Count), _) => self.check_result(node, TOO_WIDE, |this, _| {
                let count = this.count(first);
                this.reaches(&count, I32_LIMIT)
            }),
            _ => return false,
        }
        true
    }

    /// Appends `node`, and a guard against the `faults` of its result.
    fn check_result(
        &mut self,
        node: Node<'_, 'a>,
        problem: &str,
        faults: impl FnOnce(&mut Self, &str) -> String,
    ) {
        let output = node.0.text(node::OUTPUT);
        if self.known.of(output).origin == Origin::Data {
            let result = self.renamed(node.0.clone());
            let faults = faults(self, &result);
            let token = self.guard(node, &faults, problem);
            self.push(new_node("Add", &[&result, &token], output, &[]));
        } else {
            // rten infers shapes through arithmetic on sizes, and needs them for some fusions.
            self.push(node.0.clone());
            let faults = faults(self, output);
            let token = self.guard(node, &faults, problem);
            self.keep(token);
        }
    }

    /// A result that wrapped differs from the same op's on floats by about a multiple of 2^32.
    pub(crate) fn has_wrapped(
        &mut self,
        node: Node<'_, 'a>,
        is_operand: fn(usize) -> bool,
        result: &str,
    ) -> String {
        let mut twin: Message<'a> = node.0.clone();
        twin.remove(node::NAME);
        for (position, input) in node.inputs().enumerate() {
            if is_operand(position) {
                twin = Node(&twin).with_input(position, &self.cast_to_float(input));
            }
        }
        let (expected, found) = (self.renamed(twin), self.cast_to_float(result));
        let difference = self.add("Sub", &[&expected, &found], &[]);
        self.reaches(&difference, I32_LIMIT)
    }

    /// rten panics when it divides the smallest `i32` by -1.
    fn guard_quotient(&mut self, node: Node<'_, 'a>, dividend: &str, divisor: &str) {
        let (smallest, minus_one) = (self.int(i32::MIN.into()), self.int(-1));
        let is_smallest = self.add("Equal", &[dividend, &smallest], &[]);
        let is_minus_one = self.add("Equal", &[divisor, &minus_one], &[]);
        let faults = self.add("And", &[&is_smallest, &is_minus_one], &[]);
        let problem = "divides the smallest 32-bit integer by -1, which overflows in rten";
        let token = self.guard(node, &faults, problem);
        let divisor = self.after(&token, divisor);
        self.push(node.with_input(1, &divisor));
    }
}
