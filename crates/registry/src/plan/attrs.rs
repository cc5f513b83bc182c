//! Matching a call's attributes to a signature.

use opdock_schema::{AttrParam, AttrType, MAX_ATTRS, nearest};
use opdock_tensor::DType;

use super::registers::{Reg, Registers, UNKNOWN};
use super::{Fault, dtype_in};
use crate::attr::{Attr, Lowered, Slots};
use crate::error::{Refusal, join, refuse};
use crate::inline::Inline;

/// The attributes that a call sets, in its own order.
pub(crate) type Given<'a> = Inline<(Name<'a>, Lowered<'a>), MAX_ATTRS>;

/// A value for each attribute of a signature, in its order.
pub(crate) type Values<'a> = Slots<'a>;

/// A name, with its first 15 bytes and its length as numbers. For a literal they are constants.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    key: [u64; 2],
    pub(crate) text: &'a str,
}

impl<'a> From<&'a str> for Name<'a> {
    #[inline(always)]
    fn from(text: &'a str) -> Self {
        let (mut bytes, kept) = ([0; 16], text.len().min(15));
        bytes[..kept].copy_from_slice(&text.as_bytes()[..kept]);
        bytes[15] = text.len().min(16) as u8;
        let key = u128::from_le_bytes(bytes);
        Self {
            key: [key as u64, (key >> 64) as u64],
            text,
        }
    }
}

#[derive(Default)]
pub(super) struct AttrRules {
    pub(super) rules: Vec<AttrRule>,
    /// Sets of attributes, with a bit for each.
    all: u64,
    required: u64,
    pub(super) consts: u64,
}

pub(super) struct AttrRule {
    key: [u64; 2],
    /// A value of the declared type has this tag, unless the key is only a part of the name.
    tag: Option<u32>,
    /// Its pair of registers, if a shape or a constraint uses it.
    reg: Option<Reg>,
    /// It borrows from the signature, which outlives the plan.
    default: Lowered<'static>,
    name: Box<str>,
    ty: AttrType,
    /// If it chooses a type, a bit for each choice.
    choices: u32,
}

impl AttrRules {
    pub(super) fn add(
        &mut self,
        param: &AttrParam,
        default: Lowered<'static>,
        reg: Option<Reg>,
        choices: u32,
    ) {
        let (bit, name, ty) = (1 << self.rules.len(), param.name(), param.ty());
        let may_lack = param.is_optional() || param.default().is_some() || choices != 0;
        self.all |= bit;
        self.required |= if may_lack { 0 } else { bit };
        self.consts |= if param.is_const() { bit } else { 0 };
        let tag = (name.len() < 16).then(|| Lowered::tag_of(ty));
        self.rules.push(AttrRule {
            key: Name::from(name).key,
            tag,
            reg,
            default,
            name: name.into(),
            ty,
            choices,
        });
    }

    /// Fills every slot of `values`, and the registers of the attributes that have them. One that
    /// chooses a type and is not given stays absent until [`Self::choose_type`].
    #[inline(always)]
    pub(super) fn resolve<'a>(
        &'a self,
        given: &Given<'a>,
        preparing: bool,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<(), Fault> {
        let mut unset = self.all;
        if given.pushed() > self.rules.len() {
            return Err(Fault::Attrs);
        }
        for (name, value) in given.as_slice() {
            let found = self
                .rules
                .iter()
                .enumerate()
                .find(|(_, rule)| rule.key == name.key);
            let (index, rule, value) = match found {
                Some((index, rule)) if rule.tag == Some(value.tag()) => (index, rule, *value),
                _ => self.convert(name.text, *value).ok_or(Fault::Attrs)?,
            };
            if unset >> index & 1 == 0 {
                return Err(Fault::Attrs);
            }
            unset ^= 1 << index;
            values.set(index, value);
            if let Some(reg) = rule.reg {
                match value.lift(rule.ty) {
                    Attr::Int(UNKNOWN) => return Err(Fault::HugeAttr { index }),
                    value => registers.set_attr(reg, value),
                }
            }
        }
        if preparing {
            unset = self.leave_out_all_but_consts(unset, values, registers)?;
        }
        if unset & self.required != 0 {
            return Err(Fault::Attrs);
        }
        while unset != 0 {
            let index = unset.trailing_zeros() as usize;
            let rule = &self.rules[index];
            values.set(
                index,
                if rule.choices == 0 {
                    rule.default
                } else {
                    Lowered::ABSENT
                },
            );
            unset &= unset - 1;
        }
        Ok(())
    }

