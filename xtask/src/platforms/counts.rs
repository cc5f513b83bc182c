//! Counts the results of tests.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub passed: usize,
    failed: usize,
    ignored: usize,
    /// Runs of cargo that failed. A test program that crashes or does not build prints no result.
    failed_runs: usize,
}

impl Counts {
    /// Runs `cargo test`, passing on what it prints.
    pub fn add_run(&mut self, command: &mut Command) -> Result<()> {
        let mut child = (command.stdout(Stdio::piped()).spawn()).context("cannot start cargo")?;
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            self.add_line(&line);
        }
        self.failed_runs += usize::from(!child.wait()?.success());
        Ok(())
    }

    /// Adds a line such as `test result: ok. 3 passed; 0 failed; 1 ignored; ...`.
    fn add_line(&mut self, line: &str) -> Option<()> {
        let (_, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
        let mut numbers = (counts.split("; ")).map(|part| part.split_once(' ')?.0.parse().ok());
        for count in [&mut self.passed, &mut self.failed, &mut self.ignored] {
            let number: usize = numbers.next()??;
            *count += number;
        }
        Some(())
    }

    /// Fails unless some test ran and all went well.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.failed + self.failed_runs == 0,
            "a test or its build failed"
        );
        ensure!(self.passed > 0, "no test ran");
        Ok(())
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} passed; {} failed; {} ignored",
            self.passed, self.failed, self.ignored
        )
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn counts_of(script: &str) -> Counts {
        let mut counts = Counts::default();
        counts
            .add_run(Command::new("sh").args(["-c", script]))
            .unwrap();
        counts
    }

    #[test]
    fn results_add_up_and_a_run_fails_if_it_crashes_or_tests_nothing() {
        let result = |passed| {
            format!("echo 'test result: ok. {passed} passed; 0 failed; 1 ignored; 0 measured';")
        };
        let counts = counts_of(&(result(2) + &result(3)));
        assert_eq!(counts.to_string(), "5 passed; 0 failed; 2 ignored");
        counts.check().unwrap();
        assert!(counts_of(&result(0)).check().is_err());
        assert!(counts_of(&(result(2) + "exit 101")).check().is_err());
    }
}
