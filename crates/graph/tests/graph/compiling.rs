//! Registering, choosing, compiling and releasing.

use opdock_graph::tensor::{DeviceId, Tensor};
use opdock_graph::{Backends, Batch, Error, FailureKind, GraphMap, Program};

use crate::recorder::{Recorder, failure, inputs, program};

const WHOLE_LIFE: [&str; 6] = [
    "probe",
    "open",
    "compile",
    "release graph",
    "release engine",
    "release device",
];

#[test]
fn graph_engine_and_device_are_released_in_that_order_whatever_fails() {
    for recorder in [
        Recorder::new(),
        Recorder::with_hook(|step| {
            if step.starts_with("release") {
                Err(failure(step))
            } else {
                Ok(())
            }
        }),
        Recorder::with_hook(|step| {
            if step.starts_with("release") {
                panic!("in {step}")
            } else {
                Ok(())
            }
        }),
    ] {
        let graph = recorder
            .register("r")
            .compile(&program(), recorder.target())
            .unwrap();
        assert_eq!(recorder.events(), WHOLE_LIFE[..3]);
        drop(graph);
        assert_eq!(recorder.events(), WHOLE_LIFE);
    }
}

#[test]
fn a_build_that_fails_halfway_releases_what_it_had_made() {
    for (step, expected) in [
        ("probe", &["probe", "release device"][..]),
        ("open", &["probe", "open", "release device"]),
        (
            "compile",
            &[
                "probe",
                "open",
                "compile",
                "release engine",
                "release device",
            ],
        ),
        ("describe", &WHOLE_LIFE),
    ] {
        let panicking = Recorder::with_hook(move |now| {
            if now == step {
                panic!("cannot {step}")
            } else {
                Ok(())
            }
        });
        for recorder in [Recorder::failing_at(step), panicking] {
            let error = recorder
                .register("r")
                .compile(&program(), recorder.target())
                .unwrap_err();
            assert!(
                error.to_string().contains(&format!("cannot {step}")),
                "{error}"
            );
            assert_eq!(recorder.events(), expected);
        }
    }
}

#[test]
fn a_second_user_needs_no_weights_and_sees_their_shapes() {
    let (backend, graphs) = (Recorder::new().register("r"), <GraphMap>::new());
    let weight = Tensor::new(vec![0i8; 6], &[2, 3]).unwrap();
    graphs
        .get_or_build("m", || {
            backend.compile(&program().with_weight("w", &weight), DeviceId::CPU)
        })
        .unwrap();
    drop(weight);

    let graph = graphs.get("m").unwrap();
    assert_eq!(
        graph
            .weights()
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>(),
        ["w: i8[2, 3]"]
    );
    assert_eq!(graph.memory(), 3 + 6);
    let (x, offset) = inputs();
    assert!(graph.run(&[("x", &x), ("offset", &offset)]).is_ok());
}

#[test]
fn the_process_wide_map_is_shared() {
    let build = || {
        Recorder::new()
            .register("r")
            .compile(&program(), DeviceId::CPU)
    };
    opdock_graph::global()
        .get_or_build("shared", build)
        .unwrap();
    assert!(
        std::thread::spawn(|| opdock_graph::global().get("shared").is_some())
            .join()
            .unwrap()
    );
}

#[test]
fn the_first_backend_that_accepts_wins_and_the_refusals_are_kept() {
    let (backends, unused) = (Backends::new(), Recorder::new());
    let mut refusing = Batch::new("test");
    refusing
        .backend("absent", &["test"], Recorder::failing_at("probe"))
        .backend("other-format", &["other"], unused.clone())
        .backend("picky", &["test"], Recorder::failing_at("compile"));
    backends.prepare(refusing).unwrap().commit();
    assert_eq!(
        backends
            .compile(&program(), DeviceId::CPU)
            .unwrap_err()
            .to_string(),
        format!(
            "no backend accepts it\n  absent on {cpu}: cannot probe\n  picky on {cpu}: cannot compile",
            cpu = DeviceId::CPU
        )
    );

    let mut more = Batch::new("test");
    more.backend("good", &["test"], Recorder::new())
        .backend("late", &["test"], unused.clone());
    backends.prepare(more).unwrap().commit();
    let graph = backends.compile(&program(), DeviceId::CPU).unwrap();
    assert_eq!(graph.backend().name(), "good");
    assert_eq!(
        graph
            .refusals()
            .iter()
            .map(|refusal| &refusal.backend)
            .collect::<Vec<_>>(),
        ["absent", "picky"]
    );
    assert!(unused.events().is_empty());
}

