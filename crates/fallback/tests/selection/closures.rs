//! The rules of selection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_fallback::{Candidate, Fallback, Ready, Reason, SelectError, Skipped};

use crate::outcomes;

fn with_devices(name: &'static str, devices: usize) -> Candidate<'static, &'static str> {
    Candidate::new(name, move || Ok(Ready::new(name, devices)))
}

fn machine(cuda: usize, hip: usize) -> Fallback<'static, &'static str> {
    Fallback::new()
        .candidate(with_devices("cuda", cuda))
        .candidate(with_devices("hip", hip))
        .candidate(with_devices("cpu", 1))
}

#[test]
fn the_first_that_works_is_chosen_and_later_probes_do_not_run() {
    let fallback = Fallback::new()
        .candidate(with_devices("cuda", 2))
        .candidate(Candidate::new("hip", || panic!("probed")));
    let selection = fallback.select().unwrap();
    assert_eq!(outcomes(selection.report()), "cuda=chosen hip=not_tried");
    assert_eq!(selection.report().warning(), None);
}

#[test]
fn gpu_support_and_device_counts_are_asked_of_the_selection() {
    let ask = |cuda, hip| {
        let selection = machine(cuda, hip).select().unwrap();
        (
            selection.has_gpu_support(),
            selection.has_cuda_support(),
            selection.has_hip_support(),
            selection.device_count(),
        )
    };
    assert_eq!(ask(2, 4), (true, true, false, 2));
    assert_eq!(ask(0, 4), (true, false, true, 4));
    assert_eq!(ask(0, 0), (false, false, false, 1));
}

#[test]
fn an_order_may_rearrange_repeat_and_leave_out() {
    let selection = machine(1, 0).order(["hip", "hip", "cpu"]).select().unwrap();
    assert_eq!(
        outcomes(selection.report()),
        "hip=no_devices cpu=chosen cuda=not_tried"
    );
    assert!(matches!(
        selection.report().attempt("cuda").unwrap().reason(),
        Some(Reason::NotTried(Skipped::NotInOrder))
    ));
}

#[test]
fn a_misspelt_or_repeated_name_is_an_error() {
    let error = machine(1, 1).order(["cuda", "rocm"]).select().unwrap_err();
    assert_eq!(
        error.to_string(),
        "there is no candidate named \"rocm\"\nhelp: choose among cuda, hip, cpu"
    );
    assert!(matches!(
        machine(1, 1).candidate(with_devices("hip", 1)).select(),
        Err(SelectError::DuplicateCandidate { .. })
    ));
    assert!(
        Fallback::<()>::new()
            .select()
            .unwrap_err()
            .to_string()
            .contains("no candidates")
    );
}

#[test]
fn strict_mode_never_falls_back() {
    assert_eq!(machine(1, 1).strict(true).select().unwrap().name(), "cuda");
    let error = machine(0, 1).strict(true).select().unwrap_err();
    assert_eq!(
        outcomes(error.report()),
        "cuda=no_devices hip=not_tried cpu=not_tried"
    );
}

#[test]
fn requiring_a_gpu_falls_back_only_among_gpus() {
    assert_eq!(
        machine(0, 1).require_gpu(true).select().unwrap().name(),
        "hip"
    );
    assert!(
        machine(0, 0)
            .require_gpu(true)
            .select()
            .unwrap_err()
            .to_string()
            .contains("cpu: not tried: a GPU is required")
    );
    let with_another = machine(0, 0).candidate(with_devices("vulkan", 1).gpu(true));
    assert_eq!(
        with_another.require_gpu(true).select().unwrap().name(),
        "vulkan"
    );
}

#[test]
fn a_candidate_that_cannot_do_the_job_is_passed_over() {
    let has_kernel = |_: &str, value: &&str| {
        if *value == "cuda" {
            Err("no f64 kernel".into())
        } else {
            Ok(())
        }
    };
    let selection = machine(1, 1).select_where(has_kernel).unwrap();
    assert_eq!(
        selection.report().warning().unwrap(),
        "falling back to hip (cuda: cannot do the job: no f64 kernel)"
    );
}

#[test]
fn a_panicking_probe_is_an_outcome() {
    let fallback = Fallback::new()
        .candidate(Candidate::new("cuda", || panic!("no {}", "driver\u{1b}")))
        .candidate(with_devices("cpu", 1));
    let selection = fallback.select().unwrap();
    assert_eq!(
        selection.report().attempts()[0].to_string(),
        r"cuda: its probe panicked: no driver\u{1b}"
    );
}

#[test]
fn selecting_again_tries_again() {
    let devices = AtomicUsize::new(0);
    let cuda = Candidate::new("cuda", || {
        Ok(Ready::new("cuda", devices.load(Ordering::Relaxed)))
    });
    let fallback = Fallback::new()
        .candidate(cuda)
        .candidate(with_devices("cpu", 1));
    assert_eq!(fallback.select().unwrap().into_value(), "cpu");
    devices.store(1, Ordering::Relaxed);
    assert_eq!(fallback.select().unwrap().into_value(), "cuda");
}

#[test]
fn when_nothing_works_the_error_lists_every_attempt_and_remedy() {
    let reasons = [
        ("a", Reason::not_installed("no liba.so")),
        ("b", Reason::stub("/stubs/libb.so")),
        ("c", Reason::too_old("11.4", "12.0")),
        ("d", Reason::hidden("D_VISIBLE_DEVICES", "")),
        ("e", Reason::init_failed("status 3\n  device busy")),
    ];
    let add = |fallback: Fallback<'static, ()>, (name, reason): (&str, Reason)| {
        fallback.candidate(Candidate::new(name, move || Err(reason.clone())))
    };
    assert_eq!(
        reasons
            .into_iter()
            .fold(Fallback::new(), add)
            .select()
            .unwrap_err()
            .to_string(),
        "no candidate can be used
  a: not installed: no liba.so
  b: /stubs/libb.so is a stub, not the driver
  c: too old: found 11.4, but 12.0 is needed
  d: no devices are visible: any are hidden by D_VISIBLE_DEVICES=\"\"
  e: failed to initialise: status 3; device busy
help: for a, install its driver, if this machine has such a device
help: for b, install the real driver, and keep the toolkit's stubs folder off the library path
help: for c, update the driver to 12.0 or later
help: for d, unset D_VISIBLE_DEVICES, or set it to a device that exists"
    );
}

#[test]
fn falling_back_warns_once_unless_quiet() {
    // A thread's own subscriber would race with the other tests for the callsite's cache.
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(Arc::new(log.reopen().unwrap()))
        .finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let ending_in = |name| {
        Fallback::new()
            .candidate(with_devices("cuda", 0))
            .candidate(with_devices(name, 1))
    };
    for fallback in [ending_in("loud"), ending_in("silent").quiet(true)] {
        for _ in 0..3 {
            assert!(fallback.select().unwrap().report().fell_back());
        }
    }
    let text = std::fs::read_to_string(&log).unwrap();
    assert_eq!(
        text.matches("falling back to loud (cuda: no devices)")
            .count(),
        1,
        "{text}"
    );
    assert!(!text.contains("silent"));
}
