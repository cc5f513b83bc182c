//! Tensors that are written out on the command line, such as `[[1, 2], [3, 4]]` or `f64:0.5`.

use anyhow::{Result, anyhow, bail, ensure};
use opdock::schema::{AttrType, Value};
use opdock::tensor::{DType, MAX_RANK, Tensor};

use super::scalar::Scalar;

/// Values and a shape that wait for an element type.
pub struct Literal<'a> {
    /// The type written before it, if any.
    pub dtype: Option<DType>,
    shape: Vec<usize>,
    elements: Vec<(Scalar, &'a str)>,
}

impl<'a> Literal<'a> {
    /// Reads `text`, or returns `None` if it names a file.
    pub fn parse(text: &'a str) -> Result<Option<Self>> {
        let typed = text
            .split_once(':')
            .and_then(|(name, body)| Some((name.trim().parse().ok()?, body)));
        let dtype = typed.map(|(dtype, _)| dtype);
        let body = typed.map_or(text, |(_, body)| body).trim();
        let is_list =
            body.starts_with('[') && !body.ends_with(".npy") && !body.contains(".safetensors");
        if !is_list && body.parse::<f64>().is_err() && boolean(body).is_none() {
            return Ok(None);
        }
        let mut parser = Parser {
            rest: body,
            elements: Vec::new(),
        };
        let shape = parser.value(0)?;
        ensure!(
            parser.rest.is_empty(),
            "`{}` follows the literal's last `]`",
            parser.next_word()
        );
        Ok(Some(Self {
            dtype,
            shape,
            elements: parser.elements,
        }))
    }

    /// The tensor of type `dtype`, if each value fits that.
    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        let mut bytes = Vec::new();
        for (value, word) in &self.elements {
            value
                .encode(dtype, &mut bytes)
                .map_err(|fault| anyhow!("{word} {fault} {dtype}"))?;
        }
        Ok(Tensor::from_bytes(&bytes, dtype, &self.shape)?)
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

    /// The next value, or failing that the next mark.
    fn next_word(&self) -> &'a str {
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

fn scalar(word: &str) -> Result<Scalar> {
    if let Some(value) = boolean(word) {
        return Ok(Scalar::Bool(value));
    }
    if let Ok(value) = word.parse() {
        return Ok(Scalar::Int(value));
    }
    match Value::parse(AttrType::Float, word) {
        Ok(Value::Float(value)) => Ok(Scalar::Float(value)),
        _ if word.parse::<f64>().is_ok() => bail!("{word} is out of range for every type"),
        _ => bail!("the literal has `{word}` where a number, `true` or `false` belongs"),
    }
}
