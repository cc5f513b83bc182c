//! Tensors that are written out, such as `[[1, 2], [3, 4]]`, `[1. 2.]`, `f64:0.5`, `1+2j` or `["a", "b"]`.

use std::mem::take;
use std::ops::Range;
use std::slice;

use anyhow::{Result, anyhow, bail, ensure};
use opdock::schema::{AttrType, Value};
use opdock::tensor::{DType, MAX_RANK, Tensor};

use super::printed;
use super::scalar::{self, Scalar};
use crate::problem::with_help;

const QUOTES: [char; 2] = ['"', '\''];

/// A literal's values and shape, before its element type is decided.
pub struct Literal {
    /// The type that it states, if any.
    pub dtype: Option<DType>,
    /// The type that it had in NumPy, which it keeps where there is a choice.
    pub usual: Option<DType>,
    shape: Vec<usize>,
    values: Vec<Scalar>,
    text: String,
    /// Where each value is written in the text.
    words: Vec<Range<usize>>,
}

impl Literal {
    /// Reads `text`, or returns `None` if it names a file.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let printed = printed::unwrap(text)?;
        let body = printed.values;
        let is_like_file = [".npy", ".npz", ".txt"]
            .iter()
            .any(|end| body.ends_with(end))
            || [".npz:", ".safetensors"]
                .iter()
                .any(|part| body.contains(part));
        let is_list = body.starts_with(['[', '(']) && (!is_like_file || body.contains(QUOTES));
        let mut parser = Parser {
            size: body.len(),
            rest: body,
            elements: Vec::new(),
            has_commas: None,
        };
        let is_scalar = body.starts_with(QUOTES)
            || body.parse::<f64>().is_ok()
            || (parser.next_word() == body
                && (scalar(body).is_ok() || numpy_scalar(body).is_some()));
        // A file's name may start with a bracket too, but does not end with one.
        let is_list = is_list && (body.starts_with('[') || body.ends_with(')'));
        if !is_list && !is_scalar && !printed.is_certain {
            return Ok(None);
        }
        // A string that is in no array is printed without quotes.
        let mut shape =
            if printed.dtype == Some(DType::Str) && printed.shape.as_deref() == Some(&[]) {
                parser
                    .elements
                    .push((Scalar::Text(take(&mut parser.rest).into()), 0..0));
                Vec::new()
            } else {
                parser.value(0)?
            };
        ensure!(
            parser.rest.is_empty(),
            "`{}` follows the end of the literal",
            parser.next_word()
        );
        match printed.shape {
            // An empty array is printed as `[]`, whatever its shape.
            Some(stated) if shape.contains(&0) && stated.contains(&0) => shape = stated,
            Some(stated) => ensure!(
                stated == shape,
                "the literal states the shape {stated:?}, but has {shape:?}"
            ),
            None => {}
        }
        let (values, words): (Vec<_>, Vec<_>) = parser.elements.into_iter().unzip();
        let mut own = (words.iter()).map(|at| Some(numpy_scalar(&body[at.clone()])?.0));
        let is_numpy = printed.is_numpy || own.clone().any(|dtype| dtype.is_some());
        let shared = (own.next().flatten()).filter(|&first| own.all(|dtype| dtype == Some(first)));
        let usual = (values.iter().filter(|_| is_numpy)).filter_map(|value| match value {
            Scalar::Float(_) => Some(DType::F64),
            Scalar::Complex(_) => Some(DType::C128),
            _ => None,
        });
        let usual = usual.max_by_key(|&dtype| dtype == DType::C128);
        Ok(Some(Self {
            dtype: printed.dtype.or(shared),
            usual,
            shape,
            values,
            text: body.to_owned(),
            words,
        }))
    }

    /// The tensor of type `dtype`, if each value fits that.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let word = |index: usize| &self.text[self.words[index].clone()];
        scalar::collect(&self.values, dtype, &self.shape, word)
    }
}

struct Parser<'a> {
    size: usize,
    rest: &'a str,
    elements: Vec<(Scalar, Range<usize>)>,
    /// Whether commas or spaces are between the values, once that is known.
    has_commas: Option<bool>,
}

impl<'a> Parser<'a> {
    /// Reads a scalar or a list, and returns its shape.
    fn value(&mut self, depth: usize) -> Result<Vec<usize>> {
        let close = if self.eat('[') {
            ']'
        } else if self.eat('(') {
            ')'
        } else {
            let (word, start) = (self.next_word(), self.size - self.rest.len());
            self.elements
                .push((scalar(word)?, start..start + word.len()));
            self.rest = self.rest[word.len()..].trim_start();
            return Ok(Vec::new());
        };
        ensure!(
            depth < MAX_RANK,
            "the literal has more than {MAX_RANK} dimensions"
        );
        let (mut count, mut inner, mut has_comma) = (0, Vec::new(), false);
        while !self.eat(close) {
            ensure!(
                !self.rest.is_empty(),
                "the literal lacks a closing `{close}`; if it has spaces, quote it"
            );
            let is_scalar = !self.rest.starts_with(['[', '(']);
            if count > 0 && is_scalar && *self.has_commas.get_or_insert(has_comma) != has_comma {
                bail!(with_help(
                    format!(
                        "the literal has commas between some values and only spaces between others, as before `{}`",
                        self.next_word()
                    ),
                    "use one or the other, with a point for decimals and no mark between thousands"
                ));
            }
            let word = self.next_word();
            let whole = word.split('.').next().unwrap_or(word);
            if count > 0
                && whole.len() == 3
                && whole.starts_with('0')
                && whole.parse::<u8>().is_ok()
            {
                bail!(with_help(
                    format!("the literal has `{word}`, which may be the end of a larger number"),
                    "write numbers with no mark between thousands, and no zeros in front"
                ));
            }
            let shape = self.value(depth + 1)?;
            ensure!(
                count == 0 || shape == inner,
                "the literal is ragged: an item of shape {shape:?} follows one of shape {inner:?}"
            );
            (count, inner, has_comma) = (count + 1, shape, self.eat(','));
        }
        // As in Python, round brackets make a list only with a comma.
        if close == ']' || count != 1 || has_comma {
            inner.insert(0, count);
        }
        Ok(inner)
    }

