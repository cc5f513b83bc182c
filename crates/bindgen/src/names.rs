//! Rust identifiers for the names in a signature, which are ASCII identifiers themselves.

use std::collections::{BTreeMap, BTreeSet};

/// Every edition's keywords that can be written with `r#`.
const KEYWORDS: &[&str] = &[
    "abstract", "as", "async", "await", "become", "box", "break", "const", "continue", "do", "dyn",
    "else", "enum", "extern", "false", "final", "fn", "for", "gen", "if", "impl", "in", "let",
    "loop", "macro", "match", "mod", "move", "mut", "override", "priv", "pub", "ref", "return",
    "static", "struct", "trait", "true", "try", "type", "typeof", "unsafe", "unsized", "use",
    "virtual", "where", "while", "yield",
];

/// The keywords that cannot.
const NEVER: &[&str] = &["_", "crate", "self", "Self", "super"];

/// Hands out identifiers that differ from each other, and from those of an outer scope.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    taken: BTreeSet<String>,
    /// How often each name was refused, so that many clashes take linear time.
    clashes: BTreeMap<String, usize>,
}

impl<'a> Scope<'a> {
    pub(crate) fn reserving(names: &[&str]) -> Self {
        Self {
            taken: names.iter().map(|&name| name.to_owned()).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn inside(outer: &'a Self) -> Self {
        Self {
            outer: Some(outer),
            ..Self::default()
        }
    }

    /// `wanted`, or else `wanted_`, `wanted_2` and so on.
    pub(crate) fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.is_free(&name) {
            let clashes = self.clashes.entry(wanted.to_owned()).or_default();
            *clashes += 1;
            name = match *clashes {
                1 => format!("{wanted}_"),
                number => format!("{wanted}_{number}"),
            };
        }
        self.taken.insert(name.clone());
        if KEYWORDS.contains(&name.as_str()) {
            format!("r#{name}")
        } else {
            name
        }
    }

    /// A snake-case identifier for each name. Those that need no change choose first.
    ///
    /// In lower case, a parameter cannot be mistaken for a pattern such as `None`.
    pub(crate) fn claim_all(&mut self, names: &[&str]) -> Vec<String> {
        let wanted: Vec<_> = names.iter().map(|name| snake_case(name)).collect();
        let mut order: Vec<_> = (0..names.len()).collect();
        order.sort_by_key(|&index| wanted[index] != names[index] || !self.is_free(names[index]));
        let mut claimed = vec![String::new(); names.len()];
        for index in order {
            claimed[index] = self.claim(&wanted[index]);
        }
        claimed
    }

    fn is_free(&self, name: &str) -> bool {
        !NEVER.contains(&name)
            && !self.taken.contains(name)
            && self.outer.is_none_or(|outer| outer.is_free(name))
    }
}

fn snake_case(name: &str) -> String {
    let bytes = name.as_bytes();
    let mut snake = String::new();
    for (index, &byte) in bytes.iter().enumerate() {
        let starts_word = byte.is_ascii_uppercase()
            && index > 0
            && (bytes[index - 1].is_ascii_lowercase()
                || bytes[index - 1].is_ascii_alphanumeric()
                    && bytes.get(index + 1).is_some_and(u8::is_ascii_lowercase));
        if starts_word {
            snake.push('_');
        }
        snake.push(byte.to_ascii_lowercase().into());
    }
    snake
}

/// It starts with a capital, so it hides no primitive type and no crate.
pub(crate) fn camel_case(name: &str) -> String {
    let words = name
        .trim_start_matches("r#")
        .split('_')
        .filter(|word| !word.is_empty());
    let camel: String = words
        .map(|word| word[..1].to_ascii_uppercase() + &word[1..])
        .collect();
    if camel.starts_with(|first: char| first.is_ascii_uppercase()) {
        camel
    } else {
        format!("N{camel}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_follow_word_boundaries() {
        let snake = ["MatMul", "RMSNorm", "conv2D", "Conv2dBackward", "X", "a_B"].map(snake_case);
        assert_eq!(
            snake,
            [
                "mat_mul",
                "rms_norm",
                "conv2d",
                "conv2d_backward",
                "x",
                "a_b"
            ]
        );
        let camel = ["mat_mul", "r#type", "_1", "__"].map(camel_case);
        assert_eq!(camel, ["MatMul", "Type", "N1", "N"]);
    }

    #[test]
    fn a_name_that_needs_no_change_keeps_its_spelling() {
        let names = Scope::default().claim_all(&["X", "self", "self_", "x", "fn"]);
        assert_eq!(names, ["x_", "self_2", "self_", "x", "r#fn"]);
    }
}
