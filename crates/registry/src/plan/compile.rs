//! Gives the tensors and attributes of a signature their rules and registers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use opdock_schema::{Dim, Element, Memory, Signature, TensorParam};
use opdock_tensor::class;
use smallvec::SmallVec;

use super::arithmetic::Note;
use super::attrs::AttrRules;
use super::registers::{Reg, Template};
use super::rules::{Demands, TO_PREPARE, TO_RUN};
use super::steps::Step;
use super::{Letter, List, Places, Plan, UNKNOWN, choices, params};
use crate::attr::{Attr, Lowered};
use crate::memory;

/// The plans of one batch, by the text that follows the op's name. A library's ops often have the
/// same arguments, and one plan for them all takes less memory and stays in the cache.
#[derive(Default)]
pub(crate) struct Plans(HashMap<String, Arc<Plan>>);

impl Plans {
    pub(crate) fn of(&mut self, signature: &Signature) -> Arc<Plan> {
        let arguments = signature.to_string().split_off(signature.name().len());
        let compile = || Arc::new(Plan::compile(signature));
        Arc::clone(self.0.entry(arguments).or_insert_with(compile))
    }
}

impl fmt::Debug for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.keys().fmt(f)
    }
}

pub(super) struct Compiler<'a> {
    pub(super) signature: &'a Signature,
    pub(super) template: Template,
    /// The registers of letters, groups and attributes.
    names: Vec<(&'a str, Reg)>,
    pub(super) type_vars: Vec<Reg>,
    constants: Vec<Reg>,
    /// The registers of the sizes that only a step can check: each with its place and its index
    /// in [`TensorParam::sizes`].
    pub(super) pending: Vec<(usize, usize, &'a Dim, Reg)>,
    pub(super) steps: Vec<Step>,
    pub(super) notes: Vec<Note>,
}

impl Plan {
    fn compile(signature: &Signature) -> Self {
        let (letters, mut template) = (signature.letters(), Template::new());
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
            pending: Vec::new(),
            steps: Vec::new(),
            notes: Vec::new(),
        };
        let mut lists = Vec::new();
        let rules = params(signature).enumerate().map(|(place, param)| {
            let (demands, own) = compiler.demands(place, param);
            let Some(len) = param.list_len() else {
                return demands;
            };
            // The tensor that holds a list's items has one size, the list's length.
            let len = compiler
                .shared(place, param.dims().len(), len)
                .unwrap_or_else(|| compiler.template.add(UNKNOWN));
            let needed = demands.needed;
            lists.push(List {
                place,
                item: [demands].into_iter().collect(),
                own,
            });
            Demands {
                forbidden: 0,
                ty: None,
                dims: vec![len],
                front: 1,
                group: None,
                needed,
            }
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
            attrs,
            steps: compiler.steps.into(),
            lists: lists.into(),
            notes: compiler.notes.into(),
            letters: letters
                .into_iter()
                .map(|name| letter(signature, name))
                .collect(),
        }
    }
}

fn letter(signature: &Signature, name: &str) -> Letter {
    let consts = signature.inputs().iter().filter(|input| input.is_const());
    let mut sizes = consts.flat_map(TensorParam::sizes);
    Letter {
        name: name.into(),
        is_const: sizes.any(|dim| dim.has_letter(name)),
    }
}

fn places(signature: &Signature) -> Places {
    let those = |wanted: &dyn Fn(&TensorParam) -> bool| {
        params(signature)
            .enumerate()
            .fold(0, |all, (place, param)| {
                all | u32::from(wanted(param)) << place
            })
    };
    let inputs = ((1u64 << signature.inputs().len()) - 1) as u32;
    let outputs = those(&|_| true) & !inputs;
    let has_values = |param: &TensorParam| {
        choices(signature, param.element()).any(|dtype| class::of(dtype) & memory::VALUED != 0)
    };
    Places {
        plain: those(&|param| {
            !param.is_scratch() && param.list_len().is_none() && !has_values(param)
        }),
        inputs,
        outputs,
        scratch: those(&TensorParam::is_scratch),
        written: those(&TensorParam::is_mut) | outputs,
        optional: those(&TensorParam::is_optional),
        consts: those(&TensorParam::is_const),
        lists: those(&|param| param.list_len().is_some()),
        dynamic: those(&TensorParam::is_dynamic),
        untyped: those(&|param| param.element() == Element::Dynamic),
        on_host: those(&|param| param.memory() != Memory::Device),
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
            let default = attr.and_then(|attr| attr.default()).map(Attr::from);
            let reg = self
                .template
                .add_attr(default.map_or(Lowered::ABSENT, Into::into));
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
    fn demands(&mut self, place: usize, param: &'a TensorParam) -> (Demands, std::ops::Range<u16>) {
        let shared = param.dims().iter().enumerate();
        let shared: SmallVec<[_; 8]> = shared
            .map(|(index, dim)| self.shared(place, index, dim))
            .collect();
        let own = self.template.used();
        let regs = param.dims().iter().zip(shared);
        let regs = regs.map(|(dim, reg)| {
            reg.unwrap_or_else(|| self.template.add_unknown(1 + usize::from(dim.is_group())))
        });
        let (mut dims, front): (Vec<_>, _) =
            (regs.collect(), param.dims().iter().position(Dim::is_group));
        let group = front.map(|front| dims.remove(front));
        let types =
            choices(self.signature, param.element()).fold(0, |all, dtype| all | class::of(dtype));
        let is_output = place >= self.signature.inputs().len();
        let demands = Demands {
            forbidden: class::DTYPES & !types
                | class::MISALIGNED
                | if param.is_strided() {
                    0
                } else {
                    class::STRIDED
                }
                | if is_output || param.is_mut() {
                    class::READ_ONLY | class::REPEATS
                } else {
                    0
                },
            ty: match param.element() {
                Element::Var(var) => Some(self.type_vars[var]),
                _ => None,
            },
            front: front.unwrap_or(dims.len()),
            dims,
            group,
            needed: match (is_output || param.is_optional(), param.is_const()) {
                (true, _) => 0,
                (false, true) => TO_RUN | TO_PREPARE,
                (false, false) => TO_RUN,
            },
        };
        (demands, own..self.template.used())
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
