//! A trial catches what start-up code does, though the loader hides its exceptions.

use std::time::Duration;

use opdock_dynlib::{LoadFlags, Stage, Trial, TrialError};

use crate::harness::{Shop, assert_says, call, open, open_after};

#[track_caller]
fn caught_by(trial: Trial, behaviour: &str, code: &str, words: &[&str]) {
    let shop = Shop::new();
    let error = open_after(trial, shop.plugin_that_will(behaviour)).unwrap_err();
    assert_eq!(error.cause().code(), code, "{error}");
    assert_says(&error, &[&[&*shop.plugin], words].concat());
}

#[track_caller]
fn caught(behaviour: &str, code: &str, words: &[&str]) {
    caught_by(Trial::this_program(), behaviour, code, words);
}

#[test]
fn a_dll_main_that_crashes() {
    caught("follow_null", "crashed", &["access violation"]);
    caught("illegal_instruction", "crashed", &["illegal instruction"]);
    caught("overflow_the_stack", "crashed", &["stack overflow"]);
}

#[test]
fn a_dll_main_that_crashes_in_the_system_or_below_a_handler_that_declines() {
    caught("pass_null", "crashed", &["access violation"]);
    caught("decline_a_fault", "crashed", &["access violation"]);
}

#[test]
fn a_dll_main_that_throws() {
    caught("throw_exception", "crashed", &["uncaught C++ exception"]);
}

#[test]
fn a_tls_callback_that_crashes() {
    caught(
        "follow_null -DIN_CALLBACK",
        "crashed",
        &["access violation"],
    );
}

#[test]
fn a_dependency_whose_dll_main_crashes() {
    let shop = Shop::new();
    let plugin = shop.with_helper();
    shop.defines(&shop.helper, "helper", "dll_main.c -DBEHAVIOUR=follow_null");
    let error = open_after(Trial::this_program(), plugin).unwrap_err();
    assert!(error.trial().is_some_and(TrialError::is_fatal), "{error}");
}

#[test]
fn a_dll_main_that_hangs() {
    for behaviour in ["hang", "wait_for_a_thread"] {
        let trial = Trial::this_program().timeout(Duration::from_secs(2));
        caught_by(trial, behaviour, "timed_out", &["timed out after 2s"]);
    }
}

#[test]
fn a_dll_main_that_exits() {
    caught("exit_with_success", "exited", &["status 0"]);
    let words = ["status 3", "licence file not found"];
    caught("exit_with_failure", "exited", &words);
}

#[test]
fn a_dll_main_that_returns_false() {
    for behaviour in ["nothing", "probe_the_processor", "catch_an_exception"] {
        let behaviour = format!("{behaviour} -DRESULT=FALSE");
        caught(&behaviour, "dllmain_failed", &["DllMain"]);
    }
}

#[test]
fn a_crash_that_the_loader_catches_here_is_explained() {
    let shop = Shop::new();
    for behaviour in ["follow_null", "throw_exception"] {
        let error = open(shop.plugin_that_will(behaviour)).unwrap_err();
        assert_says(&error, &[&shop.plugin, "DllMain"]);
    }
}

#[test]
fn exceptions_that_a_dll_handles_itself_are_no_fault() {
    for behaviour in ["probe_memory", "probe_the_processor", "catch_a_fault"] {
        let shop = Shop::new();
        let library = open_after(Trial::this_program(), shop.plugin_that_will(behaviour));
        let library = library.expect(behaviour);
        assert_eq!((call(&library, "run"), library.warnings()), (1, &[][..]));
    }
}

#[test]
fn a_trial_shows_no_dialog() {
    let shop = Shop::new();
    let path = shop.plugin_that_will("fail_if_dialogs_are_on");
    // SAFETY: the DLL affects only its own process.
    unsafe { Trial::this_program().load(path, LoadFlags::empty()) }.unwrap();
}

#[test]
fn a_task_replies_or_is_blamed_for_its_crash() {
    let (shop, trial) = (Shop::new(), Trial::this_program());
    let payload: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    assert!(trial.run("echo", &payload).unwrap() == payload);
    let path = shop.plugin_that_will("nothing");
    // SAFETY: the DLL affects only its own process.
    let task = |name: &str| unsafe {
        trial.load_and_run(&path, LoadFlags::empty(), "call", name.as_bytes())
    };
    assert_eq!(task("run").unwrap(), [1]);
    let error = task("follow_null").unwrap_err();
    assert!(
        matches!(
            error.trial(),
            Some(TrialError::Crashed {
                stage: Stage::Task(_),
                ..
            })
        ),
        "{error}"
    );
}

#[test]
fn a_missing_or_hookless_trial_program_is_an_error() {
    let shop = Shop::new();
    let code = |program| Trial::program(program).run("echo", b"").unwrap_err().code();
    assert_eq!(code(shop.path("absent.exe")), "no_trial_program");
    let hookless = shop.compile("hookless.exe", "function.c -DNAME=main -DVALUE=0");
    assert_eq!(code(hookless), "no_trial_hook");
}
