//! Cancelling, deadlines and awaiting, on a backend that runs until it is told to end.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use opdock_graph::tensor::{DeviceId, Tensor, TensorRef};
use opdock_graph::{
    Backend, BackendInfo, Backends, Cancel, CompiledGraph, Engine, Error, Failure, FailureKind,
    Graph, Outputs, PendingRun, Program, Run, RunOptions, TensorInfo,
};

/// Each run sends the means of ending it. If the backend `listens`, a stop ends it too.
#[derive(Clone)]
struct Waiter {
    listens: bool,
    runs: mpsc::Sender<mpsc::Sender<()>>,
}

impl Backend for Waiter {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        Ok(BackendInfo::new("1"))
    }

    fn open(&self, _: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Engine for Waiter {
    fn compile(&self, _: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Graph for Waiter {
    fn inputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn run(&self, _: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        unreachable!("`run_with` takes its place")
    }

    fn run_with(
        &self,
        _: &[&TensorRef],
        run: &mut Run<'_>,
    ) -> Result<Vec<(usize, Tensor)>, Failure> {
        let (end, has_ended) = mpsc::channel();
        if let Some(end) = self.listens.then(|| end.clone()) {
            run.on_stop(move || _ = end.send(()));
        }
        self.runs.send(end).unwrap();
        let _ = has_ended.recv();
        Ok(Vec::new())
    }
}

fn graph(listens: bool) -> (Arc<CompiledGraph>, mpsc::Receiver<mpsc::Sender<()>>) {
    let (backends, (runs, started)) = (Backends::new(), mpsc::channel());
    backends
        .register("waiter", &["any"], Waiter { listens, runs })
        .unwrap();
    let graph = backends.compile(&Program::new("any", &b"x"[..]), DeviceId::CPU);
    (Arc::new(graph.unwrap()), started)
}

fn spawn(graph: &Arc<CompiledGraph>, options: RunOptions<'static>) -> PendingRun {
    PendingRun::spawn(Arc::clone(graph), Vec::<(String, Tensor)>::new(), options)
}

fn kind(result: Result<Outputs, Error>) -> FailureKind {
    match result {
        Err(Error::Run { failure, .. }) => failure.kind(),
        other => panic!("{other:?}"),
    }
}

fn soon() -> RunOptions<'static> {
    RunOptions::new().timeout(Duration::from_millis(20))
}

#[test]
fn one_token_stops_all_of_its_runs_and_no_other() {
    let ((graph, started), cancel) = (graph(true), Cancel::new());
    let other = spawn(&graph, RunOptions::new());
    let end_other = started.recv().unwrap();
    std::thread::scope(|scope| {
        let run = || graph.run_with(&[], RunOptions::new().cancel(&cancel));
        let runs = [(); 9].map(|()| scope.spawn(run));
        let _ends: Vec<_> = started.iter().take(9).collect();
        cancel.cancel();
        assert_eq!(
            runs.map(|run| kind(run.join().unwrap())),
            [FailureKind::Cancelled; 9]
        );
    });
    end_other.send(()).unwrap();
    assert!(other.wait().is_ok() && cancel.is_cancelled());
}

#[test]
fn a_near_deadline_is_kept_while_the_timer_waits_for_a_far_one() {
    let (graph, started) = graph(true);
    let _far = spawn(&graph, RunOptions::new().timeout(Duration::from_secs(3600)));
    let _end = started.recv().unwrap();
    for _ in 0..3 {
        assert_eq!(kind(graph.run_with(&[], soon())), FailureKind::TimedOut);
    }
}

#[test]
fn a_pending_run_ends_at_its_deadline_though_its_backend_goes_on() {
    let (graph, _started) = graph(false);
    assert_eq!(kind(spawn(&graph, soon()).wait()), FailureKind::TimedOut);
}

#[test]
fn dropping_a_pending_run_cancels_it_and_lets_go_of_the_graph() {
    let (graph, started) = graph(true);
    let pending = spawn(&graph, RunOptions::new());
    let _end = started.recv().unwrap();
    drop((pending, graph));
    // The backend has the only sender, so this waits until the run's thread has dropped the graph.
    assert!(started.recv().is_err());
}

#[test]
fn a_pending_run_wakes_the_latest_task_that_polled_it() {
    struct Bell(Mutex<mpsc::Sender<u8>>, u8);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().send(self.1).unwrap();
        }
    }
    let ((graph, started), (ring, rung)) = (graph(false), mpsc::channel());
    let mut pending = pin!(spawn(&graph, RunOptions::new()));
    let mut poll = |task| {
        let waker = Arc::new(Bell(Mutex::new(ring.clone()), task)).into();
        pending.as_mut().poll(&mut Context::from_waker(&waker))
    };
    assert!(poll(1).is_pending() && poll(2).is_pending());
    started.recv().unwrap().send(()).unwrap();
    assert_eq!(rung.recv(), Ok(2));
    assert!(matches!(poll(2), Poll::Ready(Ok(_))));
}
