use opdock_onnx::unsupported;
use opdock_plugin::Result;
use rten::Value;
use rten_tensor::{AsView, Layout};

/// A condition under which a run's results are right. Its evidence is an extra output of the model.
pub(crate) struct Guard {
    /// The node that it is about.
    pub(crate) node: String,
    pub(crate) condition: Condition,
}

pub(crate) enum Condition {
    /// The evidence is a shape of this length.
    Rank(i64),
    /// The evidence is floats in the range of `i32`.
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
