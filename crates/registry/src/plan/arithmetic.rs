//! Compiles a signature's arithmetic, broadcasting and constraints into steps.

use opdock_schema::{Dim, Expr, Function, Operator, Solved};
use opdock_tensor::MAX_RANK;

use super::compile::Compiler;
use super::registers::Reg;
use super::steps::{EQUAL, GREATER, LESS, Question, Step, UNSURE, compute};
use super::{UNKNOWN, dtype, param, params};
use crate::Attr;

/// What a run of steps is about, for the message when one fails.
pub(super) struct Note {
    /// The index of its first step.
    pub(super) start: usize,
    pub(super) subject: Subject,
    /// The names and questions in it, each with the register that has its value.
    pub(super) leaves: Vec<(Expr, Reg)>,
}

pub(super) enum Subject {
    /// An index into the `sizes` of the parameter at `place`, and the letter that it is solved for.
    Size {
        place: usize,
        index: usize,
        letter: Option<Box<str>>,
    },
    Constraint(usize),
    Broadcast(Box<str>),
}

impl<'a> Compiler<'a> {
    pub(super) fn add_arithmetic(&mut self) {
        let (signature, mut pending) = (self.signature, std::mem::take(&mut self.pending));
        while let Some(group) = pending
            .iter()
            .find(|(.., dim, _)| dim.is_group())
            .map(|entry| entry.2)
        {
            let parts = pending
                .extract_if(.., |entry| entry.2 == group)
                .map(|entry| entry.3);
            self.broadcast(group, parts.collect());
        }
        for solved in signature.solution() {
            let position = pending
                .iter()
                .position(|entry| (entry.0, entry.1) == (solved.input, solved.size));
            self.size(
                pending.remove(position.expect("it is a computed size")),
                Some(solved),
            );
        }
        // Constraints come before the other sizes, so that a caller hears of a rule such as
        // `step > 0`, and not of the division by zero that it prevents. But the strides of an
        // output that the host makes follow from its sizes, so constraints on those come last.
        let is_late = |condition: &Expr| {
            let mut is_late = false;
            condition.each_leaf(&mut |leaf| {
                if let Expr::Call(Function::Stride(_), name) = leaf {
                    is_late |= signature.outputs().iter().any(|own| *own.name() == **name);
                }
            });
            is_late
        };
        let constraints = signature.constraints().iter().enumerate();
        let (late, early): (Vec<_>, Vec<_>) = constraints.partition(|(_, rule)| is_late(rule));
        early.into_iter().for_each(|entry| self.constraint(entry));
        pending.into_iter().for_each(|entry| self.size(entry, None));
        late.into_iter().for_each(|entry| self.constraint(entry));
    }

