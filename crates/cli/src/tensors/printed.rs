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
    /// Whether NumPy printed it, whose floats have 64 bits unless it says otherwise.
    pub is_numpy: bool,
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
    let mut printed = Printed {
        values: text,
        ..Printed::default()
    };
    if let Some((name, rest)) = text.split_once(':') {
        let (name, rest) = (name.trim().to_lowercase(), rest.trim_start());
        let is_vague = ["float", "int", "complex"].contains(&&*name);
        let is_literal = rest.starts_with('[') || rest.parse::<f64>().is_ok();
        match name.parse() {
            Ok(dtype) => (printed.dtype, printed.values) = (Some(dtype), rest),
            Err(error) if is_vague && is_literal => return Err(anyhow::Error::from(error)),
            Err(_) => {}
        }
    }
    let Some((function, arguments)) = printed.values.split_once('(') else {
        return Ok(printed);
    };
    // A browser calls a second download `tensor(1).npy`.
    let is_call = arguments.ends_with(')') || arguments.starts_with('[');
    if !is_call || !is_constructor(function) {
        return Ok(printed);
    }
    let mut arguments = split(arguments)?.into_iter();
    printed.values = arguments.next().unwrap_or_default();
    let is_numpy = !function.to_lowercase().ends_with("tensor");
    (printed.is_certain, printed.is_numpy) = (true, is_numpy);
    for argument in arguments.filter(|argument| !argument.is_empty()) {
        let (key, value) = argument.split_once('=').unwrap_or(("dtype", argument));
        match (key.trim(), value.trim()) {
            ("dtype", "object") | ("device" | "grad_fn" | "requires_grad" | "weak_type", _) => {}
            ("dtype", name) => {
                let stated = dtype(name)?;
                let other = printed.dtype.replace(stated).unwrap_or(stated);
                ensure!(
                    other == stated,
                    "the literal states both {other} and {stated}"
                );
            }
            ("shape" | "size", list) => {
                let shape = sizes(list.trim_matches(['(', ')', '[', ']']));
                printed.shape = Some(shape.with_context(|| format!("{list} is not a shape"))?);
            }
            (key, _) => bail!(
                "the literal has the keyword `{key}`, which would change its values or its shape"
            ),
        }
    }
    let is_size = function.ends_with("Tensor") && printed.values.parse::<usize>().is_ok();
    ensure!(
        !is_size || printed.shape.is_some(),
        "{function}({}) gives a size and no values",
        printed.values
    );
    Ok(printed)
}

/// Whether this is a name such as `array` or `torch.tensor`.
pub fn is_constructor(function: &str) -> bool {
    let name = function.rsplit('.').next().unwrap_or(function);
    ["array", "asarray", "matrix", "tensor"].contains(&&*name.to_lowercase())
}

/// The arguments of a call, from the text after its `(`.
fn split(text: &str) -> Result<Vec<&str>> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let (mut arguments, mut start) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(_), _) if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|_| c != open),
            (None, '"' | '\'') => quote = Some(c),
            (None, ',' | ')') if depth == 0 => {
                arguments.push(text[start..at].trim());
                start = at + 1;
                if c == ')' {
                    let rest = text[start..].trim_start();
                    ensure!(
                        rest.is_empty(),
                        "`{rest:.40}` follows the end of the literal"
                    );
                    return Ok(arguments);
                }
            }
            (None, '[' | '(') => depth += 1,
            (None, ']' | ')') => depth -= 1,
            (None, _) => {}
        }
    }
    ensure!(
        quote.is_none(),
        "the string in the literal lacks its closing quote"
    );
    bail!("the literal lacks a closing `)` or `]`; if it has spaces, quote it")
}

/// A type as NumPy's or PyTorch's `dtype=` gives it.
fn dtype(name: &str) -> Result<DType> {
    let name = name.trim_matches(['\'', '"']);
    // NumPy's codes, such as `>i4` and `f8`, count bytes.
    let bare = name.trim_start_matches(['<', '>', '|', '=']);
    let is_code = bare != name || (name.len() == 2 && !["i4", "u4", "i8", "u8"].contains(&name));
    let code = (bare.split_at_checked(1).filter(|_| is_code))
        .and_then(|(kind, bytes)| Some((kind, bytes.parse::<u32>().ok()?)));
    Ok(match (name, code) {
        ("StringDType()", _) | (_, Some(("U", _))) => DType::Str,
        (_, Some(("b", 1))) => DType::Bool,
        (_, Some(("S", _))) => bail!(with_help(
            "the literal holds byte strings",
            "print it as array.astype(str)"
        )),
        (_, Some((kind @ ("i" | "u" | "f" | "c"), bytes @ (1 | 2 | 4 | 8 | 16)))) => {
            let known = format!("{kind}{}", bytes * 8).parse().ok();
            known.with_context(|| format!("opdock has no element type like NumPy's {name}"))?
        }
        ("float", _) => DType::F64,
        ("int", _) => DType::I64,
        ("i4" | "u4" | "i8" | "u8", _) => bail!(with_help(
            format!("dtype={name} is ambiguous: NumPy counts bytes, and opdock bits"),
            "write the type in full, as in int64 or uint8"
        )),
        _ => name.parse()?,
    })
}

/// An output as opdock prints it: its name, type and shape, and then its values.
fn with_title(text: &str) -> Option<Printed<'_>> {
    let (title, values) = text.split_once(']')?;
    let (start, shape) = title.rsplit_once('[')?;
    let dtype = start.rsplit(": ").next()?.parse().ok()?;
    Some(Printed {
        values: values
            .starts_with(char::is_whitespace)
            .then(|| values.trim_start())?,
        dtype: Some(dtype),
        shape: Some(sizes(shape)?),
        is_certain: true,
        is_numpy: false,
    })
}

fn sizes(list: &str) -> Option<Vec<usize>> {
    let sizes = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    sizes.map(|size| size.parse().ok()).collect()
}
