//! Which input gives each letter, and in what order.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Dim, Element, Expr, Function, Operator, Parts, TensorParam};
use crate::ParseErrorKind;
use crate::parse_error::excerpt;

/// A letter that follows from one size of an input, once the earlier ones are known.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "shared with opdock-registry only")]
pub struct Solved {
    pub input: usize,
    /// An index into [`TensorParam::sizes`].
    pub size: usize,
    pub letter: Box<str>,
    /// Whether the next entry gives the same letter, in a call where this one's factor is 0.
    pub has_successor: bool,
}

/// A letter, a group or an attribute; or a type variable, which has a scope of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symbol<'a> {
    Size(&'a str),
    Type(&'a str),
}

impl<'a> Symbol<'a> {
    /// What a leaf of a size's arithmetic depends on.
    pub fn of(leaf: &'a Expr) -> Option<Self> {
        match leaf {
            Expr::Call(Function::Bits, name) => Some(Self::Type(name)),
            Expr::Name(name) | Expr::Call(_, name) => Some(Self::Size(name)),
            _ => None,
        }
    }

    pub fn name(self) -> &'a str {
        let (Self::Size(name) | Self::Type(name)) = self;
        name
    }
}

/// A size that cannot be worked out: its input, its index in [`TensorParam::sizes`], and why.
pub(super) type Unsolvable = (usize, usize, ParseErrorKind);

pub(super) struct Solver<'a> {
    parts: &'a Parts,
    /// After [`Self::run`], what every call gives.
    pub known: BTreeSet<Symbol<'a>>,
    pub steps: Vec<Solved>,
    /// What `known` has gained, in order, so that an optional input's share can be taken back.
    learnt: Vec<Symbol<'a>>,
}

impl<'a> Solver<'a> {
    /// `const` arguments come first, since `prepare` has nothing else. An optional input must be
    /// solvable without the other optional ones, since they may be absent.
    pub fn run(parts: &'a Parts) -> Result<Self, Unsolvable> {
        let mut solver = Self {
            parts,
            known: BTreeSet::new(),
            steps: Vec::new(),
            learnt: Vec::new(),
        };
        for is_const in [true, false] {
            for attr in parts.attrs.iter().filter(|attr| attr.is_const == is_const) {
                solver.learn(Symbol::Size(&attr.name));
                if let Some(var) = attr.type_var {
                    solver.learn(Symbol::Type(&parts.type_vars[var].name));
                }
            }
            let stage = parts
                .inputs
                .iter()
                .enumerate()
                .filter(|(_, input)| input.is_const == is_const);
            solver.solve(stage.clone().filter(|(_, input)| !input.is_optional))?;
            for optional in stage.filter(|(_, input)| input.is_optional) {
                let before = solver.learnt.len();
                solver.solve([optional].into_iter())?;
                for symbol in solver.learnt.drain(before..) {
                    solver.known.remove(&symbol);
                }
            }
        }
        Ok(solver)
    }

    fn learn(&mut self, symbol: Symbol<'a>) {
        if self.known.insert(symbol) {
            self.learnt.push(symbol);
        }
    }

