//! The method and the types for one op.

use opdock_dynlib::escape;
use opdock_schema::{AttrParam, AttrType, Element, ElementType, OpEntry, Signature, TensorParam};

use crate::module::LINTS;
use crate::names::{Scope, camel_case};
use crate::quoting::{prose, string, value};

pub(crate) struct Wrapper<'a> {
    /// The op's lines in the manifest, whose signatures differ only in their element types.
    pub(crate) entries: Vec<&'a OpEntry>,
    method: String,
    inputs: Vec<(String, &'a TensorParam)>,
    /// Attributes without a default, which are parameters.
    required: Vec<(String, &'a AttrParam)>,
    /// Attributes with a default, which are fields of `attrs_type`.
    defaulted: Vec<(String, &'a AttrParam)>,
    attrs_type: String,
    /// For each type variable, the trait of its choices, and the method's type parameter.
    traits: Vec<String>,
    generics: Vec<String>,
}

impl<'a> Wrapper<'a> {
    pub(crate) fn new(entries: Vec<&'a OpEntry>, method: String, types: &mut Scope<'_>) -> Self {
        let signature = entries[0].signature();
        let (required, defaulted): (Vec<_>, Vec<_>) = signature
            .attrs()
            .iter()
            .partition(|attr| attr.default().is_none());
        let parameters = signature.inputs().iter().map(TensorParam::name);
        let parameters: Vec<_> = parameters
            .chain(required.iter().map(|attr| attr.name()))
            .collect();
        let mut inputs = Scope::reserving(&["attrs"]).claim_all(&parameters);
        let required_names = inputs.split_off(signature.inputs().len());
        let fields: Vec<_> = defaulted.iter().map(|attr| attr.name()).collect();
        let stem = camel_case(&method);
        let vars = signature.type_vars().iter();
        Self {
            inputs: inputs.into_iter().zip(signature.inputs()).collect(),
            required: required_names.into_iter().zip(required).collect(),
            defaulted: Scope::default()
                .claim_all(&fields)
                .into_iter()
                .zip(defaulted)
                .collect(),
            attrs_type: types.claim(&format!("{stem}Attrs")),
            traits: vars
                .map(|var| types.claim(&format!("{stem}{}", camel_case(var.name()))))
                .collect(),
            generics: Vec::new(),
            entries,
            method,
        }
    }

    /// Once the module has all its types, none of which a type parameter may hide.
    pub(crate) fn name_generics(&mut self, types: &Scope<'_>) {
        let mut scope = Scope::inside(types);
        let vars = self.signature().type_vars().iter();
        self.generics = vars
            .map(|var| scope.claim(&camel_case(var.name())))
            .collect();
    }

    /// The method of `Ops`. `index` is the op's position in `bind`.
    pub(crate) fn method(&self, index: usize) -> String {
        let bounds = self.generics.iter().zip(&self.traits);
        let bounds: Vec<_> = bounds
            .map(|(name, choices)| format!("{name}: {choices}"))
            .collect();
        let bounds = if bounds.is_empty() {
            String::new()
        } else {
            format!("<{}>", bounds.join(", "))
        };

        let (mut parameters, mut steps) = (Vec::new(), Vec::new());
        for (name, input) in &self.inputs {
            let element = self.element(input);
            let (ty, step) = match input.is_mut() {
                true => (format!("&mut typed::ViewMutOf<'_, {element}>"), "input_mut"),
                false => (format!("&typed::RefOf<{element}>"), "input"),
            };
            if input.is_optional() {
                parameters.push(format!("{name}: Option<{ty}>"));
                steps.push(format!(".optional_{step}({name})"));
            } else {
                parameters.push(format!("{name}: {ty}"));
                steps.push(format!(".{step}({name})"));
            }
        }
        for (name, attr) in &self.required {
            parameters.push(format!("{name}: {}", attr_type(attr.ty(), "")));
            steps.push(attr_step(attr, name));
        }
        if !self.defaulted.is_empty() {
            parameters.push(format!(
                "attrs: {}{}",
                self.attrs_type,
                self.attrs_lifetime("<'_>")
            ));
            steps.extend(
                self.defaulted
                    .iter()
                    .map(|(field, attr)| attr_step(attr, &format!("attrs.{field}"))),
            );
        }

        let outputs = self.signature().outputs().iter();
        let outputs: Vec<_> = outputs
            .map(|output| format!("typed::TensorOf<{}>", self.element(output)))
            .collect();
        let (returned, finish) = match &outputs[..] {
            [] => ("()".to_owned(), ".map(|_| ())".to_owned()),
            [only] => (
                only.clone(),
                ".map(|mut outputs| outputs.take())".to_owned(),
            ),
            all => (
                format!("({})", all.join(", ")),
                format!(
                    ".map(|mut outputs| ({}))",
                    vec!["outputs.take()"; all.len()].join(", ")
                ),
            ),
        };
        steps.extend([".run()".to_owned(), finish]);

        let (docs, method) = (self.docs(), &self.method);
        let parameters: String = parameters
            .iter()
            .map(|parameter| format!("        {parameter},\n"))
            .collect();
        let steps: String = steps
            .iter()
            .map(|step| format!("            {step}\n"))
            .collect();
        format!(
            "{docs}    pub fn {method}{bounds}(\n        &self,\n{parameters}    ) -> Result<{returned}, typed::CallError> {{\n        \
             self.bound.call({index})\n{steps}    }}\n"
        )
    }

    /// The struct of the attributes that have defaults, and a trait for each type variable.
    pub(crate) fn types(&self) -> String {
        let op = self.signature().name();
        let mut text = String::new();
        if !self.defaulted.is_empty() {
            let (mut fields, mut defaults) = (String::new(), String::new());
            for (field, attr) in &self.defaulted {
                let (doc, ty) = (prose(&attr.to_string()), attr_type(attr.ty(), "'a "));
                fields += &format!("    /// {doc}\n    pub {field}: {ty},\n");
                let default = attr.default().map(value).unwrap_or_default();
                defaults += &format!("            {field}: {default},\n");
            }
            let (name, declared, elided) = (
                &self.attrs_type,
                self.attrs_lifetime("<'a>"),
                self.attrs_lifetime("<'_>"),
            );
            text += &format!(
                "
/// The attributes of `{op}` that have defaults.
{LINTS}
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct {name}{declared} {{
{fields}}}

{LINTS}
impl Default for {name}{elided} {{
    fn default() -> Self {{
        Self {{
{defaults}        }}
    }}
}}
"
            );
        }
        for (index, name) in self.traits.iter().enumerate() {
            let var = self.signature().type_vars()[index].name();
            text += &format!(
                "\n/// What `{var}` can be in `{op}`, on some device.\n{LINTS}\npub trait {name}: typed::Scalar {{}}\n"
            );
            let is_offered = |ty: &&ElementType| {
                self.entries
                    .iter()
                    .any(|entry| entry.signature().type_vars()[index].choices().contains(ty))
            };
            for &choice in ElementType::ALL.iter().filter(is_offered) {
                text += &format!("impl {name} for {} {{}}\n", scalar(choice));
            }
        }
        text
    }

    fn signature(&self) -> &'a Signature {
        self.entries[0].signature()
    }

    fn docs(&self) -> String {
        let mut lines: Vec<_> = self.entries[0]
            .doc()
            .lines()
            .map(prose)
            .filter(|line| !line.is_empty())
            .collect();
        if lines.is_empty() {
            lines.push(format!("Calls `{}`.", self.signature().name()));
        }
        // Each line of the block starts with the word `on`, so none can end it.
        lines.extend([String::new(), "```text".to_owned()]);
        for entry in &self.entries {
            let signature = entry.signature().to_string();
            lines.push(format!(
                "on {}: {}",
                entry.devices().join(", "),
                escape(&signature)
            ));
        }
        lines.push("```".to_owned());
        lines
            .iter()
            .map(|line| format!("    /// {line}").trim_end().to_owned() + "\n")
            .collect()
    }

    fn element(&self, tensor: &TensorParam) -> &str {
        match tensor.element() {
            Element::Fixed(ty) => scalar(ty),
            Element::Var(index) => &self.generics[index],
            _ => unreachable!("opdock-schema is pinned to this crate's version"),
        }
    }

    fn attrs_lifetime(&self, lifetime: &'static str) -> &'static str {
        let borrows = self
            .defaulted
            .iter()
            .any(|(_, attr)| attr_type(attr.ty(), "").starts_with('&'));
        if borrows { lifetime } else { "" }
    }
}

fn scalar(ty: ElementType) -> &'static str {
    match ty {
        ElementType::F16 => "typed::F16",
        ElementType::Bf16 => "typed::Bf16",
        _ => ty.name(),
    }
}

fn attr_type(ty: AttrType, lifetime: &str) -> String {
    match ty {
        AttrType::Int => "i64".to_owned(),
        AttrType::Float => "f64".to_owned(),
        AttrType::Bool => "bool".to_owned(),
        AttrType::String => format!("&{lifetime}str"),
        AttrType::Ints => format!("&{lifetime}[i64]"),
        AttrType::Floats => format!("&{lifetime}[f64]"),
        AttrType::Bools => format!("&{lifetime}[bool]"),
        AttrType::Strings => format!("&{lifetime}[&{lifetime}str]"),
        _ => unreachable!("opdock-schema is pinned to this crate's version"),
    }
}

fn attr_step(attr: &AttrParam, expression: &str) -> String {
    let name = string(attr.name());
    match attr.ty() {
        AttrType::Strings => format!(".attr({name}, &*typed::owned_strings({expression}))"),
        _ => format!(".attr({name}, {expression})"),
    }
}
