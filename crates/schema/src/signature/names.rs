//! What each name in a signature stands for, and whether an output may use it.

use std::collections::BTreeMap;

use crate::ParseErrorKind;

/// The kinds of name. They share one scope, so that a message or a generated wrapper that says
/// `n` can mean only one thing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Attr,
    Output,
    Letter,
    Group,
}

/// The kind of tensor that is being declared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    RequiredInput,
    OptionalInput,
    Output,
}

#[derive(Default)]
pub(super) struct Names<'a>(BTreeMap<&'a str, Entry>);

struct Entry {
    role: Role,
    /// Whether every call gives it a value.
    given: bool,
}

impl<'a> Names<'a> {
    /// Records a parameter.
    pub fn declare(&mut self, name: &'a str, role: Role) -> Result<(), ParseErrorKind> {
        check_not_reserved(name)?;
        match self.0.insert(name, Entry { role, given: false }) {
            Some(first) => Err(duplicate(name, first.role)),
            None => Ok(()),
        }
    }

    /// Records a use of a letter or a group.
    pub fn mention(
        &mut self,
        name: &'a str,
        role: Role,
        place: Place,
    ) -> Result<(), ParseErrorKind> {
        check_not_reserved(name)?;
        let entry = self.0.entry(name).or_insert(Entry { role, given: false });
        if entry.role != role {
            return Err(duplicate(name, entry.role));
        }
        entry.given |= place == Place::RequiredInput;
        if place == Place::Output && !entry.given {
            let remedy = "; write `?` for a size that the kernel gives";
            return Err(ParseErrorKind::Unbound {
                name: name.to_owned(),
                remedy,
            });
        }
        Ok(())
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

fn duplicate(name: &str, first: Role) -> ParseErrorKind {
    let first = match first {
        Role::Input => "an input",
        Role::Attr => "an attribute",
        Role::Output => "an output",
        Role::Letter => "a size",
        Role::Group => "a group of dimensions",
    };
    ParseErrorKind::DuplicateName {
        name: name.to_owned(),
        first,
    }
}
