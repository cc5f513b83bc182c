//! What a program takes and returns. A plugin checks only the sizes of buffers, so these are what
//! calls are checked against.

use opdock_graph::{Dim, Failure, TensorInfo};
use opdock_tensor::{DType, MAX_RANK};

use crate::{element_types, proto, unsupported};

const INPUT: &str = "arg";
const OUTPUT: &str = "result";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) layout: Layout,
}

/// How the compiler keeps a value on its device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    RowMajor,
    Other,
    Unknown,
}

const DYNAMIC: &str = "has a size that is not fixed\nhelp: export the program for fixed shapes";
const NO_TENSOR: &str = "is not a tensor of an element type that opdock has";

impl Signature {
    /// From the `HloModuleProto` of an executable, whether the program was text or bytecode.
    pub(crate) fn of_hlo(module: &[u8]) -> Option<Result<Self, Failure>> {
        const TUPLE: u64 = 13;
        let shapes = proto::children(module, 4).next()?;
        let result = proto::children(shapes, 2).next()?;
        let results = match proto::ints(result, 2).next() {
            Some(TUPLE) => proto::children(result, 4).collect(),
            _ => vec![result],
        };
        let inputs = proto::children(shapes, 1).collect();
        Some(Self::read(inputs, results, Port::of_hlo))
    }

    /// From the function `main` of a program in MLIR's usual text. It is `None` for any other form.
    pub(crate) fn of_text(program: &[u8]) -> Option<Result<Self, Failure>> {
        let mut rest = after_main(program)?;
        let inputs = list(&mut rest)?;
        let outputs = match rest.trim_ascii_start().strip_prefix(b"->") {
            Some(mut rest) if rest.trim_ascii_start().starts_with(b"(") => list(&mut rest)?,
            Some(rest) => vec![rest.split(|&c| c == b'{').next()?],
            None => Vec::new(),
        };
        // An argument is `%name: type`, and a type may be an alias that only the compiler knows.
        let inputs = inputs
            .into_iter()
            .map(|it| it.splitn(2, |&c| c == b':').nth(1));
        let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
        let is_spelt_out = |it: &&[u8]| it.trim_ascii_start().starts_with(b"tensor<");
        (inputs.iter().chain(&outputs).all(is_spelt_out))
            .then(|| Self::read(inputs, outputs, Port::of_text))
    }

    fn read(
        inputs: Vec<&[u8]>,
        outputs: Vec<&[u8]>,
        port: fn(&[u8]) -> Result<Port, &'static str>,
    ) -> Result<Self, Failure> {
        let all = |stem: &str, described: Vec<&[u8]>| {
            let each = described.into_iter().enumerate().map(|(index, it)| {
                port(it).map_err(|fault| unsupported(format!("its {stem}{index} {fault}")))
            });
            each.collect::<Result<_, _>>()
        };
        Ok(Self {
            inputs: all(INPUT, inputs)?,
            outputs: all(OUTPUT, outputs)?,
        })
    }

    /// The name of the first input or output that is known not to be in row-major order.
    pub(crate) fn reordered(&self) -> Option<String> {
        let first = |(stem, ports): (&str, &Vec<Port>)| {
            let index = ports.iter().position(|port| port.layout == Layout::Other)?;
            Some(format!("{stem}{index}"))
        };
        first((INPUT, &self.inputs)).or_else(|| first((OUTPUT, &self.outputs)))
    }

    pub(crate) fn input_infos(&self) -> Vec<TensorInfo> {
        infos(INPUT, &self.inputs)
    }

    pub(crate) fn output_infos(&self) -> Vec<TensorInfo> {
        infos(OUTPUT, &self.outputs)
    }
}

fn infos(stem: &str, ports: &[Port]) -> Vec<TensorInfo> {
    let info = |(index, port): (usize, &Port)| {
        let dims = port.shape.iter().copied().map(Dim::Fixed);
        TensorInfo::new(format!("{stem}{index}"), port.dtype).with_shape(dims)
    };
    ports.iter().enumerate().map(info).collect()
}

impl Port {
    pub(crate) fn new(
        dtype: Option<DType>,
        shape: Option<Vec<usize>>,
        layout: Layout,
    ) -> Result<Self, &'static str> {
        let (shape, dtype) = (shape.ok_or(DYNAMIC)?, dtype.ok_or(NO_TENSOR)?);
        if shape.len() > MAX_RANK || dtype.byte_len(&shape).is_err() {
            return Err("has more dimensions or elements than a tensor can");
        }
        Ok(Self {
            dtype,
            shape,
            layout,
        })
    }

    /// From a `ShapeProto`.
    fn of_hlo(shape: &[u8]) -> Result<Self, &'static str> {
        let number = proto::ints(shape, 2).next();
        let dtype = number.and_then(|it| element_types::from_xla(it.try_into().ok()?));
        let sizes = Vec::from_iter(proto::ints(shape, 3).map(|size| size as usize));
        let is_fixed = proto::ints(shape, 6).all(|is_dynamic| is_dynamic == 0);
        let layout = proto::children(shape, 5).next().map(|layout| {
            let has_tiles = proto::children(layout, 6).next().is_some();
            match !has_tiles && proto::ints(layout, 1).eq((0..sizes.len() as u64).rev()) {
                true => Layout::RowMajor,
                false => Layout::Other,
            }
        });
        let layout = layout.unwrap_or(Layout::Unknown);
        Self::new(dtype, is_fixed.then_some(sizes), layout)
    }

    /// From text that starts with a type such as `tensor<4x8xf32>`.
    fn of_text(text: &[u8]) -> Result<Self, &'static str> {
        let text = &text.trim_ascii_start()[b"tensor".len()..];
        let inside = list(&mut &*text).and_then(|items| str::from_utf8(items.first()?).ok());
        let (mut rest, mut sizes) = (inside.ok_or(NO_TENSOR)?.trim(), Vec::new());
        while rest.starts_with(|c: char| c.is_ascii_digit() || "?*".contains(c)) {
            let (size, after) = rest.split_once('x').ok_or(NO_TENSOR)?;
            sizes.push(size.trim().parse().ok());
            rest = after.trim_start();
        }
        let (dtype, shape) = (element_types::from_mlir(rest), sizes.into_iter().collect());
        let layout = match memchr::memmem::find(text, b"layout_mode = \"{") {
            Some(_) => Layout::Other,
            None => Layout::Unknown,
        };
        Self::new(dtype, shape, layout)
    }
}

