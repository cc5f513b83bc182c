//! Gives the tensors and attributes of a signature their rules and registers.

use opdock_schema::{Dim, Element, Memory, Signature, TensorParam};
use opdock_tensor::{DType, MAX_RANK, class};

use super::arithmetic::Note;
use super::attrs::AttrRules;
use super::registers::{Reg, Template};
use super::steps::Step;
use super::{List, Places, Plan, Rule, UNKNOWN, choices, params};
use crate::attr::{Attr, Lowered};

pub(super) struct Compiler<'a> {
    pub(super) signature: &'a Signature,
    pub(super) template: Template,
    /// The registers of letters, groups and attributes.
    names: Vec<(&'a str, Reg)>,
    pub(super) type_vars: Vec<Reg>,
    constants: Vec<Reg>,
    dims: Vec<Reg>,
    /// The registers of the sizes that only a step can check: each with its place and its index
    /// in [`TensorParam::sizes`].
    pub(super) pending: Vec<(usize, usize, &'a Dim, Reg)>,
    pub(super) steps: Vec<Step>,
    pub(super) notes: Vec<Note>,
}

impl Plan {
    pub(crate) fn compile(signature: &Signature) -> Self {
        let (letters, mut template) = (signature.letters(), Template::default());
        let mut compiler = Compiler {
            signature,
            names: letters
                .iter()
                .map(|&letter| (letter, template.add(UNKNOWN)))
                .collect(),
            type_vars: signature
                .type_vars()
                .iter()
                .map(|_| template.add(UNKNOWN))
                .collect(),
            template,
            constants: Vec::new(),
            dims: Vec::new(),
            pending: Vec::new(),
            steps: Vec::new(),
            notes: Vec::new(),
        };
        let mut lists = Vec::new();
        let rules = params(signature).enumerate().map(|(place, param)| {
            let (rule, own) = compiler.rule(place, param);
            let Some(len) = param.list_len() else {
                return rule;
            };
            lists.push(List {
                place,
                item: rule,
                own,
            });
            compiler.list_rule(place, param.dims().len(), len)
        });
        let rules = rules.collect();
        compiler
            .steps
            .extend((!lists.is_empty()).then_some(Step::Lists));
        for (attr, param) in (0..).zip(signature.attrs()) {
            let var = param.type_var().map(|var| compiler.type_vars[var]);
            compiler
                .steps
                .extend(var.map(|var| Step::ChooseType { attr, var }));
        }
        compiler.add_arithmetic();

        let mut attrs = AttrRules::default();
        for param in signature.attrs() {
            let default = param
                .default()
                .map_or(Lowered::ABSENT, |value| Attr::from(value).into());
            #[allow(
                unsafe_code,
                reason = "a plan borrows from the signature that it keeps"
            )]
            // SAFETY: the plan keeps a clone of the signature, which shares this value.
            let default = unsafe { default.unbound() };
            let types = param
                .type_var()
                .into_iter()
                .flat_map(|var| choices(signature, Element::Var(var)));
            let types = types.fold(0, |all, dtype| all | 1 << dtype as u32);
            attrs.add(param, default, compiler.find(param.name()), types);
        }
        Self {
            signature: signature.clone(),
            places: places(signature),
            template: compiler.template,
            rules,
            dims: compiler.dims.into(),
            attrs,
            steps: compiler.steps.into(),
            lists: lists.into(),
            notes: compiler.notes.into(),
            letters: letters.into_iter().map(Into::into).collect(),
        }
    }
}

fn places(signature: &Signature) -> Places {
    let those = |wanted: fn(&TensorParam) -> bool| {
        params(signature)
            .enumerate()
            .fold(0, |all, (place, param)| {
                all | u32::from(wanted(param)) << place
            })
    };
    let inputs = ((1u64 << signature.inputs().len()) - 1) as u32;
    let outputs = those(|_| true) & !inputs;
    Places {
        inputs,
        outputs,
        scratch: those(TensorParam::is_scratch),
        written: those(TensorParam::is_mut) | outputs,
        optional: those(TensorParam::is_optional),
        consts: those(TensorParam::is_const),
        lists: those(|param| param.list_len().is_some()),
        dynamic: those(TensorParam::is_dynamic),
        on_host: those(|param| param.memory() != Memory::Device),
    }
}

