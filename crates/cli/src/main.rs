//! The `opdock` program.

use std::process::ExitCode;

#[allow(unsafe_code, reason = "the command sets a variable")]
fn main() -> ExitCode {
    // SAFETY: the process has no other thread yet.
    ExitCode::from(unsafe { opdock_cli::main(std::env::args_os()) })
}
