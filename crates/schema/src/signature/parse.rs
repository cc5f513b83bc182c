//! The signature grammar: the name, the type variables and the lists of parameters.

use super::names::{Names, Role, check_not_reserved};
use super::solve::{Solver, Symbol};
use super::{AttrParam, Dim, Element, Parts, Signature, TensorParam, TypeVar};
use crate::ParseErrorKind as Kind;
use crate::scanner::{Name, Result, Scanner};
use crate::value::Syntax;
use crate::{
    AttrType, ElementType, MAX_ATTRS, MAX_NAME_BYTES, MAX_SIGNATURE_BYTES, MAX_TENSORS, Value,
    nearest,
};

/// Printing makes a signature less than this many times longer. The worst case is a raw control
/// character in a string, which becomes `\u{1f}`.
const GROWTH: usize = 8;

pub(super) fn signature(text: &str) -> Result<Signature> {
    let s = &mut Scanner::new(text);
    if text.len() > MAX_SIGNATURE_BYTES {
        return Err(s.error(0, Kind::TooLong));
    }
    let mut parser = Parser {
        signature: head(s)?,
        ..Parser::default()
    };
    let declared_at = parser.type_vars(s)?;
    parser.parameters(s)?;
    parser.check_type_vars_are_used(s, &declared_at)?;
    parser.outputs(s)?;
    parser.solve(s)?;
    parser.constraints(s)?;
    s.expect_end(if parser.signature.constraints.is_empty() {
        "the end of the signature, or `where`"
    } else {
        "the end of the signature, `,`, `&&` or `||`"
    })?;

    let signature = Signature(parser.signature.into());
    if let Some(name) = overflowing_default(&signature) {
        let wanted = "fit for arithmetic, as its default is the smallest int";
        return Err(s.error(0, Kind::UnknownName { name, wanted }));
    }
    if text.len() > MAX_SIGNATURE_BYTES / GROWTH
        && signature.to_string().len() > MAX_SIGNATURE_BYTES
    {
        return Err(s.error(0, Kind::TooLong));
    }
    Ok(signature)
}

/// An attribute in a size or a constraint whose default is the number that a check takes for "absent".
fn overflowing_default(signature: &Signature) -> Option<String> {
    let is_used = |name: &str| {
        let tensors = signature.inputs().iter().chain(signature.outputs());
        (tensors.flat_map(TensorParam::sizes)).any(|dim| dim.has_letter(name))
            || (signature.constraints().iter()).any(|constraint| constraint.has_name(name))
    };
    let mut attrs = signature.attrs().iter();
    let found =
        attrs.find(|attr| attr.default() == Some(&Value::Int(i64::MIN)) && is_used(attr.name()));
    found.map(|attr| attr.name().to_owned())
}

/// Reads `namespace::name` into a signature that has nothing else yet.
fn head(s: &mut Scanner<'_>) -> Result<Parts> {
    let start = s.offset();
    let word = |s: &mut Scanner<'_>, expected| {
        let Name { text, at } = s.name(expected)?;
        check_not_reserved(text).map_err(|kind| s.error(at, kind))?;
        Ok(text.to_owned())
    };
    let mut name = word(s, "an op's name such as `demo::scale`")?;
    if matches!(s.peek(), Some('(' | '<')) {
        return Err(s.error(start, Kind::MissingNamespace { name }));
    }
    while s.eat(".") {
        name.extend([".", &word(s, "the rest of the namespace after `.`")?]);
        if name.len() > MAX_NAME_BYTES {
            return Err(s.error(start, Kind::NameTooLong));
        }
    }
    s.expect("::", "`::` after the namespace")?;
    Ok(Parts {
        namespace_len: name.len(),
        name: [&name, "::", &word(s, "the op's name after `::`")?].concat(),
        ..Parts::default()
    })
}

#[derive(Default)]
pub(super) struct Parser<'a> {
    pub signature: Parts,
    pub names: Names<'a>,
    /// Where each tensor's element type and each of its sizes starts, for errors that show later.
    pub positions: Vec<u16>,
    pub computed_sizes: usize,
    pub terms: usize,
}

const _: () = assert!(MAX_SIGNATURE_BYTES <= u16::MAX as usize);

