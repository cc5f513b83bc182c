//! Brings weights from the caller and from external files into a model.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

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

/// Points a stored tensor at its external data, if it has any, and checks its size. If it
/// `may_refer` and is large, data that the program has by path stays in its file.
pub(crate) fn resolve<'a>(
    stored: &mut Message<'a>,
    program: &Program<'a>,
    may_refer: bool,
) -> Result<()> {
    if let Some(location) = location(stored) {
        let unreadable = |error| format!("its file {location:?} cannot be read: {error}");
        let data = if let Some(file) = program.file(location) {
            Cow::Borrowed(&file[extent(stored, location, file.len())?])
        } else if let Some(path) = program.path(location) {
            let mut file = File::open(path).map_err(unreadable)?;
            let size = file.metadata().map_err(unreadable)?.len();
            let extent = extent(stored, location, size.try_into()?)?;
            if may_refer
                && extent.len() >= DETACHED_BYTES
                && tensor::raw_size(stored)? == Some(extent.len())
            {
                refer(stored, &path.to_string_lossy(), extent);
                return Ok(());
            }
            let mut data = vec![0; extent.len()];
            let read = file.seek(SeekFrom::Start(extent.start as u64));
            read.and_then(|_| file.read_exact(&mut data))
                .map_err(unreadable)?;
            Cow::Owned(data)
        } else {
            let name = stored.text(field::NAME);
            let message = format!("the weight {name:?} is in {location:?}, which was not supplied");
            return Err(Error::new(Status::INVALID_ARGUMENT, message));
        };
        stored.set(field::RAW_DATA, Field::Bytes(data));
    }
    // With these gone, the engine has no path to open.
    stored.remove(field::DATA_LOCATION);
    stored.remove(field::EXTERNAL_DATA);
    tensor::check_size(stored)
}

/// Where a stored tensor's data is within its file, which has `size` bytes.
fn extent(stored: &Message<'_>, location: &str, size: usize) -> Result<Range<usize>> {
    let name = stored.text(field::NAME);
    let number = |key| {
        let wrong = |text| corrupt(format_args!("the weight {name:?} has the {key} {text:?}"));
        let parse = |text| str::parse::<usize>(text).map_err(|_| wrong(text));
        external(stored, key).map(parse).transpose()
    };
    let start = number("offset")?.unwrap_or(0);
    let length = number("length")?.filter(|&length| length != 0);
    let length = length.or(tensor::raw_size(stored)?);
    let end = length.map_or(size.max(start), |length| start.saturating_add(length));
    if end > size {
        let message = format!(
            "its file {location:?} is truncated: it has {size} bytes, but the weight {name:?} ends at {end}\n\
             help: copy or download it again"
        );
        return Err(Error::new(Status::INVALID_DATA, message));
    }
    Ok(start..end)
}

/// Says that a stored tensor's data is this part of a file, and nowhere else.
fn refer(stored: &mut Message<'_>, location: &str, extent: Range<usize>) {
    stored.remove(field::RAW_DATA);
    stored.remove(field::EXTERNAL_DATA);
    stored.set(field::DATA_LOCATION, EXTERNAL);
    let (offset, length) = (extent.start.to_string(), extent.len().to_string());
    for (key, value) in [
        ("location", location),
        ("offset", &offset),
        ("length", &length),
    ] {
        let pair = Message::new(Kind::Entry).with(entry::KEY, key);
        stored.push(field::EXTERNAL_DATA, pair.with(entry::VALUE, value));
    }
}

pub(crate) fn factor_out_folder(root: &mut Message<'_>) -> Result<Option<PathBuf>> {
    let paths = root.all(Kind::Tensor).into_iter().filter_map(location);
    let folders = paths.filter_map(|path| Path::new(path).parent());
    let common = folders.reduce(|common, next| {
        let shared = common.ancestors().find(|above| next.starts_with(above));
        shared.unwrap_or(common)
    });
    let Some(folder) = common.map(Path::to_owned) else {
        return Ok(None);
    };
    root.edit(Kind::Tensor, &mut |stored| {
        if let Some(path) = location(stored).map(PathBuf::from) {
            let extent = extent(stored, "", usize::MAX)?;
            refer(
                stored,
                &path.strip_prefix(&folder)?.to_string_lossy(),
                extent,
            );
        }
        Ok(())
    })?;
    Ok(Some(folder))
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
        refer(stored, &name, 0..data.len());
        files.push((name, data));
    }
    files
}
