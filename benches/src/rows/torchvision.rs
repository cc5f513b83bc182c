//! torchvision's `nms` through opdock's shim, against the same library in PyTorch, from Python.

use std::env;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use opdock::{Op, Runtime, Tensor, Trial};

use crate::child::{self, Job};
use crate::pair::time;
use crate::{Pair, Side, Unit};

const JOB: &str = "first-nms";

pub(crate) const JOBS: &[Job] = &[(JOB, |library| {
    Nms::load(library, Some(Trial::this_program()))?;
    // SAFETY: the structure is plain numbers, which the call fills in.
    let trial = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage.ru_maxrss
    };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let own = status
        .split("VmHWM:")
        .nth(1)
        .and_then(|it| it.split_whitespace().next());
    Ok((own.context("there is no peak")?.parse::<f64>()? + trial as f64) * 1024.0)
})];

struct Nms {
    op: Op,
    boxes: Tensor,
    scores: Tensor,
}

impl Nms {
    /// Loads the library, and checks one result.
    fn load(library: &Path, trial: Option<Trial>) -> Result<Self> {
        let runtime = trial
            .into_iter()
            .fold(Runtime::builder(), opdock::Builder::trial)
            .build()?;
        // SAFETY: it is the pinned wheel's, and the boxes are valid.
        unsafe { runtime.load(library) }?;
        let boxes = (0..10u8).flat_map(|at| [at, at, at + 10, at + 10].map(f32::from));
        let this = Self {
            op: runtime.op("torchvision::nms")?,
            boxes: Tensor::new(boxes.collect(), &[10, 4])?,
            scores: Tensor::new((0..10u8).map(|at| f32::from(at * 7 % 10)).collect(), &[10])?,
        };
        ensure!(this.call().as_slice::<i64>()? == [7, 4, 1, 9]);
        Ok(this)
    }

    fn call(&self) -> Tensor {
        let mut call = self.op.call();
        call.input(&self.boxes)
            .input(&self.scores)
            .attr("iou_threshold", 0.5);
        call.run_one().expect("the call succeeds")
    }
}

/// A process that answers with one number on each line.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .expect("start a process"),
        )
    }

    fn answer(&mut self) -> f64 {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().expect("it is piped"))
            .read_line(&mut line)
            .expect("read");
        line.trim().parse().expect("the process prints a number")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().expect("wait for a process");
    }
}

/// A side that starts a process, whose first answer is its peak memory.
fn starting(name: &str, mut command: Command, unit: Unit) -> Side {
    Side::new(name, move |count| {
        let cost = |_| {
            let start = Instant::now();
            let mut process = Process::start(&mut command);
            let peak = process.answer();
            if unit == Unit::Bytes {
                peak
            } else {
                start.elapsed().as_secs_f64()
            }
        };
        (0..count).map(cost).sum()
    })
}

pub(super) fn pairs() -> Result<Vec<Pair>> {
    let given = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .with_context(|| format!("{name} is not set"))
    };
    let (python, site) = (
        given("OPDOCK_BENCH_PYTORCH_PYTHON")?,
        given("OPDOCK_BENCH_PYTORCH_SITE")?,
    );
    let alone = given("OPDOCK_BENCH_TORCH_WHEELS")?.join("torchvision/_C_stable.so");
    let forms = [
        ("import torchvision", "package".into()),
        ("torch.ops alone", site.join("torchvision/_C_stable.so")),
    ];
    let peer = |form: &PathBuf| {
        let mut command = Command::new(&python);
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/nms.py"))
            .arg(form);
        // The first run then compiles the modules, as an ordinary install would have.
        command.env_remove("PYTHONDONTWRITEBYTECODE");
        command
    };

    let mut pairs = Vec::new();
    for (name, form) in &forms {
        Process::start(&mut peer(form)).answer();
        for (what, unit, target, duration) in [
            ("time", Unit::Seconds, 0.02, 15_000),
            ("memory", Unit::Bytes, 0.1, 0),
        ] {
            let ours = starting("opdock", child::command(JOB, &alone), unit);
            let pair = Pair::new(
                format!("start to the first nms: {what}"),
                ours,
                [starting(name, peer(form), unit)],
            );
            pairs.push(Pair {
                unit,
                ..pair.at_most(target).paced(0, duration)
            });
        }
    }
    for (name, form) in &forms {
        let (nms, mut process) = (Nms::load(&alone, None)?, Process::start(&mut peer(form)));
        process.answer();
        let ours = Side::new("opdock", move |count| {
            time(count, || drop(black_box(nms.call())))
        });
        let theirs = Side::new(*name, move |count| {
            writeln!(process.0.stdin.as_mut().expect("it is piped"), "{count}").expect("write");
            process.answer()
        });
        pairs.push(
            Pair::new("nms of 10 boxes", ours, [theirs])
                .at_most(0.2)
                .paced(10, 3000),
        );
    }
    Ok(pairs)
}
