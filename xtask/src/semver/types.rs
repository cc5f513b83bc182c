//! Prints the types, bounds and signatures in rustdoc's JSON, so that equal ones give equal text.

use std::collections::BTreeSet;

use serde_json::Value;

/// Prints parts of one crate's JSON.
pub struct Printer<'a> {
    /// The name of the item that has an id. Ids and private paths differ from commit to commit.
    pub name_of: &'a dyn Fn(&Value) -> String,
    /// What `Self` stands for.
    pub own_type: &'a str,
}

impl Printer<'_> {
    /// Common forms come out as Rust. Any other keeps rustdoc's keys, so that no change is missed.
    pub fn print(&self, json: &Value) -> String {
        let fields = match json {
            Value::Null => return String::new(),
            Value::String(text) => return text.clone(),
            Value::Array(items) => return join(items.iter().map(|item| self.print(item))),
            Value::Object(fields) => fields,
            other => return other.to_string(),
        };
        if let Some(id) = fields.get("id") {
            return (self.name_of)(id) + &self.print(&json["args"]);
        }
        join(fields.iter().map(|(key, value)| self.field(key, value)))
    }

    /// A function's generics, parameter types and result. Callers cannot name its parameters.
    pub fn signature(&self, function: &Value) -> String {
        let (signature, abi) = (&function["sig"], &function["header"]["abi"]);
        let inputs = signature["inputs"].as_array().into_iter().flatten();
        let inputs = join(inputs.map(|input| self.print(&input[1])));
        let generics =
            join([&function["generics"], &function["generic_params"]].map(|part| self.print(part)));
        let mut text = format!("fn{}({inputs})", wrap("<", &generics, ">"));
        text += &wrap(" -> ", &self.print(&signature["output"]), "");
        if abi != "Rust" {
            text += &format!(" with the ABI {}", self.print(abi));
        }
        if function["header"]["is_async"] == true {
            text.insert_str(0, "async ");
        }
        text
    }

    fn field(&self, key: &str, value: &Value) -> String {
        let is_mutable = value["is_mutable"] == true;
        let pointee = || self.print(&value["type"]);
        match key {
            "generic" if value == "Self" => self.own_type.to_owned(),
            "generic" | "primitive" | "resolved_path" | "type" | "lifetime" | "args" | "name"
            | "params" | "kind" | "trait" | "trait_bound" => self.print(value),
            "modifier" if value == "none" => String::new(),
            // Their order means nothing, and the compiler chooses it for an auto trait.
            "bounds" if let Value::Array(bounds) = value => {
                let sorted: BTreeSet<_> = bounds.iter().map(|bound| self.print(bound)).collect();
                wrap("bounds(", &join(sorted), ")")
            }
            "angle_bracketed" => wrap("<", &self.print(value), ">"),
            "tuple" => format!("({})", self.print(value)),
            "slice" => format!("[{}]", self.print(value)),
            "borrowed_ref" => {
                let lifetime = wrap("", &self.print(&value["lifetime"]), " ");
                format!(
                    "&{lifetime}{}{}",
                    if is_mutable { "mut " } else { "" },
                    pointee()
                )
            }
            "raw_pointer" => format!(
                "*{} {}",
                if is_mutable { "mut" } else { "const" },
                pointee()
            ),
            "function_pointer" if value["header"]["is_unsafe"] == true => {
                format!("unsafe {}", self.signature(value))
            }
            "function_pointer" => self.signature(value),
            _ if value == false => String::new(),
            _ => wrap(&format!("{key}("), &self.print(value), ")"),
        }
    }
}

pub fn join(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(", ")
}

/// `text` between two others, or nothing if it is empty.
pub fn wrap(before: &str, text: &str, after: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    format!("{before}{text}{after}")
}
