//! Brings weights from the caller and from external files into a model.

use std::borrow::Cow;
use std::collections::HashMap;

use opdock_plugin::backend::{Dim, Program};
use opdock_plugin::{Error, Result, Status, TensorRef};

use crate::schema::{Kind, entry, graph, tensor as field, value_info};
use crate::{Field, Message, corrupt, describe, tensor};

/// The value of `DATA_LOCATION` for data in another file.
const EXTERNAL: i64 = 1;

/// Smaller weights stay in the protobuf, where shape inference can read them.
const DETACHED_BYTES: usize = 64 << 10;

/// Makes each of the caller's weights an initializer, in place of the initializer or input of its name.
pub(crate) fn bind<'a>(main: &mut Message<'a>, program: &'a Program<'_>) -> Result<()> {
    let given: HashMap<_, _> = program.weights().collect();
    if given.is_empty() {
        return Ok(());
    }
    let mut unmatched = given.clone();
    for stored in main.children_mut(graph::INITIALIZER) {
        let Some((name, weight)) = unmatched.remove_entry(stored.text(field::NAME)) else {
            continue;
        };
        let (shape, _) = tensor::shape(stored)?;
        if tensor::dtype_of(stored) != Some(weight.dtype()) || shape != weight.shape() {
            let dtype = tensor::type_name(stored.int(field::DATA_TYPE).unwrap_or(0));
            return Err(mismatch(name, weight, &format!("{dtype}{shape:?}")));
        }
        *stored = store(name, weight)?;
    }

    for input in main.take_children(graph::INPUT) {
        let Some((name, weight)) = unmatched.remove_entry(input.text(value_info::NAME)) else {
            main.push(graph::INPUT, input);
            continue;
        };
        if let Some(declared) = describe(&input, "input")? {
            let fits =
                |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
            let all_fit = |dims: &[Dim]| {
                dims.len() == weight.shape().len() && dims.iter().zip(weight.shape()).all(fits)
            };
            if declared.dtype() != weight.dtype() || !declared.shape().is_none_or(all_fit) {
                let size = |dim: &Dim| {
                    if let Dim::Fixed(size) = dim {
                        size.to_string()
                    } else {
                        "?".to_owned()
                    }
                };
                let shape = declared
                    .shape()
                    .map(|dims| dims.iter().map(size).collect::<Vec<_>>().join(", "));
                return Err(mismatch(
                    name,
                    weight,
                    &format!("{}[{}]", declared.dtype(), shape.as_deref().unwrap_or("..")),
                ));
            }
        }
        main.push(graph::INITIALIZER, store(name, weight)?);
    }

    match unmatched.keys().min() {
        None => Ok(()),
        Some(name) => {
            let initializers = main
                .children(graph::INITIALIZER)
                .map(|stored| stored.text(field::NAME));
            let known = initializers.chain(
                main.children(graph::INPUT)
                    .map(|input| input.text(value_info::NAME)),
            );
            let near = opdock_plugin::schema::nearest(name, known);
            let help = near
                .first()
                .map(|near| format!("\nhelp: did you mean {near:?}?"))
                .unwrap_or_default();
            let message =
                format!("the model has no initializer or input for the weight {name:?}{help}");
            Err(Error::new(Status::INVALID_ARGUMENT, message))
        }
    }
}

fn mismatch(name: &str, weight: &TensorRef, expected: &str) -> Error {
    let (dtype, shape) = (weight.dtype(), weight.shape());
    Error::new(
        Status::INVALID_ARGUMENT,
        format_args!("the weight {name:?} is {dtype}{shape:?}, but must be {expected}"),
    )
}

fn store<'a>(name: &str, weight: &'a TensorRef) -> Result<Message<'a>> {
    const {
        assert!(
            cfg!(target_endian = "little"),
            "ONNX's raw data is little-endian"
        )
    };
    let mut stored = Message::new(Kind::Tensor)
        .with(field::NAME, name)
        .with(field::DATA_TYPE, tensor::code(weight.dtype()));
    for &size in weight.shape() {
        stored.push(field::DIMS, i64::try_from(size)?);
    }
    Ok(stored.with(field::RAW_DATA, Field::Bytes(weight.as_bytes()?.into())))
}

/// The file that has a stored tensor's data, if it is not in the model.
pub(crate) fn location<'m>(stored: &'m Message<'_>) -> Option<&'m str> {
    // An enum is 32 bits, and a parser drops the rest.
    let is_external = stored
        .ints(field::DATA_LOCATION)
        .any(|location| i64::from(location as i32) == EXTERNAL);
    is_external.then(|| external(stored, "location").unwrap_or_default())
}

fn external<'m>(stored: &'m Message<'_>, key: &str) -> Option<&'m str> {
    let mut entries = stored.children(field::EXTERNAL_DATA);
    entries
        .rfind(|pair| pair.text(entry::KEY) == key)
        .map(|pair| pair.text(entry::VALUE))
}

/// Points a stored tensor at its external data, if it has any, and checks its size.
pub(crate) fn resolve<'a>(stored: &mut Message<'a>, program: &Program<'a>) -> Result<()> {
    if let Some(location) = location(stored) {
        let name = stored.text(field::NAME);
        let file = program.file(location).ok_or_else(|| {
            Error::new(
                Status::INVALID_ARGUMENT,
                format_args!("the weight {name:?} is in {location:?}, which was not supplied"),
            )
        })?;
        let number = |key| {
            let parse = |text: &str| {
                text.parse::<usize>().map_err(|_| {
                    corrupt(format_args!("the weight {name:?} has the {key} {text:?}"))
                })
            };
            external(stored, key).map(parse).transpose()
        };
        let start = number("offset")?.unwrap_or(0);
        let length = number("length")?
            .filter(|&length| length != 0)
            .or(tensor::raw_size(stored)?);
        let end = length.map_or(file.len().max(start), |length| start.saturating_add(length));
        let data = file.get(start..end).ok_or_else(|| {
            let message = format!(
                "its file {location:?} is truncated: it has {} bytes, but the weight {name:?} ends at {end}\n\
                 help: copy or download it again",
                file.len()
            );
            Error::new(Status::INVALID_DATA, message)
        })?;
        stored.set(field::RAW_DATA, Field::Bytes(data.into()));
    }
    // With these gone, no engine has a path to open.
    stored.remove(field::DATA_LOCATION);
    stored.remove(field::EXTERNAL_DATA);
    tensor::check_size(stored)
}

/// Moves each large initializer's data to a made-up file of its own.
pub(crate) fn detach<'a>(main: &mut Message<'a>) -> Vec<(String, &'a [u8])> {
    let mut files = Vec::new();
    for stored in main.children_mut(graph::INITIALIZER) {
        let data = match stored.get(field::RAW_DATA).next_back() {
            Some(Field::Bytes(Cow::Borrowed(data))) if data.len() >= DETACHED_BYTES => *data,
            _ => continue,
        };
        let name = format!("opdock-weight-{}.data", files.len());
        stored.remove(field::RAW_DATA);
        stored.push(field::DATA_LOCATION, EXTERNAL);
        for (key, value) in [
            ("location", &*name),
            ("offset", "0"),
            ("length", &data.len().to_string()),
        ] {
            stored.push(
                field::EXTERNAL_DATA,
                Message::new(Kind::Entry)
                    .with(entry::KEY, key)
                    .with(entry::VALUE, value),
            );
        }
        files.push((name, data));
    }
    files
}
