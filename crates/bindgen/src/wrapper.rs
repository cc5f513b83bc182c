//! The methods and the types for one op.

use opdock_dynlib::escape;
use opdock_schema::{AttrParam, Element, ElementType, OpEntry, Signature, TensorParam};

use crate::arguments::Arguments;
use crate::function::Function;
use crate::module::LINTS;
use crate::names::{Scope, camel_case};
use crate::quoting::{prose, string};
use crate::types::scalar;

pub(crate) struct Wrapper<'a> {
    /// The op's lines in the manifest, whose signatures differ only in what each kernel decides.
    pub(crate) entries: Vec<&'a OpEntry>,
    /// The methods that allocate the outputs and that are given them. They belong to the prepared
    /// op if there is one, and otherwise to `Ops`.
    call: String,
    call_into: String,
    arguments: Arguments<'a>,
    /// For each output, the parameter that supplies it, and the one that asks for it if it is optional.
    outputs: Vec<(String, String, &'a TensorParam)>,
    preparation: Option<Preparation<'a>>,
    /// For each type variable, the trait of its choices, and its type parameter.
    traits: Vec<String>,
    generics: Vec<String>,
}

/// What only an op with `const` arguments has.
struct Preparation<'a> {
    method: String,
    prepared_type: String,
    arguments: Arguments<'a>,
}

