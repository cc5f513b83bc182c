//! What each name in a signature stands for.

use std::collections::BTreeMap;

use crate::{AttrType, ParseErrorKind};

/// The kinds of name. They share one scope, so that a message or a generated wrapper that says
/// `n` can mean only one thing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Attr { ty: AttrType, optional: bool },
    Output,
    Letter,
    Group,
}

impl Role {
    /// What it can stand for in a shape.
    fn in_a_shape(self) -> Self {
        match self {
            Self::Attr { optional: true, .. } => self,
            Self::Attr {
                ty: AttrType::Int | AttrType::Bool,
                ..
            } => Self::Letter,
            Self::Attr {
                ty: AttrType::Ints, ..
            } => Self::Group,
            _ => self,
        }
    }
}

#[derive(Default)]
pub(super) struct Names<'a>(BTreeMap<&'a str, Role>);

impl<'a> Names<'a> {
    /// Records a parameter. An attribute takes over the letter or the group that inputs have used.
    pub fn declare(&mut self, name: &'a str, role: Role) -> Result<(), ParseErrorKind> {
        check_not_reserved(name)?;
        match self.0.insert(name, role) {
            Some(first @ (Role::Letter | Role::Group)) if first == role.in_a_shape() => Ok(()),
            Some(first) => Err(duplicate(name, first, role)),
            None => Ok(()),
        }
    }

    /// Records a use of a letter or a group in a shape.
    pub fn mention(&mut self, name: &'a str, role: Role) -> Result<(), ParseErrorKind> {
        check_not_reserved(name)?;
        match *self.0.entry(name).or_insert(role) {
            first if first.in_a_shape() == role => Ok(()),
            first => Err(duplicate(name, first, role)),
        }
    }

    pub fn role(&self, name: &str) -> Option<Role> {
        self.0.get(name).copied()
    }
}

pub(super) fn check_not_reserved(name: &str) -> Result<(), ParseErrorKind> {
    match name {
        "_" | "mut" => Err(ParseErrorKind::ReservedName {
            name: name.to_owned(),
        }),
        _ => Ok(()),
    }
}

fn duplicate(name: &str, first: Role, second: Role) -> ParseErrorKind {
    let first = match (first, second) {
        (Role::Letter, Role::Attr { .. }) => {
            "a size, which only an int or a bool without `?` can give"
        }
        (Role::Group, Role::Attr { .. }) => "a group, which only an int[] without `?` can give",
        (Role::Attr { .. }, Role::Letter) => {
            "an attribute, and a size needs an int or a bool without `?`"
        }
        (Role::Attr { .. }, Role::Group) => "an attribute, and a group needs an int[] without `?`",
        (Role::Input, _) => "an input",
        (Role::Attr { .. }, _) => "an attribute",
        (Role::Output, _) => "an output",
        (Role::Letter, _) => "a size",
        (Role::Group, _) => "a group of dimensions",
    };
    ParseErrorKind::DuplicateName {
        name: name.to_owned(),
        first,
    }
}
