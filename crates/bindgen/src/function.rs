//! One generated method: its parameters, and the chain of steps that makes its call.

use opdock_schema::{Element, TensorParam};

use crate::types::scalar;

pub(crate) struct Function<'a> {
    /// The type parameter for each type variable.
    generics: &'a [String],
    parameters: String,
    body: String,
}

impl<'a> Function<'a> {
    /// `start` is an expression for an empty call.
    pub(crate) fn new(generics: &'a [String], start: &str) -> Self {
        Self {
            generics,
            parameters: String::new(),
            body: format!("        {start}\n"),
        }
    }

    pub(crate) fn parameter(&mut self, name: &str, ty: &str) {
        self.parameters += &format!("        {name}: {ty},\n");
    }

    pub(crate) fn step(&mut self, step: &str) {
        self.body += &format!("            {step}\n");
    }

    /// Takes a tensor, and passes it on as `role`: `input`, `input_mut` or `output`.
    pub(crate) fn give_tensor(&mut self, name: &str, tensor: &TensorParam, role: &str) {
        let (borrow, item) = match (role, tensor.element()) {
            ("input", Element::Any) => ("&", "::opdock::TensorRef".to_owned()),
            (_, Element::Any) => ("&mut ", "::opdock::ViewMut<'_>".to_owned()),
            ("input", element) => ("&", format!("typed::RefOf<{}>", self.element(element))),
            (_, element) => (
                "&mut ",
                format!("typed::ViewMutOf<'_, {}>", self.element(element)),
            ),
        };
        let (ty, step) = match tensor.list_len() {
            Some(_) if role == "input" => (format!("&[&{item}]"), format!("{role}_list")),
            Some(_) => (format!("&mut [{item}]"), format!("{role}_list")),
            None if tensor.is_optional() => (
                format!("Option<{borrow}{item}>"),
                format!("optional_{role}"),
            ),
            None => (format!("{borrow}{item}"), role.to_owned()),
        };
        self.parameter(name, &ty);
        match tensor.element() {
            Element::Any if tensor.list_len().is_some() => {
                self.step(&format!(".{step}_untyped({name})"))
            }
            Element::Any => self.step(&format!(".{role}_untyped({name})")),
            _ => self.step(&format!(".{step}({name})")),
        }
    }

    pub(crate) fn element(&self, element: Element) -> &'a str {
        match element {
            Element::Fixed(ty) => scalar(ty),
            Element::Var(index) => &self.generics[index],
            _ => unreachable!("`_` and `?` have no Rust type"),
        }
    }

    /// `head` is the name and the type parameters.
    pub(crate) fn finish(self, docs: &str, head: &str, returned: &str) -> String {
        let (parameters, body) = (self.parameters, self.body);
        let docs: String = docs
            .lines()
            .map(|line| format!("    /// {line}").trim_end().to_owned() + "\n")
            .collect();
        format!(
            "{docs}    pub fn {head}(\n        &self,\n{parameters}    ) -> Result<{returned}, typed::CallError> {{\n{body}    }}\n"
        )
    }
}