    /// Finds an attribute whose name is long, or whose value has not quite its type.
    #[inline(never)]
    fn convert<'a>(
        &self,
        name: &str,
        value: Lowered<'a>,
    ) -> Option<(usize, &AttrRule, Lowered<'a>)> {
        let (index, rule) = self
            .rules
            .iter()
            .enumerate()
            .find(|(_, rule)| *rule.name == *name)?;
        let value = match value.lift(rule.ty) {
            Attr::Absent(_) if self.required >> index & 1 != 0 => return None,
            Attr::Absent(_) if rule.choices != 0 => value,
            Attr::Absent(_) => rule.default,
            other => fit(rule.ty, other)?.into(),
        };
        Some((index, rule, value))
    }

    #[cold]
    fn leave_out_all_but_consts<'a>(
        &self,
        unset: u64,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<u64, Fault> {
        for (index, rule) in self
            .rules
            .iter()
            .enumerate()
            .filter(|(index, _)| self.consts >> index & 1 == 0)
        {
            if unset >> index & 1 == 0 {
                return Err(Fault::Attrs);
            }
            values.set(index, Lowered::ABSENT);
            rule.reg
                .inspect(|&reg| registers.set_attr(reg, Attr::Absent(rule.ty)));
        }
        Ok(unset & self.consts)
    }

    /// Settles the type variable `reg` and the attribute that chooses it. The attribute's value
    /// comes first, then the type of a tensor, and then the default.
    pub(super) fn choose_type<'a>(
        &'a self,
        index: usize,
        reg: Reg,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<(), Fault> {
        let rule = &self.rules[index];
        let named = |value: Lowered<'_>| match value.lift(rule.ty) {
            Attr::String(name) => Some(
                DType::ALL
                    .iter()
                    .copied()
                    .find(|dtype| dtype.name() == name),
            ),
            _ => None,
        };
        let chosen = named(values.get(index))
            .unwrap_or_else(|| dtype_in(registers.get(reg)).or_else(|| named(rule.default)?))
            .filter(|&dtype| {
                rule.choices >> dtype as u32 & 1 != 0 && registers.unify(reg, dtype as i64)
            });
        let dtype = chosen.ok_or(Fault::TypeAttr { index, reg })?;
        values.set(index, Attr::String(dtype.name()).into());
        Ok(())
    }
}

/// `value` as a `ty`, if it is one.
fn fit(ty: AttrType, value: Attr<'_>) -> Option<Attr<'_>> {
    match (ty, value) {
        _ if value.ty() == ty => Some(value),
        (AttrType::Float, Attr::Int(int)) if int as f64 as i128 == i128::from(int) => {
            Some(Attr::Float(int as f64))
        }
        (AttrType::Bytes, Attr::String(text)) => Some(Attr::Bytes(text.as_bytes())),
        _ => None,
    }
}

/// The words for [`Fault::Attrs`].
pub(super) fn explain(
    params: &[AttrParam],
    given: &Given<'_>,
    preparing: bool,
) -> Result<(), Refusal> {
    let names = || params.iter().map(AttrParam::name);
    let mut set = Vec::new();
    for (Name { text: name, .. }, value) in given.as_slice().iter().copied() {
        let Some(param) = params.iter().find(|param| param.name() == name) else {
            let hint = match nearest(name, names()).first() {
                Some(near) => format!("did you mean {near}?"),
                None if params.is_empty() => "it takes none".to_owned(),
                None => format!("it takes {}", join(names())),
            };
            refuse!(UnknownAttr, name, "it has no attribute {name}; {hint}");
        };
        let (ty, value) = (param.ty(), value.lift(param.ty()));
        if set.iter().any(|&(earlier, _)| earlier == name) {
            let hint = if param.is_const() {
                "; a prepared op has its `const` attributes already"
            } else {
                ""
            };
            refuse!(Count, name, "attribute {name} is given twice{hint}");
        }
        if fit(ty, value).is_none() {
            refuse!(
                Type,
                name,
                "attribute {name} has type {ty}, but the value given has type {}",
                value.ty()
            );
        }
        if preparing && !param.is_const() {
            refuse!(
                Count,
                name,
                "attribute {name} is not `const`, so give it to each call and not to `prepare`"
            );
        }
        set.push((name, !matches!(value, Attr::Absent(_))));
    }
    for param in params.iter().filter(|param| !preparing || param.is_const()) {
        let may_lack =
            param.is_optional() || param.default().is_some() || param.type_var().is_some();
        if !may_lack && !set.contains(&(param.name(), true)) {
            let (name, ty) = (param.name(), param.ty());
            refuse!(
                Missing,
                name,
                "attribute {name} ({ty}) is missing, and has no default"
            );
        }
    }
    refuse!(
        Count,
        "",
        "{} attributes were given, but it has {}",
        given.pushed(),
        params.len()
    )
}
