//! The signature grammar. One pass both reads and validates, since inputs precede outputs.

use super::names::{Names, Place, Role, check_not_reserved};
use super::{AttrParam, Dim, Element, Parts, Signature, TensorParam, TypeVar};
use crate::ParseErrorKind as Kind;
use crate::parse_error::excerpt;
use crate::scanner::{Name, Result, Scanner};
use crate::value::Syntax;
use crate::{
    AttrType, ElementType, MAX_ATTRS, MAX_RANK, MAX_SIGNATURE_BYTES, MAX_TENSORS, Value, nearest,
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
        names: Names::default(),
    };
    let declared_at = parser.type_vars(s)?;
    parser.parameters(s)?;
    parser.check_type_vars_are_used(s, &declared_at)?;
    parser.outputs(s)?;
    s.expect_end("the end of the signature")?;

    let signature = Signature(parser.signature.into());
    if text.len() > MAX_SIGNATURE_BYTES / GROWTH
        && signature.to_string().len() > MAX_SIGNATURE_BYTES
    {
        return Err(s.error(0, Kind::TooLong));
    }
    Ok(signature)
}

/// Reads `namespace::name` into a signature that has nothing else yet.
fn head(s: &mut Scanner<'_>) -> Result<Parts> {
    let namespace = s.name("an op's name such as `demo::scale`")?;
    if matches!(s.peek(), Some('(' | '<')) {
        let name = namespace.text.to_owned();
        return Err(s.error(namespace.at, Kind::MissingNamespace { name }));
    }
    s.expect("::", "`::` after the namespace")?;
    let short = s.name("the op's name after `::`")?;
    for name in [namespace, short] {
        check_not_reserved(name.text).map_err(|kind| s.error(name.at, kind))?;
    }
    Ok(Parts {
        name: [namespace.text, "::", short.text].concat(),
        namespace_len: namespace.text.len(),
        type_vars: Vec::new(),
        inputs: Vec::new(),
        attrs: Vec::new(),
        outputs: Vec::new(),
    })
}

struct Parser<'a> {
    signature: Parts,
    names: Names<'a>,
}

