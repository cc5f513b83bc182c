//! The arguments that are given together: an op's `const` ones, or those of each call.

use opdock_schema::{AttrParam, AttrType, Element, Signature, TensorParam};

use crate::function::Function;
use crate::module::LINTS;
use crate::names::Scope;
use crate::quoting::{prose, string, value};
use crate::types::attr_type;

pub(crate) struct Arguments<'a> {
    inputs: Vec<(String, &'a TensorParam)>,
    /// Attributes that must be given, which are parameters.
    required: Vec<(String, &'a AttrParam)>,
    /// Attributes that are optional or have a default, which are fields of `attrs_type`.
    fields: Vec<(String, &'a AttrParam)>,
    /// Attributes that choose a type, which a type parameter gives, with their variables.
    choosers: Vec<(&'a str, usize)>,
    attrs_type: String,
}

impl<'a> Arguments<'a> {
    /// Claims the names of the parameters in `scope`.
    pub(crate) fn new(
        signature: &'a Signature,
        is_const: bool,
        attrs_type: String,
        scope: &mut Scope<'_>,
    ) -> Self {
        let inputs = signature.inputs().iter();
        let inputs: Vec<_> = inputs.filter(|it| it.is_const() == is_const).collect();
        let attrs = signature.attrs().iter();
        let attrs = attrs.filter(|attr| attr.is_const() == is_const);
        let (fields, required): (Vec<_>, Vec<_>) = attrs
            .clone()
            .filter(|attr| attr.type_var().is_none())
            .partition(|attr| attr.is_optional() || attr.default().is_some());

        let parameters = inputs.iter().map(|input| input.name());
        let parameters: Vec<_> = parameters
            .chain(required.iter().map(|attr| attr.name()))
            .collect();
        let mut input_names = scope.claim_all(&parameters);
        let required_names = input_names.split_off(inputs.len());
        let field_names: Vec<_> = fields.iter().map(|attr| attr.name()).collect();
        let field_names = Scope::default().claim_all(&field_names);
        Self {
            inputs: input_names.into_iter().zip(inputs).collect(),
            required: required_names.into_iter().zip(required).collect(),
            fields: field_names.into_iter().zip(fields).collect(),
            choosers: attrs
                .filter_map(|attr| Some((attr.name(), attr.type_var()?)))
                .collect(),
            attrs_type,
        }
    }

    /// Whether one of these arguments has or chooses the type variable `var`.
    pub(crate) fn uses(&self, var: usize) -> bool {
        (self.inputs.iter()).any(|(_, input)| input.element() == Element::Var(var))
            || self.choosers.iter().any(|&(_, chosen)| chosen == var)
    }

    pub(crate) fn give_inputs(&self, function: &mut Function<'_>) {
        for (name, input) in &self.inputs {
            let step = if input.is_mut() { "input_mut" } else { "input" };
            function.give_tensor(name, input, step);
        }
    }

    pub(crate) fn give_attrs(&self, function: &mut Function<'_>) {
        for (name, attr) in &self.required {
            function.parameter(name, &attr_type(attr, ""));
            function.step(&attr_step(attr, name));
        }
        if !self.fields.is_empty() {
            let ty = format!("{}{}", self.attrs_type, self.lifetime("<'_>"));
            function.parameter("attrs", &ty);
        }
        for (field, attr) in &self.fields {
            function.step(&attr_step(attr, &format!("attrs.{field}")));
        }
        for &(name, var) in &self.choosers {
            let (name, ty) = (string(name), function.element(Element::Var(var)));
            function.step(&format!(".attr({name}, <{ty} as typed::Scalar>::DTYPE)"));
        }
    }

    /// The struct of the attributes that need not be given, if there are any. `which` describes them.
    pub(crate) fn attrs_struct(&self, which: &str) -> String {
        if self.fields.is_empty() {
            return String::new();
        }
        let (mut fields, mut defaults) = (String::new(), String::new());
        for (field, attr) in &self.fields {
            let (doc, ty) = (prose(&attr.to_string()), attr_type(attr, "'a "));
            fields += &format!("    /// {doc}\n    pub {field}: {ty},\n");
            let default = attr.default().map_or("None".to_owned(), value);
            defaults += &format!("            {field}: {default},\n");
        }
        let name = &self.attrs_type;
        let (declared, elided) = (self.lifetime("<'a>"), self.lifetime("<'_>"));
        format!(
            "
/// The {which} that have defaults.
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
        )
    }

    fn lifetime(&self, lifetime: &'static str) -> &'static str {
        let borrows = (self.fields.iter()).any(|(_, attr)| attr_type(attr, "").contains('&'));
        if borrows { lifetime } else { "" }
    }
}

fn attr_step(attr: &AttrParam, given: &str) -> String {
    let value = match (attr.ty(), attr.is_optional()) {
        (AttrType::Strings, false) => format!("&*typed::owned_strings({given})"),
        (AttrType::Strings, true) => format!("{given}.map(typed::owned_strings).as_deref()"),
        (AttrType::Bytes, false) => format!("::opdock::Attr::Bytes({given})"),
        (AttrType::Bytes, true) => format!("{given}.map(::opdock::Attr::Bytes)"),
        _ => given.to_owned(),
    };
    let optional = if attr.is_optional() { "optional_" } else { "" };
    format!(".{optional}attr({}, {value})", string(attr.name()))
}
