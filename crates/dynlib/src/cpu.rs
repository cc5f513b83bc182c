//! What this processor can run, for choosing among builds of one library.
//!
//! A name is an x86-64 level (`x86-64`, `x86-64-v2`, `x86-64-v3`, `x86-64-v4`), an
//! architecture (`aarch64`), or a feature as Rust spells it (`avx2`, `sse4.2`, `neon`).
//! Case does not matter, and `-`, `_` and `.` are alike.
//!
//! ```
//! use opdock_dynlib::cpu;
//!
//! let builds = [vec![], vec!["x86-64-v3"], vec!["x86-64-v4"]];
//! let best = builds
//!     .iter()
//!     .filter(|needs| needs.iter().all(|name| cpu::supports(name) == Some(true)))
//!     .max_by_key(|needs| cpu::rank(*needs));
//! assert!(best.is_some());
//! ```

struct Feature {
    name: &'static str,
    /// The x86-64 level that has this feature. Any other feature gets the level of its generation.
    tier: u32,
    present: fn() -> bool,
}

macro_rules! features {
    ($arch:meta, $detect:ident, $($tier:literal: [$($name:tt),+],)+) => {
        &[$($(Feature {
            name: $name,
            tier: $tier,
            #[cfg($arch)]
            present: || std::arch::$detect!($name),
            #[cfg(not($arch))]
            present: || false,
        },)+)+]
    };
}

const X86: &[Feature] = features!(
    any(target_arch = "x86", target_arch = "x86_64"), is_x86_feature_detected,
    1: ["sse", "sse2", "fxsr"],
    2: ["sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cmpxchg16b"],
    3: ["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"],
    4: ["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"],
);

/// Features that no level requires.
const X86_EXTRAS: &[Feature] = features!(
    any(target_arch = "x86", target_arch = "x86_64"), is_x86_feature_detected,
    2: ["aes", "pclmulqdq", "sse4a"],
    3: ["adx", "sha", "rdrand", "rdseed", "gfni", "vaes", "vpclmulqdq"],
    4: ["avx512vnni", "avx512bf16", "avx512fp16", "avx512ifma", "avx512vbmi", "avx512vbmi2", "avx512bitalg", "avx512vpopcntdq"],
);

/// Rust 1.88 cannot detect these.
const X86_RECENT: &[Feature] = &[
    recent("avxvnni", || has_avx_extension(0, 4)),
    recent("avxifma", || has_avx_extension(0, 23)),
    recent("avxvnniint8", || has_avx_extension(3, 4)),
    recent("avxneconvert", || has_avx_extension(3, 5)),
];

const fn recent(name: &'static str, present: fn() -> bool) -> Feature {
    Feature {
        name,
        tier: 3,
        present,
    }
}

/// Whether AVX can be used, and CPUID's leaf 7.1 sets this bit of EAX, EBX, ECX or EDX.
#[allow(unsafe_code, unused_unsafe, reason = "CPUID is unsafe in older Rust")]
#[allow(unused_variables, reason = "other processors have no CPUID")]
fn has_avx_extension(register: usize, bit: u32) -> bool {
    #[cfg(target_arch = "x86")]
    use std::arch::x86::__cpuid_count;
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::__cpuid_count;
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: AVX2 was read from leaf 7 of CPUID. A subleaf that it lacks gives zeros.
        let leaf = unsafe { __cpuid_count(7, 1) };
        return [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx][register] >> bit & 1 == 1;
    }
    false
}

const ARM: &[Feature] = features!(
    target_arch = "aarch64", is_aarch64_feature_detected,
    1: ["neon"],
    2: ["aes", "sha2", "sha3", "crc", "lse", "rdm", "dotprod", "fp16", "fhm"],
    3: ["bf16", "i8mm", "sve"],
    4: ["sve2"],
);

const LEVELS: [&str; 4] = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"];

/// Whether this processor and operating system support a feature or level.
///
/// Gives `None` for an unknown name, and `Some(false)` for another architecture's.
pub fn supports(name: &str) -> Option<bool> {
    if let Some(level) = level_number(name) {
        let mut required = X86.iter().filter(|feature| feature.tier <= level);
        return Some(cfg!(target_arch = "x86_64") && required.all(|feature| (feature.present)()));
    }
    if same(name, "aarch64") {
        return Some(cfg!(target_arch = "aarch64"));
    }
    features_named(name)
        .map(|feature| (feature.present)())
        .reduce(|a, b| a || b)
}

/// How demanding a build with these needs is. Of those that can run, prefer the highest.
///
/// A higher level outranks any number of features of a lower one, and within a level more
/// features outrank fewer. No needs rank 0. The rank does not depend on this processor.
pub fn rank(needs: impl IntoIterator<Item = impl AsRef<str>>) -> u32 {
    let mut implied = std::collections::BTreeSet::new();
    for name in needs {
        let level = level_number(name.as_ref()).unwrap_or(0);
        let of_level = X86.iter().filter(|feature| feature.tier <= level);
        implied.extend(
            of_level
                .chain(features_named(name.as_ref()))
                .map(|feature| (feature.tier, feature.name)),
        );
    }
    // AVX2 and AVX share a level, but one implies the other.
    if implied.contains(&(3, "avx2")) {
        implied.insert((3, "avx"));
    }
    implied
        .last()
        .map_or(0, |&(tier, _)| tier * 1000 + implied.len() as u32)
}

/// Every feature that [`supports`] knows and this processor has.
pub fn features() -> Vec<&'static str> {
    let all = X86.iter().chain(X86_EXTRAS).chain(X86_RECENT).chain(ARM);
    all.filter(|it| (it.present)()).map(|it| it.name).collect()
}

/// The best x86-64 level of this processor, or else the name of its architecture.
pub fn level() -> &'static str {
    LEVELS
        .into_iter()
        .rfind(|level| supports(level) == Some(true))
        .unwrap_or(std::env::consts::ARCH)
}

/// The levels above the first that this processor has, best first.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn higher_levels() -> impl Iterator<Item = &'static str> {
    LEVELS
        .into_iter()
        .skip(1)
        .rev()
        .filter(|level| supports(level) == Some(true))
}

fn level_number(name: &str) -> Option<u32> {
    let name = if same(name, "x86-64-v1") {
        LEVELS[0]
    } else {
        name
    };
    LEVELS
        .iter()
        .zip(1..)
        .find_map(|(level, number)| same(name, level).then_some(number))
}

fn features_named(name: &str) -> impl Iterator<Item = &'static Feature> {
    X86.iter()
        .chain(X86_EXTRAS)
        .chain(X86_RECENT)
        .chain(ARM)
        .filter(move |feature| same(name, feature.name))
}

fn same(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes()
            .filter(|byte| !b"-_.".contains(byte))
            .map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}
