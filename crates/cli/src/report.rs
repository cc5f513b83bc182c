//! The one JSON object that a command prints.

use opdock::tensor::Tensor;
use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use crate::tensors::scalar::{self, Scalar, shortest};

pub struct Report {
    pub json: Value,
    /// The `data` of each of the `outputs`. As JSON values it would take many times its size, so it
    /// is turned into text only as it is printed.
    pub data: Vec<Tensor>,
}

impl From<Value> for Report {
    fn from(json: Value) -> Self {
        let data = Vec::new();
        Self { json, data }
    }
}

/// An object in which one key has another value.
struct With<'a, T>(&'a Value, &'a str, T);

impl<T: Serialize> Serialize for With<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (key, value) in self.0.as_object().into_iter().flatten() {
            match key == self.1 {
                true => map.serialize_entry(key, &self.2)?,
                false => map.serialize_entry(key, value)?,
            }
        }
        map.end()
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.data.is_empty() {
            return self.json.serialize(serializer);
        }
        let outputs = self.json["outputs"].as_array().into_iter().flatten();
        let filled = |(output, tensor)| With(output, "data", Elements(tensor));
        let outputs: Vec<_> = outputs.zip(&self.data).map(filled).collect();
        With(&self.json, "outputs", outputs).serialize(serializer)
    }
}

/// Every element of a contiguous CPU tensor, in row-major order.
struct Elements<'a>(&'a Tensor);

impl Serialize for Elements<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let element = scalar::elements(self.0).map_err(S::Error::custom)?;
        let float = |value: f64| match value {
            _ if value.is_finite() => json!(shortest(value, self.0.dtype())),
            // JSON has no such numbers. Python's `float` and JavaScript's `Number` read these strings.
            _ if value.is_nan() => "NaN".into(),
            _ => (if value > 0.0 { "Infinity" } else { "-Infinity" }).into(),
        };
        serializer.collect_seq((0..self.0.len()).map(|index| match element(index) {
            Scalar::Bool(value) => value.into(),
            Scalar::Int(value) => json!(value),
            Scalar::Float(value) => float(value),
            Scalar::Complex(parts) => parts.into_iter().map(float).collect(),
            Scalar::Text(text) => text.into(),
        }))
    }
}
