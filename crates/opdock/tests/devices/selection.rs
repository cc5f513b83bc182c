use std::io::Write;
use std::sync::{Arc, Mutex};

use opdock::device::DeviceInfo;
use opdock::fallback::Report;
use opdock::{AddOptions, DType, DeviceId, DeviceKind, DeviceSelector, Runtime, State, Trial};
use opdock_fixtures::{Folder, c_device};

use crate::{cpu_only, with_rust_hip, with_stand_ins};

const CUDA: DeviceKind = DeviceKind::CUDA;
const HIP: DeviceKind = DeviceKind::HIP;

/// Both ways to probe, which must agree.
fn selectors(runtime: &Runtime) -> [DeviceSelector<'_>; 2] {
    let in_child = runtime
        .select_device()
        .probe_in_child(Trial::this_program());
    [in_child, runtime.select_device()]
}

fn outcome(report: &Report, kind: &str) -> (&'static str, String) {
    let reason = report.attempt(kind).unwrap().reason().unwrap();
    (reason.code(), reason.to_string())
}

fn chosen(selector: DeviceSelector<'_>) -> String {
    selector.select().unwrap().id().to_string()
}

/// What was logged as a warning while `body` ran on this thread.
pub fn warnings(body: impl FnOnce()) -> String {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    // With a second subscriber, `tracing` never caches "nobody listens" for another thread's call.
    let _other = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    tracing::subscriber::with_default(
        subscriber.with_writer(move || writer.clone()).finish(),
        body,
    );
    String::from_utf8(log.0.lock().unwrap().clone()).unwrap()
}

#[test]
fn rocm_stands_for_hip_unless_a_plugin_provides_that_kind() {
    let rocm: DeviceId = "ROCm:1".parse().unwrap();
    let runtime = with_stand_ins(&[("hip", &[])]);
    assert_eq!(chosen(runtime.select_device().exact(rocm)), "hip:1");
    let runtime = with_stand_ins(&[("hip", &[]), ("rocm", &[])]);
    assert_eq!(chosen(runtime.select_device().exact(rocm)), "rocm:1");
}

#[test]
fn cuda_comes_first_and_later_plugins_stay_unloaded() {
    let runtime = with_stand_ins(&[("hip", &[]), ("cuda", &[])]);
    let selection = runtime.select_device().select().unwrap();
    assert_eq!(selection.id(), CUDA.into());
    assert!(selection.has_gpu_support() && !selection.has_hip_support());
    assert_eq!(selection.device_count(), 2);
    let loaded: Vec<_> = runtime
        .loaded()
        .iter()
        .map(|m| m.name().to_owned())
        .collect();
    assert_eq!(loaded, ["standin_cuda"]);
}

#[test]
fn a_driver_without_devices_gives_way_to_the_next() {
    let runtime = with_stand_ins(&[("cuda", &["DEVICES=0"]), ("hip", &[])]);
    for selector in selectors(&runtime) {
        let selection = selector.select().unwrap();
        assert!(selection.has_hip_support());
        assert_eq!(outcome(selection.report(), "cuda").0, "no_devices");
    }
}

#[test]
fn every_reason_arrives_with_its_facts_from_c_and_from_rust() {
    for (status, code, fact) in [
        ("NOT_INSTALLED", "not_installed", "not installed: "),
        ("STUB", "stub", "/stubs/libdriver.so is a stub"),
        ("TOO_OLD", "too_old", "found 1.0, but 2.0 is needed"),
        ("NO_DEVICES", "no_devices", "no devices"),
        ("HIDDEN", "hidden", "VISIBLE_DEVICES=\"none\""),
        ("FAILED", "init_failed", "the stand-in's message"),
    ] {
        let (rust, _, _folder) = with_rust_hip(code);
        for runtime in [
            with_stand_ins(&[("hip", &[&format!("FAILS={status}")])]),
            rust,
        ] {
            for selector in selectors(&runtime) {
                let selection = selector.select().unwrap();
                assert_eq!(selection.id(), DeviceId::CPU);
                let (found, text) = outcome(selection.report(), "hip");
                assert!(found == code && text.contains(fact), "{found}: {text}");
            }
        }
    }
}

