//! The values of a signature's names in one call, and its arithmetic on them.

use std::collections::BTreeMap;

use opdock::DType;
use opdock_schema::{Dim, Expr, Function, Operator, Value};

use super::values::Random;

#[derive(Clone, Default)]
pub struct Bindings<'a> {
    /// Attributes, letters as `int` and groups as `int[]`. A tensor that is there is `true`.
    pub values: BTreeMap<String, Value>,
    pub types: BTreeMap<&'a str, DType>,
}

impl Bindings<'_> {
    /// Gives `name` a value, unless it has one.
    pub fn offer(&mut self, name: &str, value: Value) {
        self.values.entry(name.to_owned()).or_insert(value);
    }

    /// The sizes that `dim` stands for. `_` and `..` are looked up as `anonymous`.
    pub fn sizes(&self, dim: &Dim, anonymous: &str) -> Option<Vec<usize>> {
        let sizes = match dim {
            Dim::Fixed(size) => return Some(vec![*size]),
            Dim::Computed(expr) => vec![self.number(expr)?],
            _ => self.numbers(name_of(dim, anonymous)?)?,
        };
        sizes.into_iter().map(|size| size.try_into().ok()).collect()
    }

    /// Whether a constraint may hold. What it asks of strides is left to the call's own check.
    pub fn allows(&self, constraint: &Expr) -> bool {
        self.number(constraint) != Some(0)
    }

    /// Where a constraint fails and says what a name must equal, gives the name that value, unless
    /// it is `fixed`. Chance would seldom find it.
    pub fn solve(&mut self, constraint: &Expr, fixed: &Self, random: &mut Random) {
        let (Expr::Binary(operator, sides), false) = (constraint, self.allows(constraint)) else {
            return;
        };
        match (operator, &**sides) {
            (Operator::And, _) => sides
                .iter()
                .for_each(|side| self.solve(side, fixed, random)),
            (Operator::Or, _) => self.solve(random.pick(&sides[..]), fixed, random),
            (
                Operator::Equal | Operator::AtLeast,
                [Expr::Name(name) | Expr::Call(Function::Prod, name), other],
            ) if !fixed.values.contains_key(&**name) => {
                match (self.number(other), self.values.get_mut(&**name)) {
                    (Some(number), Some(Value::Int(old))) => *old = number,
                    (Some(number), Some(Value::Ints(old))) => *old = vec![number],
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn numbers(&self, name: &str) -> Option<Vec<i64>> {
        match self.values.get(name)? {
            Value::Int(number) => Some(vec![*number]),
            Value::Bool(flag) => Some(vec![i64::from(*flag)]),
            Value::Ints(numbers) => Some(numbers.clone()),
            _ => None,
        }
    }

    /// A condition is 0 or 1. The result is `None` if it needs something that the call lacks.
    fn number(&self, expr: &Expr) -> Option<i64> {
        match expr {
            Expr::Number(number) => Some(*number),
            Expr::Name(name) => self.numbers(name)?.pop(),
            Expr::Not(inner) => Some(1 - self.number(inner)?),
            Expr::Call(Function::Has, name) => Some(self.values.contains_key(&**name).into()),
            Expr::Call(Function::Bits, name) => self.types.get(&**name)?.bits().try_into().ok(),
            Expr::Call(Function::Rank, name) => self.numbers(name)?.len().try_into().ok(),
            Expr::Call(Function::Prod, name) => {
                (self.numbers(name)?.into_iter()).try_fold(1, i64::checked_mul)
            }
            Expr::Call(Function::Index(axis), name) => {
                let sizes = self.numbers(name)?;
                let start = if *axis < 0 { sizes.len() } else { 0 };
                let index = start.checked_add_signed((*axis).into())?;
                sizes.get(index).copied()
            }
            Expr::Binary(operator, sides) => self.binary(*operator, sides),
            _ => None,
        }
    }

    fn binary(&self, operator: Operator, [left, right]: &[Expr; 2]) -> Option<i64> {
        if let (Some(a), Some(b)) = (self.text(left), self.text(right)) {
            return Some(((a == b) == (operator == Operator::Equal)).into());
        }
        let numbers = || self.number(left).zip(self.number(right));
        let compare = |holds: fn(&i64, &i64) -> bool| numbers().map(|(a, b)| holds(&a, &b).into());
        let apply = |function: fn(i64, i64) -> _| numbers().and_then(|(a, b)| function(a, b));
        match operator {
            Operator::Or => Some((self.allows(left) || self.allows(right)).into()),
            Operator::And => Some((self.allows(left) && self.allows(right)).into()),
            Operator::Equal => compare(i64::eq),
            Operator::Unequal => compare(i64::ne),
            Operator::AtMost => compare(i64::le),
            Operator::AtLeast => compare(i64::ge),
            Operator::Less => compare(i64::lt),
            Operator::Greater => compare(i64::gt),
            Operator::Add => apply(i64::checked_add),
            Operator::Sub => apply(i64::checked_sub),
            Operator::Mul => apply(i64::checked_mul),
            Operator::Div => apply(i64::checked_div_euclid),
            Operator::Rem => apply(i64::checked_rem_euclid),
            Operator::CeilDiv => {
                apply(|a, b| a.checked_neg()?.checked_div_euclid(b)?.checked_neg())
            }
            Operator::Min => apply(|a, b| Some(a.min(b))),
            Operator::Max => apply(|a, b| Some(a.max(b))),
        }
    }

    /// A string, or the name of a type.
    fn text<'e>(&'e self, expr: &'e Expr) -> Option<&'e str> {
        match expr {
            Expr::Text(text) => Some(text),
            Expr::Type(ty) => Some(ty.name()),
            Expr::TypeVar(name) => Some(self.types.get(&**name)?.name()),
            Expr::Name(name) => match self.values.get(&**name)? {
                Value::String(text) => Some(text),
                _ => None,
            },
            _ => None,
        }
    }
}

/// The letter or group that `dim` is. `_` and `..` are called `anonymous`.
pub fn name_of<'a>(dim: &'a Dim, anonymous: &'a str) -> Option<&'a str> {
    match dim {
        Dim::Any => Some(anonymous),
        Dim::Group(name) if name.is_empty() => Some(anonymous),
        Dim::Named(name) | Dim::Group(name) | Dim::Broadcast(name) => Some(name),
        _ => None,
    }
}
