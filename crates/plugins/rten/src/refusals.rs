//! Finds what rten would accept and then compute wrongly.

use std::collections::HashMap;

use opdock_onnx::schema::{Kind, attribute, graph, model, tensor as field, value_info};
use opdock_onnx::{Model, Node, tensor, unsupported};
use opdock_plugin::backend::TensorInfo;
use opdock_plugin::{DType, DeviceKind, Error, HostOps, Result};

use crate::values::TYPES;

/// The attributes whose value is an element type.
const TYPE_ATTRIBUTES: [&str; 7] = [
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
    "stash_type",
];

pub(crate) fn check<'t>(
    model: &Model<'_>,
    mut interface: impl Iterator<Item = &'t TensorInfo>,
    ops: HostOps<'_>,
) -> Result<()> {
    if let Some(op) = model.foreign_ops().first() {
        return Err(match ops.find(op, DeviceKind::CPU) {
            Ok(_) => refuse(format!(
                "it has a node for the plugin op {op}, and rten takes no custom ops"
            )),
            Err(error) => unsupported(format_args!(
                "it has a node for {}, which rten lacks: {error}",
                op.escape_debug()
            )),
        });
    }
    if let Some(info) = interface.find(|info| !TYPES.contains(&info.dtype())) {
        check_type(Some(info.dtype()), || {
            format!("the type of {:?}", info.name())
        })?;
        return Err(refuse(format!(
            "{:?} is {}, which rten does not have",
            info.name(),
            info.dtype()
        )));
    }
    for stored in model.root().all(Kind::Tensor) {
        check_type(tensor::dtype_of(stored), || {
            format!("the weight {:?}", stored.text(field::NAME))
        })?;
    }
    if model.root().child(model::FUNCTIONS).is_some()
        || !model.root().all(Kind::SparseTensor).is_empty()
    {
        return Err(refuse(
            "it has functions or sparse weights, which rten does not read".to_owned(),
        ));
    }
    model.nodes().try_for_each(check_node)?;
    check_wide_constants(model)
}

fn refuse(reason: String) -> Error {
    unsupported(format_args!("{reason}\nhelp: use the onnxruntime backend"))
}

fn check_type(dtype: Option<DType>, place: impl FnOnce() -> String) -> Result<()> {
    match dtype {
        Some(DType::F64) => Err(refuse(format!(
            "the model computes in f64 ({}), which rten would narrow to f32",
            place()
        ))),
        Some(
            dtype @ (DType::Str
            | DType::C64
            | DType::C128
            | DType::I4
            | DType::U4
            | DType::F4E2M1
            | DType::F8E4M3Fn
            | DType::F8E5M2
            | DType::F8E8M0),
        ) => Err(refuse(format!(
            "the model uses {dtype} ({}), which rten does not have",
            place()
        ))),
        _ => Ok(()),
    }
}

fn check_node(node: Node<'_, '_>) -> Result<()> {
    let named = |name| node.int(name).and_then(tensor::dtype);
    TYPE_ATTRIBUTES
        .into_iter()
        .try_for_each(|name| check_type(named(name), || node.to_string()))?;
    let says = |name, text| {
        node.attribute(name)
            .is_some_and(|held| held.text(attribute::S) == text)
    };
    let all = |name, test: fn(i64) -> bool| {
        node.attribute(name)
            .map(|held| held.ints(attribute::INTS).all(test))
    };
    let pads_evenly = all("kernel_shape", |size| size % 2 == 1) == Some(true)
        && all("strides", |step| step == 1) != Some(false);
    let may_be_random =
        node.op_type() != "Dropout" || node.inputs().nth(2).is_some_and(|mode| !mode.is_empty());

    let reason = match node.op_type() {
        "BitCast" if matches!(named("to"), Some(DType::I64 | DType::F16 | DType::Bool)) => {
            "needs the bits of a type that rten holds at another width"
        }
        "NonMaxSuppression" => "is not run, as rten suppresses boxes across classes and batches",
        "Resize" if says("mode", "cubic") => "is cubic, and rten would interpolate linearly",
        _ if says("auto_pad", "SAME_LOWER") && !pads_evenly => {
            "pads more at the start, and rten would pad more at the end"
        }
        _ if node.attribute("seed").is_some() && may_be_random => {
            "has a seed, from which rten would make other numbers than other engines"
        }
        _ => return Ok(()),
    };
    Err(refuse(format!("{node} {reason}")))
}

/// rten saturates an `i64` constant. That is exact only where it bounds a slice, as `x[1:]` does.
fn check_wide_constants(model: &Model<'_>) -> Result<()> {
    let too_wide = |value: &i64| i32::try_from(*value).is_err();
    let stored_value = |stored| {
        (tensor::dtype_of(stored) == Some(DType::I64))
            .then(|| tensor::i64_values(stored).find(too_wide))?
    };
    let mut wide = Vec::new();
    let graphs = model.root().all(Kind::Graph);
    for stored in graphs
        .iter()
        .flat_map(|each| each.children(graph::INITIALIZER))
    {
        wide.extend(stored_value(stored).map(|value| (stored.text(field::NAME), value)));
    }
    for node in model.nodes() {
        for (_, held) in node.attributes() {
            let listed = held
                .ints(attribute::I)
                .chain(held.ints(attribute::INTS))
                .find(too_wide);
            let value = held
                .child(attribute::T)
                .and_then(stored_value)
                .or(listed.filter(|_| node.op_type() == "Constant"));
            wide.extend(node.outputs().next().zip(value));
        }
    }
    if wide.is_empty() {
        return Ok(());
    }

    let mut readers: HashMap<&str, Vec<_>> = HashMap::new();
    for node in model.nodes() {
        for (position, input) in node.inputs().enumerate() {
            readers.entry(input).or_default().push((node, position));
        }
    }
    let outputs = graphs.iter().flat_map(|each| each.children(graph::OUTPUT));
    let outputs: Vec<_> = outputs
        .map(|output| output.text(value_info::NAME))
        .collect();
    for (source, value) in wide {
        let error = || {
            refuse(format!(
                "the weight {source:?} holds {value}, which does not fit the 32 bits that rten has for i64"
            ))
        };
        let mut carriers = vec![source];
        while let Some(name) = carriers.pop() {
            if outputs.contains(&name) {
                return Err(error());
            }
            for (node, position) in readers.remove(name).unwrap_or_default() {
                match (node.op_type(), position) {
                    ("Slice", 1 | 2 | 4) => {}
                    ("Identity" | "Reshape" | "Squeeze" | "Unsqueeze", 0) | ("Concat", _) => {
                        carriers.extend(node.outputs())
                    }
                    ("Cast", _) if node.int("to") == Some(tensor::code(DType::I64)) => {
                        carriers.extend(node.outputs())
                    }
                    _ => return Err(error()),
                }
            }
        }
    }
    Ok(())
}
