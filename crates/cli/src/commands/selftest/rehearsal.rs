//! Trying a call in a copy of this process.
//!
//! A kernel in C may use an integer as an index or a divisor without checking it, and a made-up one
//! then crashes it. That says nothing about the kernel under test.
#![allow(unsafe_code, reason = "forks")]

/// Whether `call` returns true, in a forked child. It must use only the CPU.
#[cfg(unix)]
pub fn survives(call: impl FnOnce() -> bool) -> bool {
    use libc::{SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    const PATIENCE_SECONDS: u32 = 10;

    /// Unlike the signal's own action, it leaves no core file.
    extern "C" fn give_up(_: libc::c_int) {
        // SAFETY: a signal handler may call it.
        unsafe { libc::_exit(1) }
    }

    // SAFETY: opdock's locks and thread pool survive a fork, and the alarm ends a child that waits
    // for any other. The child never returns from this block, and runs no exit handler.
    unsafe {
        match libc::fork() {
            -1 => false,
            0 => {
                for signal in [SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP] {
                    libc::signal(signal, give_up as *const () as libc::sighandler_t);
                }
                libc::alarm(PATIENCE_SECONDS);
                // Whatever the call prints, it prints again when it is made in earnest.
                let null = libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY);
                libc::dup2(null, libc::STDOUT_FILENO);
                libc::dup2(null, libc::STDERR_FILENO);
                let verdict = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call));
                libc::_exit((!verdict.unwrap_or(false)).into())
            }
            child => {
                let mut status = -1;
                libc::waitpid(child, &mut status, 0);
                status == 0
            }
        }
    }
}

/// Without `fork`, every call is made in earnest.
#[cfg(not(unix))]
pub fn survives(_: impl FnOnce() -> bool) -> bool {
    true
}
