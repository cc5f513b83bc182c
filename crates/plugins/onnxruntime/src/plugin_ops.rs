//! Matches a model's nodes to the host's ops.
//!
//! Each such node moves to one domain of ours, and its attributes become an index into a list of
//! them. They are checked here, at load, and include kinds that a kernel cannot read from the C API.

use std::collections::{BTreeMap, HashMap, HashSet};

use opdock_onnx::schema::{Kind, function, graph, node, value_info};
use opdock_onnx::{Model, Node, unsupported};
use opdock_plugin::schema::{Element, Signature, Value};
use opdock_plugin::{DType, DeviceId, DeviceKind, Error, HostOp, HostOps, Result, Status};

use crate::attributes;
use crate::custom_op::{self, DOMAIN, Op};
use crate::element_types::Code;

pub(crate) struct Bound<'a> {
    pub(crate) ops: Vec<Op<'a>>,
    /// The type of the first node that the host has no op for, and the error to give for it.
    pub(crate) unknown: Option<(String, Error)>,
}

/// The nodes of one op that have one form.
pub(crate) struct BoundOp<'a> {
    /// Their type in our domain.
    pub(crate) name: String,
    pub(crate) op: HostOp<'a>,
    pub(crate) form: Form,
    pub(crate) nodes: Vec<BoundNode>,
}

/// What a node decides about its outputs. ONNX Runtime infers them from its type and its inputs
/// alone, so each form becomes an op of its own.
#[derive(PartialEq)]
pub(crate) struct Form {
    /// How many of the op's outputs are computed.
    pub(crate) outputs: usize,
    /// For each type variable, the type that an attribute chooses.
    pub(crate) types: Vec<Option<DType>>,
    /// For each output whose type is `?`, the type that the model declares for it, if anything reads it.
    pub(crate) declared: Vec<Option<Code>>,
}

