//! An extension that was built with PyTorch's own stable headers.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "asks the allocator, and loads a real PyTorch")]

mod wheels;

use std::sync::{Arc, RwLock};

use opdock_fixtures::installed;
use opdock_registry::{Pool, Registry};
use opdock_tensor::{Tensor, View, ViewMut};
use opdock_torch::{Error, Library, Options};
use wheels::{add, extension};

/// A test that measures the process, or changes it for good, runs alone.
static PROCESS: RwLock<()> = RwLock::new(());

struct Scoped;

impl Pool for Scoped {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| (0..helpers).for_each(|_| drop(scope.spawn(work))));
    }
}

/// One registry for the oldest release that has lists, whose code makes its own optionals, and one for
/// the newest.
static REGISTRIES: std::sync::LazyLock<[Registry; 2]> = std::sync::LazyLock::new(|| {
    // The real PyTorch that one test loads needs a newer one than the system may have.
    let cxx = installed("TORCH_PREFIX").join("lib/libstdc++.so.6");
    // SAFETY: it is conda-forge's.
    unsafe { opdock_dynlib::Library::open(cxx) }.unwrap();
    [10, 14].map(|minor| {
        let registry = Registry::new();
        registry.set_pool(Arc::new(Scoped));
        add(&registry, &extension(minor), &Options::new());
        registry
    })
});

fn each(test: impl Fn(&Registry)) {
    let _shared = PROCESS.read();
    REGISTRIES.iter().for_each(test);
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::new(values.to_vec(), &[values.len()]).unwrap()
}

fn values(tensors: Vec<Tensor>) -> Vec<Vec<f32>> {
    tensors.iter().map(|it| it.to_vec().unwrap()).collect()
}

/// `ext::scale_each` with every argument.
fn scale(registry: &Registry, fail_with: &str) -> Result<Vec<Vec<f32>>, String> {
    let (a, bias) = (vector(&[1.0, 2.0]), vector(&[0.5]));
    let spread = vector(&[3.0, 9.0, 4.0]);
    let backwards = View::strided(&spread, 2, &[2], &[-2]).unwrap();
    let mut call = registry.call("ext::scale_each").unwrap();
    call.input_list([&*a, &*backwards])
        .input(&bias)
        .attr("factors", &[2.0, 10.0]);
    let results = call.attr("cap", 35.0).attr("fail_with", fail_with).run();
    results.map(values).map_err(|error| error.to_string())
}

#[test]
#[ignore = "needs PyTorch's headers; run by cargo xtask test-interop"]
fn lists_optionals_and_strings_cross_in_both_directions() {
    each(|registry| {
        assert_eq!(scale(registry, "").unwrap(), [[2.5, 4.5], [35.0, 30.5]]);
        let (x, mut call) = (vector(&[7.0]), registry.call("ext::scale_each").unwrap());
        assert_eq!(
            values(
                call.input_list([&*x])
                    .attr("factors", &[100.0])
                    .run()
                    .unwrap()
            ),
            [[700.0]]
        );
        let mut call = registry.call("ext::scale_each").unwrap();
        assert!(call.attr("factors", &[0.0; 0]).run().unwrap().is_empty());

        let (words, mut call) = (
            ["a\0b".to_owned(), "é".to_owned()],
            registry.call("ext::describe").unwrap(),
        );
        let results = call
            .attr("dtype", "bf16")
            .attr("device", "cuda:3")
            .attr("words", &words)
            .run()
            .unwrap();
        assert_eq!(results[0].strings().unwrap(), ["BFloat16 a\0b é"]);
        assert_eq!(results[1].as_slice::<i64>().unwrap(), [3, 3]);
        assert_eq!(results[2].as_slice::<f64>().unwrap(), [3.0]);
        assert_eq!(results[3].as_slice::<bool>().unwrap(), [true]);
    });
}

const FAILURES: [(&str, &str); 5] = [
    ("its own words", "its own words"),
    ("int", "not a std::exception"),
    ("again", "once more"),
    ("check", "thrown by the shim"),
    ("shim", "Dimension out of range"),
];

#[test]
#[ignore = "needs PyTorch's headers; run by cargo xtask test-interop"]
fn whatever_is_thrown_becomes_the_error_on_any_thread() {
    each(|registry| {
        let work = || {
            for (failure, message) in FAILURES.repeat(20) {
                let error = scale(registry, failure).unwrap_err();
                assert!(error.contains(message), "{error}");
                assert_eq!(scale(registry, "").unwrap()[0], [2.5, 4.5]);
            }
        };
        Scoped.run(8, &work);
    });
}

