use std::collections::{BTreeMap, BTreeSet};

use crate::names;

const MODEL: &str = "model";

/// Named texts, all of them [escaped](escape).
pub(crate) type Facts = BTreeMap<String, String>;

/// All that an entry depends on, as named facts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Key {
    pub(crate) label: String,
    pub(crate) facts: Facts,
}

impl Key {
    /// A key with one fact, `model`. The `label` is what people call the model, and is no part of it.
    pub fn new(label: &str, model: &str) -> Self {
        let (label, facts) = (escape(label), Facts::new());
        Self { label, facts }.with(MODEL, model)
    }

    /// Adds a fact, or replaces the one of that name.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.facts.insert(escape(name), escape(value));
        self
    }

    pub(crate) fn lines(&self) -> String {
        lines("key", &self.facts)
    }

    /// What the names of its entries, its draft and its lock start with.
    pub(crate) fn stem(&self) -> String {
        names::hash(self.lines().as_bytes())
    }

    /// The names of the facts in which `other` differs, if it is for the same model by its label or
    /// by its content.
    pub(crate) fn differences<'a>(&'a self, other: &'a Self) -> Option<Vec<&'a str>> {
        let differs = |name: &&str| self.facts.get(*name) != other.facts.get(*name);
        let names = self.facts.keys().chain(other.facts.keys());
        let names = BTreeSet::from_iter(names.map(String::as_str).filter(differs));
        (self.label == other.label || !names.contains(MODEL)).then(|| Vec::from_iter(names))
    }
}

pub(crate) fn lines(tag: &str, facts: &Facts) -> String {
    let line = |(name, value)| format!("{tag}\t{name}\t{value}\n");
    facts.iter().map(line).collect()
}

/// Keeps a text to one field of one line. Nothing is ever unescaped: texts are compared in this form.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character == '\\' || character.is_control() {
            true => escaped.extend(character.escape_default()),
            false => escaped.push(character),
        }
    }
    escaped
}
