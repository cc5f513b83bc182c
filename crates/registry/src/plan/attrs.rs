//! Matching a call's attributes to a signature.

use opdock_schema::{AttrParam, AttrType, MAX_ATTRS, nearest};
use opdock_tensor::DType;

use super::registers::{Reg, Registers, UNKNOWN};
use super::{Fault, dtype_in};
use crate::attr::{Attr, Lowered, Slots};
use crate::error::{Refusal, join, refuse};
use crate::inline::Inline;

/// The attributes that a call sets, in its own order.
pub(crate) type Given<'a> = Inline<Setting<'a>, MAX_ATTRS>;

/// A value for each attribute of a signature, in its order.
pub(crate) type Values<'a> = Slots<'a>;

/// An attribute as a call sets it.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    key: Key,
    pub(crate) name: &'a str,
    pub(crate) value: Lowered<'a>,
}

/// A name of up to 14 bytes, its length and a value's tag. For a literal they are constants.
type Key = [u64; 2];

/// A longer name has a key that matches no rule's.
#[inline(always)]
fn key(name: &str, tag: u32) -> Key {
    let (mut bytes, kept) = ([0; 16], name.len().min(14));
    bytes[..kept].copy_from_slice(&name.as_bytes()[..kept]);
    (bytes[14], bytes[15]) = (name.len().min(15) as u8, tag as u8);
    let key = u128::from_le_bytes(bytes);
    [key as u64, (key >> 64) as u64]
}

impl<'a> Setting<'a> {
    #[inline(always)]
    pub(crate) fn new(name: &'a str, value: Attr<'a>) -> Self {
        let value = Lowered::from(value);
        Self {
            key: key(name, value.tag()),
            name,
            value,
        }
    }

    /// Whether `param` would have this value without it.
    pub(crate) fn is_default_of(&self, param: &AttrParam) -> bool {
        let value = fit(param.ty(), self.value.lift(param.ty()));
        self.value.is_absent() || value.is_some() && value == param.default().map(Attr::from)
    }
}

#[derive(Default)]
pub(super) struct AttrRules {
    pub(super) rules: Vec<AttrRule>,
    /// Sets of attributes, with a bit for each.
    required: u64,
    pub(super) consts: u64,
}

pub(super) struct AttrRule {
    key: Key,
    is_required: bool,
    /// Its value when a call gives none. One that chooses a type has none at first.
    unset: Lowered<'static>,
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
        self.required |= if may_lack { 0 } else { bit };
        self.consts |= if param.is_const() { bit } else { 0 };
        self.rules.push(AttrRule {
            key: if name.len() < 15 {
                key(name, Lowered::tag_of(ty))
            } else {
                [u64::MAX; 2]
            },
            is_required: !may_lack,
            unset: if choices == 0 {
                default
            } else {
                Lowered::ABSENT
            },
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
    ) -> bool {
        if preparing {
            return self.resolve_consts(given, values, registers);
        }
        self.resolve_in_order(given, values, registers)
            || self.resolve_in_any_order(given, self.required, values, registers)
    }

    /// Walks the settings and the rules together. It gives up on a call that does not fit, and on
    /// one that only [`Self::resolve_in_any_order`] can sort out.
    #[inline(always)]
    fn resolve_in_order<'a>(
        &'a self,
        given: &Given<'a>,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> bool {
        let Some(mut rest) = given.whole() else {
            return false;
        };
        for (rule, slot) in self.rules.iter().zip(values.slots()) {
            match rest {
                [setting, later @ ..]
                    if rule.key[0] == setting.key[0] && rule.key[1] == setting.key[1] =>
                {
                    slot.write(setting.value);
                    rest = later;
                    if rule
                        .reg
                        .is_some_and(|reg| !registers.set_attr(reg, setting.value))
                    {
                        return false;
                    }
                }
                _ if rule.is_required => return false,
                _ => _ = slot.write(rule.unset),
            }
        }
        rest.is_empty()
    }

    /// It also finds a long name, and converts a value that has not quite the declared type.
    #[inline(never)]
    fn resolve_in_any_order<'a>(
        &'a self,
        given: &Given<'a>,
        required: u64,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> bool {
        for (rule, slot) in self.rules.iter().zip(values.slots()) {
            slot.write(rule.unset);
        }
        let (mut set, mut valued) = (0u64, 0u64);
        let mut store = |setting: &Setting<'a>| {
            let is_it = |rule: &AttrRule| *rule.name == *setting.name;
            let index = (self.rules.iter().position(|rule| rule.key == setting.key))
                .or_else(|| self.rules.iter().position(is_it))?;
            let (rule, bit) = (
                &self.rules[index],
                Some(1 << index).filter(|bit| set & bit == 0)?,
            );
            set |= bit;
            let value = match setting.value {
                value if value.is_absent() => return Some(()),
                value if rule.key == setting.key => value,
                value => fit(rule.ty, value.lift(rule.ty))?.into(),
            };
            valued |= bit;
            values.set(index, value);
            rule.reg
                .is_none_or(|reg| registers.set_attr(reg, value))
                .then_some(())
        };
        given
            .whole()
            .is_some_and(|given| given.iter().all(|setting| store(setting).is_some()))
            && required & !valued == 0
    }

    /// For `prepare`, which gets no other attribute, not even as its default.
    #[cold]
    fn resolve_consts<'a>(
        &'a self,
        given: &Given<'a>,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> bool {
        let mut others = self
            .rules
            .iter()
            .enumerate()
            .filter(|(index, _)| self.consts >> index & 1 == 0);
        self.resolve_in_any_order(given, self.required & self.consts, values, registers)
            && others.all(|(index, rule)| {
                values.set(index, Lowered::ABSENT);
                rule.reg.inspect(|&reg| registers.clear_attr(reg));
                given
                    .as_slice()
                    .iter()
                    .all(|setting| *setting.name != *rule.name)
            })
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
    let (mut set, mut huge) = (Vec::new(), None);
    for Setting { name, value, .. } in given.as_slice().iter().copied() {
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
        huge = huge.or((value == Attr::Int(UNKNOWN)).then_some(name));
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
    if let Some(name) = huge {
        refuse!(
            Shape,
            name,
            "attribute {name} is {UNKNOWN}, which overflows arithmetic on sizes"
        );
    }
    refuse!(
        Count,
        "",
        "{} attributes were given, but it has {}",
        given.pushed(),
        params.len()
    )
}
