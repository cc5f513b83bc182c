//! Tensors that are written out on the command line, such as `[[1, 2], [3, 4]]`, `f64:0.5`, `1+2j`
//! or `["a", "b"]`.

use anyhow::{Result, anyhow, bail, ensure};
use opdock::schema::{AttrType, Value};
use opdock::tensor::{DType, MAX_RANK, Tensor};

use super::scalar::{self, Scalar};

const QUOTES: [char; 2] = ['"', '\''];

/// A literal's values and shape, before its element type is decided.
pub struct Literal<'a> {
    /// The type written before it, if any.
    pub dtype: Option<DType>,
    shape: Vec<usize>,
    values: Vec<Scalar>,
    /// How each value is written.
    words: Vec<&'a str>,
}

impl<'a> Literal<'a> {
    /// Reads `text`, or returns `None` if it names a file.
    pub fn parse(text: &'a str) -> Result<Option<Self>> {
        let typed = text
            .split_once(':')
            .and_then(|(name, body)| Some((name.trim().parse().ok()?, body)));
        let dtype = typed.map(|(dtype, _)| dtype);
        let body = typed.map_or(text, |(_, body)| body).trim();
        let is_like_file = body.ends_with(".npy") || body.contains(".safetensors");
        let is_list = body.starts_with('[') && (!is_like_file || body.contains(QUOTES));
        let is_scalar = body.starts_with(QUOTES)
            || body.parse::<f64>().is_ok()
            || boolean(body).is_some()
            || complex(body).is_some();
        if !is_list && !is_scalar {
            return Ok(None);
        }
        let mut parser = Parser {
            rest: body,
            elements: Vec::new(),
        };
        let shape = parser.value(0)?;
        ensure!(
            parser.rest.is_empty(),
            "`{}` follows the end of the literal",
            parser.next_word()
        );
        let (values, words) = parser.elements.into_iter().unzip();
        Ok(Some(Self {
            dtype,
            shape,
            values,
            words,
        }))
    }

    /// The tensor of type `dtype`, if each value fits that.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        scalar::collect(&self.values, dtype, &self.shape, |index| self.words[index])
    }
}

struct Parser<'a> {
    rest: &'a str,
    elements: Vec<(Scalar, &'a str)>,
}

impl<'a> Parser<'a> {
    /// Reads a scalar or a list, and returns its shape.
    fn value(&mut self, depth: usize) -> Result<Vec<usize>> {
        if !self.eat('[') {
            let word = self.next_word();
            self.elements.push((scalar(word)?, word));
            self.rest = self.rest[word.len()..].trim_start();
            return Ok(Vec::new());
        }
        ensure!(
            depth < MAX_RANK,
            "the literal has more than {MAX_RANK} dimensions"
        );
        let (mut count, mut inner) = (0, Vec::new());
        while !self.eat(']') {
            ensure!(
                !self.rest.is_empty(),
                "the literal lacks a closing `]`; if it has spaces, quote it"
            );
            let shape = self.value(depth + 1)?;
            ensure!(
                count == 0 || shape == inner,
                "the literal is ragged: an item of shape {shape:?} follows one of shape {inner:?}"
            );
            (count, inner) = (count + 1, shape);
            ensure!(
                self.eat(',') || self.rest.is_empty() || self.rest.starts_with(']'),
                "the literal needs `,` or `]` before `{}`",
                self.next_word()
            );
        }
        inner.insert(0, count);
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
        match self
            .rest
            .find(|c: char| matches!(c, '[' | ']' | ',') || c.is_whitespace())
        {
            Some(end) => &self.rest[..end.max(1)],
            None => self.rest,
        }
    }
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "True" => Some(true),
        "false" | "False" => Some(false),
        _ => None,
    }
}

/// The texts of the two parts of a number such as `1-2.5j` or `2j`.
fn complex(word: &str) -> Option<[&str; 2]> {
    let body = word.strip_suffix('j')?;
    let signs = body.match_indices(['+', '-']);
    let splits = signs.map(|(at, _)| [&body[..at], &body[at..]]);
    let mut readings = splits.chain([["0", body]]);
    readings.find(|parts| parts.iter().all(|part| part.parse::<f64>().is_ok()))
}

fn scalar(word: &str) -> Result<Scalar> {
    if word.starts_with(QUOTES) {
        return match Value::parse(AttrType::Strings, word) {
            Ok(Value::Strings(texts)) => Ok(Scalar::Text(texts.concat())),
            Ok(other) => unreachable!("{other} was read as strings"),
            Err(error) => Err(anyhow!(error).context(format!("the string {word}"))),
        };
    }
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