#[test]
fn unknown_backends_and_formats_list_the_known_ones() {
    let backends = Backends::new();
    backends.register("r", &["test"], Recorder::new()).unwrap();
    assert_eq!(
        backends.get("x").unwrap_err().to_string(),
        "there is no backend `x`; the backends are: r"
    );

    let other = Program::new("other", &b"?"[..]);
    assert!(
        backends
            .compile(&other, DeviceId::CPU)
            .unwrap_err()
            .to_string()
            .contains("the formats are: test")
    );
    let Err(Error::Refused(refusals)) = backends.get("r").unwrap().compile(&other, DeviceId::CPU)
    else {
        panic!()
    };
    assert_eq!(refusals[0].failure.kind(), FailureKind::Unsupported);
}

#[test]
fn registration_is_all_or_nothing_and_a_conflict_names_both_owners() {
    let backends = Backends::new();
    let prepare = |owner: &str, names: &[&str], overriding| {
        let mut batch = Batch::new(owner);
        for &name in names {
            batch
                .backend(name, &["test"], Recorder::new())
                .overriding(overriding);
        }
        backends.prepare(batch)
    };
    let prepared = prepare("first", &["a"], false).unwrap();
    assert!(backends.list().is_empty());
    let error = prepare("second", &["b", "a"], true)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("first") && error.contains("second"),
        "{error}"
    );
    drop(prepared);

    prepare("second", &["b", "a"], false).unwrap().commit();
    assert!(prepare("third", &["c", "a"], false).is_err());
    assert!(prepare("third", &["c", "c"], false).is_err());
    prepare("third", &["b"], true).unwrap().commit();
    let listed: Vec<_> = backends
        .list()
        .iter()
        .map(|b| format!("{} {}", b.name(), b.owner()))
        .collect();
    assert_eq!(listed, ["b third", "a second"]);
}

#[test]
fn an_empty_program_or_a_git_lfs_pointer_is_named_as_such() {
    let pointer = &b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"[..];
    let backend = Recorder::new().register("r");
    for (program, expected) in [
        (Program::new("test", &b""[..]), "it is empty"),
        (Program::new("test", pointer), "it is a Git LFS pointer"),
        (
            program().with_file("w.bin", pointer),
            "its file \"w.bin\" is a Git LFS pointer",
        ),
    ] {
        let error = backend
            .compile(&program, DeviceId::CPU)
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[cfg(feature = "fingerprint")]
#[test]
fn a_fingerprint_changes_with_everything_that_is_compiled_in() {
    use opdock_graph::{BackendInfo, Fingerprint};

    let big = |last: u8| Tensor::new([vec![0; 4095], vec![last]].concat(), &[4096]).unwrap();
    let (zeros, other) = (big(0), big(1));
    let (reshaped, retyped) = (
        big(0).reshape(&[2, 2048]).unwrap(),
        Tensor::new(vec![0i8; 4096], &[4096]).unwrap(),
    );
    let of = |program: Program<'_>| Fingerprint::of(&program).unwrap();
    let mut newer = Recorder::new();
    newer.info = BackendInfo::new("2");
    let (backend, base) = (Recorder::new().register("r"), of(program()));

    let all = [
        base,
        of(Program::new("tes", &b"tadd"[..])),
        of(program().with_weight("w", &zeros)),
        of(program().with_weight("v", &zeros)),
        of(program().with_weight("w", &other)),
        of(program().with_weight("w", &reshaped)),
        of(program().with_weight("w", &retyped)),
        of(program().with_file("a", &b"1"[..])),
        of(program().with_file("a", &b"2"[..])),
        of(program().with_option("a", "1")),
        base.on(&backend, DeviceId::CPU).unwrap(),
        base.on(&backend, "cuda:1".parse().unwrap()).unwrap(),
        base.on(&newer.register("r"), DeviceId::CPU).unwrap(),
        base.on(&Recorder::new().register("s"), DeviceId::CPU)
            .unwrap(),
    ];
    assert_eq!(std::collections::HashSet::from(all).len(), all.len());
    assert_eq!(
        of(program().with_option("a", "1").with_option("b", "2")),
        of(program().with_option("b", "2").with_option("a", "1"))
    );
}