impl<'a> Parser<'a> {
    /// Reads `<T: f32 | f64, ...>` if it is there, and returns each variable's position.
    fn type_vars(&mut self, s: &mut Scanner<'a>) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        if s.eat("<") {
            s.list(">", "`|`, `,` or `>`", |s| {
                check_room(s, positions.len(), MAX_TENSORS, "type variables")?;
                positions.push(s.offset());
                let var = self.type_var(s)?;
                push_sparingly(&mut self.signature.type_vars, var);
                Ok(())
            })?;
        }
        Ok(positions)
    }

    fn type_var(&self, s: &mut Scanner<'a>) -> Result<TypeVar> {
        let Name { text, at } = s.name("a type variable such as `T: f32 | f64`")?;
        check_not_reserved(text).map_err(|kind| s.error(at, kind))?;
        let name = text.to_owned();
        let is_taken =
            |element: &Element| !matches!(element, Element::Fixed(ty) if !ty.is_in_abi_1_0());
        if let Some(taken) = self.lookup(text).filter(is_taken) {
            let first = match taken {
                Element::Var(_) => "a type variable",
                _ => "an element type",
            };
            return Err(s.error(at, Kind::DuplicateName { name, first }));
        }
        s.expect(":", "`:` and the variable's choices, such as `f32 | f64`")?;
        let mut choices = Vec::new();
        loop {
            let choice = s.name("an element type")?;
            let ty = ElementType::from_name(choice.text)
                .ok_or_else(|| s.error(choice.at, unknown_element(choice.text, &[])))?;
            if choices.contains(&ty) {
                return Err(s.error(choice.at, Kind::DuplicateChoice { ty }));
            }
            choices.push(ty);
            if !s.eat("|") {
                return Ok(TypeVar { name, choices });
            }
        }
    }

    pub fn lookup(&self, name: &str) -> Option<Element> {
        let var = self
            .signature
            .type_vars
            .iter()
            .position(|var| var.name == name);
        (var.map(Element::Var)).or_else(|| ElementType::from_name(name).map(Element::Fixed))
    }

    fn check_type_vars_are_used(&self, s: &Scanner<'a>, positions: &[usize]) -> Result<()> {
        let Parts {
            type_vars,
            inputs,
            attrs,
            ..
        } = &self.signature;
        for (index, (var, &at)) in type_vars.iter().zip(positions).enumerate() {
            if inputs
                .iter()
                .all(|input| input.element != Element::Var(index))
                && attrs.iter().all(|attr| attr.type_var != Some(index))
            {
                let name = var.name.clone();
                return Err(s.error(at, Kind::UnusedTypeVar { name }));
            }
        }
        Ok(())
    }

    fn parameters(&mut self, s: &mut Scanner<'a>) -> Result<()> {
        s.expect("(", "`(` and the inputs")?;
        let mut after_star = false;
        s.list(")", "`,` or `)`", |s| {
            if after_star {
                let attr = self.attr(s)?;
                push_sparingly(&mut self.signature.attrs, attr);
            } else if s.eat("*") {
                after_star = true;
            } else {
                let input = self.tensor(s, Role::Input)?;
                push_sparingly(&mut self.signature.inputs, input);
            }
            Ok(())
        })
    }

    fn outputs(&mut self, s: &mut Scanner<'a>) -> Result<()> {
        s.expect("->", "`->` and the outputs (`-> ()` for none)")?;
        s.expect("(", "named outputs in parentheses, such as `(y: f32[n])`")?;
        s.list(")", "`,` or `)`", |s| {
            let (at, output) = (s.offset(), self.tensor(s, Role::Output)?);
            let order = |output: &TensorParam| (output.is_scratch, output.is_optional);
            if self
                .signature
                .outputs
                .last()
                .is_some_and(|last| order(last) > order(&output))
            {
                let rule = "required outputs come first, then optional ones, and then scratch";
                return Err(s.error(at, Kind::Misplaced { rule }));
            }
            push_sparingly(&mut self.signature.outputs, output);
            Ok(())
        })
    }

    /// Finds how a call's inputs give each letter, and checks that they give all that outputs use.
    fn solve(&mut self, s: &Scanner<'a>) -> Result<()> {
        let Parts {
            inputs,
            outputs,
            type_vars,
            ..
        } = &self.signature;
        // Part 0 of a tensor is its element type, and its sizes follow.
        let error = |tensor: usize, part: usize, kind| {
            let earlier = inputs.iter().chain(outputs).take(tensor);
            let first: usize = earlier.map(|param| 1 + param.sizes().count()).sum();
            s.error(self.positions[first + part].into(), kind)
        };
        let solver = Solver::run(&self.signature)
            .map_err(|(input, size, kind)| error(input, 1 + size, kind))?;
        for (tensor, output) in (inputs.len()..).zip(outputs) {
            let unbound = |part, name: &str, remedy| {
                Err(error(
                    tensor,
                    part,
                    Kind::Unbound {
                        name: name.to_owned(),
                        remedy,
                    },
                ))
            };
            if let Element::Var(var) = output.element
                && !output.is_optional
                && !solver.known.contains(&Symbol::Type(&type_vars[var].name))
            {
                return unbound(0, &type_vars[var].name, "");
            }
            for (part, dim) in (1..).zip(output.sizes()) {
                let mut missing = None;
                let mut need = |symbol| {
                    missing = missing.or(Some(symbol).filter(|it| !solver.known.contains(it)))
                };
                match dim {
                    // An optional output may go with an optional input.
                    _ if output.is_optional
                        && !matches!(dim, Dim::Computed(_))
                        && inputs
                            .iter()
                            .flat_map(TensorParam::sizes)
                            .any(|other| other == dim) => {}
                    Dim::Named(name) | Dim::Group(name) => need(Symbol::Size(name)),
                    Dim::Computed(expr) => {
                        expr.each_leaf(&mut |leaf| Symbol::of(leaf).into_iter().for_each(&mut need))
                    }
                    _ => {}
                }
                if let Some(symbol) = missing {
                    return unbound(
                        part,
                        symbol.name(),
                        "; write `?` for a size that the kernel gives",
                    );
                }
            }
        }
        self.signature.solution = solver.steps;
        Ok(())
    }

    fn attr(&mut self, s: &mut Scanner<'a>) -> Result<AttrParam> {
        let start = *s;
        let is_const = s.eat_prefix("const", "");
        let name = s.name("an attribute such as `alpha: float = 1.0`")?;
        check_room(&start, self.signature.attrs.len(), MAX_ATTRS, "attributes")?;
        let optional = s.eat("?");
        s.expect(":", "`:` after the attribute's name")?;
        let (ty, type_var) = self.attr_type(s)?;
        (self.names.declare(name.text, Role::Attr { ty, optional }))
            .map_err(|kind| s.error(name.at, kind))?;
        let default = match type_var {
            _ if !s.eat("=") => None,
            Some(var) => Some(self.default_type(s, var)?),
            None => Some(Value::scan(s, ty, Syntax::Signature)?),
        };
        if optional && (default.is_some() || type_var.is_some()) {
            let rule = "an attribute with a default, or one that chooses a type, always has a value; remove the `?`";
            return Err(s.error(name.at, Kind::Misplaced { rule }));
        }
        Ok(AttrParam {
            name: name.text.to_owned(),
            ty,
            default,
            type_var,
            is_optional: optional,
            is_const,
        })
    }

    /// Also returns the type variable, if the attribute chooses one.
    fn attr_type(&self, s: &mut Scanner<'a>) -> Result<(AttrType, Option<usize>)> {
        let Name { text, at } = s.name("an attribute type such as `int`")?;
        match (attr_types(text), self.lookup(text)) {
            (Some((_, Some(list))), _) if s.eat("[") => {
                s.expect("]", "`]` (a list attribute has no declared size)")?;
                Ok((list, None))
            }
            (Some((single, _)), _) => Ok((single, None)),
            (_, Some(Element::Var(var)))
                if self
                    .signature
                    .attrs
                    .iter()
                    .any(|attr| attr.type_var == Some(var)) =>
            {
                let rule = "another attribute already chooses this type";
                Err(s.error(at, Kind::Misplaced { rule }))
            }
            (_, Some(Element::Var(var))) => Ok((AttrType::String, Some(var))),
            _ => Err(s.error(
                at,
                Kind::UnknownAttrType {
                    name: text.to_owned(),
                },
            )),
        }
    }

    fn default_type(&self, s: &mut Scanner<'a>, var: usize) -> Result<Value> {
        let (start, expected) = (*s, "one of the type variable's choices, without quotes");
        let name = s.name(expected)?.text;
        match self.signature.type_vars[var]
            .choices
            .iter()
            .any(|ty| ty.name() == name)
        {
            true => Ok(Value::String(name.to_owned())),
            false => Err(start.expected(expected)),
        }
    }
}