/// The pieces of `text`, of which each is a string, a comment, an arrow or one byte.
fn tokens(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match text {
            [b'/', b'/', ..] => memchr::memchr(b'\n', text).unwrap_or(text.len()),
            [b'-', b'>', ..] => 2,
            [b'"', ..] => {
                let mut end = 1;
                loop {
                    end += memchr::memchr2(b'"', b'\\', text.get(end..)?)? + 1;
                    match text[end - 1] {
                        b'"' => break end,
                        _ => end += 1,
                    }
                }
            }
            _ => 1,
        };
        text.split_off(..length)
    })
}

/// What follows the name in the definition of `@main`.
fn after_main(program: &[u8]) -> Option<&[u8]> {
    let mut at = 0;
    tokens(program).find_map(|token| {
        let (before, rest) = program.split_at(at);
        at += token.len();
        let rest = rest.strip_prefix(b"@main")?.trim_ascii_start();
        let before = before.trim_ascii_end();
        let before = before.strip_suffix(b"public").unwrap_or(before);
        (before.trim_ascii_end().ends_with(b"func.func") && rest.starts_with(b"(")).then_some(rest)
    })
}

/// The items between the bracket that `text` starts with and its match. It leaves what follows.
fn list<'a>(text: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let all = text.trim_ascii_start();
    let (mut items, mut depth, mut start, mut at) = (Vec::new(), 0usize, 1, 0);
    for token in tokens(all) {
        match token {
            b"(" | b"<" | b"{" | b"[" => depth += 1,
            b")" | b">" | b"}" | b"]" => depth = depth.checked_sub(1)?,
            // The item would hide behind it.
            [b'/', b'/', ..] => return None,
            _ => {}
        }
        if depth == 0 || (depth == 1 && token == b",") {
            items.extend(Some(all.get(start..at)?).filter(|it| !it.trim_ascii().is_empty()));
            start = at + 1;
        }
        at += token.len();
        if depth == 0 {
            *text = &all[at..];
            return Some(items);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        Some(match Signature::of_text(text.as_bytes())? {
            Ok(it) => {
                let all = it.input_infos().into_iter().chain(it.output_infos());
                Vec::from_iter(all.map(|info| info.to_string())).join("; ")
            }
            Err(failure) => failure.to_string(),
        })
    }

    const TRICKY: &str = r#"// func.func @main(%a: tensor<9xf64>)
        module attributes {note = "func.func @main(\"x"} {
          func.func @main_2(%x: tensor<1xi8>) { call @main(%x) }
          func.func public @main(%b: tensor<2x0xcomplex<f32>> {a = "},)", m = affine_map<(d) -> (d)>} loc("x"),
              %a: tensor<ui4>) -> (tensor<3xi1> {jax.result_info = "[0], [1]"}, tensor<bf16>) {"#;

    #[test]
    fn comments_strings_and_attributes_do_not_hide_the_types() {
        let expected = "arg0: c64[2, 0]; arg1: u4[]; result0: bool[3]; result1: bf16[]";
        assert_eq!(read(TRICKY).unwrap(), expected);
        assert_eq!(
            read("func.func @main() -> tensor<2xf32> {").unwrap(),
            "result0: f32[2]"
        );
        assert_eq!(read("func.func @main() {").unwrap(), "");
    }

    #[test]
    fn what_cannot_be_passed_is_named() {
        for (port, fault) in [
            ("?x2xf32", "not fixed"),
            ("*xf32", "not fixed"),
            ("2xf8E3M4", "element type"),
            ("99999999999x99999999999xf32", "more dimensions or elements"),
        ] {
            let said = read(&format!(
                "func.func @main(%a: tensor<f32>, %b: tensor<{port}>) {{"
            ));
            assert!(said.is_some_and(|it| it.starts_with("its arg1 ") && it.contains(fault)));
        }
    }

    #[test]
    fn text_that_is_cut_short_never_gives_other_inputs() {
        for end in 0..TRICKY.len() {
            let said = read(&TRICKY[..end]);
            assert!(said.is_none_or(|it| it.starts_with("arg0: c64[2, 0]; arg1: u4[]")));
        }
    }
}
