//! The signals, and on Windows the exceptions, that end a process.

#[cfg(windows)]
use windows_sys::Win32::Foundation as codes;

#[cfg(unix)]
pub(super) const ILLEGAL_INSTRUCTION: i32 = libc::SIGILL;
#[cfg(windows)]
pub(super) const ILLEGAL_INSTRUCTION: i32 = codes::EXCEPTION_ILLEGAL_INSTRUCTION;

/// The code with which Microsoft's C++ runtime raises an exception.
#[cfg(windows)]
pub(crate) const CXX_EXCEPTION: i32 = 0xE06D_7363_u32.cast_signed();

#[cfg(unix)]
pub(crate) fn signal_name(signal: i32) -> String {
    match signal {
        libc::SIGSEGV => "SIGSEGV (segmentation fault)",
        libc::SIGABRT => "SIGABRT (abort)",
        libc::SIGILL => "SIGILL (illegal instruction)",
        libc::SIGBUS => "SIGBUS (bus error)",
        libc::SIGFPE => "SIGFPE (arithmetic error)",
        libc::SIGTRAP => "SIGTRAP (trap)",
        libc::SIGKILL => "SIGKILL (killed)",
        libc::SIGTERM => "SIGTERM (terminated)",
        libc::SIGINT => "SIGINT (interrupt)",
        libc::SIGHUP => "SIGHUP (hangup)",
        libc::SIGSYS => "SIGSYS (forbidden system call)",
        _ => return format!("signal {signal}"),
    }
    .to_owned()
}

#[cfg(windows)]
pub(crate) fn signal_name(code: i32) -> String {
    let meaning = match code {
        codes::EXCEPTION_ACCESS_VIOLATION => " (access violation)",
        codes::EXCEPTION_ILLEGAL_INSTRUCTION => " (illegal instruction)",
        codes::EXCEPTION_IN_PAGE_ERROR => " (a page could not be read)",
        codes::EXCEPTION_INT_DIVIDE_BY_ZERO => " (division by zero)",
        codes::EXCEPTION_STACK_OVERFLOW => " (stack overflow)",
        codes::EXCEPTION_BREAKPOINT => " (breakpoint)",
        codes::STATUS_HEAP_CORRUPTION => " (heap corruption)",
        codes::STATUS_STACK_BUFFER_OVERRUN => " (abort, or a failed security check)",
        CXX_EXCEPTION => " (uncaught C++ exception)",
        _ => "",
    };
    format!("exception {code:#010X}{meaning}")
}
