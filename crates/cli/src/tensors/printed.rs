//! What NumPy, PyTorch and opdock print around an array's values, and the type and shape that it states.

use anyhow::{Context, Result, bail, ensure};
use opdock::tensor::DType;

use crate::problem::with_help;

#[derive(Default)]
pub struct Printed<'a> {
    pub values: &'a str,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<usize>>,
    /// Whether it has the form of a printed array, and so is no file's name.
    pub is_certain: bool,
}

/// Takes off `f32:`, `y: f32[2, 3]`, `array(..., dtype=float32)` or `tensor(..., device='cuda:0')`.
pub fn unwrap(text: &str) -> Result<Printed<'_>> {
    let text = text.trim();
    let text = text
        .trim_start_matches("Parameter containing:")
        .trim_start();
    if let Some(printed) = with_title(text) {
        return Ok(printed);
    }
    let (mut printed, mut values) = (Printed::default(), text);
    if let Some((name, rest)) = text.split_once(':') {
        match name.trim().parse() {
            Ok(dtype) => (printed.dtype, values) = (Some(dtype), rest.trim_start()),
            Err(error) if is_ambiguous(name.trim()) => return Err(anyhow::Error::from(error)),
            Err(_) => {}
        }
    }
    let is_constructor = |name: &str| {
        let name = name.rsplit('.').next().unwrap_or(name);
        ["array", "asarray", "tensor"].contains(&&*name.to_lowercase())
    };
    let call = values
        .split_once('(')
        .filter(|(name, _)| is_constructor(name));
    let Some((_, arguments)) = call.filter(|_| !values.ends_with(".npy")) else {
        return Ok(Printed { values, ..printed });
    };
    let arguments = (arguments.strip_suffix(')'))
        .context("the literal lacks a closing `)`; if it has spaces, quote it")?;
    // Keywords follow the values, and no keyword's value has a square bracket.
    let end = arguments
        .rfind(']')
        .or(arguments
            .starts_with(['\'', '"'])
            .then(|| arguments.rfind(", dtype").unwrap_or(arguments.len()) - 1))
        .unwrap_or(0);
    let first = arguments[end..]
        .find('=')
        .and_then(|at| arguments[..end + at].rfind(','));
    let (values, keywords) = arguments.split_at(first.unwrap_or(arguments.len()));
    let keyword = |name| Some(keywords.split_once(name)?.1.trim_start());
    if let Some(rest) = keyword("dtype=") {
        let name = rest
            .split(',')
            .next()
            .unwrap_or(rest)
            .trim()
            .trim_matches(['\'', '"']);
        printed.dtype = match name {
            "object" => printed.dtype,
            _ if name.starts_with("<U") => Some(DType::Str),
            "float" => Some(DType::F64),
            "int" => Some(DType::I64),
            // To NumPy these count bytes, and to opdock bits.
            "i4" | "u4" | "i8" | "u8" => bail!(with_help(
                format!("dtype={name} is ambiguous"),
                "write the type in full, as in int64 or uint8"
            )),
            _ => Some(name.parse()?),
        };
    }
    let shape = keyword("shape=(").or(keyword("size=("));
    printed.shape = shape.and_then(|rest| sizes(rest.split(')').next()?));
    ensure!(
        keyword("layout=").is_none() && keyword("scale=").is_none(),
        "it is a sparse or quantised tensor"
    );
    Ok(Printed {
        values: values.trim(),
        is_certain: true,
        ..printed
    })
}

fn is_ambiguous(name: &str) -> bool {
    ["float", "int", "complex"].contains(&name)
}

/// An output as opdock prints it: its name, type and shape on one line, and then its values.
fn with_title(text: &str) -> Option<Printed<'_>> {
    let (title, values) = text.split_once(']')?;
    let (start, shape) = title.rsplit_once('[')?;
    let dtype = start.rsplit(": ").next()?.parse().ok()?;
    Some(Printed {
        values: Some(values.trim_start()).filter(|values| !values.is_empty())?,
        dtype: Some(dtype),
        shape: Some(sizes(shape)?),
        is_certain: true,
    })
}

fn sizes(list: &str) -> Option<Vec<usize>> {
    let sizes = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    sizes.map(|size| size.parse().ok()).collect()
}
