//! The grammar of arithmetic and of constraints.

use super::expr::{CALL, COMPARISON, OPERATORS};
use super::names::Role;
use super::parse::{Parser, check_room};
use super::{Dim, Element, Expr, Function, Operator};
use crate::ParseErrorKind as Kind;
use crate::limits::{MAX_NESTING, MAX_TERMS};
use crate::parse_error::excerpt;
use crate::scanner::{Name, Result, Scanner};
use crate::{AttrType, ElementType, MAX_RANK};

/// What an expression stands for.
#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Number,
    Condition,
    /// A `bool` attribute, which serves as a condition or as 0 or 1.
    Flag,
    Type,
    Text,
}

impl Sort {
    fn name(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Condition | Self::Flag => "a condition",
            Self::Type => "an element type",
            Self::Text => "a string",
        }
    }
}

struct Term {
    expr: Expr,
    sort: Sort,
    at: usize,
}

impl Term {
    fn into(self, s: &Scanner<'_>, wanted: Sort) -> Result<Expr> {
        if self.sort == wanted
            || self.sort == Sort::Flag && matches!(wanted, Sort::Number | Sort::Condition)
        {
            return Ok(self.expr);
        }
        let (text, wanted, found) = (
            excerpt(&self.expr.to_string()),
            wanted.name(),
            self.sort.name(),
        );
        Err(s.error(
            self.at,
            Kind::WrongKind {
                text,
                wanted,
                found,
            },
        ))
    }
}

/// Where an expression stands. A shape may introduce names, and a constraint only uses them.
#[derive(Clone, Copy)]
struct Site {
    in_shape: bool,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Reads one size of a shape.
    pub fn size(&mut self, s: &mut Scanner<'a>) -> Result<Expr> {
        self.operation(
            s,
            Site {
                in_shape: true,
                depth: 0,
            },
            0,
        )?
        .into(s, Sort::Number)
    }

    /// Reads `where` and its conditions, if they are there.
    pub fn constraints(&mut self, s: &mut Scanner<'a>) -> Result<()> {
        if !{ *s }.name("").is_ok_and(|name| name.text == "where") {
            return Ok(());
        }
        s.eat("where");
        loop {
            let start = *s;
            let term = self.operation(
                s,
                Site {
                    in_shape: false,
                    depth: 0,
                },
                0,
            )?;
            self.signature
                .constraints
                .push(term.into(s, Sort::Condition)?);
            self.check_terms(&start)?;
            if !s.eat(",") || s.peek().is_none() {
                return Ok(());
            }
        }
    }

    pub fn check_terms(&self, s: &Scanner<'a>) -> Result<()> {
        check_room(
            s,
            self.terms.saturating_sub(1),
            MAX_TERMS,
            "terms in arithmetic and constraints",
        )
    }

    /// Reads operands that are joined by operators which bind at least as tightly as `least`.
    fn operation(&mut self, s: &mut Scanner<'a>, site: Site, least: u8) -> Result<Term> {
        let mut left = self.operand(s, site)?;
        let joins = |level| (least..CALL).contains(&level);
        while let Some(&(operator, _, level)) = OPERATORS
            .iter()
            .find(|&&(_, spelling, level)| joins(level) && s.eat(spelling))
        {
            let (at, right) = (left.at, self.operation(s, site, level + 1)?);
            self.check_terms(s)?;
            let (sides, sort) = match (operator, left.sort) {
                (Operator::Or | Operator::And, _) => (Sort::Condition, Sort::Condition),
                (Operator::Equal | Operator::Unequal, Sort::Type | Sort::Text) => {
                    (left.sort, Sort::Condition)
                }
                _ if level == COMPARISON => (Sort::Number, Sort::Condition),
                _ => (Sort::Number, Sort::Number),
            };
            let expr = Expr::Binary(
                operator,
                [left.into(s, sides)?, right.into(s, sides)?].into(),
            );
            left = Term { expr, sort, at };
        }
        Ok(left)
    }

