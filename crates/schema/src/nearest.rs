//! Suggestions for a name that was not found.

use crate::MAX_NAME_BYTES;

/// The longest `namespace::name`. Comparing costs the product of two lengths, so it needs a bound.
const LONGEST: usize = 2 * MAX_NAME_BYTES + 2;

/// Up to three of `candidates` that `name` may have been meant as, the likeliest first.
///
/// It sees through typos, case, a missing or wrong namespace, and a name cut short. The result
/// does not depend on the order of `candidates`, and never holds `name` itself.
///
/// ```
/// let ops = ["base::add", "base::softmax", "demo::scale"];
/// assert_eq!(opdock_schema::nearest("sofmax", ops), ["base::softmax"]);
/// assert!(opdock_schema::nearest("base::conv", ops).is_empty());
/// ```
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    if name.len() > LONGEST {
        return Vec::new();
    }
    let wanted = name.to_lowercase();
    let mut near: Vec<_> = candidates
        .into_iter()
        .filter(|candidate| *candidate != name && candidate.len() <= LONGEST)
        .filter_map(|candidate| Some((distance(&wanted, &candidate.to_lowercase())?, candidate)))
        .collect();
    near.sort_unstable();
    near.dedup();
    near.into_iter().take(3).map(|(_, name)| name).collect()
}

/// A sort key for how far apart two lowercase names are, or `None` if they are unrelated.
fn distance(wanted: &str, candidate: &str) -> Option<(usize, usize)> {
    let (short_wanted, short_candidate) = (short(wanted), short(candidate));
    // A shared namespace must not make two unrelated names look alike, so typos are counted
    // against the last part alone.
    let length = short_wanted.chars().count();
    let allowed = (length / 3).clamp(1, 3).min(length.saturating_sub(1));
    let typos = strsim::osa_distance(short_wanted, short_candidate);
    let whole = || strsim::osa_distance(wanted, candidate);
    if typos <= allowed {
        Some((typos, whole()))
    } else if without_separators(wanted).eq(without_separators(candidate)) {
        Some((0, whole()))
    } else if is_part_of(short_wanted, short_candidate) || is_part_of(short_candidate, short_wanted)
    {
        Some((allowed + 1, whole()))
    } else {
        None
    }
}

fn short(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, short)| short)
}

fn without_separators(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .filter(|c| !matches!(c, ':' | '.' | '/' | '_' | '-'))
}

fn is_part_of(part: &str, whole: &str) -> bool {
    part.len() >= 3 && (whole.starts_with(part) || whole.ends_with(part))
}

/// The end of a message that offers `suggestion`, if there is one.
pub(crate) fn did_you_mean(suggestion: &Option<String>) -> String {
    suggestion
        .as_ref()
        .map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}
