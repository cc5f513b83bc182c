//! The grammar of an input or an output.

use super::names::Role;
use super::parse::{Parser, attr_types, check_room, push_sparingly, unknown_element};
use super::{Dim, Element, Expr, Memory, TensorParam};
use crate::ParseErrorKind as Kind;
use crate::limits::MAX_COMPUTED_SIZES;
use crate::scanner::{Name, Result, Scanner};
use crate::{ElementType, MAX_RANK, MAX_TENSORS};

impl<'a> Parser<'a> {
    pub fn tensor(&mut self, s: &mut Scanner<'a>, role: Role) -> Result<TensorParam> {
        let start = *s;
        let mut tensor = prefixes(s);
        let name = s.name("a tensor such as `x: f32[n]`")?;
        let count = self.signature.inputs.len() + self.signature.outputs.len();
        check_room(&start, count, MAX_TENSORS, "tensors")?;
        tensor.name = name.text.to_owned();
        tensor.is_optional = s.eat("?");
        (self.names.declare(name.text, role)).map_err(|kind| s.error(name.at, kind))?;
        s.expect(":", "`:` after the tensor's name")?;
        let is_list = s.eat("[");
        tensor.element = self.element(s, name, role)?;
        tensor.dims = self.dims(s, role)?;
        if is_list {
            s.expect(";", "`;` and the number of tensors, as in `[f32[_]; n]`")?;
            tensor.list_len = Some(self.dim(s, role)?.into());
            s.expect("]", "`]` after the number of tensors")?;
        }
        match self.broken_rule(&tensor, role == Role::Output) {
            Some(rule) => Err(s.error(start.offset(), Kind::Misplaced { rule })),
            None => Ok(tensor),
        }
    }

