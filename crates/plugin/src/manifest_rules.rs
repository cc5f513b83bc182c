//! What the host would refuse in a manifest, refused at compile time.

use crate::manifest::Line;

/// Panics if a word is misspelt or something is provided twice. `SLOTS` is larger than the number
/// of ops, devices, backends and filesystems.
pub const fn check_manifest<const SLOTS: usize>(mut groups: &[&[Line]]) {
    // A hash table, since the compiler would give up on comparing every pair of a thousand ops.
    let mut provided = [None; SLOTS];
    while let [group, later @ ..] = groups {
        let mut lines = *group;
        while let [line, later @ ..] = lines {
            match line.key.as_bytes() {
                b"version" if !is_version(line.value.as_bytes()) => refuse(
                    line.value,
                    "is not a version: write printable ASCII without spaces, such as 1.2.0",
                ),
                b"cpu" if !has_only(line.value.as_bytes(), b"_-., ") => refuse(
                    line.value,
                    "is not a list of CPU features: write them in lower case, such as \"avx2 fma\"",
                ),
                b"gpu" if !has_only(line.value.as_bytes(), b"_-+:., ") => refuse(
                    line.value,
                    "is not a list of GPU architectures: write them in lower case, such as \"sm_80 gfx90a\"",
                ),
                b"device" | b"backend" | b"filesystem" | [b'o', b'p', b'[', ..] => {
                    check_name(line);
                    insert(&mut provided, line);
                }
                _ => {}
            }
            lines = later;
        }
        groups = later;
    }
}

const fn check_name(line: &Line) {
    let (others, rule): (&[u8], _) = match line.key.as_bytes() {
        b"device" => (
            b"_",
            "is not a kind of device: write a lower-case letter, then letters, digits or _",
        ),
        b"backend" => (
            b"_-",
            "is not a backend's name: write a lower-case letter, then letters, digits, _ or -",
        ),
        b"filesystem" => (
            b"+-.",
            "is not a URI scheme: write a lower-case letter, then letters, digits, +, - or .",
        ),
        _ => return,
    };
    if !matches!(line.value.as_bytes(), [b'a'..=b'z', rest @ ..] if has_only(rest, others)) {
        refuse(line.value, rule);
    }
}

const fn insert<'a>(table: &mut [Option<&'a Line>], line: &'a Line) {
    let (name, _) = split_before(line.value, b"<(");
    let mut slot = hash(name.as_bytes()) % table.len();
    while let Some(other) = table[slot] {
        if equal(name, split_before(other.value, b"<(").0) {
            if equal(line.key, other.key) {
                refuse(
                    name,
                    "is provided twice; an op may have one function for each kind of device, which can be generic",
                );
            }
            if !equal(line.interface, other.interface) {
                refuse(
                    name,
                    "has two signatures, which must have the same arguments, shapes and defaults",
                );
            }
        }
        slot = (slot + 1) % table.len();
    }
    table[slot] = Some(line);
}

const fn is_version(text: &[u8]) -> bool {
    let mut rest = text;
    while let [b'!'..=b'~', later @ ..] = rest {
        rest = later;
    }
    rest.is_empty() && !text.is_empty() && text.len() <= opdock_schema::MAX_NAME_BYTES
}

/// Whether each byte is a lower-case letter, a digit or one of `others`.
const fn has_only(mut text: &[u8], others: &[u8]) -> bool {
    while let [byte, rest @ ..] = text {
        if !byte.is_ascii_lowercase() && !byte.is_ascii_digit() && !contains(others, *byte) {
            return false;
        }
        text = rest;
    }
    true
}

const fn contains(set: &[u8], byte: u8) -> bool {
    matches!(set, [first, rest @ ..] if *first == byte || contains(rest, byte))
}

const fn split_before<'a>(text: &'a str, stops: &[u8]) -> (&'a str, &'a str) {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() && !contains(stops, bytes[at]) {
        at += 1;
    }
    text.split_at(at)
}

