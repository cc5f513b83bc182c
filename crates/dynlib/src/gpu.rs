//! The GPU architectures that a library has code for, and whether they suit a GPU.
//!
//! | Name | Code | Runs on |
//! |---|---|---|
//! | `sm_80`, `sm_100f` | NVIDIA's machine code | That compute capability, and later ones of its major version |
//! | `compute_80` | PTX, which the driver compiles | That one and every later one |
//! | `sm_90a`, `compute_90a` | Either, with one GPU's own instructions | That one alone |
//! | `gfx90a`, `gfx90a:xnack-` | AMD's machine code | That processor, unless it has a named feature the other way |
//! | `gfx11-generic`, `amdgcnspirv` | AMD's portable code | That family; any of AMD's |

use std::path::Path;

use crate::diagnose::{Action, Error};
use crate::format::{Binary, gpu_architectures};

/// The architectures in a library's CUDA fatbin and its uncompressed HIP bundles. Nothing is run.
///
/// A vendor whose code can be read only in part has none listed, so that [`rank`] rules nothing out.
pub fn architectures(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
    let path = path.as_ref();
    let found = Binary::open(path).and_then(|binary| gpu_architectures(&binary));
    let mut found =
        Vec::from_iter(found.map_err(|defect| Error::of_file(Action::Read, path, defect))?);
    found.sort_by_key(|name| Nvidia::parse(name).map(|code| (!code.is_ptx, code.version)));
    Ok(found)
}

/// How well code for the `built` architectures suits a GPU, such as `sm_90`: higher is better, and
/// `None` is not at all. It is 0 if none of them is of that GPU's vendor, as nothing is then known.
///
/// ```
/// use opdock_dynlib::gpu::rank;
///
/// assert!(rank(&["sm_86"], "sm_86") > rank(&["sm_80"], "sm_86"));
/// assert!(rank(&["sm_80"], "sm_86") > rank(&["compute_86"], "sm_86"));
/// assert_eq!(rank(&["sm_75", "sm_80"], "sm_90"), None);
/// assert_eq!(rank(&["sm_80"], "gfx90a"), Some(0));
/// ```
pub fn rank(built: &[impl AsRef<str>], gpu: &str) -> Option<u32> {
    let built = built.iter().map(AsRef::as_ref);
    let mut related = built.filter(|name| vendor(name) == vendor(gpu)).peekable();
    if related.peek().is_none() {
        return Some(0);
    }
    let one = |name| match vendor(gpu) {
        "sm" => Nvidia::parse(name)?.rank(Nvidia::parse(gpu)?.version),
        "gfx" => rank_amd(name, gpu),
        _ => (name == gpu).then_some(1),
    };
    related.filter_map(one).max()
}

/// The letters that a name starts with.
fn vendor(name: &str) -> &str {
    match name
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default()
    {
        "compute" => "sm",
        "amdgcnspirv" => "gfx",
        letters => letters,
    }
}

struct Nvidia<'a> {
    is_ptx: bool,
    /// Ten times the major version, plus the minor.
    version: u16,
    suffix: &'a str,
}

impl<'a> Nvidia<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (kind, rest) = name.split_once('_')?;
        let (digits, suffix) = rest.split_at(rest.trim_end_matches(['a', 'f']).len());
        Some(Self {
            is_ptx: kind == "compute",
            version: digits.parse().ok()?,
            suffix,
        })
    }

    fn rank(&self, gpu: u16) -> Option<u32> {
        let fits = match self.suffix {
            "a" => self.version == gpu,
            "" if self.is_ptx => self.version <= gpu,
            _ => self.version <= gpu && self.version / 10 == gpu / 10,
        };
        let (native, special) = (u32::from(!self.is_ptx), u32::from(!self.suffix.is_empty()));
        fits.then_some(native << 20 | u32::from(self.version) << 1 | special)
    }
}

fn rank_amd(name: &str, gpu: &str) -> Option<u32> {
    let (mut built, mut has) = (name.split(':'), gpu.split(':'));
    let (target, processor) = (built.next()?, has.next()?);
    let stem = |feature: &str| feature.trim_end_matches(['+', '-']).to_owned();
    if built.any(|wanted| {
        has.clone()
            .any(|has| has != wanted && stem(has) == stem(wanted))
    }) {
        return None;
    }
    match target.strip_suffix("-generic") {
        Some(family) => is_of_family(processor, family).then_some(2),
        None if target == "amdgcnspirv" => Some(1),
        None => (target == processor).then_some(3),
    }
}

/// By the table of generic processors in LLVM's AMDGPUUsage. Some families leave out namesakes.
fn is_of_family(processor: &str, family: &str) -> bool {
    let prefixes: &[&str] = match family {
        "gfx9" => &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"],
        "gfx9-4" => &["gfx94", "gfx950"],
        "gfx11" => &["gfx110", "gfx115"],
        "gfx12" => &["gfx1200", "gfx1201"],
        _ => &[&family.replace('-', "")],
    };
    prefixes.iter().any(|prefix| processor.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::rank;

    #[test]
    fn code_runs_where_its_vendor_says() {
        const MI250: &str = "gfx90a:sramecc+:xnack-";
        for (built, fits, misfits) in [
            ("sm_80", &["sm_80", "sm_89"][..], &["sm_75", "sm_90"][..]),
            ("sm_86", &["sm_89"], &["sm_80"]),
            ("compute_80", &["sm_80", "sm_120"], &["sm_75"]),
            ("compute_90a", &["sm_90"], &["sm_100"]),
            ("sm_100a", &["sm_100"], &["sm_103"]),
            ("compute_100f", &["sm_103"], &["sm_120"]),
            ("sm80", &[], &["sm_80"]),
            ("gfx90a", &[MI250, "gfx90a"], &["gfx942"]),
            ("gfx90a:xnack+", &["gfx90a:xnack+"], &[MI250]),
            ("gfx10-3-generic", &["gfx1030"], &["gfx1010"]),
            (
                "gfx9-generic",
                &["gfx906", "gfx90c"],
                &["gfx908", MI250, "gfx942"],
            ),
            ("gfx9-4-generic", &["gfx942", "gfx950"], &[MI250]),
            ("gfx11-generic", &["gfx1100", "gfx1151"], &["gfx1200"]),
            ("gfx12-generic", &["gfx1200", "gfx1201"], &["gfx1250"]),
            ("amdgcnspirv", &[MI250], &[]),
            ("npu2", &["npu2"], &["npu3"]),
        ] {
            assert!(
                fits.iter().all(|gpu| rank(&[built], gpu) > Some(0)),
                "{built}"
            );
            assert!(
                misfits.iter().all(|gpu| rank(&[built], gpu).is_none()),
                "{built}"
            );
        }
    }
}
