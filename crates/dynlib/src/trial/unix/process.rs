//! The process control that trials need and `std` lacks.
#![allow(
    unsafe_code,
    reason = "signals and process groups have no safe interface"
)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::process::Command;
use std::{env, ptr};

/// A command for this very program, even if its file has been replaced or deleted.
pub(super) fn this_program() -> Command {
    crate::trial::script().unwrap_or_else(|| match env::current_exe() {
        Ok(path) if path.exists() => Command::new(path),
        _ => Command::new("/proc/self/exe"),
    })
}

/// Exits without running any library's destructors.
pub(in crate::trial) fn exit_at_once(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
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
    // The children of a killed process become children of this one, so repeat until none is left.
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
        kill_where("stat", is_child);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Kills each process that started with `entry` in its environment.
///
/// Once the supervisor has been killed, this is the only way to find the daemons of its trial.
#[cfg(target_os = "linux")]
pub(super) fn end_marked(entry: &str) {
    let is_marked = |block: &[u8]| {
        let mut entries = block.split(|&byte| byte == 0);
        entries.any(|found| found == entry.as_bytes())
    };
    // A process may fork between being listed and being killed, so repeat until none is found.
    for _ in 0..2000 {
        if kill_where("environ", is_marked) == 0 {
            return;
        }
    }
}

/// Kills the processes whose `file` under `/proc` passes a test, and counts them.
#[cfg(target_os = "linux")]
fn kill_where(file: &str, test: impl Fn(&[u8]) -> bool) -> usize {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let chosen = entries.filter_map(|entry| {
        let id: libc::pid_t = entry.file_name().to_str()?.parse().ok()?;
        test(&std::fs::read(entry.path().join(file)).ok()?).then_some(id)
    });
    // SAFETY: `kill` touches no memory.
    let kill = |&id: &libc::pid_t| unsafe { libc::kill(id, libc::SIGKILL) } == 0;
    chosen.filter(kill).count()
}

#[cfg(target_os = "linux")]
fn is_child(stat: &[u8]) -> bool {
    // The fields after the name in parentheses are the state, and then the parent.
    let stat = String::from_utf8_lossy(stat);
    let parent = stat
        .rsplit_once(')')
        .and_then(|(_, fields)| fields.split_whitespace().nth(1)?.parse().ok());
    parent == Some(std::process::id())
}

/// Blocks the signals that ask a process to end, in this thread and those that it starts. The
/// returned closure waits for one of them.
pub(super) fn hold_interrupts() -> impl FnOnce() -> i32 + Send {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and the old mask is not asked for.
    let set = unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
        set.assume_init()
    };
    move || {
        let mut signal = 0;
        // SAFETY: both pointers are to live values.
        while unsafe { libc::sigwait(&set, &mut signal) } == libc::EINTR {}
        signal
    }
}

pub(in crate::trial) fn become_worker() {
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

/// Runs `body` on a thread with nothing that catches exceptions, and then exits.
///
/// Rust catches everything at the bottom of its own threads, and aborts on a C++ exception
/// without a word about it. With no handler, the C++ runtime prints the type and message.
pub(in crate::trial) fn run_uncaught(body: Box<dyn FnOnce() + Send>) -> ! {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C-unwind" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the box that `run_uncaught` gave up, and it is taken once.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        body();
        exit_at_once(0)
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
    exit_at_once(0)
}