/// These lists are short and kept for good, so spare room would be most of a signature's memory.
pub(super) fn push_sparingly<T>(list: &mut Vec<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(1 + list.len() / 4);
    }
    list.push(item);
}

/// The attribute type with this name, and a list of it.
pub(super) fn attr_types(name: &str) -> Option<(AttrType, Option<AttrType>)> {
    match name {
        "int" => Some((AttrType::Int, Some(AttrType::Ints))),
        "float" => Some((AttrType::Float, Some(AttrType::Floats))),
        "bool" => Some((AttrType::Bool, Some(AttrType::Bools))),
        "string" => Some((AttrType::String, Some(AttrType::Strings))),
        "bytes" => Some((AttrType::Bytes, None)),
        _ => None,
    }
}

pub(super) fn check_room(
    s: &Scanner<'_>,
    used: usize,
    limit: usize,
    what: &'static str,
) -> Result<()> {
    if used < limit {
        Ok(())
    } else {
        Err(s.error(s.offset(), Kind::TooMany { what, limit }))
    }
}

pub(super) fn unknown_element(name: &str, vars: &[TypeVar]) -> Kind {
    // NumPy's and C's names are the likeliest slips, and too far off to count as typos.
    let respelt = match name {
        "float" => "f32".to_owned(),
        "double" => "f64".to_owned(),
        "half" => "f16".to_owned(),
        "string" => "str".to_owned(),
        _ => name
            .replace("complex", "c")
            .replace("float8_", "f8")
            .replace("float", "f")
            .replace("uint", "u")
            .replace("int", "i"),
    };
    let suggestion = ElementType::from_name(&respelt)
        .map(ElementType::name)
        .or_else(|| {
            let types = ElementType::ALL.iter().map(|ty| ty.name());
            nearest(name, types.chain(vars.iter().map(TypeVar::name)))
                .first()
                .copied()
        });
    Kind::UnknownElementType {
        name: name.to_owned(),
        suggestion: suggestion.map(str::to_owned),
    }
}