/// A node's arguments, in the order of the signature.
pub(crate) struct BoundNode {
    pub(crate) has_input: Vec<bool>,
    pub(crate) attrs: Vec<Option<Value>>,
    /// Whether each `const` input that it has is a weight.
    pub(crate) consts_are_weights: bool,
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
            Ok(op) => {
                check_op(op.signature()).map_err(needed)?;
                ops.insert(name, (op, Vec::<BoundOp<'a>>::new()));
            }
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

    let mut results = ops.values().flat_map(|(op, _)| op.signature().results());
    let needs_types = results.any(|output| output.element() == Element::Dynamic);
    let types = if needs_types {
        read_values(model)
    } else {
        HashMap::new()
    };
    let weights = model.weight_names();
    model.root_mut().edit(Kind::Node, &mut |message| {
        let name = Node(message).op();
        let Some((op, forms)) = ops.get_mut(&name) else {
            return Ok(());
        };
        let signature = op.signature();
        let (form, arguments) =
            read(Node(message), signature, &weights, &types).map_err(|fault| {
                Error::new(
                    Status::INVALID_ARGUMENT,
                    format_args!("{} {fault}\nthe op is {signature}", Node(message)),
                )
            })?;
        let known = forms.iter().position(|bound| bound.form == form);
        let place = known.unwrap_or(forms.len());
        if known.is_none() {
            forms.push(BoundOp {
                name: if place == 0 {
                    name
                } else {
                    format!("{name}#{place}")
                },
                op: op.clone().with_outputs(form.outputs),
                form,
                nodes: Vec::new(),
            });
        }
        let bound = &mut forms[place];

        // ONNX wants every output that is not optional to have a name.
        let mut outputs: Vec<_> = Node(message).outputs().map(str::to_owned).collect();
        outputs.resize(bound.form.outputs, String::new());
        message.remove(node::OUTPUT);
        for (position, output) in outputs.iter().enumerate() {
            let unused = format!("{DOMAIN}/{}/{}/{position}", bound.name, bound.nodes.len());
            message.push(
                node::OUTPUT,
                &**if output.is_empty() { &unused } else { output },
            );
        }
        custom_op::redirect(message, &bound.name, bound.nodes.len());
        bound.nodes.push(arguments);
        Ok(())
    })?;

    custom_op::import(model);
    let forms = ops.into_values().flat_map(|(_, forms)| forms);
    Ok(Bound {
        ops: forms.map(Op::Plugin).collect(),
        unknown,
    })
}

/// The values that something in the model reads, each with its element type if that is declared.
fn read_values(model: &Model<'_>) -> HashMap<String, Option<Code>> {
    let root = model.root();
    let nodes = root.all(Kind::Node).into_iter();
    let read = nodes.flat_map(|message| Node(message).inputs());
    let graphs = root.all(Kind::Graph);
    let outputs = || graphs.iter().flat_map(|it| it.children(graph::OUTPUT));
    let returned = (root.all(Kind::Function).into_iter()).flat_map(|it| it.texts(function::OUTPUT));
    let mut values: HashMap<_, _> = (read.chain(returned))
        .chain(outputs().map(|it| it.text(value_info::NAME)))
        .filter(|name| !name.is_empty())
        .map(|name| (name.to_owned(), None))
        .collect();
    let inner = graphs.iter().flat_map(|it| it.children(graph::VALUE_INFO));
    for info in inner.chain(outputs()) {
        let code = (info.child(value_info::TYPE))
            .and_then(|ty| {
                ty.child(value_info::TENSOR_TYPE)?
                    .int(value_info::ELEM_TYPE)
            })
            .and_then(|code| code.try_into().ok().filter(|&code| code != 0));
        if let Some(known) = values.get_mut(info.text(value_info::NAME)) {
            *known = code.or(*known);
        }
    }
    values
}

/// Refuses an op that no node could run.
fn check_op(signature: &Signature) -> Result<()> {
    for param in signature.inputs().iter().chain(signature.results()) {
        let name = param.name();
        if param.is_mut() {
            return Err(format!(
                "it changes an input in place (`{name}`), which ONNX does not allow"
            )
            .into());
        }
        if param.list_len().is_some() {
            return Err(
                format!("its `{name}` is a list of tensors, which a node cannot pass").into(),
            );
        }
    }
    Ok(())
}

/// The error says what is wrong with the node.
fn read(
    node: Node<'_, '_>,
    signature: &Signature,
    weights: &HashSet<String>,
    types: &HashMap<String, Option<Code>>,
) -> Result<(Form, BoundNode), String> {
    let (params, results) = (signature.inputs(), signature.results());
    for (what, found, limit) in [
        ("inputs", node.inputs().count(), params.len()),
        ("outputs", node.outputs().count(), results.len()),
    ] {
        if found > limit {
            return Err(format!("has {found} {what}, but the op has {limit}"));
        }
    }
    let inputs = || {
        params
            .iter()
            .zip(node.inputs().chain(std::iter::repeat("")))
    };
    if let Some((param, _)) = inputs().find(|(param, name)| name.is_empty() && !param.is_optional())
    {
        return Err(format!("lacks the input `{}`", param.name()));
    }
    let attrs = attributes::values(node, signature)?;

    // The host computes the first so many outputs, and cannot pass over one.
    let named = node.outputs().zip(1..).filter(|(name, _)| !name.is_empty());
    let required = results
        .iter()
        .filter(|output| !output.is_optional())
        .count();
    let names = node.outputs().chain(std::iter::repeat(""));
    let declared = results.iter().zip(names).map(|(param, name)| {
        match types
            .get(name)
            .filter(|_| param.element() == Element::Dynamic)
        {
            Some(None) => Err(format!(
                "has the output {name:?}, whose type neither the op nor the model gives; \
                 declare it in the graph's value_info, or attach a signature to the op"
            )),
            code => Ok(code.copied().flatten()),
        }
    });
    let form = Form {
        declared: declared.collect::<Result<_, _>>()?,
        outputs: named.map(|(_, count)| count).fold(required, usize::max),
        types: attributes::chosen_types(node, signature, &attrs)?,
    };
    let arguments = BoundNode {
        has_input: inputs().map(|(_, name)| !name.is_empty()).collect(),
        attrs,
        consts_are_weights: inputs()
            .all(|(param, name)| !param.is_const() || name.is_empty() || weights.contains(name)),
    };
    Ok((form, arguments))
}
