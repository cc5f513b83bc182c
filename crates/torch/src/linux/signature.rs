//! From a schema to a signature, and from a signature's parameters back to the schema's arguments.

use opdock_schema::{Signature, TensorParam, Value};
use opdock_tensor::DeviceKind;

use super::codes;
use super::schema::{Argument, Base, Schema, enclosed, split};

/// Where a call has the value for one of the schema's arguments.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Input(usize),
    Attr(usize),
}

/// The signature that allows all that the schema does. The error says why there is none.
pub(super) fn derive(name: &str, schema: &Schema, device: DeviceKind) -> Result<Signature, String> {
    // PyTorch passes a kernel its tensors wherever they are, and numbers are returned on the CPU.
    let (anywhere, on_cpu) = if device == DeviceKind::CPU {
        ("", "")
    } else {
        ("host? ", "host ")
    };
    let (mut inputs, mut attrs, mut outputs) = (Vec::new(), vec!["*".to_owned()], Vec::new());
    for argument in &schema.arguments {
        let name = &argument.name;
        if argument.base == Base::Tensor {
            let written = if argument.is_written { "mut " } else { "" };
            // An empty list counts as absent, so every list is optional.
            let form = match (argument.list, argument.is_optional) {
                (Some(_), _) => "?: [_[..]; _]",
                (None, true) => "?: _[..]",
                (None, false) => ": _[..]",
            };
            inputs.push(format!("{written}strided {anywhere}{name}{form}"));
            continue;
        }
        let ty = match (argument.base, argument.list) {
            _ if argument.has_optional_items || argument.is_written => None,
            (Base::Int, _) => Some("int"),
            (Base::Float, _) => Some("float"),
            (Base::Bool, _) => Some("bool"),
            (Base::Other, _) => None,
            _ => Some("string"),
        };
        let ty = ty.ok_or_else(|| {
            format!(
                "its argument `{name}` has the type {}, which no attribute can hold",
                argument.spelling
            )
        })?;
        let brackets = argument.list.map_or("", |_| "[]");
        attrs.push(match &argument.default {
            Some(text) => {
                let unknown = || format!("its argument `{name}` has the unknown default {text}");
                format!(
                    "{name}: {ty}{brackets} = {}",
                    default(argument, text).ok_or_else(unknown)?
                )
            }
            None if argument.is_optional => format!("{name}?: {ty}{brackets}"),
            None => format!("{name}: {ty}{brackets}"),
        });
    }
    for (index, returned) in schema.returns.iter().enumerate() {
        let dims = returned.list.map_or("[]", |_| "[?]");
        let is_plain = !returned.is_optional && !returned.has_optional_items;
        outputs.push(match (returned.base, returned.list, is_plain) {
            // It is an argument again, which the caller has already.
            (Base::Tensor, _, true) if returned.is_written => continue,
            (Base::Tensor, None, true) => format!("result{index}: ?[..?]"),
            (Base::Tensor, Some(_), true) | (Base::Tensor, None, false) if !returned.is_written => {
                format!("result{index}: [?[..?]; ?]")
            }
            (Base::Int, _, true) => format!("{on_cpu}result{index}: i64{dims}"),
            (Base::Float, _, true) => format!("{on_cpu}result{index}: f64{dims}"),
            (Base::Bool, _, true) => format!("{on_cpu}result{index}: bool{dims}"),
            (Base::Str, _, true) => format!("{on_cpu}result{index}: str{dims}"),
            _ => {
                return Err(format!(
                    "it returns a {}, which no output can hold",
                    returned.spelling
                ));
            }
        });
    }
    inputs.extend(
        Some(attrs)
            .filter(|attrs| attrs.len() > 1)
            .into_iter()
            .flatten(),
    );
    let text = format!("{name}({}) -> ({})", inputs.join(", "), outputs.join(", "));
    Signature::parse(&text)
        .map_err(|error| format!("its signature would be {text}, but at {error}"))
}

