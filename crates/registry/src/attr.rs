//! Attribute values, and matching them to a signature.

use opdock_schema::{AttrParam, AttrType, MAX_ATTRS, Value, nearest};

use crate::error::{Refusal, join, refuse};
use crate::inline::Inline;

/// The borrowed value of an attribute.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Attr<'a> {
    /// An `int`. It is also accepted for a `float` that holds it exactly.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `bool`.
    Bool(bool),
    /// A `string`.
    String(&'a str),
    /// An `int[]`.
    Ints(&'a [i64]),
    /// A `float[]`.
    Floats(&'a [f64]),
    /// A `bool[]`.
    Bools(&'a [bool]),
    /// A `string[]`.
    Strings(&'a [String]),
}

/// A type that [`Args::attr`](crate::Args::attr) can return.
pub trait FromAttr<'a>: Sized {
    /// The value, if it has this type.
    fn from_attr(attr: Attr<'a>) -> Option<Self>;
}

macro_rules! conversions {
    ($($variant:ident: $rust:ty),+) => {
        impl Attr<'_> {
            /// The type, as a signature declares it.
            #[inline]
            pub fn ty(&self) -> AttrType {
                match self { $(Self::$variant(_) => AttrType::$variant,)+ }
            }
        }
        $(
            impl<'a> From<$rust> for Attr<'a> {
                #[inline]
                fn from(value: $rust) -> Self {
                    Self::$variant(value)
                }
            }

            impl<'a> FromAttr<'a> for $rust {
                fn from_attr(attr: Attr<'a>) -> Option<Self> {
                    if let Attr::$variant(value) = attr { Some(value) } else { None }
                }
            }
        )+
    };
}

conversions!(
    Int: i64, Float: f64, Bool: bool, String: &'a str,
    Ints: &'a [i64], Floats: &'a [f64], Bools: &'a [bool], Strings: &'a [String]
);

macro_rules! widenings {
    ($($variant:ident: $rust:ty),+) => {$(
        impl From<$rust> for Attr<'_> {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

widenings!(Int: i32, Int: u32, Float: f32);

impl<'a, T, const N: usize> From<&'a [T; N]> for Attr<'a>
where
    &'a [T]: Into<Self>,
{
    #[inline]
    fn from(items: &'a [T; N]) -> Self {
        items.as_slice().into()
    }
}

impl<'a> From<&'a Value> for Attr<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Int(value) => Self::Int(*value),
            Value::Float(value) => Self::Float(*value),
            Value::Bool(value) => Self::Bool(*value),
            Value::String(text) => Self::String(text),
            Value::Ints(items) => Self::Ints(items),
            Value::Floats(items) => Self::Floats(items),
            Value::Bools(items) => Self::Bools(items),
            Value::Strings(items) => Self::Strings(items),
            _ => unreachable!("opdock-schema is pinned to this crate's version"),
        }
    }
}

pub(crate) type Given<'a> = Inline<(&'a str, Attr<'a>), MAX_ATTRS>;

/// Puts a value for each of `params` in `resolved`, in order.
pub(crate) fn resolve<'a>(
    params: &'a [AttrParam],
    given: &Given<'a>,
    resolved: &mut Inline<Attr<'a>, MAX_ATTRS>,
) -> Result<(), Refusal> {
    let mut used = 0;
    for param in params {
        let name = param.name();
        let found = given.as_slice().iter().find(|(given, _)| *given == name);
        used += usize::from(found.is_some());
        resolved.push(match (found, param.default()) {
            (Some(&(_, value)), _) => fit(param, value)?,
            (None, Some(default)) => default.into(),
            (None, None) => {
                // A misspelling is the likelier cause.
                refuse_strays(params, given)?;
                refuse!(
                    Missing,
                    name,
                    "attribute {name} ({}) is missing, and has no default",
                    param.ty()
                )
            }
        });
    }
    if used != given.pushed() {
        refuse_strays(params, given)?;
        refuse!(
            Count,
            "",
            "{} attributes were given, but it has {}",
            given.pushed(),
            params.len()
        );
    }
    Ok(())
}

#[inline]
fn fit<'a>(param: &AttrParam, value: Attr<'a>) -> Result<Attr<'a>, Refusal> {
    let (name, ty) = (param.name(), param.ty());
    match value {
        _ if value.ty() == ty => Ok(value),
        Attr::Int(int) if ty == AttrType::Float && int as f64 as i128 == i128::from(int) => {
            Ok(Attr::Float(int as f64))
        }
        _ => refuse!(
            Type,
            name,
            "attribute {name} has type {ty}, but the value given has type {}",
            value.ty()
        ),
    }
}

#[cold]
fn refuse_strays(params: &[AttrParam], given: &Given<'_>) -> Result<(), Refusal> {
    let names = || params.iter().map(AttrParam::name);
    for (index, &(name, _)) in given.as_slice().iter().enumerate() {
        if given.as_slice()[..index]
            .iter()
            .any(|&(earlier, _)| earlier == name)
        {
            refuse!(Count, name, "attribute {name} is given twice");
        }
        if !names().any(|known| known == name) {
            let hint = match nearest(name, names()).first() {
                Some(near) => format!("did you mean {near}?"),
                None if params.is_empty() => "it takes none".to_owned(),
                None => format!("it takes {}", join(names())),
            };
            refuse!(UnknownAttr, name, "it has no attribute {name}; {hint}");
        }
    }
    Ok(())
}
