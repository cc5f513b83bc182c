//! Matches a model's nodes to the host's ops.
//!
//! Each such node moves to one domain of ours, and its attributes become an index into a list of
//! them. They are checked here, at load, and include kinds that a kernel cannot read from the C API.

use std::collections::BTreeMap;

use opdock_onnx::schema::{Kind, attribute, attribute_type, function, model, node, opset};
use opdock_onnx::{Message, Model, Node, unsupported};
use opdock_plugin::schema::{AttrParam, AttrType, Signature, Value};
use opdock_plugin::{DeviceId, DeviceKind, Error, HostOp, HostOps, Result, Status};

use crate::custom_op::{DOMAIN, NODE_INDEX};

pub(crate) struct Bound<'a> {
    pub(crate) ops: Vec<BoundOp<'a>>,
    /// The type of the first node that the host has no op for, and the error to give for it.
    pub(crate) unknown: Option<(String, Error)>,
}

pub(crate) struct BoundOp<'a> {
    pub(crate) op: HostOp<'a>,
    /// The attributes of each of its nodes.
    pub(crate) nodes: Vec<Vec<(String, Value)>>,
}

pub(crate) fn bind<'a>(
    model: &mut Model<'_>,
    host: HostOps<'a>,
    device: DeviceId,
) -> Result<Bound<'a>> {
    let (mut ops, mut unknown) = (BTreeMap::new(), None);
    for name in model.foreign_ops() {
        let needed = |error: Error| {
            unsupported(format_args!(
                "it has a node for {}: {error}",
                name.escape_debug()
            ))
        };
        match host.find(&name, DeviceKind::CPU) {
            Ok(_) if device != DeviceId::CPU => {
                return Err(needed("plugin ops run in models only on the CPU".into()));
            }
            Ok(op) if op.signature().inputs().iter().any(|input| input.is_mut()) => {
                return Err(needed(
                    "it changes an input in place, which ONNX does not allow".into(),
                ));
            }
            Ok(op) => drop(ops.insert(
                name,
                BoundOp {
                    op,
                    nodes: Vec::new(),
                },
            )),
            Err(error) if error.status() == Status::NOT_FOUND => {
                let op_type = name.rsplit("::").next().unwrap_or_default().to_owned();
                unknown = unknown.or(Some((op_type, needed(error))));
            }
            Err(error) => return Err(needed(error)),
        }
    }
    if ops.is_empty() {
        return Ok(Bound {
            ops: Vec::new(),
            unknown,
        });
    }

    let root = model.root_mut();
    root.edit(Kind::Node, &mut |message| {
        let name = Node(message).op();
        let Some(bound) = ops.get_mut(&name) else {
            return Ok(());
        };
        let signature = bound.op.signature();
        let attributes = check_tensors(Node(message), signature)
            .and_then(|()| attributes(Node(message), signature));
        let attributes = attributes.map_err(|fault| {
            Error::new(
                Status::INVALID_ARGUMENT,
                format_args!("{} {fault}\nthe op is {signature}", Node(message)),
            )
        })?;

        // ONNX wants every output that is not optional to have a name.
        let mut outputs: Vec<_> = Node(message).outputs().map(str::to_owned).collect();
        outputs.resize(signature.outputs().len(), String::new());
        message.remove(node::OUTPUT);
        for (position, output) in outputs.iter().enumerate() {
            let unused = format!("{DOMAIN}/{name}/{}/{position}", bound.nodes.len());
            message.push(
                node::OUTPUT,
                &**if output.is_empty() { &unused } else { output },
            );
        }
        let index = Message::new(Kind::Attribute)
            .with(attribute::NAME, NODE_INDEX.to_str()?)
            .with(attribute::TYPE, attribute_type::INT);
        message.set(
            node::ATTRIBUTE,
            index.with(attribute::I, i64::try_from(bound.nodes.len())?),
        );
        message.set(node::DOMAIN, DOMAIN);
        message.set(node::OP_TYPE, &*name);
        bound.nodes.push(attributes);
        Ok(())
    })?;

    let import = || {
        Message::new(Kind::Opset)
            .with(opset::DOMAIN, DOMAIN)
            .with(opset::VERSION, 1)
    };
    root.push(model::OPSET_IMPORT, import());
    root.children_mut(model::FUNCTIONS)
        .for_each(|own| own.push(function::OPSET_IMPORT, import()));
    Ok(Bound {
        ops: ops.into_values().collect(),
        unknown,
    })
}

fn check_tensors(node: Node<'_, '_>, signature: &Signature) -> Result<(), String> {
    for (what, found, limit) in [
        ("inputs", node.inputs().count(), signature.inputs().len()),
        ("outputs", node.outputs().count(), signature.outputs().len()),
    ] {
        if found > limit {
            return Err(format!("has {found} {what}, but the op has {limit}"));
        }
    }
    let given = node.inputs().chain(std::iter::repeat(""));
    match signature
        .inputs()
        .iter()
        .zip(given)
        .find(|(input, name)| name.is_empty() && !input.is_optional())
    {
        Some((input, _)) => Err(format!("lacks the input `{}`", input.name())),
        None => Ok(()),
    }
}

fn attributes(node: Node<'_, '_>, signature: &Signature) -> Result<Vec<(String, Value)>, String> {
    let mut values: Vec<(String, Value)> = Vec::new();
    for (name, held) in node.attributes() {
        let declared = signature
            .attrs()
            .iter()
            .find(|declared| declared.name() == name);
        let declared =
            declared.ok_or_else(|| format!("has the attribute {name:?}, which the op does not"))?;
        if !held.text(attribute::REF_ATTR_NAME).is_empty() {
            return Err(format!(
                "takes `{name}` from its function's caller; inline the function"
            ));
        }
        let value = convert(held, declared.ty());
        let value = value.ok_or_else(|| {
            format!(
                "has a value for `{name}` that is not of type {}",
                declared.ty()
            )
        })?;
        values.push((name.to_owned(), value));
    }
    let is_missing = |declared: &&AttrParam| {
        declared.default().is_none() && values.iter().all(|(name, _)| name != declared.name())
    };
    match signature.attrs().iter().find(is_missing) {
        Some(declared) => Err(format!("lacks the attribute `{}`", declared.name())),
        None => Ok(values),
    }
}

/// ONNX has no booleans, and exporters write a whole number as an integer.
fn convert(held: &Message<'_>, wanted: AttrType) -> Option<Value> {
    let as_bool = |value: i64| matches!(value, 0 | 1).then_some(value == 1);
    let as_float =
        |value: i64| (value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(value as f64);
    let as_text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    let (int, ints) = (
        held.int(attribute::I).unwrap_or(0),
        held.ints(attribute::INTS),
    );
    Some(match (wanted, held.int(attribute::TYPE)?) {
        (AttrType::Int, attribute_type::INT) => Value::Int(int),
        (AttrType::Bool, attribute_type::INT) => Value::Bool(as_bool(int)?),
        (AttrType::Float, attribute_type::INT) => Value::Float(as_float(int)?),
        (AttrType::Float, attribute_type::FLOAT) => {
            Value::Float(held.floats(attribute::F).last().unwrap_or(0.0).into())
        }
        (AttrType::String, attribute_type::STRING) => Value::String(as_text(
            held.byte_strings(attribute::S)
                .next_back()
                .unwrap_or_default(),
        )?),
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