    fn constraint(&mut self, (index, condition): (usize, &'a Expr)) {
        self.note(Subject::Constraint(index));
        let holds = self.jump_if(condition, true);
        self.steps.push(Step::Fail);
        self.land(holds);
    }

    fn note(&mut self, subject: Subject) {
        self.notes.push(Note {
            start: self.steps.len(),
            subject,
            leaves: Vec::new(),
        });
    }

    /// The whole group is that of a required input if there is one, and else the widest of `parts`.
    fn broadcast(&mut self, dim: &'a Dim, parts: Vec<Reg>) {
        let Dim::Broadcast(name) = dim else { return };
        self.note(Subject::Broadcast(name.as_str().into()));
        let (signature, whole) = (self.signature, self.name(name));
        let (to, buffer) = (
            self.template.add_unknown(2),
            self.template.add_unknown(MAX_RANK),
        );
        let plain = Dim::Group(name.clone());
        let is_given = signature
            .inputs()
            .iter()
            .any(|input| !input.is_optional() && input.dims().contains(&plain))
            || signature.attrs().iter().any(|attr| attr.name() == name);
        let parts = is_given.then_some(whole).into_iter().chain(parts);
        self.steps
            .extend(parts.map(|part| Step::Widen { to, part, buffer }));
        self.steps.push(Step::SameGroup {
            to: whole,
            from: to,
            is_given,
            is_const: (signature.inputs().iter())
                .all(|input| input.is_const() || !input.dims().contains(dim)),
        });
    }

    /// Works out or checks the size in `reg`, or solves it for a letter.
    fn size(
        &mut self,
        (place, index, dim, reg): (usize, usize, &'a Dim, Reg),
        solved: Option<&'a Solved>,
    ) {
        let Dim::Computed(expr) = dim else { return };
        self.note(Subject::Size {
            place,
            index,
            letter: solved.map(|solved| solved.letter.clone()),
        });
        let absent = param(self.signature, place).is_optional().then(|| {
            let (has, zero) = (
                self.ask(Question::HasTensor(place as u8), None),
                self.constant(0),
            );
            self.jump(EQUAL | UNSURE, has, zero)
        });
        match solved {
            Some(solved) => {
                let letter = &*solved.letter;
                let (factor, rest) = self.linear(expr, letter);
                let (to, product) = (self.name(letter), self.combine(Operator::Sub, reg, rest));
                self.steps.push(Step::Solve {
                    to,
                    product,
                    factor,
                    has_successor: solved.has_successor,
                });
            }
            None => _ = self.value(expr, Some(reg)),
        }
        self.land(absent);
    }

    /// The factor of `letter` in `expr`, and the rest.
    fn linear(&mut self, expr: &'a Expr, letter: &str) -> (Reg, Reg) {
        match expr {
            Expr::Name(name) if **name == *letter => (self.constant(1), self.constant(0)),
            Expr::Binary(operator @ (Operator::Add | Operator::Sub | Operator::Mul), sides) => {
                let ((a, b), (c, d)) = (
                    self.linear(&sides[0], letter),
                    self.linear(&sides[1], letter),
                );
                let factor = match operator {
                    Operator::Mul if self.value_of(c) == Some(0) => self.combine(*operator, a, d),
                    Operator::Mul => self.combine(*operator, b, c),
                    _ => self.combine(*operator, a, c),
                };
                (factor, self.combine(*operator, b, d))
            }
            _ => (self.constant(0), self.value(expr, None)),
        }
    }

    /// A register with the result, and no step if that is known now.
    fn combine(&mut self, operator: Operator, a: Reg, b: Reg) -> Reg {
        let known = (operator, self.value_of(a), self.value_of(b));
        if let (_, Some(a), Some(b)) = known
            && let Ok(value) = compute(operator, a, b)
        {
            return self.constant(value);
        }
        match known {
            (Operator::Add | Operator::Sub, _, Some(0))
            | (Operator::Mul, _, Some(1))
            | (Operator::Mul, Some(0), _) => a,
            (Operator::Add, Some(0), _)
            | (Operator::Mul, Some(1), _)
            | (Operator::Mul, _, Some(0)) => b,
            _ => {
                let to = self.template.add(UNKNOWN);
                self.steps.push(Step::Compute { operator, to, a, b });
                to
            }
        }
    }

    fn ask(&mut self, question: Question, to: Option<Reg>) -> Reg {
        let to = to.unwrap_or_else(|| self.template.add(UNKNOWN));
        self.steps.push(Step::Ask { question, to });
        to
    }

    /// A register with the value of `expr`. If that takes a step, `to` may say which register.
    fn value(&mut self, expr: &'a Expr, to: Option<Reg>) -> Reg {
        let reg = match expr {
            Expr::Number(number) => return self.constant(*number),
            Expr::Type(ty) => return self.constant(dtype(*ty) as i64),
            Expr::Text(text) => return self.template.add_attr(Attr::String(text).into()),
            Expr::Binary(operator, sides) => {
                let (operator, a, b) = (
                    *operator,
                    self.value(&sides[0], None),
                    self.value(&sides[1], None),
                );
                let Some(to) = to else {
                    return self.combine(operator, a, b);
                };
                self.steps.push(Step::Compute { operator, to, a, b });
                return to;
            }
            Expr::Name(name) => self.name(name),
            Expr::TypeVar(name) => self.type_var(name),
            Expr::Call(function, name) => {
                let question = self.question(*function, name);
                self.ask(question, to)
            }
            _ => unreachable!("the parser allows no other expression as a value"),
        };
        let leaves = &mut self
            .notes
            .last_mut()
            .expect("each run of steps starts with a note")
            .leaves;
        // When the question is the whole size, its register may hold the tensor's size instead.
        leaves.extend(to.is_none().then(|| (expr.clone(), reg)));
        reg
    }

    fn question(&mut self, function: Function, name: &'a str) -> Question {
        let place = params(self.signature).position(|param| param.name() == name);
        let attr = self
            .signature
            .attrs()
            .iter()
            .position(|attr| attr.name() == name);
        let index = place.or(attr).unwrap_or_default() as u8;
        match function {
            Function::Index(axis) => Question::Index(self.name(name), axis),
            Function::Prod => Question::Prod(self.name(name)),
            Function::Rank => Question::Rank(self.name(name)),
            Function::Bits => Question::Bits(self.type_var(name)),
            Function::Stride(axis) => Question::Stride(index, axis),
            Function::Has if place.is_some() => Question::HasTensor(index),
            Function::Has => Question::HasAttr(index),
        }
    }

    /// Adds steps that jump if the truth of `condition` is `wanted`, and otherwise go on. Returns
    /// the jumps, which must [land](Self::land). A comparison with something unknown is true.
    fn jump_if(&mut self, condition: &'a Expr, wanted: bool) -> Vec<usize> {
        let (holds, a, b) = match condition {
            Expr::Binary(operator @ (Operator::Or | Operator::And), sides) => {
                let settles = *operator == Operator::Or;
                let early = self.jump_if(&sides[0], settles);
                let mut jumps = self.jump_if(&sides[1], wanted);
                if settles == wanted {
                    jumps.extend(early)
                } else {
                    self.land(early)
                }
                return jumps;
            }
            Expr::Binary(operator, sides) => {
                let (mut a, mut b) = (self.value(&sides[0], None), self.value(&sides[1], None));
                if self.is_text(&sides[0]) {
                    (a, b) = (self.ask(Question::SameText(a, b), None), self.constant(1));
                }
                let holds = match operator {
                    Operator::Equal => EQUAL,
                    Operator::Less => LESS,
                    Operator::Greater => GREATER,
                    Operator::AtMost => LESS | EQUAL,
                    Operator::AtLeast => GREATER | EQUAL,
                    _ => LESS | GREATER,
                };
                (holds, a, b)
            }
            Expr::Not(flag) => (EQUAL, self.value(flag, None), self.constant(0)),
            flag => (GREATER, self.value(flag, None), self.constant(0)),
        };
        vec![self.jump(
            if wanted {
                holds | UNSURE
            } else {
                !(holds | UNSURE)
            },
            a,
            b,
        )]
    }

    fn is_text(&self, expr: &Expr) -> bool {
        let is_string = |name: &str| {
            let mut attrs = self.signature.attrs().iter();
            attrs.any(|attr| attr.name() == name && attr.ty() == opdock_schema::AttrType::String)
        };
        matches!(expr, Expr::Text(_)) || matches!(expr, Expr::Name(name) if is_string(name))
    }

    fn jump(&mut self, when: u8, a: Reg, b: Reg) -> usize {
        self.steps.push(Step::Jump {
            when,
            a,
            b,
            target: 0,
        });
        self.steps.len() - 1
    }

    /// Makes `jumps` go to the next step that is added.
    fn land(&mut self, jumps: impl IntoIterator<Item = usize>) {
        let here = self.steps.len() as u16;
        for jump in jumps {
            if let Step::Jump { target, .. } = &mut self.steps[jump] {
                *target = here;
            }
        }
    }
}
