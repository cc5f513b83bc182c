//! Runs the `opdock` binary.

use std::path::PathBuf;
use std::process::Command;

/// The binary, with none of the developer's own opdock settings.
pub fn opdock() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_opdock"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("OPDOCK_") {
            command.env_remove(name);
        }
    }
    command
}

/// A plugin whose `echo::copy` gives its input `x` back as `y`, whatever its type.
pub fn echo() -> PathBuf {
    opdock_fixtures::Cc::new("c/echo.c").library("echo")
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }
}

/// Each of these also asserts that no control character but the newline was printed.
pub trait Run {
    fn exits(&mut self, status: i32) -> Printed;

    #[track_caller]
    fn succeeds(&mut self) -> Printed {
        self.exits(0)
    }

    #[track_caller]
    fn fails(&mut self) -> Printed {
        self.exits(1)
    }
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Printed {
        let output = self.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let all = format!("{stdout}{stderr}");
        assert_eq!(output.status.code(), Some(status), "{self:?}\n{all}");
        assert!(
            !all.contains(|c: char| c.is_control() && c != '\n'),
            "{all:?}"
        );
        Printed { stdout, stderr }
    }
}
