//! Type stubs for calling a plugin from the Python package.

use std::collections::BTreeMap;
use std::fmt::Write;

use opdock_schema::{AttrParam, AttrType, Manifest, Signature, TensorParam};

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif \
    else except finally for from global if import in is lambda nonlocal not or pass raise return try \
    while with yield";

/// Whether Python reserves this name. A parameter or an op that has one is called with a `_` after it.
#[doc(hidden)]
pub fn is_python_keyword(name: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == name)
}

/// A module with one class, which has a method for each op that a library has as an attribute.
pub(crate) fn source(manifest: &Manifest) -> String {
    let mut ops: BTreeMap<&str, Vec<&Signature>> = BTreeMap::new();
    for signature in manifest.ops().iter().map(|op| op.signature()) {
        ops.entry(signature.short_name())
            .or_default()
            .push(signature);
    }
    let words = manifest
        .name()
        .split(['-', '_'])
        .filter(|word| !word.is_empty());
    let class: String = words
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect();
    let mut source = format!(
        "# Written by `opdock bindgen`.\n\n\
         import builtins as _b\nimport typing as _t\n\nimport opdock as _opdock\n\n\n\
         class {class}Library(_opdock.Library):\n    {}\n",
        text(&format!(
            "The plugin {} {}.",
            manifest.name(),
            manifest.version()
        ))
    );
    for (name, signatures) in ops {
        // Ops that differ only in their namespace are no attributes.
        if name.starts_with('_')
            || signatures
                .iter()
                .any(|it| it.name() != signatures[0].name())
        {
            continue;
        }
        let newer = |a: &'_ &Signature, b: &'_ &Signature| a.extends(b).cmp(&b.extends(a));
        let signature = signatures
            .into_iter()
            .max_by(newer)
            .expect("an op has a line");
        let doc = manifest
            .ops()
            .iter()
            .filter(|op| op.signature().name() == signature.name());
        let doc = doc
            .map(|op| op.doc())
            .find(|doc| !doc.is_empty())
            .unwrap_or_default();
        let doc = text(format!("{signature}\n\n{doc}").trim_end());
        let _ = write!(source, "\n{}:\n        {doc}\n", method(signature));
    }
    source
}

fn method(signature: &Signature) -> String {
    let (inputs, attrs) = (signature.inputs(), signature.attrs());
    let outputs: Vec<_> = signature
        .outputs()
        .iter()
        .filter(|it| !it.is_scratch())
        .collect();
    let tensors = inputs.iter().chain(outputs.iter().copied());
    let names: Vec<_> = tensors
        .map(TensorParam::name)
        .chain(attrs.iter().map(AttrParam::name))
        .collect();
    let unused = |mut name: String| {
        while names.contains(&&*name) {
            name.push('_');
        }
        name
    };
    let spelt = |name: &str| {
        if is_python_keyword(name) {
            unused(format!("{name}_"))
        } else {
            name.to_owned()
        }
    };
    let list = |param: &TensorParam, item: &str| match param.list_len() {
        Some(_) => format!("_t.Sequence[{item}]"),
        None => item.to_owned(),
    };

    let mut parameters = vec![unused("self".to_owned())];
    for (place, input) in inputs.iter().enumerate() {
        let rest = match (
            input.is_optional(),
            inputs[place..].iter().all(TensorParam::is_optional),
        ) {
            (false, _) => "",
            (true, false) => " | None",
            (true, true) => " | None = None",
        };
        parameters.push(format!(
            "{}: {}{rest}",
            spelt(input.name()),
            list(input, "_opdock.TensorLike")
        ));
    }
    let mut named = Vec::new();
    for attr in attrs {
        let rest = match (attr.is_optional(), attr.default()) {
            (true, _) => " | None = None",
            (false, Some(_)) => " = ...",
            (false, None) => "",
        };
        named.push(format!("{}: {}{rest}", spelt(attr.name()), attr_type(attr)));
    }
    for output in &outputs {
        let flag = if output.is_optional() {
            " | _b.bool"
        } else {
            ""
        };
        named.push(format!(
            "{}: {}{flag} | None = None",
            spelt(output.name()),
            list(output, "_opdock.TensorLike")
        ));
    }
    let ours = [
        ("out", "_t.Any"),
        ("stream", "_b.int | None"),
        ("device", "_b.str | None"),
    ];
    for (name, ty) in ours.into_iter().skip(outputs.is_empty().into()) {
        named.extend((!names.contains(&name)).then(|| format!("{name}: {ty} = None")));
    }
    parameters.extend((!named.is_empty()).then(|| "*".to_owned()));
    parameters.extend(named);

    let result = |output: &&TensorParam| {
        let one = if output.list_len().is_some() {
            "_b.list[_t.Any]"
        } else {
            "_t.Any"
        };
        one.to_owned() + if output.is_optional() { " | None" } else { "" }
    };
    let result = match &outputs[..] {
        [] => "None".to_owned(),
        [only] => result(only),
        _ => format!(
            "_b.tuple[{}]",
            outputs.iter().map(result).collect::<Vec<_>>().join(", ")
        ),
    };
    let name = signature.short_name();
    let end = if is_python_keyword(name) { "_" } else { "" };
    format!(
        "    def {name}{end}(\n        {},\n    ) -> {result}",
        parameters.join(",\n        ")
    )
}

/// An op may be named `int` or `list`, so the types go by their module.
fn attr_type(attr: &AttrParam) -> &'static str {
    match attr.ty() {
        _ if attr.type_var().is_some() => "_b.object",
        AttrType::Int => "_b.int",
        AttrType::Float => "_b.float",
        AttrType::Bool => "_b.bool",
        AttrType::String => "_b.str",
        AttrType::Ints => "_t.Sequence[_b.int]",
        AttrType::Floats => "_t.Sequence[_b.float]",
        AttrType::Bools => "_t.Sequence[_b.bool]",
        AttrType::Strings => "_t.Sequence[_b.str]",
        _ => "_b.bytes | _b.str",
    }
}

/// A string literal, in ASCII.
fn text(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '\n' | '"' | '\\' => c.escape_default().to_string(),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