#[test]
fn a_reason_without_its_facts_keeps_the_plugins_message() {
    let runtime = with_stand_ins(&[("cuda", &["FAILS=TOO_OLD", "NO_FACTS"])]);
    let (_, text) = outcome(runtime.select_device().select().unwrap().report(), "cuda");
    assert!(text.ends_with("too old: the stand-in's message"), "{text}");
}

#[test]
fn a_driver_that_crashes_in_a_child_is_passed_over() {
    let runtime = with_stand_ins(&[("cuda", &["CRASHES"]), ("hip", &[])]);
    let [in_child, _] = selectors(&runtime);
    let selection = in_child.select().unwrap();
    assert_eq!(selection.id(), HIP.into());
    let (code, text) = outcome(selection.report(), "cuda");
    assert!(
        code == "crashed" && text.contains("SIGABRT"),
        "{code}: {text}"
    );
    assert!(
        runtime
            .modules()
            .iter()
            .all(|m| matches!(m.state(), State::Discovered))
    );
}

#[test]
fn a_plugin_that_does_not_load_is_passed_over_with_the_loaders_reason() {
    let (runtime, folder) = (cpu_only(), Folder::new());
    let file = folder.copy(c_device("cuda", &[]), "libcuda_plugin.so");
    // SAFETY: it is our fixture.
    unsafe { runtime.add(&file) }.unwrap();
    folder.write("libcuda_plugin.so", &std::fs::read(&file).unwrap()[..2000]);
    for selector in selectors(&runtime) {
        let (code, text) = outcome(selector.select().unwrap().report(), "cuda");
        assert!(
            code == "cannot_load" && text.contains("truncated"),
            "{code}: {text}"
        );
    }
}