    fn operand(&mut self, s: &mut Scanner<'a>, site: Site) -> Result<Term> {
        let at = s.offset();
        check_room(
            s,
            site.depth.saturating_sub(1),
            MAX_NESTING,
            "levels of parentheses",
        )?;
        self.terms += 1;
        let inside = Site {
            depth: site.depth + 1,
            ..site
        };
        let (expr, sort) = if s.eat("(") {
            let term = self.operation(s, inside, 0)?;
            s.expect(")", "`)` or an operator")?;
            (term.expr, term.sort)
        } else if s.eat("!") {
            let Term { expr, sort, .. } = self.operand(s, inside)?;
            if sort != Sort::Flag && !matches!(expr, Expr::Call(Function::Has, _)) {
                let rule = "`!` stands only before a bool attribute or `has`; write the opposite comparison";
                return Err(s.error(at, Kind::Misplaced { rule }));
            }
            (Expr::Not(expr.into()), Sort::Condition)
        } else if let Some(text) = s.quoted()? {
            (Expr::Text(text.into()), Sort::Text)
        } else if s.peek().is_some_and(|c| c == '-' || c.is_ascii_digit()) {
            (Expr::Number(number(s, i64::MAX, "a size")?), Sort::Number)
        } else {
            let name = s.name(match site {
                Site {
                    in_shape: true,
                    depth: 0,
                } => "a dimension (`3`, `n`, `_`, `..s` or `?`)",
                _ => "a name, a number or `(`",
            })?;
            if s.eat("(") {
                self.call(s, inside, name)?
            } else if s.eat("[") {
                self.group_name(s, site, name)?;
                let index = Function::Index(axis(s)?);
                s.expect("]", "`]`")?;
                (Expr::Call(index, name.text.into()), Sort::Number)
            } else {
                self.value(s, site, name)?
            }
        };
        Ok(Term { expr, sort, at })
    }

    /// Reads what follows `function(`.
    fn call(
        &mut self,
        s: &mut Scanner<'a>,
        site: Site,
        function: Name<'a>,
    ) -> Result<(Expr, Sort)> {
        let call = if let Some(&(operator, ..)) =
            OPERATORS.iter().find(|known| known.1 == function.text)
        {
            let left = self.operation(s, site, 0)?.into(s, Sort::Number)?;
            s.expect(",", "`,` and a second argument")?;
            let right = self.operation(s, site, 0)?.into(s, Sort::Number)?;
            (Expr::Binary(operator, [left, right].into()), Sort::Number)
        } else {
            let (function, name) = self.question(s, site, function)?;
            let sort = if function == Function::Has {
                Sort::Condition
            } else {
                Sort::Number
            };
            (Expr::Call(function, name.into()), sort)
        };
        s.expect(")", "`)` after the arguments")?;
        Ok(call)
    }

    /// Reads the arguments of a function that asks about a name.
    fn question(
        &mut self,
        s: &mut Scanner<'a>,
        site: Site,
        function: Name<'a>,
    ) -> Result<(Function, &'a str)> {
        let misplaced = |s: &Scanner<'a>, rule| Err(s.error(function.at, Kind::Misplaced { rule }));
        match function.text {
            "has" | "stride" if site.in_shape => {
                return misplaced(s, "`has` and `stride` are only for constraints");
            }
            "prod" | "rank" | "bits" | "has" | "stride" => {}
            _ => {
                return misplaced(
                    s,
                    "the functions are cdiv, min, max, prod, rank, bits, has and stride",
                );
            }
        }
        let name = s.name("a name")?;
        let mut tensors = self.signature.inputs.iter().chain(&self.signature.outputs);
        let tensor = tensors.find(|tensor| tensor.name == name.text);
        let function = match function.text {
            "prod" => self.group_name(s, site, name).map(|()| Function::Prod)?,
            "rank" => self.group_name(s, site, name).map(|()| Function::Rank)?,
            "bits" if matches!(self.lookup(name.text), Some(Element::Var(_))) => Function::Bits,
            "bits" => return Err(unknown(s, name, "a type variable")),
            "has" if tensor.is_some_and(|tensor| tensor.is_optional) => Function::Has,
            "has"
                if matches!(
                    self.names.role(name.text),
                    Some(Role::Attr { optional: true, .. })
                ) =>
            {
                Function::Has
            }
            "has" => return Err(unknown(s, name, "an optional argument")),
            _ => {
                let tensor = tensor.filter(|tensor| tensor.is_strided && tensor.list_len.is_none());
                let dims = &tensor
                    .ok_or_else(|| unknown(s, name, "a single `strided` tensor"))?
                    .dims;
                s.expect(",", "`,` and an axis")?;
                let (start, axis, rank) = (*s, axis(s)?, dims.len() as i8);
                if !(-rank..rank).contains(&axis) && !dims.iter().any(Dim::is_group) {
                    return Err(start.expected("an axis that this tensor has"));
                }
                Function::Stride(axis)
            }
        };
        Ok((function, name.text))
    }

