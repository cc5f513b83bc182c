//! Arithmetic on sizes, and conditions.

use std::fmt::{self, Display, Formatter};

use crate::ElementType;
use crate::value::write_quoted;

/// A size such as `cdiv(k, group)`, or a condition such as `d % 8 == 0`. `Display` writes it as a
/// signature does. Its variants change with the language, and are not API.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Expr {
    #[doc(hidden)]
    Number(i64),
    /// A letter or an attribute.
    #[doc(hidden)]
    Name(Box<str>),
    #[doc(hidden)]
    TypeVar(Box<str>),
    #[doc(hidden)]
    Type(ElementType),
    #[doc(hidden)]
    Text(Box<str>),
    #[doc(hidden)]
    Call(Function, Box<str>),
    #[doc(hidden)]
    Not(Box<Expr>),
    #[doc(hidden)]
    Binary(Operator, Box<[Expr; 2]>),
}

/// A question about one name. An axis below zero counts from the back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "shared with opdock-registry only")]
pub enum Function {
    Index(i8),
    Prod,
    Rank,
    Bits,
    Stride(i8),
    Has,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "shared with opdock-registry only")]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    CeilDiv,
    Min,
    Max,
}

/// How tightly a comparison binds. `||` and `&&` bind less, and arithmetic binds more.
pub(super) const COMPARISON: u8 = 3;
/// The level of the operators that are written as calls.
pub(super) const CALL: u8 = 6;

/// Each operator with its spelling and how tightly it binds. `<=` stands before `<`, which starts it.
pub(super) const OPERATORS: [(Operator, &str, u8); 16] = [
    (Operator::Or, "||", 1),
    (Operator::And, "&&", 2),
    (Operator::Equal, "==", COMPARISON),
    (Operator::Unequal, "!=", COMPARISON),
    (Operator::AtMost, "<=", COMPARISON),
    (Operator::AtLeast, ">=", COMPARISON),
    (Operator::Less, "<", COMPARISON),
    (Operator::Greater, ">", COMPARISON),
    (Operator::Add, "+", 4),
    (Operator::Sub, "-", 4),
    (Operator::Mul, "*", 5),
    (Operator::Div, "/", 5),
    (Operator::Rem, "%", 5),
    (Operator::CeilDiv, "cdiv", CALL),
    (Operator::Min, "min", CALL),
    (Operator::Max, "max", CALL),
];

impl Expr {
    /// Whether the value of this letter or attribute is in it.
    pub(super) fn has_name(&self, wanted: &str) -> bool {
        let mut found = false;
        self.each_leaf(&mut |leaf| found |= matches!(leaf, Self::Name(name) if **name == *wanted));
        found
    }

    /// Visits what has no operator in it, from left to right.
    #[doc(hidden)]
    pub fn each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Binary(_, sides) => sides.iter().for_each(|side| side.each_leaf(visit)),
            Self::Not(inner) => inner.each_leaf(visit),
            leaf => visit(leaf),
        }
    }

    /// Writes it in parentheses if it binds less tightly than `least`.
    fn write(&self, f: &mut Formatter<'_>, least: u8) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Name(name) | Self::TypeVar(name) => f.write_str(name),
            Self::Type(ty) => f.write_str(ty.name()),
            Self::Text(text) => write_quoted(f, text),
            Self::Call(Function::Index(axis), name) => write!(f, "{name}[{axis}]"),
            Self::Call(Function::Prod, name) => write!(f, "prod({name})"),
            Self::Call(Function::Rank, name) => write!(f, "rank({name})"),
            Self::Call(Function::Bits, name) => write!(f, "bits({name})"),
            Self::Call(Function::Stride(axis), name) => write!(f, "stride({name}, {axis})"),
            Self::Call(Function::Has, name) => write!(f, "has({name})"),
            Self::Not(inner) => write!(f, "!{inner}"),
            Self::Binary(operator, sides) => {
                let ([left, right], (_, spelling, level)) =
                    (&**sides, OPERATORS[*operator as usize]);
                if level == CALL {
                    return write!(f, "{spelling}({left}, {right})");
                }
                if level < least {
                    return write!(f, "({self})");
                }
                left.write(f, level)?;
                write!(f, " {spelling} ")?;
                right.write(f, level + 1)
            }
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}