impl<'a> Compiler<'a> {
    fn find(&self, name: &str) -> Option<Reg> {
        self.names
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, reg)| reg)
    }

    /// The register of a letter, or the pair of a group or an attribute.
    pub(super) fn name(&mut self, name: &'a str) -> Reg {
        self.find(name).unwrap_or_else(|| {
            let attr = self
                .signature
                .attrs()
                .iter()
                .find(|attr| attr.name() == name);
            let reg = self
                .template
                .add_attr(attr.and_then(|attr| attr.default()).map(Into::into));
            self.names.push((name, reg));
            reg
        })
    }

    pub(super) fn constant(&mut self, value: i64) -> Reg {
        let known = self
            .constants
            .iter()
            .copied()
            .find(|&reg| self.template.get(reg) == value);
        known.unwrap_or_else(|| {
            let reg = self.template.add(value);
            self.constants.push(reg);
            reg
        })
    }

    pub(super) fn value_of(&self, reg: Reg) -> Option<i64> {
        self.constants
            .contains(&reg)
            .then(|| self.template.get(reg))
    }

    /// The register of a dimension, unless each tensor is free to choose it.
    fn shared(&mut self, place: usize, index: usize, dim: &'a Dim) -> Option<Reg> {
        Some(match dim {
            Dim::Fixed(size) => self.constant(*size as i64),
            Dim::Named(name) | Dim::Group(name) if !name.is_empty() => self.name(name),
            Dim::Computed(_) | Dim::Broadcast(_) => {
                let reg = self.template.add_unknown(1 + usize::from(dim.is_group()));
                self.pending.push((place, index, dim, reg));
                reg
            }
            _ => return None,
        })
    }

    /// Also returns the indexes of the registers that no other tensor shares.
    fn rule(&mut self, place: usize, param: &'a TensorParam) -> (Rule, std::ops::Range<u16>) {
        let ty = match param.element() {
            Element::Var(var) => self.type_vars[var],
            fixed => self.constant(
                choices(self.signature, fixed)
                    .next()
                    .map_or(UNKNOWN, |dtype| dtype as i64),
            ),
        };
        let dims = param.dims().iter().enumerate();
        let shared: Vec<_> = dims
            .map(|(index, dim)| self.shared(place, index, dim))
            .collect();
        let own = self.template.used();
        let mut rule = Rule {
            forbidden: 0,
            ty,
            group: None,
            front: 0,
            back: 0,
            first: self.dims.len() as u16,
        };
        for (dim, reg) in param.dims().iter().zip(shared) {
            let reg =
                reg.unwrap_or_else(|| self.template.add_unknown(1 + usize::from(dim.is_group())));
            if dim.is_group() {
                rule.group = Some(reg);
            } else {
                self.dims.push(reg);
                *if rule.group.is_some() {
                    &mut rule.back
                } else {
                    &mut rule.front
                } += 1;
            }
        }
        let least = usize::from(rule.front + rule.back);
        let ranks = (least..=rule.group.map_or(least, |_| MAX_RANK)).map(class::of_rank);
        let types = choices(self.signature, param.element()).map(class::of);
        let is_written = param.is_mut() || place >= self.signature.inputs().len();
        rule.forbidden = (class::DTYPES | class::RANKS)
            & !types.chain(ranks).fold(0, |all, bit| all | bit)
            | class::MISALIGNED
            | if param.is_strided() {
                0
            } else {
                class::STRIDED
            }
            | if is_written {
                class::READ_ONLY | class::REPEATS
            } else {
                0
            };
        (rule, own..self.template.used())
    }

    /// The rule for the tensor that holds a list's items, whose one size is the list's length.
    fn list_rule(&mut self, place: usize, index: usize, len: &'a Dim) -> Rule {
        let (ty, first) = (self.constant(DType::U64 as i64), self.dims.len() as u16);
        let reg = self
            .shared(place, index, len)
            .unwrap_or_else(|| self.template.add(UNKNOWN));
        self.dims.push(reg);
        Rule {
            forbidden: class::RANKS & !class::of_rank(1),
            ty,
            group: None,
            front: 1,
            back: 0,
            first,
        }
    }

    pub(super) fn type_var(&self, name: &str) -> Reg {
        let var = self
            .signature
            .type_vars()
            .iter()
            .position(|var| var.name() == name);
        self.type_vars[var.expect("the parser found it")]
    }
}
