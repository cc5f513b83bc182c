//! Saying which call it was when a kernel crashes this process.
#![allow(unsafe_code, reason = "handles signals")]

#[cfg(unix)]
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// While it lives, a crash on any thread writes its line to stderr and exits with 1. That needs Unix.
pub struct Notice {
    #[cfg(unix)]
    replaced: Vec<(libc::c_int, libc::sigaction)>,
}

/// No line is ever freed, as a driver's thread may be reading it.
#[cfg(unix)]
static LINE: AtomicPtr<String> = AtomicPtr::new(std::ptr::null_mut());

impl Notice {
    #[cfg(unix)]
    pub fn new(line: String) -> Self {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

        extern "C" fn report(_: libc::c_int) {
            static IS_REPORTED: std::sync::atomic::AtomicBool =
                std::sync::atomic::AtomicBool::new(false);
            // SAFETY: a line was stored before this became a handler, which may call all three.
            unsafe {
                // A kernel often crashes on several threads at once.
                while IS_REPORTED.swap(true, SeqCst) {
                    libc::pause();
                }
                let line = &*LINE.load(SeqCst);
                libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
                libc::_exit(1)
            }
        }

        LINE.store(Box::into_raw(Box::new(line)), SeqCst);
        let mut replaced = Vec::new();
        for signal in [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP] {
            // SAFETY: zeros are a valid action, and `report` has a handler's signature.
            unsafe {
                let [mut old, mut new]: [libc::sigaction; 2] = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut old);
                // PoCL handles this one to carry on after a division by zero, as OpenCL requires.
                if signal == SIGFPE && old.sa_sigaction != libc::SIG_DFL {
                    continue;
                }
                new.sa_sigaction = report as *const () as libc::sighandler_t;
                new.sa_flags = libc::SA_ONSTACK;
                libc::sigaction(signal, &new, std::ptr::null_mut());
                replaced.push((signal, old));
            }
        }
        Self { replaced }
    }

    #[cfg(not(unix))]
    pub fn new(_: String) -> Self {
        Self {}
    }
}

#[cfg(unix)]
impl Drop for Notice {
    fn drop(&mut self) {
        for (signal, old) in &self.replaced {
            // SAFETY: it is the action that the signal had.
            unsafe { libc::sigaction(*signal, old, std::ptr::null_mut()) };
        }
    }
}
