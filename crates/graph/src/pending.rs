//! A run on a thread of its own.

use std::borrow::Borrow;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use opdock_once::fork;
use opdock_tensor::Tensor;

use crate::stop::{self, Signal, Watch};
use crate::{CompiledGraph, Error, Outputs, RunOptions};

/// A run in progress. Await it on any executor, or [`wait`](Self::wait). Dropping it cancels the run.
///
/// It ends as soon as the run is cancelled or times out, even on a backend that cannot be
/// interrupted. Such a backend works on until it is done, and its result is dropped.
#[derive(Debug)]
#[must_use = "dropping it cancels the run"]
pub struct PendingRun {
    slot: Arc<Slot>,
    signal: Option<Arc<Signal>>,
    generation: u64,
}

#[derive(Debug)]
struct Slot(fork::Mutex<Stage>);

#[derive(Debug)]
enum Stage {
    Running(Option<Waker>),
    /// The result is here until it is taken.
    Ended(Option<Result<Outputs, Error>>),
}

impl PendingRun {
    /// Starts [`CompiledGraph::run_with`] on a new thread, which holds the graph and the inputs. An
    /// input is a `Tensor`, or an `Arc` of one.
    pub fn spawn(
        graph: impl Deref<Target = CompiledGraph> + Send + 'static,
        inputs: impl IntoIterator<Item = (impl Into<String>, impl Borrow<Tensor> + Send + 'static)>,
        options: RunOptions<'static>,
    ) -> Self {
        let inputs: Vec<(String, _)> = (inputs.into_iter())
            .map(|(name, tensor)| (name.into(), tensor))
            .collect();
        let (slot, mut signal) = (Arc::new(Slot(fork::Mutex::new(Stage::Running(None)))), None);
        let backend = graph.backend().name().to_owned();
        let failed = move |failure| Err(Error::Run { backend, failure });

        let started = Watch::start(options.cancel.as_ref(), options.deadline).and_then(|watch| {
            let (stopped, ended, failed) = (Arc::clone(&slot), Arc::clone(&slot), failed.clone());
            (watch.signal).on_stop(Box::new(move |cause| stopped.end(failed(cause.clone()))));
            signal = Some(Arc::clone(&watch.signal));
            stop::spawn("opdock-run", move || {
                let named = inputs.iter().map(|(name, it)| (&**name, &**it.borrow()));
                let result = graph.run_watched(&named.collect::<Vec<_>>(), options, Some(watch));
                // Whoever gets the result may count on these having been let go.
                drop((inputs, graph));
                ended.end(result);
            })
        });
        if let Err(failure) = started {
            slot.end(failed(failure));
        }
        Self {
            slot,
            signal,
            generation: fork::generation(),
        }
    }

    /// Blocks until the run ends.
    ///
    /// # Errors
    ///
    /// Those of [`CompiledGraph::run_with`].
    pub fn wait(mut self) -> Result<Outputs, Error> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Arc::new(Unpark(thread::current())).into();
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }
}

impl Slot {
    /// Only the first result counts.
    fn end(&self, result: Result<Outputs, Error>) {
        let mut stage = self.0.lock();
        if let Stage::Running(waker) = &mut *stage {
            let waker = waker.take();
            *stage = Stage::Ended(Some(result));
            drop(stage);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Future for PendingRun {
    type Output = Result<Outputs, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.generation != fork::generation() {
            return Poll::Ready(Err(Error::Forked));
        }
        // A waker is cloned and dropped outside the lock, as both run the executor's code.
        let mut waker = Some(context.waker().clone());
        match &mut *self.slot.0.lock() {
            Stage::Running(kept) => std::mem::swap(kept, &mut waker),
            Stage::Ended(result) => return result.take().map_or(Poll::Pending, Poll::Ready),
        }
        Poll::Pending
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            self.signal.iter().for_each(|signal| signal.cancel());
        }
    }
}
