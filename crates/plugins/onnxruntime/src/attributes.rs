//! A node's attributes, as those of one of the host's ops. An error is what is wrong with the node.

use opdock_onnx::schema::{attribute, attribute_type};
use opdock_onnx::{Message, Node, tensor};
use opdock_plugin::DType;
use opdock_plugin::schema::{AttrParam, AttrType, Element, Signature, Value};

/// The value that the node gives to each of the signature's attributes.
pub(crate) fn values(
    node: Node<'_, '_>,
    signature: &Signature,
) -> Result<Vec<Option<Value>>, String> {
    let params = signature.attrs();
    let mut values = vec![None; params.len()];
    for (name, held) in node.attributes() {
        let index = params.iter().position(|param| param.name() == name);
        let index =
            index.ok_or_else(|| format!("has the attribute {name:?}, which the op does not"))?;
        if !held.text(attribute::REF_ATTR_NAME).is_empty() {
            return Err(format!(
                "takes `{name}` from its function's caller; inline the function"
            ));
        }
        let value = convert(held, &params[index]).ok_or_else(|| {
            format!(
                "has a value for `{name}` that is not of type {}",
                params[index].ty()
            )
        })?;
        if values[index].replace(value).is_some() {
            return Err(format!("has the attribute `{name}` twice"));
        }
    }
    let is_missing = |(param, value): &(&AttrParam, &Option<Value>)| {
        value.is_none()
            && param.default().is_none()
            && !param.is_optional()
            && !follows_an_input(node, signature, param)
    };
    match params.iter().zip(&values).find(is_missing) {
        Some((param, _)) => Err(format!("lacks the attribute `{}`", param.name())),
        None => Ok(values),
    }
}

/// For each type variable, the type that an attribute chooses by one of these values or by its default.
pub(crate) fn chosen_types(
    node: Node<'_, '_>,
    signature: &Signature,
    values: &[Option<Value>],
) -> Result<Vec<Option<DType>>, String> {
    let mut types = vec![None; signature.type_vars().len()];
    for (param, value) in signature.attrs().iter().zip(values) {
        let default = param
            .default()
            .filter(|_| !follows_an_input(node, signature, param));
        let (Some(index), Some(Value::String(name))) =
            (param.type_var(), value.as_ref().or(default))
        else {
            continue;
        };
        let choices = signature.type_vars()[index].choices();
        if choices.iter().all(|choice| choice.name() != name) {
            return Err(format!(
                "has the type {name:?} for `{}`, which the op does not offer",
                param.name()
            ));
        }
        types[index] = name.parse().ok();
    }
    Ok(types)
}

/// Whether `param` is a type attribute whose variable is that of one of the node's inputs.
fn follows_an_input(node: Node<'_, '_>, signature: &Signature, param: &AttrParam) -> bool {
    let mut inputs = signature.inputs().iter().zip(node.inputs());
    inputs.any(|(input, name)| {
        !name.is_empty() && Some(input.element()) == param.type_var().map(Element::Var)
    })
}

/// ONNX has no booleans, its strings are any bytes, and it names a type by a code. Exporters write a
/// whole number as an integer.
fn convert(held: &Message<'_>, wanted: &AttrParam) -> Option<Value> {
    let as_bool = |value: i64| matches!(value, 0 | 1).then_some(value == 1);
    let as_float =
        |value: i64| (value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(value as f64);
    let as_text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    let (int, ints) = (
        held.int(attribute::I).unwrap_or(0),
        held.ints(attribute::INTS),
    );
    let bytes = held
        .byte_strings(attribute::S)
        .next_back()
        .unwrap_or_default();
    Some(match (wanted.ty(), held.int(attribute::TYPE)?) {
        (AttrType::Int, attribute_type::INT) => Value::Int(int),
        (AttrType::Bool, attribute_type::INT) => Value::Bool(as_bool(int)?),
        (AttrType::Float, attribute_type::INT) => Value::Float(as_float(int)?),
        (AttrType::Float, attribute_type::FLOAT) => {
            Value::Float(held.floats(attribute::F).last().unwrap_or(0.0).into())
        }
        (AttrType::String, attribute_type::STRING) => Value::String(as_text(bytes)?),
        (AttrType::String, attribute_type::INT) if wanted.type_var().is_some() => {
            Value::String(tensor::type_name(int))
        }
        (AttrType::Bytes, attribute_type::STRING) => Value::Bytes(bytes.to_vec()),
        (AttrType::Ints, attribute_type::INTS) => Value::Ints(ints.collect()),
        (AttrType::Bools, attribute_type::INTS) => {
            Value::Bools(ints.map(as_bool).collect::<Option<_>>()?)
        }
        (AttrType::Floats, attribute_type::INTS) => {
            Value::Floats(ints.map(as_float).collect::<Option<_>>()?)
        }
        (AttrType::Floats, attribute_type::FLOATS) => {
            Value::Floats(held.floats(attribute::FLOATS).map(f64::from).collect())
        }
        (AttrType::Strings, attribute_type::STRINGS) => Value::Strings(
            held.byte_strings(attribute::STRINGS)
                .map(as_text)
                .collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}