/// A default in the signature's syntax.
fn default(argument: &Argument, text: &str) -> Option<String> {
    let quoted = |name: &str| Some(Value::String(name.to_owned()).to_string());
    let one = |text: &str| match (argument.base, text) {
        (Base::Bool, "True" | "False" | "true" | "false") => Some(text.to_lowercase()),
        // This is how a schema spells the default reduction of a loss.
        (Base::Int, "Mean") => Some("1".to_owned()),
        (Base::Int, _) => text.parse().ok().map(|it| Value::Int(it).to_string()),
        (Base::Float, _) => text.parse().ok().map(|it| Value::Float(it).to_string()),
        (Base::Str | Base::Device, _) => text.starts_with(['"', '\'']).then(|| text.to_owned()),
        (Base::ScalarType, "float") => quoted("f32"),
        (Base::ScalarType, "long") => quoted("i64"),
        (Base::ScalarType, _) => quoted(codes::dtype(text.parse().ok()?).ok()?.name()),
        (Base::Layout, "strided") => quoted(text),
        (Base::MemoryFormat, _) if codes::FORMATS.contains(&text) => quoted(text),
        _ => None,
    };
    let items = match (argument.list, enclosed(text)) {
        (None, _) => return one(text),
        (Some(_), Some((items, ""))) => split(items),
        (Some(len), _) => vec![text; len.filter(|&len| len <= opdock_tensor::MAX_RANK)?],
    };
    let items = items.into_iter().map(one).collect::<Option<Vec<_>>>()?;
    Some(format!("[{}]", items.join(", ")))
}

/// The source of each of the schema's arguments in a call of `signature`, which is `derived` or a
/// stricter one. The error says how it allows more.
pub(super) fn sources(
    schema: &Schema,
    derived: &Signature,
    signature: &Signature,
) -> Result<Vec<Source>, String> {
    let fail = |reason: String| format!("{reason}\nthe schema gives {derived}");
    let is_list = |param: &TensorParam| param.list_len().is_some();
    let source = |argument: &Argument| {
        let name = &argument.name;
        let input =
            |signature: &Signature| signature.inputs().iter().position(|it| it.name() == name);
        let attr =
            |signature: &Signature| signature.attrs().iter().position(|it| it.name() == name);
        let (source, fits) = match (
            input(derived).zip(input(signature)),
            attr(derived).zip(attr(signature)),
        ) {
            (Some((loose, index)), _) => {
                let (loose, strict) = (&derived.inputs()[loose], &signature.inputs()[index]);
                let has_form =
                    (loose.is_mut(), is_list(loose)) == (strict.is_mut(), is_list(strict));
                (
                    Source::Input(index),
                    has_form && !strict.is_const() && strict.is_optional() <= loose.is_optional(),
                )
            }
            (_, Some((loose, index))) => {
                let (loose, strict) = (&derived.attrs()[loose], &signature.attrs()[index]);
                let has_type = loose.ty() == strict.ty() && !strict.is_const();
                (
                    Source::Attr(index),
                    has_type && strict.is_optional() <= argument.is_optional,
                )
            }
            _ => {
                return Err(fail(format!(
                    "it lacks `{name}`, or has it on the wrong side of `*`"
                )));
            }
        };
        fits.then_some(source)
            .ok_or_else(|| fail(format!("its `{name}` is of another form")))
    };
    let sources = schema
        .arguments
        .iter()
        .map(source)
        .collect::<Result<Vec<_>, _>>()?;
    if sources.len() != signature.inputs().len() + signature.attrs().len() {
        return Err(fail("it has an argument that the op does not".into()));
    }
    let mut outputs = derived.outputs().iter().zip(signature.outputs());
    let fits = |(loose, strict): (&TensorParam, &TensorParam)| {
        is_list(loose) == is_list(strict) && !strict.is_optional() && !strict.is_scratch()
    };
    if derived.outputs().len() != signature.outputs().len() || !outputs.all(fits) {
        return Err(fail("its outputs are not those that the op returns".into()));
    }
    Ok(sources)
}