    fn solve(
        &mut self,
        inputs: impl Iterator<Item = (usize, &'a TensorParam)>,
    ) -> Result<(), Unsolvable> {
        let mut pending = Vec::new();
        for (input, param) in inputs {
            if let Element::Var(var) = param.element {
                self.learn(Symbol::Type(&self.parts.type_vars[var].name));
            }
            for (size, dim) in param.sizes().enumerate() {
                match dim {
                    Dim::Named(name) | Dim::Group(name) => self.learn(Symbol::Size(name)),
                    // A later input may still add to the broadcast shape.
                    Dim::Broadcast(name) if !param.is_const => self.learn(Symbol::Size(name)),
                    Dim::Computed(expr) => pending.push((input, size, expr)),
                    _ => {}
                }
            }
        }
        loop {
            let candidates = pending.iter().filter_map(|&(input, size, expr)| {
                let (letter, has_constant_factor) = self.solvable(expr)?;
                Some((!has_constant_factor, input, size, letter))
            });
            let mut candidates: Vec<_> = candidates.collect();
            let Some(&best @ (may_be_zero, .., letter)) = candidates.iter().min() else {
                break;
            };
            // A factor that is not constant may be 0 in a call, and then determines nothing. So
            // every size that could give the letter is tried in turn.
            candidates.retain(|&other| other == best || may_be_zero && other.3 == letter);
            self.learn(Symbol::Size(letter));
            for (index, &(_, input, size, _)) in candidates.iter().enumerate() {
                self.steps.push(Solved {
                    input,
                    size,
                    letter: letter.into(),
                    has_successor: index + 1 < candidates.len(),
                });
            }
        }
        pending.into_iter().try_for_each(|(input, size, expr)| {
            let Some(unknown) = self.first_unknown(expr, None) else {
                return Ok(());
            };
            let source_of_sizes = match self.parts.inputs[input].is_const {
                true => "`const` attribute or required `const` input",
                false => "attribute or required input",
            };
            let (text, name) = (excerpt(&expr.to_string()), unknown.name().to_owned());
            Err((
                input,
                size,
                ParseErrorKind::Unsolvable {
                    size: text,
                    name,
                    source_of_sizes,
                },
            ))
        })
    }

    fn first_unknown(&self, expr: &'a Expr, besides: Option<Symbol<'a>>) -> Option<Symbol<'a>> {
        let mut first = None;
        expr.each_leaf(&mut |leaf| {
            let unknown =
                |symbol: &Symbol<'a>| Some(*symbol) != besides && !self.known.contains(symbol);
            first = first.or_else(|| Symbol::of(leaf).filter(unknown));
        });
        first
    }

    /// The one unknown letter of `expr`, if it is `factor * letter + rest` with a factor that is
    /// not always 0. Also whether that factor is constant.
    fn solvable(&self, expr: &'a Expr) -> Option<(&'a str, bool)> {
        let unknown = self.first_unknown(expr, None)?;
        if self.first_unknown(expr, Some(unknown)).is_some() {
            return None;
        }
        let Symbol::Size(letter) = unknown else {
            return None;
        };
        let [one, another] = [0, 1].map(|seed| linear(expr, letter, seed)?.0);
        (one? != 0).then_some((letter, one == another))
    }
}

/// The factor of `letter`, if `expr` has the letter, and the rest. `None` if it is not linear.
///
/// Every other name takes an arbitrary value that depends on `seed`, which saves simplifying the
/// expression to see that terms cancel, as in `n - n`.
fn linear(expr: &Expr, letter: &str, seed: u8) -> Option<(Option<i64>, i64)> {
    fn arbitrary(key: impl Hash) -> i64 {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        hasher.finish() as i64
    }
    let (operator, [left, right]) = match expr {
        Expr::Number(number) => return Some((None, *number)),
        Expr::Name(name) if **name == *letter => return Some((Some(1), 0)),
        Expr::Binary(operator, sides) => (*operator, &**sides),
        leaf => return Some((None, arbitrary((leaf, seed)))),
    };
    let ((a, b), (c, d)) = (linear(left, letter, seed)?, linear(right, letter, seed)?);
    let termwise = |combine: fn(i64, i64) -> i64| {
        let factor = a.or(c).map(|_| combine(a.unwrap_or(0), c.unwrap_or(0)));
        (factor, combine(b, d))
    };
    Some(match (operator, a, c) {
        (Operator::Add, ..) => termwise(i64::wrapping_add),
        (Operator::Sub, ..) => termwise(i64::wrapping_sub),
        (Operator::Mul, _, None) => (a.map(|a| a.wrapping_mul(d)), b.wrapping_mul(d)),
        (Operator::Mul, None, _) => (c.map(|c| c.wrapping_mul(b)), b.wrapping_mul(d)),
        (_, None, None) => (None, arbitrary((operator, b, d))),
        _ => return None,
    })
}
