//! What the map allocates, counted by the allocator.
#![allow(unsafe_code, reason = "implements GlobalAlloc")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::thread;

use opdock_graph::tensor::{DType, DeviceId, Tensor, TensorRef};
use opdock_graph::{
    Backend, BackendInfo, Backends, Engine, Failure, FailureKind, Graph, GraphMap, Program, Stats,
    Target, TensorInfo,
};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it forwards every request to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        PEAK_BYTES.fetch_max(
            LIVE_BYTES.fetch_add(layout.size(), SeqCst) + layout.size(),
            SeqCst,
        );
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_hit_allocates_nothing() {
    assert_hits_allocate_nothing(&GraphMap::bounded(8));
}

#[test]
fn a_hit_allocates_nothing_while_held_entries_keep_the_map_over_its_bound() {
    let map = GraphMap::bounded(1);
    let _held = ["a", "b"].map(|key| map.get_or_build(key, || Ok(1)).unwrap());
    assert_hits_allocate_nothing(&map);
}

fn assert_hits_allocate_nothing(map: &GraphMap<String, u32, ()>) {
    for key in ["a", "b", "a", "b"] {
        map.get_or_build(key, || Ok(1)).unwrap();
    }
    let before = ALLOCATIONS.get();
    for _ in 0..100 {
        assert_eq!(
            *map.get("a").unwrap().clone() + *map.get_or_build("b", || Err(())).unwrap(),
            2
        );
    }
    assert_eq!(ALLOCATIONS.get(), before);
}

/// Its graphs take nothing and return nothing.
#[derive(Clone)]
struct Idle {
    serial: bool,
}

impl Backend for Idle {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        Ok(BackendInfo::new("1").with_serial_runs(self.serial))
    }

    fn open(&self, _: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Engine for Idle {
    fn compile(&self, _: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

impl Graph for Idle {
    fn inputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn run(&self, _: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        Ok(Vec::new())
    }
}

#[test]
fn taking_a_turn_in_a_serial_backend_allocates_nothing() {
    let allocations_in_a_run = |serial| {
        let backends = Backends::new();
        backends
            .register("idle", &["idle"], Idle { serial })
            .unwrap();
        let program = Program::new("idle", vec![0]);
        let graph = backends.compile(&program, DeviceId::CPU).unwrap();
        graph.run(&[]).unwrap();
        let before = ALLOCATIONS.get();
        graph.run(&[]).unwrap();
        ALLOCATIONS.get() - before
    };
    assert_eq!(allocations_in_a_run(true), allocations_in_a_run(false));
}

const GRAPH_BYTES: usize = 16 << 10;

static GRAPHS_MADE: AtomicUsize = AtomicUsize::new(0);
static GRAPHS_RELEASED: AtomicUsize = AtomicUsize::new(0);
static DEVICES_HELD: AtomicUsize = AtomicUsize::new(0);
static OUT_OF_ORDER: AtomicUsize = AtomicUsize::new(0);

/// How many of one build's device, engine and graph exist: they nest.
#[derive(Clone, Default)]
struct Depth(Arc<AtomicU8>);

impl Depth {
    fn step(&self, from: u8, to: u8) {
        OUT_OF_ORDER.fetch_add((self.0.swap(to, SeqCst) != from).into(), SeqCst);
    }
}

thread_local!(static BUILDING: Cell<Option<Depth>> = const { Cell::new(None) });

/// Its program is a model's number, and then what to do: 0 fails, 1 panics.
struct Flaky;
struct FlakyEngine(Depth);
struct FlakyGraph(Depth, Vec<u8>);

/// Unwinds without the panic hook, whose captured output would be the only thing to grow.
fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("on purpose"))
}

impl Backend for Flaky {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        Ok(BackendInfo::new("1"))
    }

    fn open(&self, _: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        let depth = BUILDING.take().unwrap();
        depth.step(1, 2);
        Ok(Box::new(FlakyEngine(depth)))
    }
}

