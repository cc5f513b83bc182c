//! Builds the manifest's text at compile time.
#![allow(
    unsafe_code,
    reason = "the manifest is the contract that the host checks calls against"
)]

use opdock_abi::{Growable, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, OpdockPlugin};

/// Something that a plugin provides: a table, and the lines that declare it.
///
/// # Safety
///
/// The table follows the ABI for every use that the lines allow.
#[diagnostic::on_unimplemented(
    message = "`plugin!` cannot provide `{Self}`",
    label = "not an op, device, backend or filesystem"
)]
pub unsafe trait Provided {
    /// The C table.
    type Table: Growable;
    /// Its content.
    const TABLE: Self::Table;
    /// Its part of the manifest.
    const LINES: &'static [Line];
}

/// `key: value more more`.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    pub(crate) key: &'static str,
    pub(crate) value: &'static str,
    pub(crate) more: &'static [&'static str],
    /// For an op, the part of its signature that all its kernels share.
    pub(crate) interface: &'static str,
    /// Whether what it declares needs ABI 1.1.
    pub(crate) is_new: bool,
}

impl Line {
    /// `key: value`.
    pub const fn new(key: &'static str, value: &'static str) -> Self {
        Self {
            key,
            value,
            more: &[],
            interface: "",
            is_new: false,
        }
    }

    /// `op[device]: signature`.
    pub const fn op(
        key: &'static str,
        signature: &'static str,
        interface: &'static str,
        is_new: bool,
    ) -> Self {
        Self {
            interface,
            is_new,
            ..Self::new(key, signature)
        }
    }

    /// The oldest ABI that has all that `groups` declare, so that older hosts load what they can.
    pub const fn abi(mut groups: &[&[Self]]) -> Self {
        const { assert!(OPDOCK_ABI_MAJOR == 1 && OPDOCK_ABI_MINOR == 1) };
        // The first line of a group declares it, and the others document it.
        while let [group, later @ ..] = groups {
            if let [Self { is_new: true, .. }, ..] = group {
                return Self::new("abi", "1.1");
            }
            groups = later;
        }
        Self::new("abi", "1.0")
    }
}

/// A descriptor in a `static`.
#[derive(Debug)]
pub struct Descriptor(pub OpdockPlugin);

// SAFETY: it is never written, and safe code cannot follow its pointers.
unsafe impl Sync for Descriptor {}

/// The length of [`manifest`], with its NUL.
pub const fn manifest_len(groups: &[&[Line]]) -> usize {
    write(groups, &mut []) + 1
}

/// The lines as text that ends in NUL.
pub const fn manifest<const N: usize>(groups: &[&[Line]]) -> [u8; N] {
    let mut text = [0; N];
    write(groups, &mut text);
    text
}

/// Writes what fits, and returns the whole length.
const fn write(mut groups: &[&[Line]], text: &mut [u8]) -> usize {
    let mut at = 0;
    while let [group, later @ ..] = groups {
        let mut lines = *group;
        while let [line, later @ ..] = lines {
            at = piece(text, at, line.key, b':');
            at = piece(text, at, "", b' ');
            let (mut word, mut more) = (line.value, line.more);
            while let [next, later @ ..] = more {
                at = piece(text, at, word, b' ');
                (word, more) = (next, later);
            }
            at = piece(text, at, word, b'\n');
            lines = later;
        }
        groups = later;
    }
    at
}

const fn piece(text: &mut [u8], mut at: usize, piece: &str, end: u8) -> usize {
    let mut rest = piece.as_bytes();
    while let [byte, later @ ..] = rest {
        // A line break would let a description declare an op.
        assert!(
            !matches!(*byte, b'\n' | b'\r' | 0),
            "text in a manifest must be one line"
        );
        if at < text.len() {
            text[at] = *byte;
        }
        (at, rest) = (at + 1, later);
    }
    if at < text.len() {
        text[at] = end;
    }
    at + 1
}