const fn equal(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while let ([first, rest @ ..], [other, others @ ..]) = (a, b) {
        if *first != *other {
            return false;
        }
        (a, b) = (rest, others);
    }
    a.is_empty() && b.is_empty()
}

/// FNV-1a.
const fn hash(mut bytes: &[u8]) -> usize {
    let mut hash = 0xcbf2_9ce4_8422_2325usize;
    while let [byte, rest @ ..] = bytes {
        hash = (hash ^ *byte as usize).wrapping_mul(0x100_0000_01b3);
        bytes = rest;
    }
    hash
}

/// A panic in a constant can show one string, so this joins them first.
const fn refuse(subject: &str, problem: &str) -> ! {
    let (mut buffer, mut len) = ([0; 512], 0);
    let mut pieces: &[&str] = &["`", subject, "` ", problem];
    while let [piece, later @ ..] = pieces {
        let Some((room, _)) = buffer.split_at_mut(len).1.split_at_mut_checked(piece.len()) else {
            panic!("{}", problem)
        };
        room.copy_from_slice(piece.as_bytes());
        (len, pieces) = (len + piece.len(), later);
    }
    match str::from_utf8(buffer.split_at(len).0) {
        Ok(message) => panic!("{}", message),
        Err(_) => panic!("{}", problem),
    }
}

#[cfg(test)]
mod tests {
    use opdock_schema::{Manifest, Signature};

    use super::*;

    /// The host's parser is the reference.
    #[test]
    fn it_refuses_what_the_host_would() {
        const F: &str = "a::f<T: f32>(x: T[n]) -> ()";
        type Lines = &'static [(&'static str, &'static str)];
        let cases: &[(Lines, Option<&str>)] = &[
            (
                &[
                    ("cpu", "x86-64-v3, sse4.2"),
                    ("op[cpu]", F),
                    (
                        "op[cuda]",
                        "a::f<T: f16 | f32>(strided x: T[n]) -> (scratch t: u8[n]) where n > 1",
                    ),
                ],
                None,
            ),
            (
                &[
                    ("op[cpu]", F),
                    ("op[cpu]", "a::ff() -> ()"),
                    ("device", "npu"),
                    ("filesystem", "npu"),
                ],
                None,
            ),
            (
                &[("op[cpu]", F), ("op[hip]", F), ("op[cpu]", F)],
                Some("`a::f` is provided twice"),
            ),
            (
                &[("op[cpu]", F), ("op[hip]", "a::f(x: f32[n]) -> ()")],
                Some("`a::f` has two signatures"),
            ),
            (
                &[("device", "npu"), ("device", "npu")],
                Some("`npu` is provided twice"),
            ),
            (&[("gpu", "sm_90a, gfx90a:xnack+")], None),
            (&[("gpu", "SM_80")], Some("`SM_80` is not a list of GPU")),
            (&[("device", "NPU")], Some("`NPU` is not a kind of device")),
            (
                &[("filesystem", "s3://")],
                Some("`s3://` is not a URI scheme"),
            ),
            (
                &[("cpu", "AVX2")],
                Some("`AVX2` is not a list of CPU features"),
            ),
        ];
        for &(entries, problem) in cases {
            let lines: Vec<_> = entries
                .iter()
                .map(|&(key, value)| match Signature::parse(value) {
                    Ok(signature) => Line::op(key, value, signature.interface().leak(), false),
                    Err(_) => Line::new(key, value),
                })
                .collect();
            let verdict = opdock_once::catch_panic(|| check_manifest::<5>(&[&lines]));
            match problem {
                Some(problem) => assert!(
                    verdict
                        .as_ref()
                        .is_err_and(|message| message.contains(problem)),
                    "{verdict:?}"
                ),
                None => verdict.unwrap(),
            }
            let text: String = entries
                .iter()
                .map(|(key, value)| format!("{key}: {value}\n"))
                .collect();
            let parsed = format!("name: a\nversion: 1\nabi: 1.1\n{text}").parse::<Manifest>();
            assert_eq!(parsed.is_err(), problem.is_some(), "{text}");
        }
    }
}