#[test]
#[ignore = "needs PyTorch's headers; run by cargo xtask test-interop"]
fn parallel_for_gives_each_thread_one_range_and_passes_on_an_exception() {
    each(|registry| {
        let increment = |data: &mut Tensor, start, stride, grain: i64, fail_at: i64| {
            let strides = [stride];
            let mut x = ViewMut::strided(data, start, &[10], &strides).unwrap();
            let mut call = registry.call("ext::increment").unwrap();
            let counts = call
                .input_mut(&mut x)
                .attr("grain", grain)
                .attr("fail_at", fail_at)
                .run_one();
            counts
                .map(|it| it.to_vec::<i64>().unwrap())
                .map_err(|error| error.to_string())
        };
        let mut data = vector(&[0.0; 20]);
        assert_eq!(increment(&mut data, 0, 2, 1, -1).unwrap(), [3, 3, 3, 1]);
        assert_eq!(increment(&mut data, 18, -2, 7, -1).unwrap(), [7, 3, 0, 0]);
        assert_eq!(data.as_slice::<f32>().unwrap(), [2.0, 0.0].repeat(10));
        let error = increment(&mut data, 0, 1, 1, 8).unwrap_err();
        assert!(error.contains("element 8 is bad"), "{error}");
    });
}

#[test]
#[ignore = "needs PyTorch's headers; run by cargo xtask test-interop"]
fn a_result_is_copied_only_if_something_else_has_its_memory() {
    each(|registry| {
        let x = vector(&[1.0, 2.0]);
        let mut results = registry
            .call("ext::aliases")
            .unwrap()
            .input(&x)
            .run()
            .unwrap();
        let made = results.pop().unwrap().as_slice::<i64>().unwrap()[0] as usize;
        let addresses: Vec<_> = results
            .iter()
            .map(|it| it.raw_parts().data.addr())
            .collect();
        assert_eq!(addresses.iter().filter(|&&it| it == made).count(), 1);
        assert!(!addresses.contains(&x.raw_parts().data.addr()));
        assert_eq!(values(results), [[1.0, 2.0]; 4]);

        // The library keeps the tensor, whose memory the caller then uses again.
        let mut x = x;
        assert!(
            registry
                .call("ext::exchange")
                .unwrap()
                .input(&x)
                .run()
                .unwrap()
                .is_empty()
        );
        x.as_mut_slice::<f32>().unwrap().fill(9.0);
        assert_eq!(
            values(registry.call("ext::exchange").unwrap().run().unwrap()),
            [[1.0, 2.0]]
        );
    });
}

#[test]
#[ignore = "needs PyTorch's headers; run by cargo xtask test-interop"]
fn a_hundred_thousand_calls_of_which_some_fail_leak_nothing() {
    let _alone = PROCESS.write();
    // The library prints each failure of the shim, so those are few.
    let failure = |call: usize| match call % 20 {
        _ if call % 500 == 5 => "shim",
        index @ 0..4 => FAILURES[index].0,
        _ => "",
    };
    let check = |call| {
        let outcome = scale(&REGISTRIES[call / 500 % 2], failure(call));
        assert_eq!(outcome.is_ok(), failure(call).is_empty());
    };
    let in_use_after = |calls| {
        // The blocks that a thread has freed count as in use until it ends.
        std::thread::scope(|scope| scope.spawn(|| (0..calls).for_each(check)).join()).unwrap();
        // SAFETY: it only reads the allocator's counters.
        unsafe { libc::mallinfo2() }.uordblks
    };
    let (before, after) = (in_use_after(1000), in_use_after(100_000));
    println!("{before} bytes were in use before, and {after} after");
    // The least that a leak in the rarest failure of one registry could come to is 3,200 bytes.
    assert!(after < before + 3000);
}

#[test]
#[ignore = "needs PyTorch; run by cargo xtask test-interop"]
fn a_real_pytorch_loads_after_the_stand_ins_and_is_then_left_alone() {
    let _alone = PROCESS.write();
    let (site, registry) = (installed("TORCH_WHEELS"), &REGISTRIES[1]);
    add(
        registry,
        &site.join("torchvision/_C_stable.so"),
        &Options::new(),
    );
    // SAFETY: the function returns a constant. Were a stand-in to answer to the name of a dependency,
    // the load would fail for its symbols.
    let version = unsafe {
        let real = opdock_dynlib::Library::open(installed("TORCH_PREFIX").join("lib/libtorch.so"))
            .unwrap();
        real.get::<extern "C" fn() -> u64>("aoti_torch_abi_version")
            .unwrap()()
    };
    assert_eq!(version >> 40, 0x020e01);
    assert!(scale(registry, "").is_ok());
    let library = Library::read(site.join("torchaudio/lib/libtorchaudio.so")).unwrap();
    // SAFETY: it is refused before it loads.
    let refused = unsafe { library.load(&Options::new()) };
    assert!(matches!(refused, Err(Error::PyTorchIsLoaded { .. })));
}