impl<'a> Parser<'a> {
    /// Reads `<T: f32 | f64, ...>` if it is there, and returns each variable's position.
    fn type_vars(&mut self, s: &mut Scanner<'a>) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        if s.eat("<") {
            s.list(">", "`|`, `,` or `>`", |s| {
                check_room(s, positions.len(), MAX_TENSORS, "type variables")?;
                positions.push(s.offset());
                let var = self.type_var(s)?;
                push_exact(&mut self.signature.type_vars, var);
                Ok(())
            })?;
        }
        Ok(positions)
    }

    fn type_var(&self, s: &mut Scanner<'a>) -> Result<TypeVar> {
        let Name { text, at } = s.name("a type variable such as `T: f32 | f64`")?;
        check_not_reserved(text).map_err(|kind| s.error(at, kind))?;
        let name = text.to_owned();
        if let Some(taken) = self.lookup(text) {
            let first = match taken {
                Element::Fixed(_) => "an element type",
                Element::Var(_) => "a type variable",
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

    fn lookup(&self, name: &str) -> Option<Element> {
        ElementType::from_name(name)
            .map(Element::Fixed)
            .or_else(|| {
                let vars = &self.signature.type_vars;
                vars.iter()
                    .position(|var| var.name == name)
                    .map(Element::Var)
            })
    }

    fn check_type_vars_are_used(&self, s: &Scanner<'a>, positions: &[usize]) -> Result<()> {
        let Parts {
            type_vars, inputs, ..
        } = &self.signature;
        for (index, (var, &at)) in type_vars.iter().zip(positions).enumerate() {
            if !inputs
                .iter()
                .any(|input| input.element == Element::Var(index))
            {
                return Err(s.error(
                    at,
                    Kind::UnusedTypeVar {
                        name: var.name.clone(),
                    },
                ));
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
                push_exact(&mut self.signature.attrs, attr);
            } else if s.eat("*") {
                after_star = true;
            } else {
                let input = self.tensor(s, Role::Input)?;
                push_exact(&mut self.signature.inputs, input);
            }
            Ok(())
        })
    }

    fn outputs(&mut self, s: &mut Scanner<'a>) -> Result<()> {
        s.expect("->", "`->` and the outputs (`-> ()` for none)")?;
        s.expect("(", "named outputs in parentheses, such as `(y: f32[n])`")?;
        s.list(")", "`,` or `)`", |s| {
            let output = self.tensor(s, Role::Output)?;
            push_exact(&mut self.signature.outputs, output);
            Ok(())
        })
    }

    fn tensor(&mut self, s: &mut Scanner<'a>, role: Role) -> Result<TensorParam> {
        let count = self.signature.inputs.len() + self.signature.outputs.len();
        let start = *s;
        let mut name = s.name("a tensor such as `x: f32[n]`")?;
        check_room(&start, count, MAX_TENSORS, "tensors")?;
        let is_mut = name.text == "mut" && s.at_name();
        if is_mut {
            name = s.name("a name after `mut`")?;
        }
        let is_optional = s.eat("?");
        let place = match (role, is_optional) {
            (Role::Output, _) if is_mut || is_optional => {
                let what = if is_mut { "`mut`" } else { "`?` after a name" };
                return Err(s.error(start.offset(), Kind::InputOnly { what, remedy: "" }));
            }
            (Role::Output, _) => Place::Output,
            (_, true) => Place::OptionalInput,
            (_, false) => Place::RequiredInput,
        };
        self.names
            .declare(name.text, role)
            .map_err(|kind| s.error(name.at, kind))?;
        s.expect(":", "`:` after the tensor's name")?;
        let element = self.element(s, name, place)?;
        let dims = self.dims(s, place)?;
        Ok(TensorParam {
            name: name.text.to_owned(),
            element,
            dims,
            is_optional,
            is_mut,
        })
    }

    fn element(&self, s: &mut Scanner<'a>, tensor: Name<'a>, place: Place) -> Result<Element> {
        let Name { text, at } = s.name("an element type such as `f32`")?;
        let Some(element) = self.lookup(text) else {
            let is_attr =
                place != Place::Output && s.peek() != Some('[') && attr_types(text).is_some();
            let kind = if is_attr {
                Kind::AttrAmongTensors {
                    name: tensor.text.to_owned(),
                }
            } else {
                unknown_element(text, &self.signature.type_vars)
            };
            return Err(s.error(at, kind));
        };
        let gives_it = |input: &TensorParam| !input.is_optional && input.element == element;
        if place == Place::Output
            && matches!(element, Element::Var(_))
            && !self.signature.inputs.iter().any(gives_it)
        {
            return Err(s.error(
                at,
                Kind::Unbound {
                    name: text.to_owned(),
                    remedy: "",
                },
            ));
        }
        Ok(element)
    }

    fn dims(&mut self, s: &mut Scanner<'a>, place: Place) -> Result<Vec<Dim>> {
        s.expect("[", "`[` and the dimensions (`[]` for a scalar)")?;
        let mut dims = Vec::new();
        s.list("]", "`,` or `]`", |s| {
            let start = *s;
            let dim = self.dim(s, place)?;
            check_room(&start, dims.len(), MAX_RANK, "dimensions")?;
            let is_group = |dim: &Dim| matches!(dim, Dim::Group(_));
            if is_group(&dim) && dims.iter().any(is_group) {
                return Err(s.error(start.offset(), Kind::SecondGroup));
            }
            push_exact(&mut dims, dim);
            Ok(())
        })?;
        Ok(dims)
    }

    fn dim(&mut self, s: &mut Scanner<'a>, place: Place) -> Result<Dim> {
        let at = s.offset();
        let is_output = place == Place::Output;
        let input_only = |what, remedy| Err(Kind::InputOnly { what, remedy });
        let dim = if s.eat("?") {
            if is_output {
                Ok(Dim::Dynamic)
            } else {
                Err(Kind::DynamicInput)
            }
        } else if s.eat("..") {
            if s.at_name() {
                let name = s.name("a group's name")?.text;
                self.names
                    .mention(name, Role::Group, place)
                    .map(|()| Dim::Group(name.to_owned()))
            } else if is_output {
                input_only("a bare `..`", "; name an input's group, such as `..s`")
            } else {
                Ok(Dim::Group(String::new()))
            }
        } else if s.peek().is_some_and(|c| c.is_ascii_digit()) {
            fixed(s.take_while(|c| c.is_ascii_digit()))
        } else {
            match s.name("a dimension (`3`, `n`, `_`, `..s` or `?`)")?.text {
                "_" if is_output => {
                    input_only("`_`", "; write `?` for a size that the kernel gives")
                }
                "_" => Ok(Dim::Any),
                name => self
                    .names
                    .mention(name, Role::Letter, place)
                    .map(|()| Dim::Named(name.to_owned())),
            }
        };
        dim.map_err(|kind| s.error(at, kind))
    }

    fn attr(&mut self, s: &mut Scanner<'a>) -> Result<AttrParam> {
        let start = *s;
        let name = s.name("an attribute such as `alpha: float = 1.0`")?;
        check_room(&start, self.signature.attrs.len(), MAX_ATTRS, "attributes")?;
        self.names
            .declare(name.text, Role::Attr)
            .map_err(|kind| s.error(name.at, kind))?;
        s.expect(":", "`:` after the attribute's name")?;
        let Name { text, at } = s.name("an attribute type such as `int`")?;
        let (single, list) = attr_types(text).ok_or_else(|| {
            s.error(
                at,
                Kind::UnknownAttrType {
                    name: text.to_owned(),
                },
            )
        })?;
        let ty = if s.eat("[") {
            s.expect("]", "`]` (a list attribute has no declared size)")?;
            list
        } else {
            single
        };
        let default = s
            .eat("=")
            .then(|| Value::scan(s, ty, Syntax::Signature))
            .transpose()?;
        Ok(AttrParam {
            name: name.text.to_owned(),
            ty,
            default,
        })
    }
}

/// These lists are short and kept for good, so spare room would be most of a signature's memory.
fn push_exact<T>(list: &mut Vec<T>, item: T) {
    list.reserve_exact(1);
    list.push(item);
}

/// The attribute type with this name, and a list of it.
fn attr_types(name: &str) -> Option<(AttrType, AttrType)> {
    match name {
        "int" => Some((AttrType::Int, AttrType::Ints)),
        "float" => Some((AttrType::Float, AttrType::Floats)),
        "bool" => Some((AttrType::Bool, AttrType::Bools)),
        "string" => Some((AttrType::String, AttrType::Strings)),
        _ => None,
    }
}

fn fixed(digits: &str) -> std::result::Result<Dim, Kind> {
    // DLPack's sizes are signed.
    match digits.parse::<isize>() {
        Ok(size) => Ok(Dim::Fixed(size.unsigned_abs())),
        Err(_) => Err(Kind::OutOfRange {
            text: excerpt(digits),
            what: "a size",
        }),
    }
}

fn check_room(s: &Scanner<'_>, used: usize, limit: usize, what: &'static str) -> Result<()> {
    if used < limit {
        Ok(())
    } else {
        Err(s.error(s.offset(), Kind::TooMany { what, limit }))
    }
}

fn unknown_element(name: &str, vars: &[TypeVar]) -> Kind {
    // NumPy's and C's names are the likeliest slips, and too far off to count as typos.
    let respelt = match name {
        "float" => "f32".to_owned(),
        "double" => "f64".to_owned(),
        "half" => "f16".to_owned(),
        _ => name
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
