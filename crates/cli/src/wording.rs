//! Phrases that several messages share.

use opdock::schema::nearest;

use crate::terminal::escape;

/// The most names that a message lists.
const LISTED: usize = 20;

/// Such as `` `a`, `b` and 3 more ``, or `none`.
pub fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(LISTED).map(quoted).collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The end of a message that offers those of `known` that are near `name`, or nothing if none is.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near: Vec<_> = nearest(name, known).into_iter().map(quoted).collect();
    if near.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", near.join(" or "))
    }
}

/// The name among `known` that is `name`, or else the only one that is so in another letter case.
pub fn spelt_as<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let alike: Vec<_> = (known.into_iter().filter(|it| it.eq_ignore_ascii_case(name))).collect();
    let exact = alike.iter().find(|it| **it == name);
    exact
        .or(alike.first().filter(|_| alike.len() == 1))
        .copied()
}

fn quoted(name: &str) -> String {
    format!("`{}`", escape(name))
}
