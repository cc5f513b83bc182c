//! Writes a shared library that has no code: only dependencies, and symbols whose values are the
//! addresses of functions that this process already has.

const PAGE: u64 = 0x10000;
const MACHINE: u16 = if cfg!(target_arch = "x86_64") {
    62
} else {
    183
};
const HEADERS: usize = 64 + 3 * 56;

/// Appends each value in little-endian order, with the width of its type.
macro_rules! put {
    ($bytes:expr; $($value:expr),+) => {{ $($bytes.extend($value.to_le_bytes());)+ }};
}

/// The hash of `DT_HASH` and of version names.
fn hash(name: &[u8]) -> u32 {
    name.iter().fold(0u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash & 0xf000_0000) >> 24) & 0x0fff_ffff
    })
}

/// The tags of the dynamic entries whose values are texts.
pub(super) const NEEDED: u64 = 1;
pub(super) const RPATH: u64 = 15;
pub(super) const RUNPATH: u64 = 29;

/// A library with these dynamic entries, that defines `symbols`, all in `version` if there is one.
pub(super) fn write(
    texts: &[(u64, &[u8])],
    symbols: &[(&str, usize)],
    version: Option<&str>,
) -> Vec<u8> {
    let mut strings = vec![0];
    let mut string = |text: &[u8]| {
        let at = strings.len() as u32;
        strings.extend(text.iter().chain(&[0]));
        at
    };
    let mut dynamic: Vec<(u64, u64)> = texts
        .iter()
        .map(|(tag, text)| (*tag, string(text).into()))
        .collect();
    let mut file = vec![0; HEADERS];
    let mut table = |tag: u64, bytes: &[u8]| {
        dynamic.push((tag, file.len() as u64));
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(8), 0);
    };

    // Symbol 0 is null. The others are global functions in the section `SHN_ABS`, so nothing is added
    // to their values.
    let (count, mut entries) = (symbols.len() + 1, vec![0; 24]);
    let (mut buckets, mut chains) = (vec![0u32; count], vec![0u32; count]);
    for (index, &(name, address)) in (1..).zip(symbols) {
        put!(entries; string(name.as_bytes()), 0x12u8, 0u8, 0xfff1u16, address as u64, 0u64);
        let bucket = &mut buckets[hash(name.as_bytes()) as usize % count];
        chains[index as usize] = std::mem::replace(bucket, index);
    }
    let hashes = [count as u32; 2].into_iter().chain(buckets).chain(chains);
    table(6, &entries); // DT_SYMTAB
    table(4, &hashes.flat_map(u32::to_le_bytes).collect::<Vec<_>>()); // DT_HASH
    if let Some(version) = version {
        // Version 1 stands for the file itself, and every symbol has version 2.
        let (name, mut definitions) = (string(version.as_bytes()), Vec::new());
        for (flags, index, next) in [(1u16, 1u16, 28u32), (0, 2, 0)] {
            put!(definitions; 1u16, flags, index, 1u16, hash(version.as_bytes()), 20u32, next, name, 0u32);
        }
        table(0x6fff_fffc, &definitions); // DT_VERDEF
        table(
            0x6fff_fff0,
            &[&[0, 0][..], &[2, 0].repeat(symbols.len())].concat(),
        ); // DT_VERSYM
    }
    table(5, &strings); // DT_STRTAB
    dynamic.extend(version.map(|_| (0x6fff_fffd, 2))); // DT_VERDEFNUM
    dynamic.extend([(10, strings.len() as u64), (11, 24), (0, 0)]); // DT_STRSZ, DT_SYMENT, DT_NULL

    let start = file.len() as u64;
    dynamic
        .iter()
        .for_each(|(tag, value)| put!(file; tag, value));
    let (end, mut headers) = (
        file.len() as u64,
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
    );
    // A shared object with three program headers and no sections.
    put!(headers; 3u16, MACHINE, 1u32, 0u64, 64u64, 0u64, 0u32, 64u16, 56u16, 3u16, 64u16, 0u16, 0u16);
    // PT_LOAD, PT_DYNAMIC and PT_GNU_STACK, each readable and writable, and none executable.
    for (kind, at, len, alignment) in [
        (1u32, 0, end, PAGE),
        (2, start, end - start, 8),
        (0x6474_e551, 0, 0, 16),
    ] {
        put!(headers; kind, 6u32, at, at, at, len, len, alignment);
    }
    file[..HEADERS].copy_from_slice(&headers);
    file
}