    fn eat(&mut self, token: char) -> bool {
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest.trim_start())
            .is_some()
    }

    /// The next value or, if there is none, the next punctuation mark.
    fn next_word(&self) -> &'a str {
        let mut chars = self.rest.char_indices();
        if let Some((_, quote)) = chars.next().filter(|(_, first)| QUOTES.contains(first)) {
            while let Some((at, c)) = chars.next() {
                if c == quote {
                    return &self.rest[..=at];
                } else if c == '\\' {
                    chars.next();
                }
            }
            return self.rest;
        }
        let end = |text: &str| {
            text.find(|c: char| "[](),".contains(c) || c.is_whitespace())
                .unwrap_or(text.len())
        };
        let (word, rest) = self.rest.split_at(end(self.rest));
        // NumPy 2 prints a scalar as `np.float32(1.5)`.
        if word.starts_with("np.")
            && rest.starts_with('(')
            && let Some(close) = rest.find(')')
        {
            return &self.rest[..=word.len() + close];
        }
        // NumPy puts spaces inside a complex number to line up its points, as in `1. +2.5j`.
        let after = rest.trim_start();
        let number = after.strip_prefix(['+', '-']).map(str::trim_start);
        match number.filter(|it| {
            !word.is_empty()
                && !word.ends_with('j')
                && it[..end(it)].ends_with('j')
                && complex(&it[..end(it)]).is_some_and(|[real, _]| real == "0")
        }) {
            Some(number) => &self.rest[..self.rest.len() - number.len() + end(number)],
            None => self.rest.get(..word.len().max(1)).unwrap_or(self.rest),
        }
    }
}

fn boolean(word: &str) -> Option<bool> {
    word.to_lowercase().parse().ok()
}

/// The texts of the two parts of a number such as `1-2.5j` or `2j`.
fn complex(word: &str) -> Option<[&str; 2]> {
    let body = word.strip_suffix('j')?;
    let signs = body.match_indices(['+', '-']);
    let splits = signs.map(|(at, _)| [&body[..at], &body[at..]]);
    let mut readings = splits.chain([["0", body]]);
    readings.find(|parts| parts.iter().all(|part| part.parse::<f64>().is_ok()))
}

/// The type and the value of `np.float32(1.5)`.
fn numpy_scalar(word: &str) -> Option<(DType, &str)> {
    let (name, value) = word
        .strip_prefix("np.")?
        .strip_suffix(')')?
        .split_once('(')?;
    Some((name.parse().ok()?, value)).filter(|_| !value.starts_with("np."))
}

fn scalar(word: &str) -> Result<Scalar> {
    if word.starts_with(QUOTES) {
        return match Value::parse(AttrType::Strings, word) {
            Ok(Value::Strings(texts)) => Ok(Scalar::Text(texts.concat())),
            Ok(other) => unreachable!("{other} was read as strings"),
            // Python has more escapes, such as `\x01`.
            Err(error) => match word.parse() {
                Ok(py_literal::Value::String(text)) => Ok(Scalar::Text(text)),
                _ => Err(anyhow!(error).context(format!("the string {word}"))),
            },
        };
    }
    if let Some((dtype, text)) = numpy_scalar(word) {
        let value = scalar(text.trim())?;
        scalar::collect(slice::from_ref(&value), dtype, &[], |_| text)?;
        return Ok(value);
    }
    if printed::is_constructor(word) {
        bail!(with_help(
            "the literal is a list of arrays",
            "print them as one array, after numpy.stack or torch.stack"
        ));
    }
    if word == "..." || word == "…" {
        bail!(with_help(
            "the literal has `...` where values were left out when it was printed",
            "save the array with numpy.save, or an output with --out"
        ));
    }
    // Text from a document may have a true minus sign.
    let mut word = word.replace('−', "-");
    if word.ends_with('j') {
        word.retain(|c| !c.is_whitespace());
    }
    let word = word
        .strip_prefix("np.")
        .map_or(&*word, |name| name.trim_end_matches('_'));
    if let Some(value) = boolean(word) {
        return Ok(Scalar::Bool(value));
    }
    if let Ok(value) = word.parse() {
        return Ok(Scalar::Int(value));
    }
    Ok(match complex(word) {
        Some([real, imaginary]) => Scalar::Complex([float(real)?, float(imaginary)?]),
        None => Scalar::Float(float(word)?),
    })
}

fn float(word: &str) -> Result<f64> {
    match Value::parse(AttrType::Float, word) {
        Ok(Value::Float(value)) => Ok(value),
        _ if word.parse::<f64>().is_ok() => bail!("{word} is out of range for every type"),
        _ => bail!(
            "the literal has `{word}` where a number, `true`, `false` or a string in quotes belongs"
        ),
    }
}