#[test]
fn an_exact_device_never_falls_back() {
    let runtime = with_stand_ins(&[("cuda", &["FAILS=STUB"]), ("hip", &["FIRST_IS_BROKEN"])]);
    for (device, expected) in [
        ("cuda", "is a stub"),
        ("hip", "it fell off the bus"),
        (
            "hip:2",
            "there is no hip:2: the hip devices are hip:0 to hip:1",
        ),
        ("hip:4000000000", "there is no hip:4000000000"),
        ("cpu:1", "there is no cpu:1"),
        ("npu", "for npu devices (only for cpu, cuda, hip)"),
    ] {
        for selector in selectors(&runtime) {
            let error = selector
                .exact(device.parse::<DeviceId>().unwrap())
                .select()
                .unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
    assert_eq!(
        chosen(runtime.select_device().exact(DeviceId::new(HIP, 1))),
        "hip:1"
    );
}

#[test]
fn a_broken_first_device_gives_way_to_its_neighbour() {
    let runtime = with_stand_ins(&[("cuda", &["FIRST_IS_BROKEN"])]);
    assert_eq!(selectors(&runtime).map(chosen), ["cuda:1", "cuda:1"]);
}

#[test]
fn order_strictness_and_requiring_a_gpu_limit_the_choice() {
    let runtime = with_stand_ins(&[("cuda", &["DEVICES=0"]), ("npu", &[])]);
    let npu = DeviceKind::named("npu");
    let default = runtime.select_device().select().unwrap();
    assert_eq!(default.id(), DeviceId::CPU);
    assert_eq!(outcome(default.report(), "npu").0, "not_tried");

    assert_eq!(chosen(runtime.select_device().order([CUDA, npu])), "npu:0");
    assert!(
        runtime
            .select_device()
            .order([CUDA, npu])
            .strict(true)
            .select()
            .is_err()
    );
    let error = runtime
        .select_device()
        .require_gpu(true)
        .select()
        .unwrap_err();
    assert_eq!(outcome(error.report(), "hip").0, "not_installed");
}

#[test]
fn a_device_without_a_kernel_for_the_job_is_passed_over_unstarted() {
    let runtime = with_stand_ins(&[("cuda", &[])]);
    let selector = |op: &str, dtype, inputs| {
        let op = runtime.op(op).unwrap();
        runtime
            .select_device()
            .for_op(&op, &vec![Some(dtype); inputs])
    };
    for (selector, expected) in [
        (
            selector("base::silu", DType::F32, 1),
            "it has kernels for cpu",
        ),
        (
            selector("base::add", DType::F64, 2),
            "does not take (f64, f64); the kernels that do are for cpu",
        ),
        (selector("base::add", DType::I32, 2), "no kernel does"),
    ] {
        let selection = selector.select().unwrap();
        assert_eq!(selection.id(), DeviceId::CPU);
        let (_, text) = outcome(selection.report(), "cuda");
        assert!(text.ends_with(expected), "{text}");
    }
    assert!(!runtime.devices().is_started(CUDA));
    assert!(
        selector("base::silu", DType::F32, 1)
            .exact(CUDA)
            .select()
            .is_err()
    );
    assert_eq!(chosen(selector("base::add", DType::F32, 2)), "cuda:0");
}

#[test]
fn a_new_selector_finds_a_driver_that_was_installed_meanwhile() {
    let (runtime, folder) = (cpu_only(), Folder::new());
    let driver = folder.path().join("driver");
    let options = AddOptions::new().option("needs", driver.to_str().unwrap());
    let file = folder.copy(c_device("cuda", &[]), "libplugin.so");
    // SAFETY: it is our fixture.
    unsafe { runtime.add_with(file, &options) }.unwrap();
    assert_eq!(selectors(&runtime).map(chosen), ["cpu", "cpu"]);
    folder.write("driver", "");
    assert_eq!(selectors(&runtime).map(chosen), ["cuda:0", "cuda:0"]);
}

#[test]
fn falling_back_warns_once() {
    let runtime = with_stand_ins(&[("cuda", &["DEVICES=0"])]);
    assert_eq!(
        warnings(|| drop(runtime.select_device().quiet(true).select())),
        ""
    );
    let only_on_cpu = runtime.op("base::silu").unwrap();
    let selector = runtime
        .select_device()
        .for_op(&only_on_cpu, &[Some(DType::F32)]);
    assert_eq!(warnings(|| drop(selector.select())), "");
    let logged = warnings(|| (0..3).for_each(|_| drop(runtime.select_device().select())));
    assert_eq!(logged.lines().count(), 1, "{logged}");
    assert!(
        logged.contains("falling back to cpu (cuda: no devices;"),
        "{logged}"
    );
}

#[test]
fn the_warning_is_one_short_line() {
    let absent: &[&str] = &["FAILS=NOT_INSTALLED"];
    let runtime = with_stand_ins(&[("cuda", absent), ("hip", absent)]);
    let add = runtime.op("base::add").unwrap();
    for (dtype, expected) in [
        (DType::F32, "not installed"),
        (DType::F64, "base::add does not take (f64, f64)"),
    ] {
        let selector = runtime.select_device().for_op(&add, &[Some(dtype); 2]);
        let logged = warnings(|| drop(selector.select()));
        let expected = format!(" falling back to cpu (cuda, hip: {expected})\n");
        assert!(logged.ends_with(&expected), "{logged}");
    }
}

#[test]
fn a_survey_covers_every_kind() {
    let runtime = with_stand_ins(&[("cuda", &["FAILS=STUB"]), ("npu", &[])]);
    let [in_child, here] = selectors(&runtime).map(|selector| {
        let summary = |s: opdock::DriverStatus| (s.kind, s.devices.map_err(|r| r.code()));
        selector
            .survey()
            .into_iter()
            .map(summary)
            .collect::<Vec<_>>()
    });
    assert_eq!(in_child, here);
    let counts: Vec<_> = here
        .iter()
        .map(|(kind, found)| (kind.name(), found.as_ref().map(Vec::len)))
        .collect();
    assert_eq!(
        counts,
        [("cpu", Ok(1)), ("cuda", Err(&"stub")), ("npu", Ok(2))]
    );
}

/// The runtime with which this program answers its trials.
pub fn with_own_driver() -> Runtime {
    let runtime = cpu_only();
    let named_by_process = || Ok(vec![DeviceInfo::new(std::process::id().to_string())]);
    runtime.devices().register(CUDA, named_by_process).unwrap();
    runtime
}

#[test]
fn a_programs_own_driver_is_probed_by_its_own_runtime_in_the_child() {
    let runtime = with_own_driver();
    let [in_child, _] = selectors(&runtime);
    let devices = in_child.survey().pop().unwrap().devices.unwrap();
    assert_ne!(devices[0].name, std::process::id().to_string());
    assert_eq!(chosen(in_child), "cuda:0");
    assert!(!runtime.devices().is_started(CUDA));
}
