//! Runs a folder of ONNX test cases through the `opdock` binary, and counts the outcomes.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, NpyFile, TypeChar};

use crate::process::{cargo, run};
use crate::workspace::Workspace;

/// ONNX's own relative tolerance, and an absolute one that suits `f32`.
const RELATIVE: f64 = 1e-3;
const ABSOLUTE: f64 = 1e-5;

/// The arguments of `onnx-cases`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// A folder of cases, each with `model.onnx`, `in/NAME.npy` and `out/NAME.npy`.
    cases: PathBuf,
    /// The backends to run them on.
    #[arg(long = "backend", default_values = ["onnxruntime", "rten"])]
    backends: Vec<String>,
    /// The `opdock` binary to use, instead of building one.
    #[arg(long)]
    binary: Option<PathBuf>,
}

enum Outcome {
    Passed,
    Refused(String),
    Wrong(String),
    Crashed(String),
}

/// Fails if a case is wrong or crashes, or if a backend passes none.
pub(crate) fn check(options: &Options) -> Result<()> {
    let target = Workspace::read()?.target_dir;
    let binary = match &options.binary {
        Some(binary) => binary.clone(),
        None => {
            run(cargo().args(["build", "--package", "opdock-cli"]))?;
            target.join(format!("debug/opdock{}", std::env::consts::EXE_SUFFIX))
        }
    };
    let mut cases = entries(&options.cases)?;
    cases.retain(|case| case.join("model.onnx").is_file());

    let mut is_sound = true;
    for backend in &options.backends {
        let mut counts = [0; 4];
        for case in &cases {
            let out = target.join("onnx-cases").join(backend).join(name(case));
            let (index, note) = match try_case(&binary, backend, case, &out)? {
                Outcome::Passed => (0, None),
                Outcome::Refused(cause) => (1, Some(format!("refused: {cause}"))),
                Outcome::Wrong(how) => (2, Some(format!("WRONG: {how}"))),
                Outcome::Crashed(how) => (3, Some(format!("CRASHED: {how}"))),
            };
            counts[index] += 1;
            note.inspect(|note| {
                eprintln!(
                    "{backend} {} {note}",
                    case.file_name().unwrap_or_default().display()
                )
            });
        }
        let [passed, refused, wrong, crashed] = counts;
        println!(
            "{backend}: {} cases, {passed} passed, {refused} refused, {wrong} wrong, {crashed} crashed",
            cases.len()
        );
        is_sound &= passed > 0 && wrong + crashed == 0;
    }
    ensure!(
        is_sound,
        "a case was wrong or crashed, or a backend passed none"
    );
    Ok(())
}

fn try_case(binary: &Path, backend: &str, case: &Path, out: &Path) -> Result<Outcome> {
    if out.exists() {
        fs::remove_dir_all(out)?;
    }
    let mut command = Command::new(binary);
    command
        .arg("run")
        .arg(case.join("model.onnx"))
        .args(["--backend", backend, "--device", "cpu", "--out"])
        .arg(out);
    // A case with no inputs may have no folder for them.
    for input in entries(&case.join("in")).unwrap_or_default() {
        command
            .arg("-i")
            .arg(format!("{}={}", name(&input), input.display()));
    }
    let ran = command
        .env("RUST_BACKTRACE", "0")
        .output()
        .with_context(|| format!("cannot run {}", binary.display()))?;
    let said = String::from_utf8_lossy(&ran.stderr);
    let said = said
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with("error: cannot load") && !line.starts_with("help:"));
    let said = said.collect::<Vec<_>>().join(" ");
    match ran.status.code() {
        Some(0) => {}
        Some(1) if !said.is_empty() && !said.contains("panicked") => {
            return Ok(Outcome::Refused(said));
        }
        _ => return Ok(Outcome::Crashed(format!("{}: {said}", ran.status))),
    }
    for expected in entries(&case.join("out"))? {
        if let Err(error) = compare(
            &out.join(expected.file_name().unwrap_or_default()),
            &expected,
        ) {
            return Ok(Outcome::Wrong(format!("{}: {error:#}", name(&expected))));
        }
    }
    Ok(Outcome::Passed)
}

fn compare(found: &Path, expected: &Path) -> Result<()> {
    let open = |path| Ok::<_, anyhow::Error>(NpyFile::new(BufReader::new(File::open(path)?))?);
    let (found, expected) = (open(found)?, open(expected)?);
    let describe = |file: &NpyFile<_>| {
        format!(
            "{} {:?} in {:?} order",
            file.dtype().descr(),
            file.shape(),
            file.order()
        )
    };
    ensure!(
        describe(&found) == describe(&expected),
        "it is {}, not {}",
        describe(&found),
        describe(&expected)
    );
    let (found, expected) = (elements(found)?, elements(expected)?);
    for (index, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        let agrees = match (found, expected) {
            (Element::Float(found), Element::Float(expected)) if expected.is_finite() => {
                (found - expected).abs() <= ABSOLUTE + RELATIVE * expected.abs()
            }
            (Element::Float(found), Element::Float(expected)) if expected.is_nan() => {
                found.is_nan()
            }
            _ => found == expected,
        };
        ensure!(agrees, "element {index} is {found:?}, not {expected:?}");
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Element {
    Float(f64),
    Integer(i128),
}

fn elements(file: NpyFile<BufReader<File>>) -> Result<Vec<Element>> {
    macro_rules! read {
        ($type:ty as $variant:ident) => {
            file.into_vec::<$type>()?
                .into_iter()
                .map(|value| Element::$variant(value.into()))
                .collect()
        };
    }
    let DType::Plain(plain) = file.dtype() else {
        bail!("it has a structured type")
    };
    Ok(match (plain.type_char(), plain.size_field()) {
        (TypeChar::Float, 2) => read!(npyz::half::f16 as Float),
        (TypeChar::Float, 4) => read!(f32 as Float),
        (TypeChar::Float, 8) => read!(f64 as Float),
        (TypeChar::Bool, _) => read!(bool as Integer),
        (TypeChar::Int, 1) => read!(i8 as Integer),
        (TypeChar::Int, 2) => read!(i16 as Integer),
        (TypeChar::Int, 4) => read!(i32 as Integer),
        (TypeChar::Int, 8) => read!(i64 as Integer),
        (TypeChar::Uint, 1) => read!(u8 as Integer),
        (TypeChar::Uint, 2) => read!(u16 as Integer),
        (TypeChar::Uint, 4) => read!(u32 as Integer),
        (TypeChar::Uint, 8) => read!(u64 as Integer),
        _ => bail!("its type {plain} cannot be compared"),
    })
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths = listing
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn name(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
