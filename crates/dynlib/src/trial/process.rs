//! The process control that trials need and `std` lacks.
#![allow(
    unsafe_code,
    reason = "signals and process groups have no safe interface"
)]

use std::ffi::c_void;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{env, io, ptr};

/// A command for this very program, even if its file has been replaced or deleted.
pub(super) fn this_program() -> Command {
    match env::current_exe() {
        Ok(path) if path.exists() => Command::new(path),
        _ => Command::new("/proc/self/exe"),
    }
}

/// Exits without running any library's destructors.
pub(super) fn exit_at_once() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Kills the process group of a child that leads one.
pub(super) fn kill_group(leader: u32) {
    // SAFETY: `killpg` touches no memory.
    unsafe { libc::killpg(leader as libc::pid_t, libc::SIGKILL) };
}

pub(super) fn become_supervisor() {
    // SAFETY: this installs no handler. An inherited SIG_IGN would hide the worker's status.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // Orphans of the worker, such as daemons, now become children of this process.
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes one integer.
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong)
    };
}

/// Kills the worker's group and, on Linux, every other descendant, and reaps them.
pub(super) fn end_descendants(worker: u32) {
    kill_group(worker);
    // Each round's victims leave their own children to this process.
    #[cfg(target_os = "linux")]
    for _ in 0..2000 {
        loop {
            // SAFETY: a null status pointer is allowed.
            match unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) } {
                -1 => return,
                0 => break,
                _ => {}
            }
        }
        for child in children() {
            // SAFETY: `kill` touches no memory.
            unsafe { libc::kill(child, libc::SIGKILL) };
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[cfg(target_os = "linux")]
fn children() -> impl Iterator<Item = libc::pid_t> {
    let this = std::process::id().to_string();
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(move |entry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The fields after the name in parentheses are the state, and then the parent.
            let stat = String::from_utf8_lossy(&stat);
            (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == this).then_some(id)
        })
}

pub(super) fn become_worker() {
    // SAFETY: the limit is a valid structure, and no handler is installed. Rust's own
    // handlers would swallow a raised SIGSEGV or SIGBUS.
    unsafe {
        libc::setrlimit(
            libc::RLIMIT_CORE,
            &libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            },
        );
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes one integer.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
    };
}

/// Moves the socket on stdin out of foreign code's way, and leaves `/dev/null` there.
pub(super) fn take_stdin() -> io::Result<UnixStream> {
    let null = File::open("/dev/null")?;
    // SAFETY: these calls touch no memory, and the new descriptor has no other owner.
    unsafe {
        let moved = libc::fcntl(0, libc::F_DUPFD_CLOEXEC, 100);
        let moved = if moved < 0 {
            libc::fcntl(0, libc::F_DUPFD_CLOEXEC, 3)
        } else {
            moved
        };
        if moved < 0 || libc::dup2(null.as_raw_fd(), 0) < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(UnixStream::from_raw_fd(moved))
    }
}

/// Runs `body` on a thread with nothing that catches exceptions, and then exits.
///
/// Rust catches everything at the bottom of its own threads, and aborts on a C++ exception
/// without a word about it. With no handler, the C++ runtime prints the type and message.
pub(super) fn run_uncaught(body: Box<dyn FnOnce() + Send>) -> ! {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C-unwind" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box that `run_uncaught` gave up, and it is taken once.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        body();
        exit_at_once()
    }
    let body = Box::into_raw(Box::new(body)).cast::<c_void>();
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the attributes are initialised before use, and the thread's id only after a
    // success. The two function types differ only in unwinding, and nothing unwinds: the search
    // for a handler reaches the end of the stack first, which aborts.
    unsafe {
        let entry = std::mem::transmute::<
            extern "C-unwind" fn(*mut c_void) -> *mut c_void,
            extern "C" fn(*mut c_void) -> *mut c_void,
        >(start);
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), 8 << 20);
        if libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), entry, body) == 0 {
            libc::pthread_join(thread.assume_init(), ptr::null_mut());
        }
    }
    exit_at_once()
}