    fn group_name(&mut self, s: &Scanner<'a>, site: Site, name: Name<'a>) -> Result<()> {
        match self.names.role(name.text) {
            _ if site.in_shape => {
                (self.names.mention(name.text, Role::Group)).map_err(|kind| s.error(name.at, kind))
            }
            Some(
                Role::Group
                | Role::Attr {
                    ty: AttrType::Ints, ..
                },
            ) => Ok(()),
            _ => Err(unknown(s, name, "a group or an int[] attribute")),
        }
    }

    /// What a name stands for on its own.
    fn value(&mut self, s: &Scanner<'a>, site: Site, name: Name<'a>) -> Result<(Expr, Sort)> {
        let Name { text, at } = name;
        if site.in_shape {
            (self.names.mention(text, Role::Letter)).map_err(|kind| s.error(at, kind))?;
            return Ok((Expr::Name(text.into()), Sort::Number));
        }
        let sort = match (
            self.names.role(text),
            self.lookup(text),
            ElementType::from_name(text),
        ) {
            (
                Some(
                    Role::Letter
                    | Role::Attr {
                        ty: AttrType::Int, ..
                    },
                ),
                ..,
            ) => Sort::Number,
            (
                Some(Role::Attr {
                    ty: AttrType::Bool, ..
                }),
                ..,
            ) => Sort::Flag,
            (
                Some(Role::Attr {
                    ty: AttrType::String,
                    ..
                }),
                ..,
            ) if self
                .signature
                .attrs
                .iter()
                .any(|attr| attr.name == text && attr.type_var.is_none()) =>
            {
                Sort::Text
            }
            (_, Some(Element::Var(_)), _) => return Ok((Expr::TypeVar(text.into()), Sort::Type)),
            (.., Some(ty)) => return Ok((Expr::Type(ty), Sort::Type)),
            (Some(Role::Attr { .. }), ..) => {
                let wanted = "an int, a bool or a string; only the kernel's `check` can test other attributes";
                return Err(unknown(s, name, wanted));
            }
            _ => {
                return Err(unknown(
                    s,
                    name,
                    "a letter, a type, or an int, bool or string attribute",
                ));
            }
        };
        Ok((Expr::Name(text.into()), sort))
    }
}

fn unknown(
    s: &Scanner<'_>,
    Name { text, at }: Name<'_>,
    wanted: &'static str,
) -> crate::ParseError {
    s.error(
        at,
        Kind::UnknownName {
            name: text.to_owned(),
            wanted,
        },
    )
}

fn axis(s: &mut Scanner<'_>) -> Result<i8> {
    number(s, MAX_RANK as i64, "an axis").map(|axis| axis as i8)
}

/// Reads a whole number whose magnitude is at most `limit`.
fn number(s: &mut Scanner<'_>, limit: i64, what: &'static str) -> Result<i64> {
    let at = s.offset();
    let sign = if s.eat("-") { -1 } else { 1 };
    if !s.peek().is_some_and(|c| c.is_ascii_digit()) {
        return Err(s.expected("a whole number"));
    }
    let digits = s.take_while(|c| c.is_ascii_digit());
    match digits.parse::<i64>() {
        Ok(magnitude) if magnitude <= limit => Ok(sign * magnitude),
        _ => Err(s.error(
            at,
            Kind::OutOfRange {
                text: excerpt(digits),
                what,
            },
        )),
    }
}