impl<'a> Wrapper<'a> {
    /// `name` is the op's own among `methods`.
    pub(crate) fn new(
        entries: Vec<&'a OpEntry>,
        name: &str,
        methods: &mut Scope<'_>,
        types: &mut Scope<'_>,
    ) -> Self {
        let signature = entries[0].signature();
        let (plain, stem) = (name.trim_start_matches("r#"), camel_case(name));
        let mut parameters = Scope::reserving(&["attrs"]);
        let attrs_type = types.claim(&format!("{stem}Attrs"));
        let arguments = Arguments::new(signature, false, attrs_type, &mut parameters);
        let results = signature.results();
        let supplied =
            parameters.claim_all(&results.iter().map(|it| it.name()).collect::<Vec<_>>());
        let outputs = supplied.into_iter().zip(results).map(|(name, output)| {
            let wanted = parameters.claim(&format!("want_{}", name.trim_start_matches("r#")));
            (name, wanted, output)
        });
        let vars = signature.type_vars().iter();
        let traits = vars
            .map(|var| types.claim(&format!("{stem}{}", camel_case(var.name()))))
            .collect();

        let has_consts = signature.inputs().iter().any(TensorParam::is_const)
            || signature.attrs().iter().any(AttrParam::is_const);
        let preparation = has_consts.then(|| {
            let attrs_type = types.claim(&format!("{stem}ConstAttrs"));
            let parameters = &mut Scope::reserving(&["attrs"]);
            Preparation {
                method: methods.claim(&format!("prepare_{plain}")),
                prepared_type: types.claim(&format!("Prepared{stem}")),
                arguments: Arguments::new(signature, true, attrs_type, parameters),
            }
        });
        let (call, call_into) = match preparation {
            Some(_) => ("call".to_owned(), "call_into".to_owned()),
            None => (name.to_owned(), methods.claim(&format!("{plain}_into"))),
        };
        Self {
            entries,
            call,
            call_into,
            arguments,
            outputs: outputs.collect(),
            preparation,
            traits,
            generics: Vec::new(),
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

    /// The methods of `Ops`. `index` is the op's position in `bind`.
    pub(crate) fn methods(&self, index: usize) -> String {
        let start = format!("self.bound.call({index})");
        let Some(preparation) = &self.preparation else {
            return self.calls(&start);
        };
        let (method, prepared) = (&preparation.method, &preparation.prepared_type);
        let mut function = Function::new(&self.generics, &start);
        preparation.arguments.give_inputs(&mut function);
        preparation.arguments.give_attrs(&mut function);
        function.step(".prepare()");
        function.step(&format!(".map(|prepared| {prepared} {{ prepared }})"));
        let op = self.signature().name();
        function.finish(
            &format!(
                "Gives `{op}` its `const` arguments, once for many [calls]({prepared}::call)."
            ),
            &format!("{method}{}", self.bounds(true)),
            &format!("{prepared}{}", angled(&self.prepared_generics())),
        )
    }

    /// The structs of attributes, the prepared op, and a trait for each type variable.
    pub(crate) fn types(&self) -> String {
        let op = self.signature().name();
        let mut text = (self.arguments).attrs_struct(&format!("attributes of `{op}`"));
        if let Some(preparation) = &self.preparation {
            text += &(preparation.arguments).attrs_struct(&format!("`const` attributes of `{op}`"));
            let (method, name) = (&preparation.method, &preparation.prepared_type);
            let (bounds, generics) = (self.bounds(true), self.prepared_generics());
            let (tuple, generics) = (generics.join(", "), angled(&generics));
            let calls = self.calls("self.prepared.call()");
            text += &format!(
                "
/// `{op}` with its `const` arguments, from [`Ops::{method}`]. Any number of threads can call it.
{LINTS}
#[derive(Debug)]
pub struct {name}{bounds} {{
    prepared: typed::Prepared<fn({tuple})>,
}}

{LINTS}
impl{bounds} {name}{generics} {{
{calls}}}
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

    /// The methods that run the op. A tensor of `str` is read-only, so a caller cannot supply one. Nor
    /// does a caller know what to supply for the type `?`.
    fn calls(&self, start: &str) -> String {
        let outputs = self.signature().results();
        let is_made_only = |output: &TensorParam| {
            matches!(
                output.element(),
                Element::Fixed(ElementType::Str) | Element::Dynamic
            )
        };
        if outputs.is_empty() || outputs.iter().any(is_made_only) {
            return self.allocating(start);
        }
        self.allocating(start) + "\n" + &self.supplying(start)
    }

    fn allocating(&self, start: &str) -> String {
        let mut function = Function::new(&self.generics, start);
        self.arguments.give_inputs(&mut function);
        let (mut returned, mut taken) = (Vec::new(), Vec::new());
        for (_, wanted, output) in &self.outputs {
            if output.is_optional() {
                function.parameter(wanted, "bool");
                function.step(&format!(".want({}, {wanted})", string(output.name())));
            }
            let (tensor, untyped) = match output.element() {
                Element::Dynamic => ("::opdock::Tensor".to_owned(), "_untyped"),
                element => (
                    format!("typed::TensorOf<{}>", function.element(element)),
                    "",
                ),
            };
            let (ty, take) = match output.list_len() {
                Some(_) => (format!("::std::vec::Vec<{tensor}>"), "take_list"),
                None if output.is_optional() => (format!("Option<{tensor}>"), "take_optional"),
                None => (tensor, "take"),
            };
            returned.push(ty);
            taken.push(format!("outputs.{take}{untyped}()"));
        }
        self.arguments.give_attrs(&mut function);
        let binding = if taken.is_empty() { "_" } else { "mut outputs" };
        function.step(".run()");
        function.step(&format!(".map(|{binding}| {})", tupled(&taken)));
        let head = format!("{}{}", self.call, self.bounds(false));
        function.finish(&self.docs(), &head, &tupled(&returned))
    }

    fn supplying(&self, start: &str) -> String {
        let mut function = Function::new(&self.generics, start);
        self.arguments.give_inputs(&mut function);
        for (name, _, output) in &self.outputs {
            function.give_tensor(name, output, "output");
        }
        self.arguments.give_attrs(&mut function);
        function.step(".run_into()");
        let op = self.signature().name();
        let mut docs = format!("Calls `{op}` with outputs that the caller supplies.");
        let mut returned = "()";
        if (self.signature().results().iter()).any(TensorParam::is_dynamic) {
            docs += "\n\nEach with a `?` is a buffer that may be larger than needed, and is filled \
                from its start.\nReturns the shape that each of those got.";
            returned = "::std::vec::Vec<::std::vec::Vec<usize>>";
        } else {
            function.step(".map(|_| ())");
        }
        let head = format!("{}{}", self.call_into, self.bounds(false));
        function.finish(&docs, &head, returned)
    }

    /// The type variables that preparing fixes, or those that it leaves to each call.
    fn vars(&self, is_const: bool) -> impl Iterator<Item = usize> {
        let is_fixed = |var| (self.preparation.iter()).any(|it| it.arguments.uses(var));
        (0..self.generics.len()).filter(move |&var| is_fixed(var) == is_const)
    }

    fn bounds(&self, is_const: bool) -> String {
        let bound = |var: usize| format!("{}: {}", self.generics[var], self.traits[var]);
        angled(&self.vars(is_const).map(bound).collect::<Vec<_>>())
    }

    fn prepared_generics(&self) -> Vec<String> {
        let vars = self.vars(true);
        vars.map(|var| self.generics[var].clone()).collect()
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
        lines.join("\n")
    }
}

fn angled(items: &[String]) -> String {
    match items {
        [] => String::new(),
        _ => format!("<{}>", items.join(", ")),
    }
}

fn tupled(items: &[String]) -> String {
    match items {
        [only] => only.clone(),
        _ => format!("({})", items.join(", ")),
    }
}
