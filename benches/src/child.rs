//! Work that needs a new process each time, because a plugin is never unloaded, and a peak is
//! never lowered.

use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;

use opdock_fixtures::Folder;

use crate::Side;
use crate::rows::JOBS;

const FLAG: &str = "--child";

/// A name, and work on a folder that returns its own cost.
pub(crate) type Job = (&'static str, fn(&Path) -> anyhow::Result<f64>);

/// If this process was started to do a job, does it and exits. It comes first in `main`.
pub fn serve() {
    opdock::trial_main();
    let args: Vec<_> = std::env::args_os().collect();
    if let [_, flag, name, folder] = &args[..]
        && flag == FLAG
    {
        let job = JOBS
            .iter()
            .copied()
            .flatten()
            .find(|(known, _)| known == name);
        let cost = job.expect("a known job").1(folder.as_ref());
        println!("{}", cost.expect("the job succeeds"));
        std::process::exit(0);
    }
}

/// A side that does a job in a new process each time.
pub(crate) fn side(name: &str, job: &'static str, folder: &Rc<Folder>) -> Side {
    let folder = Rc::clone(folder);
    Side::new(name, move |count| {
        (0..count).map(|_| run(job, folder.path())).sum()
    })
}

/// A process that does a job, and prints its cost.
pub(crate) fn command(job: &str, folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
    command.args([FLAG, job]).arg(folder);
    command
}

/// The cost of a job in a new process, without that of starting the process.
fn run(job: &str, folder: &Path) -> f64 {
    let mut command = command(job, folder);
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.expect("start a child");
    let cost = String::from_utf8_lossy(&output.stdout).trim().parse();
    cost.unwrap_or_else(|_| panic!("{command:?} ended with {}", output.status))
}
