//! A tensor as NumPy's `print` shows it.

use anyhow::Result;
use opdock::tensor::{DType, TensorRef};

use super::scalar::{self, Scalar, printed_as, round, shortest};

// NumPy's default print options.
const THRESHOLD: usize = 1000;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 75;
const PRECISION: usize = 8;

/// Lays out a contiguous CPU tensor; of a large one, only the edges.
pub fn summarise(tensor: &TensorRef) -> Result<String> {
    if tensor.is_empty() {
        return Ok("[]".to_owned());
    }
    let (dtype, element) = (tensor.dtype(), scalar::elements(tensor)?);
    if tensor.shape().is_empty() {
        return Ok(match element(0) {
            Scalar::Float(value) if !value.is_nan() => format!("{:?}", shortest(value, dtype)),
            Scalar::Complex(parts) => lone_complex(parts, dtype),
            Scalar::Text(text) => text,
            other => words(&[other], dtype).concat().trim().to_owned(),
        });
    }

    let axes: Vec<_> = tensor
        .shape()
        .iter()
        .map(|&size| shown(size, tensor.len() > THRESHOLD))
        .collect();
    let mut offsets = vec![0];
    for (axis, size) in axes.iter().zip(tensor.shape()) {
        offsets = offsets
            .iter()
            .flat_map(|outer| axis.iter().flatten().map(move |index| outer * size + index))
            .collect();
    }
    let elements: Vec<_> = offsets.into_iter().map(element).collect();
    let mut text = String::new();
    lay_out(
        &mut text,
        &axes,
        1,
        &mut words(&elements, dtype).into_iter(),
    );
    Ok(text)
}

/// The indices that are shown along an axis, with `None` for the gap.
fn shown(size: usize, is_large: bool) -> Vec<Option<usize>> {
    if is_large && size > 2 * EDGE_ITEMS {
        let (head, tail) = (0..EDGE_ITEMS, size - EDGE_ITEMS..size);
        head.map(Some).chain([None]).chain(tail.map(Some)).collect()
    } else {
        (0..size).map(Some).collect()
    }
}

fn lay_out(
    text: &mut String,
    axes: &[Vec<Option<usize>>],
    depth: usize,
    words: &mut impl Iterator<Item = String>,
) {
    let (axis, inner) = (&axes[0], &axes[1..]);
    let indent = " ".repeat(depth);
    let mut column = depth;
    text.push('[');
    for (position, index) in axis.iter().enumerate() {
        if inner.is_empty() {
            let word = index
                .and_then(|_| words.next())
                .unwrap_or_else(|| "...".to_owned());
            let width = word.chars().count();
            // Room is kept for every closing bracket.
            if position > 0 && column + width + depth > LINE_WIDTH {
                text.truncate(text.trim_end().len());
                text.extend(["\n", &indent]);
                column = depth;
            } else if position > 0 {
                text.push(' ');
            }
            text.push_str(&word);
            column += width + 1;
        } else {
            if position > 0 {
                text.extend(["\n".repeat(inner.len()).as_str(), &indent]);
            }
            match index {
                Some(_) => lay_out(text, inner, depth + 1, words),
                None => text.push_str("..."),
            }
        }
    }
    text.push(']');
}

/// The elements' texts. Those of numbers all have one width.
fn words(elements: &[Scalar], dtype: DType) -> Vec<String> {
    let (mut words, mut reals, mut imaginaries) = (Vec::new(), Vec::new(), Vec::new());
    for element in elements {
        match *element {
            Scalar::Bool(value) => words.push((if value { " True" } else { "False" }).to_owned()),
            Scalar::Int(value) => words.push(value.to_string()),
            Scalar::Text(ref text) => words.push(quoted(text)),
            Scalar::Float(value) => reals.push(value),
            Scalar::Complex([real, imaginary]) => {
                reals.push(real);
                imaginaries.push(imaginary);
            }
        }
    }
    if dtype == DType::Str {
        return words;
    }
    let mut words = aligned(words.into_iter().chain(floats(&reals, dtype)));
    let imaginaries = aligned(floats(&imaginaries, dtype).map(signed));
    for (word, imaginary) in words.iter_mut().zip(imaginaries) {
        let (number, padding) = imaginary.split_at(imaginary.trim_end().len());
        word.extend([number, "j", padding]);
    }
    words
}