    /// Why the parts of `tensor` do not go together, if they do not.
    fn broken_rule(&self, tensor: &TensorParam, is_output: bool) -> Option<&'static str> {
        let may_be_text = match tensor.element {
            Element::Fixed(ty) => ty == ElementType::Str,
            Element::Var(var) => self.signature.type_vars[var]
                .choices
                .contains(&ElementType::Str),
            Element::Any | Element::Dynamic => false,
        };
        let is_handed_over = tensor.element == Element::Dynamic;
        let len = tensor.list_len();
        let broadcasts = tensor
            .dims
            .iter()
            .any(|dim| matches!(dim, Dim::Broadcast(_)));
        let rules = [
            (is_output && tensor.is_mut, "`mut` is only for inputs"),
            (
                is_output && tensor.is_const,
                "`const` is only for inputs and attributes",
            ),
            (
                is_output && tensor.memory == Memory::Either,
                "`host?` is only for inputs",
            ),
            (
                !is_output && tensor.is_scratch,
                "`scratch` is only for outputs",
            ),
            (
                tensor.is_const && tensor.is_mut,
                "a `const` input cannot be `mut`",
            ),
            (
                tensor.is_scratch && tensor.is_optional,
                "scratch is never optional; give it the size 0 when it is not needed",
            ),
            (
                may_be_text && (tensor.is_mut || tensor.is_scratch),
                "a tensor of str cannot be `mut` or scratch",
            ),
            (
                is_output && tensor.element == Element::Any,
                "`_` is only for inputs; write `?` for a type that the kernel gives",
            ),
            (
                is_handed_over && (!tensor.is_dynamic() || tensor.is_scratch),
                "the type `?` is only for a result with a `?` in its shape; write `_` for an input of any type",
            ),
            (
                tensor.is_strided && tensor.is_dynamic(),
                "an output with a `?` in its shape cannot be strided",
            ),
            (
                len.is_some() && (tensor.is_const || tensor.is_scratch || broadcasts),
                "a list cannot be `const` or scratch, or broadcast",
            ),
            (
                len.is_some_and(|len| {
                    len.is_group()
                        || *len == Dim::Fixed(0)
                        || *len == Dim::Dynamic && !is_handed_over
                }),
                "the length of a list is one size above 0, such as `n`, and `?` only if its type is `?`",
            ),
        ];
        rules
            .into_iter()
            .find_map(|(broken, rule)| broken.then_some(rule))
    }

    fn element(&mut self, s: &mut Scanner<'a>, tensor: Name<'a>, role: Role) -> Result<Element> {
        let at = s.offset();
        let is_any = { *s }.name("").is_ok_and(|name| name.text == "_") && s.eat("_");
        if is_any || s.eat("?") {
            self.positions.push(at as u16);
            return Ok(if is_any {
                Element::Any
            } else {
                Element::Dynamic
            });
        }
        let Name { text, at } = s.name("an element type such as `f32`")?;
        self.positions.push(at as u16);
        self.lookup(text).ok_or_else(|| {
            let is_attr =
                role == Role::Input && s.peek() != Some('[') && attr_types(text).is_some();
            let kind = match is_attr {
                true => Kind::AttrAmongTensors {
                    name: tensor.text.to_owned(),
                },
                false => unknown_element(text, &self.signature.type_vars),
            };
            s.error(at, kind)
        })
    }

    fn dims(&mut self, s: &mut Scanner<'a>, role: Role) -> Result<Vec<Dim>> {
        s.expect("[", "`[` and the dimensions (`[]` for a scalar)")?;
        let mut dims = Vec::new();
        s.list("]", "`,` or `]`", |s| {
            let start = *s;
            let dim = self.dim(s, role)?;
            check_room(&start, dims.len(), MAX_RANK, "dimensions")?;
            if dim.is_group() && dims.iter().any(Dim::is_group) {
                return Err(s.error(start.offset(), Kind::SecondGroup));
            }
            push_sparingly(&mut dims, dim);
            Ok(())
        })?;
        Ok(dims)
    }

    fn dim(&mut self, s: &mut Scanner<'a>, role: Role) -> Result<Dim> {
        let start = *s;
        self.positions.push(start.offset() as u16);
        let dim = if s.eat("?") {
            Dim::Dynamic
        } else if s.eat("..") {
            self.group(s)?
        } else if { *s }.name("").is_ok_and(|name| name.text == "_") {
            s.eat("_");
            Dim::Any
        } else {
            self.single_size(s)?
        };
        let rule = match (&dim, role) {
            (Dim::Dynamic | Dim::DynamicGroup, Role::Input) => {
                "`?` is only for outputs; write `_` for an input's size that may be anything"
            }
            (Dim::Any, Role::Output) => {
                "`_` is only for inputs; write `?` for a size that the kernel gives"
            }
            (Dim::Group(name), Role::Output) if name.is_empty() => {
                "a bare `..` is only for inputs; name an input's group, such as `..s`"
            }
            (Dim::Broadcast(_), Role::Output) => {
                "`..~s` is only for inputs; an output has the whole shape, `..s`"
            }
            (Dim::Computed(Expr::Number(_)), _) => "a size cannot be negative",
            _ => return Ok(dim),
        };
        Err(s.error(start.offset(), Kind::Misplaced { rule }))
    }

    /// Reads what follows `..`.
    fn group(&mut self, s: &mut Scanner<'a>) -> Result<Dim> {
        if s.eat("?") {
            return Ok(Dim::DynamicGroup);
        }
        let broadcasts = s.eat("~");
        if !broadcasts && !s.at_name() {
            return Ok(Dim::Group(String::new()));
        }
        let Name { text, at } = s.name("a group's name")?;
        (self.names.mention(text, Role::Group)).map_err(|kind| s.error(at, kind))?;
        Ok(if broadcasts {
            Dim::Broadcast
        } else {
            Dim::Group
        }(text.to_owned()))
    }

    fn single_size(&mut self, s: &mut Scanner<'a>) -> Result<Dim> {
        let (start, terms) = (*s, self.terms);
        let dim = match self.size(s)? {
            Expr::Number(size @ 0..) => Dim::Fixed(size as usize),
            Expr::Name(name) => Dim::Named(name.into()),
            expr => {
                check_room(
                    &start,
                    self.computed_sizes,
                    MAX_COMPUTED_SIZES,
                    "sizes with arithmetic",
                )?;
                self.computed_sizes += 1;
                self.check_terms(&start)?;
                return Ok(Dim::Computed(expr));
            }
        };
        // A lone number or letter is not arithmetic.
        self.terms = terms;
        Ok(dim)
    }
}

/// Reads the words before a tensor's name. Each is still free to be a name itself.
fn prefixes(s: &mut Scanner<'_>) -> TensorParam {
    let mut tensor = TensorParam {
        name: String::new(),
        element: Element::Var(0),
        dims: Vec::new(),
        list_len: None,
        memory: Memory::Device,
        is_optional: false,
        is_mut: false,
        is_const: false,
        is_strided: false,
        is_scratch: false,
    };
    loop {
        let flags = [
            ("mut", &mut tensor.is_mut),
            ("const", &mut tensor.is_const),
            ("strided", &mut tensor.is_strided),
            ("scratch", &mut tensor.is_scratch),
        ];
        if let Some((_, flag)) = flags
            .into_iter()
            .find(|(word, set)| !**set && s.eat_prefix(word, ""))
        {
            *flag = true;
        } else if tensor.memory == Memory::Device && s.eat_prefix("host", "") {
            tensor.memory = Memory::Host;
        } else if tensor.memory == Memory::Device && s.eat_prefix("host", "?") {
            tensor.memory = Memory::Either;
        } else {
            return tensor;
        }
    }
}
