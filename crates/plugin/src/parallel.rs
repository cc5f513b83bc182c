//! Running an op's loop on the host's threads.
#![allow(
    unsafe_code,
    reason = "calls through the host's table, and splits a slice between tasks"
)]

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{ptr, slice};

use crate::Context;

struct Job<'a> {
    task: &'a (dyn Fn(Range<usize>) + Sync),
    /// They are dropped on the calling thread, where that may panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Context<'_> {
    /// The most tasks that one [`Self::parallel_for`] runs at once.
    pub fn threads(&self) -> usize {
        let (host, context) = self.host();
        // SAFETY: the context came with this table.
        host.thread_count
            .map_or(1, |count| unsafe { count(context) }.max(1))
    }

    /// Calls `task` on ranges that cover `0..count` once, on the host's threads and on this one.
    ///
    /// Each range but the last has at least `grain` items, so work of that size or less stays on this
    /// thread. So does all work in a host with ABI 1.0. A task's panic continues here.
    pub fn parallel_for(&self, count: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
        unsafe extern "C" fn run(job: *mut c_void, begin: usize, end: usize) {
            // SAFETY: it is the job below, which lasts until the host returns.
            let job = unsafe { &*job.cast::<Job<'_>>() };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.task)(begin..end))) {
                job.panics
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(panic);
            }
        }
        let (host, context) = self.host();
        let Some(parallel_for) = host.parallel_for else {
            return (count != 0).then_some(0..count).into_iter().for_each(task);
        };
        let job = Job {
            task: &task,
            panics: Mutex::default(),
        };
        // SAFETY: the context came with this table, and a `Job` is `Sync`.
        unsafe {
            parallel_for(
                context,
                count,
                grain,
                Some(run),
                ptr::from_ref(&job).cast_mut().cast(),
            )
        };
        let panics = job
            .panics
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(panic) = panics.into_iter().next() {
            resume_unwind(panic);
        }
    }

    /// Calls `task` with the number and the elements of each row of `data`, through
    /// [`Self::parallel_for`]. `grain` counts rows.
    ///
    /// # Panics
    ///
    /// If `data` is not a whole number of rows of `row_len` elements.
    pub fn parallel_rows<T: Send>(
        &self,
        data: &mut [T],
        row_len: usize,
        grain: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        assert!(
            data.len().is_multiple_of(row_len),
            "{} elements are not whole rows of {row_len}",
            data.len()
        );
        let (rows, first) = (
            data.len().checked_div(row_len).unwrap_or(0),
            AtomicPtr::new(data.as_mut_ptr()),
        );
        self.parallel_for(rows, grain, |range| {
            for row in range {
                // SAFETY: the host gives each row of `data`, which is borrowed exclusively, to one task.
                task(row, unsafe {
                    slice::from_raw_parts_mut(
                        first.load(Ordering::Relaxed).add(row * row_len),
                        row_len,
                    )
                });
            }
        });
    }
}