fn aligned(words: impl Iterator<Item = String>) -> Vec<String> {
    let words: Vec<_> = words.collect();
    let width = words.iter().map(String::len).max().unwrap_or(0);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

fn floats(values: &[f64], dtype: DType) -> impl Iterator<Item = String> {
    let finite = values.iter().copied().filter(|value| value.is_finite());
    let style = FloatStyle::fitting(&finite.collect::<Vec<_>>(), printed_as(dtype));
    values.iter().map(move |&value| match value.is_finite() {
        true => style.format(value),
        false => value.to_string().to_lowercase(),
    })
}

fn signed(number: String) -> String {
    if number.starts_with('-') {
        number
    } else {
        format!("+{number}")
    }
}

/// A complex number that is in no array: `(1+2.5j)`, or `2j`.
fn lone_complex(parts: [f64; 2], dtype: DType) -> String {
    let [real, imaginary] = parts.map(|part| {
        let text = format!("{:?}", shortest(part, dtype)).to_lowercase();
        text.trim_end_matches(".0").to_owned()
    });
    match &real[..] {
        "0" => format!("{imaginary}j"),
        _ => format!("({real}{}j)", signed(imaginary)),
    }
}

/// A string as Python's `repr` writes it.
fn quoted(text: &str) -> String {
    let quote = match text.contains('\'') && !text.contains('"') {
        true => '"',
        false => '\'',
    };
    let escape = |c: char| match c {
        _ if c == quote || "\\\n\r\t".contains(c) => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    let inner: String = text.chars().map(escape).collect();
    format!("{quote}{inner}{quote}")
}

/// How the finite floats of one tensor are written, so that their points line up.
struct FloatStyle {
    dtype: DType,
    fraction_digits: usize,
    /// `None` in positional notation.
    exponent_digits: Option<usize>,
}

impl FloatStyle {
    fn fitting(values: &[f64], dtype: DType) -> Self {
        let sizes = values
            .iter()
            .map(|value| value.abs())
            .filter(|&size| size > 0.0);
        let (min, max) = (
            sizes.clone().fold(f64::INFINITY, f64::min),
            sizes.fold(0.0, f64::max),
        );
        let rounded = |value| round(value, dtype).unwrap_or(value);
        let cutoff = match dtype {
            DType::F64 => 1e8,
            DType::F32 => 1e6,
            _ => 1e3,
        };
        let is_scientific = max >= cutoff || min < rounded(1e-4) || rounded(max / min) > 1e3;
        let mut style = Self {
            dtype,
            fraction_digits: 0,
            exponent_digits: is_scientific.then_some(2),
        };
        for &value in values {
            let text = style.briefest(value);
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, ""));
            style.fraction_digits = style
                .fraction_digits
                .max(fraction(mantissa).trim_end_matches('0').len());
            let digits = exponent.trim_start_matches('-').len();
            style.exponent_digits = style.exponent_digits.map(|most| most.max(digits));
        }
        style
    }

    /// The fewest digits that tell `value` from its neighbours, but at most `PRECISION` after the point.
    fn briefest(&self, value: f64) -> String {
        let short = shortest(value, self.dtype);
        let (short, cut) = match self.exponent_digits {
            Some(_) => (format!("{short:e}"), format!("{value:.PRECISION$e}")),
            None => (format!("{short}"), format!("{value:.PRECISION$}")),
        };
        let mantissa = short.split('e').next().unwrap_or_default();
        if fraction(mantissa).len() > PRECISION {
            cut
        } else {
            short
        }
    }

    fn format(&self, value: f64) -> String {
        let digits = self.fraction_digits;
        let Some(width) = self.exponent_digits else {
            let text = self.briefest(value);
            let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
            return format!("{whole}.{:<digits$}", fraction.trim_end_matches('0'));
        };
        let text = format!("{value:.digits$e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (sign, exponent) = exponent
            .strip_prefix('-')
            .map_or(('+', exponent), |digits| ('-', digits));
        let point = if digits == 0 { "." } else { "" };
        format!("{mantissa}{point}e{sign}{exponent:0>width$}")
    }
}

fn fraction(mantissa: &str) -> &str {
    mantissa
        .split_once('.')
        .map_or("", |(_, fraction)| fraction)
}
