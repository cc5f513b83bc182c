//! The process control that trials need and `std` lacks.
#![allow(unsafe_code, reason = "jobs and handles have no safe interface")]

use std::io::{self, PipeWriter, Read, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::process::Child;
use std::ptr;

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle};
use windows_sys::Win32::System::Diagnostics::Debug::{
    EXCEPTION_POINTERS, SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX,
    SetErrorMode, SetUnhandledExceptionFilter,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};
use windows_sys::core::BOOL;

use crate::trial::{Request, wire};

/// Processes and their descendants, all of which end when this is dropped.
pub(super) struct Job(OwnedHandle);

impl Job {
    pub fn new() -> io::Result<Self> {
        // SAFETY: null asks for no name, and for a handle that children do not inherit.
        let handle = unsafe { CreateJobObjectW(ptr::null(), ptr::null()) };
        if handle.is_null() {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the handle is new, and has no other owner.
        let job = Self(unsafe { OwnedHandle::from_raw_handle(handle) });
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        // SAFETY: the handle is open, and the pointer and size are of the structure for this class.
        check(unsafe {
            SetInformationJobObject(
                handle,
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size_of_val(&limits) as u32,
            )
        })?;
        Ok(job)
    }

    pub fn add(&self, child: &Child) -> io::Result<()> {
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), child.as_raw_handle()) })
    }
}

fn check(result: BOOL) -> io::Result<()> {
    match result {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Moves a handle into a child, whose own children do not inherit it. Gives its value there.
pub(super) fn hand_over(handle: OwnedHandle, child: &Child) -> io::Result<u64> {
    let mut there = ptr::null_mut();
    // SAFETY: the handles are open, and `there` is a place for one.
    check(unsafe {
        DuplicateHandle(
            GetCurrentProcess(),
            handle.as_raw_handle(),
            child.as_raw_handle(),
            &mut there,
            0,
            0,
            DUPLICATE_SAME_ACCESS,
        )
    })?;
    Ok(there.addr() as u64)
}

/// Reads the request, and returns it with the writer for the worker's reports.
pub(in crate::trial) fn meet() -> io::Result<(Request, impl Write)> {
    let mut handle = [0; 8];
    io::stdin().read_exact(&mut handle)?;
    let handle = ptr::without_provenance_mut(u64::from_le_bytes(handle) as usize);
    // SAFETY: the caller sends what `hand_over` gave it, a pipe that nothing else here knows of.
    let mut reports = unsafe { PipeWriter::from_raw_handle(handle) };
    reports.write_all(wire::GREETING)?;
    Ok((Request::read(&mut io::stdin())?, reports))
}

pub(in crate::trial) fn become_worker() {
    // SAFETY: this only sets flags. Without them, a dialog box would wait out the deadline.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX)
    };
    // SAFETY: the filter has the right type, and lives as long as the program.
    unsafe { SetUnhandledExceptionFilter(Some(exit_with_code)) };
}

/// Ends the worker before a debugger or a crash reporter can start.
unsafe extern "system" fn exit_with_code(exception: *const EXCEPTION_POINTERS) -> i32 {
    // SAFETY: Windows passes valid pointers.
    exit_at_once(unsafe { (*(*exception).ExceptionRecord).ExceptionCode })
}

/// Runs `body`, and then exits.
pub(in crate::trial) fn run_uncaught(body: Box<dyn FnOnce() + Send>) -> ! {
    body();
    exit_at_once(0)
}

/// Exits without running any library's destructors.
pub(in crate::trial) fn exit_at_once(status: i32) -> ! {
    // SAFETY: this touches no memory, and does not return for the calling process.
    unsafe { TerminateProcess(GetCurrentProcess(), status.cast_unsigned()) };
    std::process::abort()
}