impl Engine for FlakyEngine {
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        match *program.bytes() {
            [_, 0] => Err(Failure::new(FailureKind::Other, "on purpose")),
            [_, 1] => panic_quietly(),
            _ => {
                self.0.step(2, 3);
                GRAPHS_MADE.fetch_add(1, SeqCst);
                Ok(Box::new(FlakyGraph(
                    self.0.clone(),
                    vec![program.bytes()[0]; GRAPH_BYTES],
                )))
            }
        }
    }

    fn close(self: Box<Self>) -> Result<(), Failure> {
        self.0.step(2, 1);
        Ok(())
    }
}

impl Graph for FlakyGraph {
    fn inputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        vec![TensorInfo::new("model", DType::U8)]
    }

    fn run(&self, _: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        self.0.step(3, 3);
        Ok(vec![Tensor::new(vec![self.1[0]], &[])?])
    }

    fn release(self: Box<Self>) -> Result<(), Failure> {
        self.0.step(3, 2);
        GRAPHS_RELEASED.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// Returns the map's counters, and the most bytes that were in use and how many at the end.
fn stress(requests_per_thread: usize) -> (Stats, usize, usize) {
    let backends = Backends::new();
    backends.register("flaky", &["flaky"], Flaky).unwrap();
    let map: GraphMap<u8> = GraphMap::bounded(8);
    let before = LIVE_BYTES.load(SeqCst);
    PEAK_BYTES.store(before, SeqCst);

    let request = |random: u64| {
        let [model, hot, fate, action, ..] = random.to_be_bytes();
        let (model, fate) = (model % if hot < 128 { 4 } else { 200 }, fate % 12);
        let graph = map.get_or_build(&model, || {
            let depth = Depth::default();
            depth.step(0, 1);
            DEVICES_HELD.fetch_add(1, SeqCst);
            BUILDING.set(Some(depth.clone()));
            let target = Target::with_release(DeviceId::CPU, move || {
                depth.step(1, 0);
                DEVICES_HELD.fetch_sub(1, SeqCst);
                Ok(())
            });
            let graph = backends.compile(&Program::new("flaky", vec![model, fate]), target)?;
            thread::yield_now();
            if fate == 2 {
                panic_quietly()
            } else {
                Ok(graph)
            }
        });
        match action % 32 {
            0 => drop(map.remove(&(action / 64))),
            1 => drop(map.evict(&model)),
            _ => {}
        }
        match graph {
            Ok(graph) => assert_eq!(
                graph.run(&[]).unwrap()[0].as_slice::<u8>().unwrap(),
                [model]
            ),
            Err(error) => assert!(error.to_string().ends_with("on purpose"), "{error}"),
        }
    };
    thread::scope(|scope| {
        for seed in 0..16u64 {
            let next = |state: &u64| {
                Some(
                    state
                        .wrapping_mul(6364136223846793005)
                        .wrapping_add(1442695040888963407),
                )
            };
            scope.spawn(move || {
                std::iter::successors(Some(seed), next)
                    .take(requests_per_thread)
                    .for_each(request)
            });
        }
    });

    let stats = map.stats();
    assert!(
        stats.entries <= 8 && stats.hits > 0 && stats.failures > 0 && stats.evictions > 0,
        "{stats:?}"
    );
    assert_eq!(
        GRAPHS_MADE.load(SeqCst) - GRAPHS_RELEASED.load(SeqCst),
        stats.entries
    );
    let peak = PEAK_BYTES.load(SeqCst) - before;
    map.clear();
    assert_eq!(GRAPHS_MADE.load(SeqCst), GRAPHS_RELEASED.load(SeqCst));
    assert_eq!(
        (DEVICES_HELD.load(SeqCst), OUT_OF_ORDER.load(SeqCst)),
        (0, 0)
    );
    (stats, peak, LIVE_BYTES.load(SeqCst).saturating_sub(before))
}

#[test]
fn under_stress_every_graph_is_released_once_and_in_order_and_memory_stays_flat() {
    for requests in [500, 5_000] {
        let (stats, peak, left) = stress(requests);
        println!("16 x {requests} requests: peak {peak} bytes, {left} left after clear; {stats:?}");
        // The same limits for both lengths. At worst, each thread holds one graph and is dropping
        // a few more; and the empty tables keep their capacity.
        assert!(peak < (8 + 16 * 4) * GRAPH_BYTES, "{peak}");
        assert!(left < 2 * GRAPH_BYTES, "{left}");
    }
}
